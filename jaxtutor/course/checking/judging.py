"""Judges an answer, and works out which mistake a wrong one makes."""

import dataclasses
import inspect
from typing import Any

from jaxtutor.course.checking.answer_key import Key, key_of, questions
from jaxtutor.course.checking.compare import RULES, RUNS, Mismatch, difference
from jaxtutor.course.checking.evidence import Evidence
from jaxtutor.course.checking.outcomes import Failure, Returned
from jaxtutor.course.checking.probe import Probe, cases, probe
from jaxtutor.course.exercise import Exercise, Mistake
from jaxtutor.course.messages import Result

_NOT_TRACEABLE = "Your values are right, but JAX can't compile your function with `jax.jit`."
_BLANK = "Replace the `...` with your answer, run that cell, then run this one again."
_MORE_CHECKS = "More checks, which are hidden, will be run when your work is graded."


@dataclasses.dataclass(frozen=True)
class Verdict:
    """What the checks of an exercise found in one answer."""

    passed: bool
    headline: str  # such as "wrong shape (0 of 5 checks passed)"
    details: tuple[str, ...] = ()
    answered: bool = True
    mistake: Mistake | None = None
    mismatches: tuple[Mismatch, ...] = ()
    case: int | None = None  # the index of the case that shows what is wrong, if one may be shown

    def as_result(self, name: str) -> Result:
        """Puts it into the words that a notebook shows, for the exercise with this id."""
        sign = "✓" if self.passed else "✗" if self.answered else "○"
        message = "\n".join([f"{sign} {name}: {self.headline}", *self.details])
        mistake = self.mistake.name if self.mistake else None
        return Result(self.passed, message, mistake, self.answered)


def _expected(exercise: Exercise, key: Key, index: int) -> Returned:
    """The reference's result. Its rules are left to `jaxtutor verify`."""
    outcome = key.reference(f"case {index}")
    if isinstance(outcome, Failure):
        raise RuntimeError(f"The reference of {exercise.id} fails: {outcome.text}")
    assert isinstance(outcome, Returned)
    return outcome


def mismatches(exercise: Exercise, ask: Probe, key: Key) -> list[Mismatch | None]:
    """For each check, what is wrong, or None if it passes."""

    def of_case(index: int, got: Any) -> Mismatch | None:
        expected = _expected(exercise, key, index)
        if isinstance(got, Failure):
            fault: Mismatch | None = Mismatch(RUNS, "raises an error", got.text)
        else:
            fault = difference(got, expected, exercise.rtol, exercise.atol)
        return fault and dataclasses.replace(
            fault, detail=f"On {key.labels[index]}, {fault.detail}", case=index
        )

    found = [of_case(index, ask(f"case {index}")) for index in range(len(key.labels))]
    if exercise.jit and found:
        fault = found[0]  # what is wrong without jit is not the fault of jit
        if not fault and (traced := of_case(0, ask("jit"))):
            fault = Mismatch(RULES, "fails under jit", f"{_NOT_TRACEABLE}\n{traced.detail}")
        found.append(fault)
    for index, (complaint, _) in enumerate(exercise.rules):
        if isinstance(verdict := ask(f"rule {index}"), Failure):
            complaint = f"When checked, {verdict.text}"
        broken = Mismatch(RULES, "not right yet", complaint, rule=index)
        found.append(None if verdict is True else broken)
    return found


def _diagnose(exercise: Exercise, ask: Probe, key: Key) -> Mistake | None:
    def agree(question: str, yours: Any, its: Any) -> bool:
        if question.startswith("rule"):
            return (yours is True) == (its is True)
        if isinstance(yours, Failure) or isinstance(its, Failure):
            return type(yours) is type(its) and yours.mark == its.mark
        return difference(yours, its, exercise.rtol, exercise.atol) is None

    for mistake, examples in key.mistakes:
        for example in examples:  # no more of it runs than it takes to tell
            if all(agree(it, ask(it), example(it)) for it in questions(exercise, key)):
                return mistake
    signed = (
        it for at, it in enumerate(exercise.mistakes) if it.sign and ask(f"sign {at}") is True
    )
    return next(signed, None)


def _unanswered(exercise: Exercise, ask: Probe, key: Key) -> str | None:
    if ask("kind") == "blank":
        return _BLANK
    failures = (it for it in map(ask, questions(exercise, key)) if isinstance(it, Failure))
    return next((it.unwritten for it in failures if it.unwritten), None)


def judge(exercise: Exercise, ask: Probe, seed: int = 0) -> Verdict:
    """Compares what an answer does, as `ask` reports it, with the exercise's key."""
    name, key = exercise.id, key_of(exercise, seed)
    is_function = key.reference("kind") == "function"
    if is_function and ask("kind") == "value":
        return Verdict(False, f'pass the function itself, as in `jt.check("{name}", {name})`')
    if advice := _unanswered(exercise, ask, key):
        return Verdict(False, "not answered yet", (advice,), answered=False)

    found = mismatches(exercise, ask, key)
    failed = tuple(filter(None, found))
    if not failed and exercise.forbidden and (function := ask("borrowed")):
        advice = f"It calls the library's own `{function}`. The exercise is to build that yourself."
        return Verdict(False, "right, but borrowed", (advice,))
    if not failed:
        count = f"all {len(found)} checks " if len(found) > 1 else ""
        return Verdict(True, f"{count}passed", (_MORE_CHECKS,) if key.lacks_hidden_checks else ())

    fault = min(failed)
    mistake = _diagnose(exercise, ask, key)
    details = []
    if mistake:
        details.append(f"{mistake.name[0].upper()}{mistake.name[1:]}. {mistake.why}")
    if not mistake or fault.stage < RULES:
        details.append(fault.detail)
    if not mistake:
        details.append(f'For a nudge, run `jt.hint("{name}")`.')
    return Verdict(
        False,
        f"{fault.headline} ({found.count(None)} of {len(found)} checks passed)",
        tuple(details),
        mistake=mistake,
        mismatches=failed,
        # Where the answer is a value, the expected result would give it away.
        case=fault.case if is_function else None,
    )


def check(exercise: Exercise, answer: Any) -> Result:
    """Runs the answer in this process. A failure comes with the case that shows it."""
    ask = probe(exercise, answer)
    verdict = judge(exercise, ask)
    result, index = verdict.as_result(exercise.id), verdict.case
    if index is None:
        return result
    args = cases(exercise, 0)[index][1]
    observed = inspect.getfullargspec(exercise.run).args[1:]
    own = [*inspect.signature(exercise.answers.get("reference", answer)).parameters]
    numbers = [str(number + 1) for number in range(len(args))]
    names = next(it for it in (observed, own, numbers) if len(it) >= len(args))
    got: Any = ask(f"case {index}")
    evidence = Evidence(
        dict(zip(names, args, strict=False)),
        got.original if isinstance(got, Returned) else got,
        _expected(exercise, key_of(exercise, 0), index).original,
    )
    return dataclasses.replace(result, _evidence=evidence)
