"""Runs an exercise's file, and notes which of its statements supplied each part of the exercise.

With those notes, the grader can write a copy of the file that has the checks but no solution.
"""

import __future__

import ast
import dataclasses
import enum
import functools
import sys
import types
from collections.abc import Iterator
from pathlib import Path

from jaxtutor.course.exercise import Exercise
from jaxtutor.course.moved_imports import update_moved_imports
from jaxtutor.course.settings import CourseError


class Role(enum.Enum):
    """The purpose of one part of an exercise."""

    SETTING = enum.auto()  # the hints, `forbidden`, `jit` or a tolerance
    EXPLANATION = enum.auto()
    STARTER = enum.auto()
    GIVEN = enum.auto()
    SOLUTION = enum.auto()  # the reference or the alternative
    MISTAKE = enum.auto()
    EXAMPLE = enum.auto()  # a wrong answer that shows a mistake
    CASES = enum.auto()
    HIDDEN_CASES = enum.auto()
    OBSERVE = enum.auto()
    RULE = enum.auto()


ExercisePart = tuple[Role, str | int | tuple[int, int] | None]
"""Names one part of an exercise: its role, and a name or an index if several have that role."""


@dataclasses.dataclass(frozen=True)
class ExerciseFile:
    """An exercise's file after it has run.

    Attributes:
        path: Where the file is.
        source: The file's content, as it is stored.
        module: The module that holds the file's global variables.
        exercise: The exercise that the file defines.
        origins: For each part, the index of the top-level statement that last set it.
    """

    path: Path
    source: bytes
    module: types.ModuleType
    exercise: Exercise
    origins: dict[ExercisePart, int]


@functools.cache
def load(path: Path) -> ExerciseFile:
    """Runs an exercise's file, and returns what it defines. Each path is run only once."""
    source = path.read_bytes()
    syntax_tree = ast.parse(source, path)
    update_moved_imports(syntax_tree)

    module = types.ModuleType(f"jaxtutor_exercise_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look there for a class's global variables
    origins = _run_and_find_origins(_compile_each_statement(syntax_tree, path), module)

    exercise = _exercise_in(module)
    if exercise is None:
        raise CourseError(f"{path} must set `exercise = Exercise(hints=[...])`.")
    exercise.id = path.stem
    exercise.task = ast.get_docstring(syntax_tree) or ""
    answer_key_file = path.with_suffix(".json")
    if answer_key_file.exists():
        exercise._answer_key_file = answer_key_file
    return ExerciseFile(path, source, module, exercise, origins)


def parts_of(exercise: Exercise) -> dict[ExercisePart, object]:
    """Returns everything that an exercise holds: its settings, answers, mistakes and checks."""
    parts: dict[ExercisePart, object] = {
        (Role.EXPLANATION, None): exercise.explanation,
        (Role.CASES, None): exercise.make_cases,
        (Role.HIDDEN_CASES, None): exercise.make_hidden_cases,
        (Role.OBSERVE, None): exercise.run,
    }
    for name in ("hints", "forbidden", "jit", "rtol", "atol"):
        parts[Role.SETTING, name] = getattr(exercise, name)
    for name, answer in exercise.answers.items():
        role = Role.STARTER if name == "starter" else Role.SOLUTION
        parts[role, name] = answer
    for name, helper in exercise._givens.items():
        parts[Role.GIVEN, name] = helper
    for rule_index, (_, test) in enumerate(exercise.rules):
        parts[Role.RULE, rule_index] = test
    for mistake_index, mistake in enumerate(exercise.mistakes):
        parts[Role.MISTAKE, mistake_index] = mistake
        for example_index, example in enumerate(mistake.examples):
            parts[Role.EXAMPLE, (mistake_index, example_index)] = example
    return parts


def _compile_each_statement(syntax_tree: ast.Module, path: Path) -> Iterator[types.CodeType]:
    flags = 0
    for statement in syntax_tree.body:
        code = compile(ast.Module([statement], []), path, "exec", flags, dont_inherit=True)
        # `from __future__ import annotations` must also hold for the statements after it.
        flags = code.co_flags & __future__.annotations.compiler_flag
        yield code


def _run_and_find_origins(
    statements: Iterator[types.CodeType], module: types.ModuleType
) -> dict[ExercisePart, int]:
    """Runs the statements in a module, and returns the index of the one that last set each part.

    It looks at the exercise after each statement. That works in whatever style the file is written.
    """
    # Imported here, because the course panel's server uses this module and never imports JAX.
    from jaxtutor.course.checking.jax_settings import standard_settings

    origins: dict[ExercisePart, int] = {}
    parts_before: dict[ExercisePart, object] = {}
    for index, statement in enumerate(statements):
        with standard_settings():  # every later check uses the arrays that the statement makes
            exec(statement, vars(module))
        exercise = _exercise_in(module)
        if exercise is None:
            continue
        parts_after = parts_of(exercise)
        for part, value in parts_after.items():
            if part not in parts_before or parts_before[part] is not value:
                origins[part] = index
        parts_before = parts_after
    return origins


def _exercise_in(module: types.ModuleType) -> Exercise | None:
    exercise = getattr(module, "exercise", None)
    return exercise if isinstance(exercise, Exercise) else None
