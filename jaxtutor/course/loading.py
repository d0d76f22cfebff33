"""Runs an exercise's file, and notes which of its statements supplied each part of the exercise."""

import __future__

import ast
import dataclasses
import enum
import functools
import sys
import types
from pathlib import Path
from typing import Any

from jaxtutor.course.exercise import Exercise
from jaxtutor.course.settings import CourseError


class Role(enum.Enum):
    """What a part of an exercise is for."""

    SETTING = enum.auto()  # the hints, the tolerances, and the like
    EXPLANATION = enum.auto()
    STARTER = enum.auto()
    GIVEN = enum.auto()
    SOLUTION = enum.auto()  # the reference or the alternative
    MISTAKE = enum.auto()
    EXAMPLE = enum.auto()  # of a mistake
    CASES = enum.auto()
    HIDDEN_CASES = enum.auto()
    OBSERVE = enum.auto()
    RULE = enum.auto()


Part = tuple[Role, Any]
"""A role, and the name or index that tells apart the parts with that role."""


@dataclasses.dataclass(frozen=True)
class ExerciseFile:
    """An exercise's file after it has run."""

    path: Path
    source: bytes
    module: types.ModuleType
    exercise: Exercise
    origins: dict[Part, int]  # the index of the top-level statement that last set each part


def parts_of(exercise: Exercise) -> dict[Part, Any]:
    """Returns everything that an exercise holds, by its role."""
    parts: dict[Part, Any] = {
        (Role.EXPLANATION, None): exercise.explanation,
        (Role.CASES, None): exercise.make_cases,
        (Role.HIDDEN_CASES, None): exercise.make_hidden_cases,
        (Role.OBSERVE, None): exercise.run,
    }
    for name in ("hints", "forbidden", "jit", "rtol", "atol"):
        parts[Role.SETTING, name] = getattr(exercise, name)
    for name, answer in exercise.answers.items():
        parts[Role.STARTER if name == "starter" else Role.SOLUTION, name] = answer
    for name, helper in exercise._givens.items():
        parts[Role.GIVEN, name] = helper
    for index, (_, test) in enumerate(exercise.rules):
        parts[Role.RULE, index] = test
    for index, mistake in enumerate(exercise.mistakes):
        parts[Role.MISTAKE, index] = mistake
        for number, example in enumerate(mistake.examples):
            parts[Role.EXAMPLE, (index, number)] = example
    return parts


@functools.cache
def load(path: Path) -> ExerciseFile:
    """Runs an exercise's file, one top-level statement at a time.

    Watching the exercise grow shows where each part comes from, however its author wrote it.
    """
    # Imported here, because the course panel's server uses this module and never imports JAX.
    from jaxtutor.course.checking.jax_settings import standard_settings

    source = path.read_bytes()
    tree = ast.parse(source, path)
    module = types.ModuleType(f"jaxtutor_exercise_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # where dataclasses look for a class's globals

    origins: dict[Part, int] = {}
    before: dict[Part, Any] = {}
    flags = 0
    for index, statement in enumerate(tree.body):
        code = compile(ast.Module([statement], []), path, "exec", flags, dont_inherit=True)
        flags = code.co_flags & __future__.annotations.compiler_flag
        with standard_settings():  # the arrays that it makes are kept for every later check
            exec(code, vars(module))
        if isinstance(exercise := getattr(module, "exercise", None), Exercise):
            after = parts_of(exercise)
            for part, value in after.items():
                if part not in before or before[part] is not value:
                    origins[part] = index
            before = after

    if not isinstance(exercise := getattr(module, "exercise", None), Exercise):
        raise CourseError(f"{path} must set `exercise = Exercise(hints=[...])`.")
    exercise.id = path.stem
    exercise.task = ast.get_docstring(tree) or ""
    if (record := path.with_suffix(".json")).exists():
        exercise._record = record
    return ExerciseFile(path, source, module, exercise, origins)
