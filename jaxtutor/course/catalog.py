"""Finds the course, its lessons and their exercises. Only loading an exercise imports JAX."""

import ast
import dataclasses
import difflib
import inspect
import os
import re
import sys
from pathlib import Path
from typing import Any

from jaxtutor.course import loading, progress
from jaxtutor.course.exercise import Exercise
from jaxtutor.course.settings import FILE_NAME, CourseError, Settings, read_settings

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the lessons inside the package. In a checkout they stand beside it.
BUILT_IN = _PACKAGE / "lessons" if (_PACKAGE / "lessons").is_dir() else _PACKAGE.parent / "lessons"
VARIABLE = "JAXTUTOR_COURSE"
AUDIT_EVENT = "jaxtutor.exercise"  # tells the grader that an answer has asked for a solution


@dataclasses.dataclass(frozen=True)
class Lesson:
    """A folder with `lesson.py`, `exercises/`, and the notebook that is built from them."""

    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def source(self) -> str:
        path = self.folder / "lesson.py"
        try:
            return path.read_text("utf-8-sig")
        except UnicodeDecodeError as error:
            raise CourseError(f"{path} is not UTF-8. Save it again in that encoding.") from error

    @property
    def title(self) -> str:
        heading = re.search(r'^(?:r?"""\n|# )# (.+)', self.source, re.MULTILINE)
        return heading[1] if heading else self.name

    @property
    def version(self) -> str:
        """That of the course where it was written, which another course may borrow it from."""
        return read_settings(self.folder.parent).version

    @property
    def notebook(self) -> Path:
        return self.folder / f"{self.name}.ipynb"

    @property
    def exercise_ids(self) -> list[str]:
        return re.findall(r"""^# ?%% +exercise=["'](.+?)["']""", self.source, re.MULTILINE)

    @property
    def is_handout(self) -> bool:
        """Whether it is a learner's copy, with records in place of its solutions."""
        return any(self.file(name).with_suffix(".json").exists() for name in self.exercise_ids)

    @property
    def is_built_in(self) -> bool:
        """Whether it comes with jaxtutor. A handout's copy of such a lesson counts too."""
        return (BUILT_IN / self.name).is_dir()

    def file(self, name: str) -> Path:
        return self.folder / "exercises" / f"{name}.py"

    def exercise(self, name: str) -> Exercise:
        sys.audit(AUDIT_EVENT, name)
        loaded = loading.load(self.file(name))
        # `inspect` finds a class's source through this entry, which another lesson may share.
        sys.modules[loaded.module.__name__] = loaded.module
        return loaded.exercise

    def outline(self, name: str) -> tuple[str, list[str]]:
        """An exercise's title and hints, read without running its file."""
        module = ast.parse(self.file(name).read_bytes())
        title = (ast.get_docstring(module) or name).partition("\n")[0].rstrip(".")
        for node in ast.walk(module):
            match node:
                case ast.keyword("hints", ast.List(items)):
                    return title, [str(it.value) for it in items if isinstance(it, ast.Constant)]
        return title, []


@dataclasses.dataclass(frozen=True)
class Course:
    """A folder of lessons, with optional settings."""

    folder: Path
    settings: Settings
    lessons: list[Lesson]

    def lesson(self, name: str) -> Lesson:
        return _named(name, self.lessons)

    def pick(self, names: list[str]) -> list[Lesson]:
        """The named lessons, or all of them if there are no names."""
        return [*dict.fromkeys(map(self.lesson, names))] or self.lessons

    def homes(self, exercise: str) -> list[Lesson]:
        """Returns the lessons with an exercise of this id. One of them may be a built-in one."""
        ids = {lesson: lesson.exercise_ids for lesson in self.lessons}
        if found := [lesson for lesson in self.lessons if exercise in ids[lesson]]:
            return found
        known = dict.fromkeys(name for names in ids.values() for name in names)
        nearest = ", ".join(difflib.get_close_matches(exercise, known, cutoff=0))
        raise LookupError(f"There is no exercise {exercise!r}. The nearest names: {nearest}.")

    def progress_keys(self) -> dict[Lesson, dict[str, str]]:
        """Returns the key under which the progress of each lesson's exercises is kept.

        It is the exercise's id, or "lesson/id" if an earlier lesson has used that id.
        """
        keys: dict[Lesson, dict[str, str]] = {}
        taken: set[str] = set()
        for lesson in self.lessons:
            names = lesson.exercise_ids
            keys[lesson] = {
                name: f"{lesson.name}/{name}" if name in taken else name for name in names
            }
            taken.update(names)
        return keys

    def weights(self, lesson: Lesson) -> dict[str, float]:
        """What each exercise is worth: its own weight, or else its lesson's, or else 1."""
        given = self.settings.weights
        default = given.get(lesson.name, 1)
        return {
            name: given.get(f"{lesson.name}/{name}", given.get(name, default))
            for name in lesson.exercise_ids
        }

    def downloads(self, names: list[str]) -> list[str]:
        """The models on the hub that these lessons load, or that any does if there are no names."""
        picked = self.pick(names)
        return [
            model
            for folder in dict.fromkeys([self.folder, *(it.folder.parent for it in picked)])
            for model, users in read_settings(folder).downloads.items()
            if any(f"{it.name}-".startswith(f"{user}-") for it in picked for user in users)
        ]

    def routes(self) -> dict[str, list[Lesson]]:
        return {title: self.pick(names) for title, names in self.settings.routes.items()}


def _named(name: str, lessons: list[Lesson]) -> Lesson:
    """The first with this name, or else with this number."""
    exact = [lesson for lesson in lessons if lesson.name == name]
    for lesson in exact or [lesson for lesson in lessons if lesson.name.startswith(f"{name}-")]:
        return lesson
    known = ", ".join(lesson.name for lesson in lessons)
    raise CourseError(f"there is no lesson {name}. The lessons: {known}")


def lessons_in(folder: Path) -> list[Lesson]:
    return [Lesson(source.parent) for source in sorted(folder.glob("*/lesson.py"))]


def load_course(folder: Path) -> Course:
    if not folder.is_dir():
        raise CourseError(f"the course's folder, {folder}, does not exist. Give it with --course.")
    settings, lessons = read_settings(folder), lessons_in(folder)
    if settings.lessons:
        known = [*dict.fromkeys(lessons + lessons_in(BUILT_IN))]
        lessons = [*dict.fromkeys(_named(name, known) for name in settings.lessons)]
    if not lessons:
        raise CourseError(f"{folder} has no lessons. `jaxtutor new-lesson` starts one.")
    if settings.weights:
        names = {name for lesson in lessons for name in (lesson.name, *lesson.exercise_ids)}
        names |= {f"{lesson.name}/{name}" for lesson in lessons for name in lesson.exercise_ids}
        for name in settings.weights.keys() - names:
            raise CourseError(f"{folder / FILE_NAME} weights {name}, which is not in the course.")
    return Course(folder, settings, lessons)


def course_folder(workspace: Path | None = None) -> Path:
    """The one that `--course` named, or else the one that the workspace was made from."""
    if named := os.environ.get(VARIABLE):
        return Path(named).resolve()
    workspace = workspace or progress.find_workspace()
    recorded = progress.field(workspace, "course")
    return (workspace / recorded).resolve() if recorded else BUILT_IN


def course_flag(folder: Path | str) -> str:
    """For a command that is to be copied into any shell."""
    return f'--course "{folder}"' if " " in str(folder) else f"--course {folder}"


def current(workspace: Path | None = None) -> Course:
    return load_course(course_folder(workspace))


def find_exercise(name: str) -> Exercise:
    """Returns the exercise of this id, from the first lesson of the current course that has it."""
    sys.audit(AUDIT_EVENT, name)
    return current().homes(name)[0].exercise(name)


def earlier(name: str, /, given: str | None = None) -> Any:
    """In an exercise's file: the reference of another exercise in the same lesson.

    With `given`, it is that exercise's given helper of that name. In a lesson that has
    `exercises/double.py`, a later exercise can build on it:

    >>> import pathlib, runpy
    >>> _ = pathlib.Path("double.py").write_bytes(b'''
    ... from jaxtutor.course.exercise import Exercise
    ... exercise = Exercise(hints=[])
    ... exercise.reference(lambda x: 2 * x)
    ... ''')
    >>> _ = pathlib.Path("quadruple.py").write_bytes(b'''
    ... from jaxtutor.course.catalog import earlier
    ... double = earlier("double")
    ... print(double(double(3)))
    ... ''')
    >>> _ = runpy.run_path("quadruple.py")
    12
    """
    sys.audit(AUDIT_EVENT, name)
    caller = Path(inspect.stack(0)[1].filename).absolute()
    exercise = loading.load(caller.with_name(f"{name}.py")).exercise
    if given is None:
        return exercise.answers["reference"]
    if given not in exercise._givens:
        known = ", ".join(exercise._givens) or "none"
        raise CourseError(f"{name} has no given {given!r}. Its givens: {known}.")
    return exercise._givens[given]
