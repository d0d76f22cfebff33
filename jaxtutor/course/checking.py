"""Runs an answer, and works out which mistake a wrong one makes."""

import dataclasses
import inspect
import sys
import traceback
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.compare import RULES, RUNS, Fault, difference
from jaxtutor.course.exercise import Case, Exercise, Mistake
from jaxtutor.course.messages import Result

_NOT_TRACEABLE = (
    "Your values are right, but JAX can't compile your function with `jax.jit`, which runs it on "
    "shapes without values. Stay within `jnp`, with no NumPy or `float()`, and choose between "
    "values with `jnp.where`, not with `if` or a boolean index."
)


@dataclasses.dataclass(frozen=True)
class Trial:
    """What an answer did: for each case a value or an exception, and likewise for each rule."""

    results: list[Any]
    verdicts: list[Any]

    @property
    def errors(self) -> list[Exception]:
        return [item for item in self.results + self.verdicts if isinstance(item, Exception)]


def _attempt(function: Callable[..., Any], *args: Any) -> Any:
    try:
        with jax.default_matmul_precision("highest"):  # an accelerator's default is far coarser
            return function(*args)
    except Exception as error:
        return error


def _holds(verdict: Any) -> bool:
    return not isinstance(verdict, Exception) and bool(verdict)


def _cases(exercise: Exercise) -> list[Case]:
    """New arguments each time, in case an answer changes the ones that it is given."""

    def to_jax(leaf: Any) -> Any:
        return jnp.asarray(leaf) if isinstance(leaf, np.ndarray) else leaf

    made = exercise.make_cases(np.random.default_rng(0))
    return [(label, jax.tree.map(to_jax, args)) for label, args in made]


def _try(exercise: Exercise, answer: Any) -> Trial:
    return Trial(
        [_attempt(exercise.run, answer, *args) for _, args in _cases(exercise)],
        [_attempt(test, answer) for _, test in exercise.rules],
    )


def _jitted(exercise: Exercise, answer: Any, args: tuple[Any, ...]) -> Any:
    arrays = {index: arg for index, arg in enumerate(args) if isinstance(arg, jax.Array)}

    def run(arrays: dict[int, Any]) -> Any:
        return exercise.run(answer, *(arrays.get(index, arg) for index, arg in enumerate(args)))

    return jax.jit(run)(arrays)


def _error_text(error: Exception, answer: Any) -> str:
    """The error's first line, and the line of the learner's function that led to it."""
    text = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    code = getattr(inspect.unwrap(answer), "__code__", None)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if code and frame.filename == code.co_filename and frame.line]
    return f"your line `{own[-1].line}` raises {text}" if own else f"it raises {text}"


def faults(exercise: Exercise, answer: Any, trial: Trial | None = None) -> list[Fault | None]:
    """For each check, what is wrong, or None if it passes."""
    trial = trial or _try(exercise, answer)
    cases, expected = _cases(exercise), _try(exercise, exercise.answers["reference"])
    if expected.errors:
        raise RuntimeError(f"The reference of {exercise.id} fails.") from expected.errors[0]

    def of_case(label: str, got: Any, right: Any) -> Fault | None:
        if isinstance(got, Exception):
            fault: Fault | None = Fault(RUNS, "raises an error", _error_text(got, answer))
        else:
            fault = difference(got, right, exercise.rtol, exercise.atol)
        return fault and dataclasses.replace(fault, detail=f"On {label}, {fault.detail}")

    found = list(map(of_case, [label for label, _ in cases], trial.results, expected.results))
    if exercise.jit and cases:
        label, args = cases[0]
        fault = found[0]  # what is wrong without jit is not the fault of jit
        if not fault:
            got = _attempt(_jitted, exercise, answer, args)
            if traced := of_case(label, got, expected.results[0]):
                fault = Fault(RULES, "fails under jit", f"{_NOT_TRACEABLE}\n{traced.detail}")
        found.append(fault)
    for (complaint, _), verdict in zip(exercise.rules, trial.verdicts, strict=True):
        if isinstance(verdict, Exception):
            complaint = f"When checked, {_error_text(verdict, answer)}"
        found.append(None if _holds(verdict) else Fault(RULES, "not right yet", complaint))
    return found


def _alike(exercise: Exercise, one: Trial, other: Trial) -> bool:
    def same(a: Any, b: Any) -> bool:
        if isinstance(a, Exception) or isinstance(b, Exception):
            return type(a) is type(b) and str(a)[:30] == str(b)[:30]
        return difference(a, b, exercise.rtol, exercise.atol) is None

    verdicts = zip(map(_holds, one.verdicts), map(_holds, other.verdicts), strict=True)
    return all(map(same, one.results, other.results)) and all(a == b for a, b in verdicts)


def _diagnose(exercise: Exercise, answer: Any, trial: Trial) -> Mistake | None:
    for mistake in exercise.mistakes:
        if any(_alike(exercise, trial, _try(exercise, wrong)) for wrong in mistake.examples):
            return mistake
    signed = (it for it in exercise.mistakes if it.sign and _holds(_attempt(it.sign, answer)))
    return next(signed, None)


def _forbidden_call(exercise: Exercise, answer: Any) -> str | None:
    """The name of a forbidden function that the answer runs, under whatever name it has for it."""
    names = {
        inspect.unwrap(function).__code__: function.__name__ for function in exercise.forbidden
    }
    if not names:
        return None
    ran, args, profiler = set(), _cases(exercise)[0][1], sys.getprofile()
    sys.setprofile(lambda frame, *_: ran.add(frame.f_code))
    try:
        with jax.disable_jit():  # a compiled answer would run no Python at all
            _attempt(exercise.run, answer, *args)
    finally:
        sys.setprofile(profiler)
    return next((name for code, name in names.items() if code in ran), None)


def _unanswered(exercise: Exercise, answer: Any, trial: Trial) -> str | None:
    if answer is ...:
        return "Replace the `...` with your answer, run that cell, then run this one again."
    for error in trial.errors:
        last = traceback.extract_tb(error.__traceback__)[-1]
        # JAX raises this error too, but never without a message.
        if isinstance(error, NotImplementedError) and not error.args:
            if last.name in (exercise.id, getattr(answer, "__name__", None)):
                return (
                    "Write your answer in place of the `raise` line, run that cell, then this one."
                )
            return f"Your answer calls `{last.name}`, which is not written yet. Finish that first."
    return None


def check(exercise: Exercise, answer: Any) -> Result:
    is_function = callable(exercise.answers["reference"])
    if is_function and not callable(answer) and answer is not ...:
        call = f'jt.check("{exercise.id}", {exercise.id})'
        return Result(False, f"✗ {exercise.id}: pass the function itself, as in `{call}`")
    trial = _try(exercise, answer)
    if advice := _unanswered(exercise, answer, trial):
        return Result(False, f"○ {exercise.id}: not answered yet\n{advice}", answered=False)

    found = faults(exercise, answer, trial)
    fault = min(filter(None, found), default=None)
    if fault is None and (name := _forbidden_call(exercise, answer)):
        advice = f"It calls the library's own `{name}`. The exercise is to build that yourself."
        return Result(False, f"✗ {exercise.id}: right, but borrowed\n{advice}")
    if fault is None:
        return Result(True, f"✓ {exercise.id}: all {len(found)} checks passed")

    lines = [
        f"✗ {exercise.id}: {fault.headline} ({found.count(None)} of {len(found)} checks passed)"
    ]
    mistake = _diagnose(exercise, answer, trial)
    if mistake:
        lines.append(f"{mistake.name[0].upper()}{mistake.name[1:]}. {mistake.why}")
    if not mistake or fault.stage < RULES:
        lines.append(fault.detail)
    if not mistake:
        lines.append(f'For a nudge, run `jt.hint("{exercise.id}")`.')
    return Result(False, "\n".join(lines), mistake.name if mistake else None)
