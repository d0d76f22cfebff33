"""Runs an answer, to reply to a check's questions. The judging may happen in another process."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.checking.answer_errors import describe_error
from jaxtutor.course.checking.jax_settings import standard_settings
from jaxtutor.course.checking.outcomes import Outcome, flatten
from jaxtutor.course.checking.questions import AnswerKind, Ask, Question, Topic
from jaxtutor.course.exercise import Case, Exercise
from jaxtutor.tree.node import Node

_ArraysByIndex = dict[int, jax.Array]


@standard_settings()
def make_cases(exercise: Exercise, seed: int) -> list[Case]:
    """Returns an exercise's visible cases and then its hidden ones, with JAX arrays as arguments.

    Each call makes new arguments, because an answer may change the ones that it is given.
    """

    def to_jax(leaf: Any) -> Any:
        return jnp.asarray(leaf) if isinstance(leaf, np.ndarray) else leaf

    rng = np.random.default_rng(seed)
    cases = [*exercise.make_cases(rng), *exercise.make_hidden_cases(rng)]
    return [(label, jax.tree.map(to_jax, args)) for label, args in cases]


def ask_about(exercise: Exercise, answer: Any, seed: int = 0) -> Ask:
    """Returns a function that replies to questions about an answer, by running it in this process.

    Args:
        exercise: The exercise whose cases, rules and mistakes the questions refer to.
        answer: A function, a class or a value.
        seed: The seed for the random inputs of the cases.

    Returns:
        The function. It runs the answer only once for each question.
    """
    if _may_be_confused_with_an_older_class(answer):
        jax.clear_caches()
    return functools.cache(_AnswerRunner(exercise, answer, seed).reply_to)


class _AnswerRunner:
    """Runs one answer in the way that each question needs."""

    def __init__(self, exercise: Exercise, answer: Any, seed: int) -> None:
        self._exercise = exercise
        self._answer = answer
        self._seed = seed
        self._unused_cases: dict[int, Case] = {}

    def reply_to(self, question: Question) -> Outcome:
        exercise = self._exercise
        answer = self._answer
        match question.topic:
            case Topic.KIND:
                return _kind_of(answer)
            case Topic.CASE:
                args = self._fresh_arguments(question.index)
                return self._catching_errors(lambda: flatten(exercise.run(answer, *args)))
            case Topic.JIT:
                args = self._fresh_arguments(0)
                return self._catching_errors(lambda: flatten(self._run_under_jit(args)))
            case Topic.RULE:
                _, test = exercise.rules[question.index]
                return self._catching_errors(lambda: bool(test(answer)))
            case Topic.SIGN:
                sign = exercise.mistakes[question.index].sign
                return self._catching_errors(lambda: bool(sign and sign(answer)))
            case Topic.FORBIDDEN_CALL:
                return self._find_forbidden_call(self._fresh_arguments(0))

    def _fresh_arguments(self, index: int) -> tuple[Any, ...]:
        """Returns the arguments of a case, in a copy that the answer has not been given before."""
        if index not in self._unused_cases:
            self._unused_cases.update(enumerate(make_cases(self._exercise, self._seed)))
        _, args = self._unused_cases.pop(index)
        return args

    def _catching_errors(self, run: Callable[[], Outcome]) -> Outcome:
        try:
            with standard_settings():
                return run()
        except Exception as error:
            return describe_error(error, self._answer, self._exercise.id)

    def _run_under_jit(self, args: tuple[Any, ...]) -> Any:
        run, arrays = self._as_function_of_arrays(args)
        return jax.jit(run)(arrays)

    def _as_function_of_arrays(
        self, args: tuple[Any, ...]
    ) -> tuple[Callable[[_ArraysByIndex], Any], _ArraysByIndex]:
        """Returns a function that runs the answer on a case's arrays, and those arrays.

        JAX can trace that function. The case's other leaves, such as sizes, stay as they are.
        """
        leaves, structure = jax.tree.flatten(args)
        arrays = {index: leaf for index, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}

        def run(traced_arrays: _ArraysByIndex) -> Any:
            traced_leaves = [traced_arrays.get(index, leaf) for index, leaf in enumerate(leaves)]
            traced_args = jax.tree.unflatten(structure, traced_leaves)
            return self._exercise.run(self._answer, *traced_args)

        return run, arrays

    def _find_forbidden_call(self, args: tuple[Any, ...]) -> str | None:
        """Returns the name of a forbidden function that the answer calls, or None.

        It compares the code that runs, so it doesn't matter what name the answer uses.
        """

        def run_python_code() -> None:
            with jax.disable_jit():  # a compiled answer would run no Python at all
                if self._exercise.jit:  # then tracing it is enough, and that compiles nothing
                    jax.eval_shape(*self._as_function_of_arrays(args))
                else:
                    self._exercise.run(self._answer, *args)

        code_that_ran = _code_run_by(lambda: self._catching_errors(run_python_code))
        for function in self._exercise.forbidden:
            if inspect.unwrap(function).__code__ in code_that_ran:
                name = getattr(function, "__qualname__", function.__name__)
                return name.removesuffix(".__call__")
        return None


def _kind_of(answer: object) -> AnswerKind:
    if answer is ...:
        return AnswerKind.BLANK
    return AnswerKind.FUNCTION if callable(answer) else AnswerKind.VALUE


def _code_run_by(run: Callable[[], object]) -> set[CodeType]:
    """Calls a function, and returns the code of every Python function that ran meanwhile."""
    code_that_ran: set[CodeType] = set()
    earlier_profiler = sys.getprofile()
    sys.setprofile(lambda frame, *_: code_that_ran.add(frame.f_code))
    try:
        run()
    finally:
        sys.setprofile(earlier_profiler)
    return code_that_ran


def _may_be_confused_with_an_older_class(answer: Any) -> bool:
    """Returns whether an answer may be a class from `jax.tree_util.register_dataclass`.

    JAX treats two such classes as one if they have the same fields. So a learner's jitted function
    could run the code that the class had before its cell was edited.
    """
    if not isinstance(answer, type) or issubclass(answer, Node):
        return False
    if hasattr(answer, "tree_unflatten"):  # it is registered in the way that keeps classes apart
        return False
    return dataclasses.is_dataclass(answer) and jax.tree_util.is_tree_node(answer)
