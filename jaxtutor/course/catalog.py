"""Finds the lessons and their exercises."""

import dataclasses
import difflib
import functools
import importlib.util
import inspect
import re
import sys
from pathlib import Path
from typing import Any

from jaxtutor.course.exercise import Exercise

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the lessons inside the package. In a checkout they stand beside it.
FOLDER = _PACKAGE / "lessons" if (_PACKAGE / "lessons").is_dir() else _PACKAGE.parent / "lessons"


@dataclasses.dataclass(frozen=True)
class Lesson:
    """A folder with `lesson.py`, `exercises/`, and the notebook that is built from them."""

    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def source(self) -> str:
        return (self.folder / "lesson.py").read_text("utf-8")

    @property
    def notebook(self) -> Path:
        return self.folder / f"{self.name}.ipynb"

    @property
    def exercise_ids(self) -> list[str]:
        return re.findall(r'^# %% exercise="(\w+)"$', self.source, re.MULTILINE)

    def exercise(self, name: str) -> Exercise:
        return _load(self.folder / "exercises" / f"{name}.py")


def lessons() -> list[Lesson]:
    return [Lesson(source.parent) for source in sorted(FOLDER.glob("*/lesson.py"))]


def find_exercise(name: str) -> Exercise:
    if not isinstance(name, str):
        raise TypeError('Name the exercise first, in quotes, as in jt.check("softmax", softmax).')
    homes = {known: lesson for lesson in lessons() for known in lesson.exercise_ids}
    if name not in homes:
        nearest = ", ".join(difflib.get_close_matches(name, homes, cutoff=0))
        raise LookupError(f"There is no exercise {name!r}. The nearest names: {nearest}.")
    return homes[name].exercise(name)


def earlier(name: str, given: str | None = None) -> Any:
    """For an exercise's file: the reference, or a given helper, of another in the same lesson."""
    caller = Path(inspect.stack(0)[1].filename)
    exercise = _load(caller.with_name(f"{name}.py"))
    return exercise.givens[given] if given else exercise.answers["reference"]


@functools.cache
def _load(path: Path) -> Exercise:
    spec = importlib.util.spec_from_file_location(f"jaxtutor_exercise_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module  # where `inspect` looks for the source of a class
    spec.loader.exec_module(module)
    exercise: Exercise = module.exercise
    exercise.id, exercise.task = path.stem, inspect.cleandoc(module.__doc__ or "")
    return exercise
