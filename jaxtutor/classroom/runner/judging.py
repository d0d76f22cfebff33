"""In the grader: judges one answer that a worker holds, by asking the worker what it does."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from jaxtutor.classroom.marks import Mark, State
from jaxtutor.classroom.runner import plain, stand_in
from jaxtutor.classroom.runner.checks import ExerciseChecks
from jaxtutor.classroom.runner.monitor import Stopped
from jaxtutor.course.checking import judging, outcomes
from jaxtutor.course.checking.judging import Verdict

_LONGEST_MESSAGE = 3000

Request = Callable[..., Any]
"""Sends a request to the worker, and returns the JSON value of its reply."""


@dataclasses.dataclass(frozen=True)
class Judgement:
    """What one trial found."""

    mark: Mark
    passes_visible_checks: bool  # which is what the learner's own `jt.check` said


def judge(
    checks: ExerciseChecks,
    seed: int,
    request: Request,
    test_unsealed: Callable[[list[int]], dict[int, bool]],
) -> Judgement:
    """Runs an exercise's checks on the answer that the worker has offered.

    Args:
        checks: The exercise.
        seed: For the inputs of its cases.
        request: Reaches the worker.
        test_unsealed: Tests rules, given by their indices, in another run of the notebook. That is
            the last resort for a secret rule, so only an answer that passes all else gets it.
    """
    postponed: dict[int, bool] = {}

    @functools.cache
    def ask_worker(question: str) -> outcomes.Outcome:
        try:
            return outcomes.decode(request("ask", question))
        except (ValueError, TypeError, KeyError) as error:
            raise Stopped(State.CRASHED, "gives the grader a reply that can't be read") from error

    @functools.cache
    def holds_remotely(index: int) -> bool | None:
        if index not in checks.remote_rules:
            return None
        _, rule = checks.exercise.rules[index]
        try:
            return stand_in.holds(rule, checks.is_function, functools.partial(request, "call"))
        except plain.NotPlain:
            return None

    def ask(question: str) -> outcomes.Outcome:
        kind, _, number = question.partition(" ")
        if kind not in ("rule", "sign"):
            return ask_worker(question)
        index = int(number)
        in_worker = checks.worker_rules if kind == "rule" else checks.worker_signs
        if index in in_worker:
            return ask_worker(f"{kind} {in_worker.index(index)}")
        if kind == "sign":
            return False
        verdict = holds_remotely(index)
        return postponed.setdefault(index, True) if verdict is None else verdict

    verdict = judging.judge(checks.exercise, ask, seed)
    if verdict.passed and postponed:
        postponed.update(test_unsealed(list(postponed)))
        verdict = judging.judge(checks.exercise, ask, seed)
    return Judgement(_mark(checks.exercise.id, verdict), _passes_visible(checks, verdict))


def _passes_visible(checks: ExerciseChecks, verdict: Verdict) -> bool:
    def is_hidden(case: int | None, rule: int | None) -> bool:
        if rule is not None:
            return rule not in checks.worker_rules
        return case is not None and case >= checks.visible_cases

    only_hidden = all(is_hidden(fault.case, fault.rule) for fault in verdict.mismatches)
    return verdict.passed or (bool(verdict.mismatches) and only_hidden)


def _mark(name: str, verdict: Verdict) -> Mark:
    if verdict.passed:
        return Mark(name, State.PASSED)
    headline = f"{verdict.headline[0].upper()}{verdict.headline[1:]}."
    message = "\n".join([headline, *verdict.details])[:_LONGEST_MESSAGE]
    if not verdict.answered:
        return Mark(name, State.UNANSWERED, message)
    if verdict.mistake:
        return Mark(name, State.WRONG, message, verdict.mistake.name, verdict.mistake.why)
    return Mark(name, State.WRONG, message)
