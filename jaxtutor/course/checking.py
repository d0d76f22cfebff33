"""Runs an answer, and works out which mistake a wrong one makes."""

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

from jaxtutor.course.compare import RULES, RUNS, Fault, difference
from jaxtutor.course.evidence import Evidence
from jaxtutor.course.exercise import Case, Exercise, Mistake
from jaxtutor.course.explanations import explanation
from jaxtutor.course.messages import Result

_NOT_TRACEABLE = "Your values are right, but JAX can't compile your function with `jax.jit`."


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


@functools.cache
def _expected(exercise: Exercise) -> list[Any]:
    """The reference's results. Its rules are left to `jaxtutor verify`."""
    reference = exercise.answers["reference"]
    trial = Trial([_attempt(exercise.run, reference, *args) for _, args in _cases(exercise)], [])
    if trial.errors:
        raise RuntimeError(f"The reference of {exercise.id} fails.") from trial.errors[0]
    return trial.results


def _jitted(exercise: Exercise, answer: Any, args: tuple[Any, ...]) -> Any:
    leaves, structure = jax.tree.flatten(args)
    arrays = {index: leaf for index, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}

    def run(arrays: dict[int, Any]) -> Any:
        traced = [arrays.get(index, leaf) for index, leaf in enumerate(leaves)]
        return exercise.run(answer, *jax.tree.unflatten(structure, traced))

    return jax.jit(run)(arrays)


def _files_of(answer: Any) -> set[str]:
    """Where a function, or the methods of a class, were written."""
    parts = vars(answer).values() if isinstance(answer, type) else [answer]
    functions = (inspect.unwrap(getattr(it, "func", it)) for it in parts if callable(it))
    return {it.__code__.co_filename for it in functions if hasattr(it, "__code__")}


def _error_text(error: Exception, answer: Any) -> str:
    """The error's first line, the learner's line that led to it, and what it means."""
    text = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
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
    return f"your line `{own[-1]}` raises {text}" if own else f"it raises {text}"


def faults(exercise: Exercise, answer: Any, trial: Trial | None = None) -> list[Fault | None]:
    """For each check, what is wrong, or None if it passes."""
    trial = trial or _try(exercise, answer)
    cases, expected = _cases(exercise), _expected(exercise)

    def of_case(index: int, got: Any) -> Fault | None:
        if isinstance(got, Exception):
            fault: Fault | None = Fault(RUNS, "raises an error", _error_text(got, answer))
        else:
            fault = difference(got, expected[index], exercise.rtol, exercise.atol)
        return fault and dataclasses.replace(
            fault, detail=f"On {cases[index][0]}, {fault.detail}", case=index
        )

    found = [of_case(*each) for each in enumerate(trial.results)]
    if exercise.jit and cases:
        fault = found[0]  # what is wrong without jit is not the fault of jit
        if not fault:
            got = _attempt(_jitted, exercise, answer, cases[0][1])
            if traced := of_case(0, got):
                fault = Fault(RULES, "fails under jit", f"{_NOT_TRACEABLE}\n{traced.detail}")
        found.append(fault)
    for (complaint, _), verdict in zip(exercise.rules, trial.verdicts, strict=True):
        if isinstance(verdict, Exception):
            complaint = f"When checked, {_error_text(verdict, answer)}"
        found.append(None if _holds(verdict) else Fault(RULES, "not right yet", complaint))
    return found


def _behaves_as(exercise: Exercise, trial: Trial, example: Any) -> bool:
    """Runs no more of the example than it takes to tell."""

    def same(a: Any, b: Any) -> bool:
        if isinstance(a, Exception) or isinstance(b, Exception):
            return type(a) is type(b) and str(a)[:30] == str(b)[:30]
        return difference(a, b, exercise.rtol, exercise.atol) is None

    results = (_attempt(exercise.run, example, *args) for _, args in _cases(exercise))
    verdicts = (_holds(_attempt(test, example)) for _, test in exercise.rules)
    return all(map(same, trial.results, results)) and all(
        _holds(yours) == its for yours, its in zip(trial.verdicts, verdicts, strict=True)
    )


def _diagnose(exercise: Exercise, answer: Any, trial: Trial) -> Mistake | None:
    for mistake in exercise.mistakes:
        if any(_behaves_as(exercise, trial, wrong) for wrong in mistake.examples):
            return mistake
    signed = (it for it in exercise.mistakes if it.sign and _holds(_attempt(it.sign, answer)))
    return next(signed, None)


def _forbidden_call(exercise: Exercise, answer: Any) -> str | None:
    """The name of a forbidden function that the answer runs, under whatever name it has for it."""
    names = {
        inspect.unwrap(it).__code__: getattr(it, "__qualname__", it.__name__)
        for it in exercise.forbidden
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
    return next(
        (name.removesuffix(".__call__") for code, name in names.items() if code in ran), None
    )


def _unanswered(exercise: Exercise, answer: Any, trial: Trial) -> str | None:
    if answer is ...:
        return "Replace the `...` with your answer, run that cell, then run this one again."
    for error in trial.errors:
        last = traceback.extract_tb(error.__traceback__)[-1]
        # JAX raises this error too, but never without a message.
        if isinstance(error, NotImplementedError) and not error.args:
            methods = vars(answer) if isinstance(answer, type) else ()
            if last.name in (exercise.id, getattr(answer, "__name__", None), *methods):
                return (
                    "Write your answer in place of the `raise` line, run that cell, then this one."
                )
            return f"Your answer calls `{last.name}`, which is not written yet. Finish that first."
    return None


def _evidence(exercise: Exercise, trial: Trial, index: int) -> Evidence:
    args = _cases(exercise)[index][1]
    observed = inspect.getfullargspec(exercise.run).args[1:]
    own = [*inspect.signature(exercise.answers["reference"]).parameters]
    numbers = [str(number + 1) for number in range(len(args))]
    names = next(it for it in (observed, own, numbers) if len(it) >= len(args))
    arguments = dict(zip(names, args, strict=False))
    return Evidence(arguments, trial.results[index], _expected(exercise)[index])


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
        count = f"all {len(found)} checks " if len(found) > 1 else ""
        return Result(True, f"✓ {exercise.id}: {count}passed")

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
    # Where the answer is a value, the expected result would give it away.
    is_shown = is_function and fault.case is not None
    evidence = _evidence(exercise, trial, fault.case or 0) if is_shown else None
    return Result(False, "\n".join(lines), mistake.name if mistake else None, _evidence=evidence)
