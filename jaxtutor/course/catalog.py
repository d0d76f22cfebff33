"""Finds the course that is in use, and finds an exercise by its id."""

import inspect
import os
import sys
from pathlib import Path
from typing import Any

from jaxtutor.course import loading, progress
from jaxtutor.course.course import Course, load_course
from jaxtutor.course.exercise import Exercise
from jaxtutor.course.lesson import AUDIT_EVENT, BUILT_IN
from jaxtutor.course.settings import CourseError

VARIABLE = "JAXTUTOR_COURSE"
"""The environment variable that names the course's folder. The `--course` flag sets it."""


def current(workspace: Path | None = None) -> Course:
    """Returns the course that is in use.

    That is the course that `--course` named, or else the one that the workspace was made from, or
    else the built-in one.

    Args:
        workspace: The learner's folder. By default, it is found from the current folder.
    """
    return load_course(_current_course_folder(workspace))


def _current_course_folder(workspace: Path | None) -> Path:
    if named := os.environ.get(VARIABLE):
        return Path(named).resolve()
    workspace = workspace or progress.find_workspace()
    if recorded := progress.recorded_course(workspace):
        return (workspace / recorded).resolve()
    return BUILT_IN


def course_flag(folder: Path | str) -> str:
    """Returns the `--course` flag for a folder, written so that any shell accepts it."""
    return f'--course "{folder}"' if " " in str(folder) else f"--course {folder}"


def find_exercise(exercise_id: str) -> Exercise:
    """Returns the exercise with this id, from the first lesson of the course that has one."""
    sys.audit(AUDIT_EVENT, exercise_id)
    lessons = current().lessons_with_exercise(exercise_id)
    return lessons[0].exercise(exercise_id)


def earlier(name: str, /, given: str | None = None) -> Any:
    """Returns the reference answer of another exercise in the same lesson.

    Call it in an exercise's file, so that this exercise can build on an earlier one.

    Args:
        name: The id of the other exercise.
        given: The name of a helper that the other exercise marks with `@exercise.given`.

    Returns:
        The other exercise's reference answer, or its helper if `given` names one.

    In a lesson that has `exercises/double.py`, a later exercise can use its answer:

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
    caller = inspect.stack(context=0)[1]
    calling_file = Path(caller.filename).absolute()
    exercise = loading.load(calling_file.with_name(f"{name}.py")).exercise
    if given is None:
        return exercise.answers["reference"]
    if given not in exercise._givens:
        known = ", ".join(exercise._givens) or "none"
        raise CourseError(f"{name} has no given {given!r}. Its givens: {known}.")
    return exercise._givens[given]
