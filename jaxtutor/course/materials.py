"""Finds a course's materials: the files that learners get beside their notebooks.

Those are the files in a lesson's `data/` folder, and the ones that `files` in course.toml names.
"""

import filecmp
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from jaxtutor.course.course import Course
from jaxtutor.course.lesson import Lesson, lessons_in
from jaxtutor.course.settings import FILE_NAME, CourseError

_DATA_FOLDER = "data"


def of_lesson(course: Course, lesson: Lesson) -> dict[str, Path]:
    """Returns the materials in one lesson's folder, by their paths relative to the notebook."""
    data_files = files_under(lesson.folder / _DATA_FOLDER)
    named_files = [path for path in _named_files(course) if path.is_relative_to(lesson.folder)]
    materials = {}
    for path in data_files + named_files:
        name = path.relative_to(lesson.folder).as_posix()
        if name.startswith("exercises/") or name in ("lesson.py", lesson.notebook.name):
            raise CourseError(
                f"`files` in {course.folder / FILE_NAME} takes in {path}, which is a source of "
                "the lesson and may hold its solutions. Name only the files that learners need."
            )
        materials[name] = path
    return materials


def of_course(course: Course) -> dict[str, Path]:
    """Returns the materials that lie in no lesson's folder, by their paths in the course."""
    lesson_folders = [lesson.folder for lesson in lessons_in(course.folder)]
    materials = {}
    for path in _named_files(course):
        is_in_a_lesson = any(path.is_relative_to(folder) for folder in lesson_folders)
        if not is_in_a_lesson and path != course.folder / FILE_NAME:
            materials[path.relative_to(course.folder).as_posix()] = path
    return materials


def for_workspace(course: Course, lessons: list[Lesson]) -> dict[str, Path]:
    """Returns the materials of these lessons and of the course, by their paths in a workspace.

    Raises:
        CourseError: If two different files would have the same path.
    """
    materials = of_course(course)
    for lesson in lessons:
        for name, path in of_lesson(course, lesson).items():
            first_with_name = materials.setdefault(name, path)
            if _contents_differ(first_with_name, path):
                raise CourseError(_describe_clash(name, first_with_name, path))
    return materials


def describe_clashes(course: Course, lesson: Lesson) -> Iterator[str]:
    """Yields a message whenever a file of the lesson and another file need the same path.

    All lessons share one workspace, so two different files named `data/train.csv` clash.
    """
    own_materials = of_lesson(course, lesson)
    if not own_materials:
        return
    of_other_lessons = [of_lesson(course, other) for other in course.lessons if other != lesson]
    for other_materials in [of_course(course), *of_other_lessons]:
        for name in sorted(own_materials.keys() & other_materials.keys()):
            if _contents_differ(own_materials[name], other_materials[name]):
                yield _describe_clash(name, own_materials[name], other_materials[name])


def files_under(folder: Path) -> list[Path]:
    """Returns the files in a folder at any depth, without hidden files and Python's caches."""
    if not folder.is_dir():
        return []
    files = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "__pycache__":
            continue
        if path.is_dir():
            files += files_under(path)
        elif path.is_file():
            files.append(path)
    return files


def copy_files(files: dict[str, Path], folder: Path) -> None:
    """Copies files into a folder.

    Args:
        files: The files to copy, by the paths that they will have inside the folder.
        folder: Where to put them. Missing folders are made.
    """
    for name, source in files.items():
        target = folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)


def _named_files(course: Course) -> list[Path]:
    """Returns the files that `files` in course.toml names, by path, by folder or by pattern."""
    files = []
    for pattern in course.settings.files:
        for path in _paths_matching(pattern, course.folder):
            files += files_under(path) if path.is_dir() else [path]
    return files


def _paths_matching(pattern: str, course_folder: Path) -> list[Path]:
    """Returns what one item of `files` matches. Raises CourseError if it matches nothing."""
    settings_file = course_folder / FILE_NAME
    parts = PurePosixPath(pattern.replace("\\", "/")).parts
    if not parts or ".." in parts or Path(pattern).anchor:
        raise CourseError(f"{settings_file} names {pattern!r}, which is not inside its folder.")
    exact_path = course_folder.joinpath(*parts)
    if exact_path.exists():
        return [exact_path]
    matches = sorted(course_folder.glob("/".join(parts)))
    if not matches:
        raise CourseError(f"{settings_file} names {pattern!r} in `files`, and there is none.")
    return matches


def _contents_differ(first: Path, second: Path) -> bool:
    return first != second and not filecmp.cmp(first, second, shallow=False)


def _describe_clash(name: str, first: Path, second: Path) -> str:
    return f"{first} and {second} differ, and both would be {name} in a workspace. Rename one."
