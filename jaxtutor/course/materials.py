"""The files that learners get beside their notebooks: `data/`, and those that course.toml names."""

import filecmp
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from jaxtutor.course.catalog import Course, Lesson, lessons_in
from jaxtutor.course.settings import FILE_NAME, CourseError

DATA = "data"


def files_under(folder: Path) -> list[Path]:
    """Returns the files in a folder at any depth, without hidden files and Python's caches."""
    found = []
    for path in sorted(folder.iterdir()) if folder.is_dir() else []:
        if path.name.startswith(".") or path.name == "__pycache__":
            continue
        if path.is_dir():
            found += files_under(path)
        elif path.is_file():
            found.append(path)
    return found


def copy_files(files: dict[str, Path], folder: Path) -> None:
    """Copies each file to its name in the folder."""
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)


def _named_files(course: Course) -> list[Path]:
    """Returns the files that `files` in course.toml names, by path, folder or pattern."""
    settings = course.folder / FILE_NAME
    found: list[Path] = []
    for pattern in course.settings.files:
        parts = PurePosixPath(pattern.replace("\\", "/")).parts
        if not parts or ".." in parts or Path(pattern).anchor:
            raise CourseError(f"{settings} names {pattern!r}, which is not inside its folder.")
        exact = course.folder.joinpath(*parts)
        matches = [exact] if exact.exists() else sorted(course.folder.glob("/".join(parts)))
        if not matches:
            raise CourseError(f"{settings} names {pattern!r} in `files`, and there is none.")
        for match in matches:
            found += files_under(match) if match.is_dir() else [match]
    return found


def of_lesson(course: Course, lesson: Lesson) -> dict[str, Path]:
    """Returns a lesson's own materials, by their paths from its notebook."""
    named = [path for path in _named_files(course) if path.is_relative_to(lesson.folder)]
    found = {}
    for path in [*files_under(lesson.folder / DATA), *named]:
        name = path.relative_to(lesson.folder).as_posix()
        if name.startswith("exercises/") or name in ("lesson.py", lesson.notebook.name):
            raise CourseError(
                f"`files` in {course.folder / FILE_NAME} takes in {path}, which is a source of "
                "the lesson and may hold its solutions. Name only the files that learners need."
            )
        found[name] = path
    return found


def of_course(course: Course) -> dict[str, Path]:
    """Returns the named files that lie in no lesson's folder, by their paths in the course."""
    folders = [lesson.folder for lesson in lessons_in(course.folder)]
    return {
        path.relative_to(course.folder).as_posix(): path
        for path in _named_files(course)
        if not any(map(path.is_relative_to, folders)) and path != course.folder / FILE_NAME
    }


def for_workspace(course: Course, lessons: list[Lesson]) -> dict[str, Path]:
    """Returns the materials of these lessons and of the course, by their paths in a workspace."""
    found = of_course(course)
    for lesson in lessons:
        for name, path in of_lesson(course, lesson).items():
            if _differ(found.setdefault(name, path), path):
                raise CourseError(_clash(name, found[name], path))
    return found


def clashes(course: Course, lesson: Lesson) -> Iterator[str]:
    """Yields a message for each file of the lesson whose place in a workspace another wants."""
    own = of_lesson(course, lesson)
    others = [of_lesson(course, other) for other in course.lessons if own and other != lesson]
    for files in [of_course(course), *others]:
        for name in sorted(own.keys() & files.keys()):
            if _differ(own[name], files[name]):
                yield _clash(name, own[name], files[name])


def _differ(first: Path, second: Path) -> bool:
    return first != second and not filecmp.cmp(first, second, shallow=False)


def _clash(name: str, first: Path, second: Path) -> str:
    return f"{first} and {second} differ, and both would be {name} in a workspace. Rename one."
