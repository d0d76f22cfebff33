"""Runs an answer. Judging it is left to `checking`, which may be in another process."""

import dataclasses
import functools
import inspect
import sys
import traceback
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.checking.jax_settings import standard_settings
from jaxtutor.course.checking.outcomes import Failure, Outcome, flatten
from jaxtutor.course.exercise import Case, Exercise
from jaxtutor.course.explanations import explanation
from jaxtutor.tree.node import Node

Probe = Callable[[str], Outcome]
"""Answers a question about one answer, and remembers what it said.

| question   | outcome                                                    |
|------------|------------------------------------------------------------|
| "kind"     | "function", "value", or "blank" for a `...`                |
| "case 2"   | the `Value` that it gives on that case                     |
| "jit"      | the `Value` that it gives on the first case, when compiled |
| "rule 2"   | whether that rule holds                                    |
| "sign 2"   | whether it shows the sign of that mistake                  |
| "borrowed" | the name of a forbidden function that it calls, or None    |

Where the answer raises an exception, the outcome is a `Failure`.
"""


@standard_settings()
def cases(exercise: Exercise, seed: int) -> list[Case]:
    """New arguments each time, in case an answer changes the ones that it is given."""

    def to_jax(leaf: Any) -> Any:
        return jnp.asarray(leaf) if isinstance(leaf, np.ndarray) else leaf

    rng = np.random.default_rng(seed)
    made = [*exercise.make_cases(rng), *exercise.make_hidden_cases(rng)]
    return [(label, jax.tree.map(to_jax, args)) for label, args in made]


def probe(exercise: Exercise, answer: Any, seed: int = 0) -> Probe:
    unused: dict[int, Case] = {}
    if _may_pass_for_an_older_class(answer):
        jax.clear_caches()

    def arguments(index: int) -> tuple[Any, ...]:
        if index not in unused:
            unused.update(enumerate(cases(exercise, seed)))
        return unused.pop(index)[1]

    def attempt(run: Callable[[], Outcome]) -> Outcome:
        try:
            with standard_settings():
                return run()
        except Exception as error:
            return failure(error, answer, exercise.id)

    def run_on(args: tuple[Any, ...]) -> Outcome:
        return attempt(lambda: flatten(exercise.run(answer, *args)))

    def run_without_jit(args: tuple[Any, ...]) -> None:
        with jax.disable_jit():  # a compiled answer would run no Python at all
            if exercise.jit:  # tracing it is enough, and compiles nothing
                jax.eval_shape(*_traceable(exercise, answer, args))
            else:
                exercise.run(answer, *args)

    @functools.cache
    def ask(question: str) -> Outcome:
        match question.split():
            case ["kind"]:
                return "blank" if answer is ... else "function" if callable(answer) else "value"
            case ["case", index]:
                return run_on(arguments(int(index)))
            case ["jit"]:
                args = arguments(0)
                return attempt(lambda: flatten(_jitted(exercise, answer, args)))
            case ["rule", index]:
                return attempt(lambda: bool(exercise.rules[int(index)][1](answer)))
            case ["sign", index]:
                sign = exercise.mistakes[int(index)].sign
                return attempt(lambda: bool(sign and sign(answer)))
            case ["borrowed"]:
                args = arguments(0)
                return _forbidden_call(exercise, lambda: attempt(lambda: run_without_jit(args)))
        raise ValueError(f"A probe has no answer to {question!r}.")

    return ask


def _may_pass_for_an_older_class(answer: Any) -> bool:
    """Whether an answer may be a class from `jax.tree_util.register_dataclass`.

    JAX takes two such classes with the same fields for one. So a jitted function of the learner's
    could run the code that the class had before its cell was edited.
    """
    if not isinstance(answer, type) or issubclass(answer, Node):
        return False
    if hasattr(answer, "tree_unflatten"):  # it is registered in the way that keeps classes apart
        return False
    return dataclasses.is_dataclass(answer) and jax.tree_util.is_tree_node(answer)


def _jitted(exercise: Exercise, answer: Any, args: tuple[Any, ...]) -> Any:
    run, arrays = _traceable(exercise, answer, args)
    return jax.jit(run)(arrays)


def _traceable(
    exercise: Exercise, answer: Any, args: tuple[Any, ...]
) -> tuple[Callable[[dict[int, Any]], Any], dict[int, Any]]:
    """Returns a function that runs the answer on a case's arrays, and those arrays."""
    leaves, structure = jax.tree.flatten(args)
    arrays = {index: leaf for index, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}

    def run(arrays: dict[int, Any]) -> Any:
        traced = [arrays.get(index, leaf) for index, leaf in enumerate(leaves)]
        return exercise.run(answer, *jax.tree.unflatten(structure, traced))

    return run, arrays


def _forbidden_call(exercise: Exercise, run: Callable[[], Any]) -> str | None:
    """The name of a forbidden function that runs, under whatever name the answer has for it."""
    names = {
        inspect.unwrap(it).__code__: getattr(it, "__qualname__", it.__name__)
        for it in exercise.forbidden
    }
    ran, profiler = set(), sys.getprofile()
    sys.setprofile(lambda frame, *_: ran.add(frame.f_code))
    try:
        run()
    finally:
        sys.setprofile(profiler)
    return next(
        (name.removesuffix(".__call__") for code, name in names.items() if code in ran), None
    )


def failure(error: BaseException, answer: Any, name: str) -> Failure:
    mark = f"{type(error).__name__}: {str(error)[:30]}"
    return Failure(mark, _error_text(error, answer), _unwritten(error, answer, name))


def _files_of(answer: Any) -> set[str]:
    """Where a function, or the methods of a class, were written."""
    parts = vars(answer).values() if isinstance(answer, type) else [answer]
    functions = (inspect.unwrap(getattr(it, "func", it)) for it in parts if callable(it))
    return {it.__code__.co_filename for it in functions if hasattr(it, "__code__")}


def _error_text(error: BaseException, answer: Any) -> str:
    """The error's first line, the learner's line that led to it, and what it means."""
    text = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]:.1000}"
    if words := explanation(error):
        text += f"\n{words}"
    files, own = _files_of(answer), []
    for (frame, _), place in zip(
        traceback.walk_tb(error.__traceback__),
        traceback.extract_tb(error.__traceback__),
        strict=True,
    ):
        # A function from another cell of the notebook is the learner's too.
        if place.line and (
            place.filename in files or frame.f_globals.get("__name__") == "__main__"
        ):
            own.append(place.line)
    return f"your line `{own[-1]:.300}` raises {text}" if own else f"it raises {text}"


def _unwritten(error: BaseException, answer: Any, name: str) -> str | None:
    # JAX raises this error too, but never without a message.
    if not isinstance(error, NotImplementedError) or error.args:
        return None
    last = traceback.extract_tb(error.__traceback__)[-1]
    methods = vars(answer) if isinstance(answer, type) else ()
    if last.name in (name, getattr(answer, "__name__", None), *methods):
        return "Write your answer in place of the `raise` line, run that cell, then this one."
    return f"Your answer calls `{last.name}`, which is not written yet. Finish that first."
