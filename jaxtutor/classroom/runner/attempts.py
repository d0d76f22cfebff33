"""Judges one attempt: asks the worker what the answer does, and compares that with the reference.

An attempt is one answer to one exercise, which the worker offers at one point in the notebook. The
comparison is the one that `jt.check` makes. Here it runs in the grader's process.
"""

import dataclasses
from collections.abc import Callable

from jaxtutor.classroom.marks import Mark, MarkState
from jaxtutor.classroom.runner import answer_proxy
from jaxtutor.classroom.runner.checks import ExerciseChecks
from jaxtutor.classroom.runner.monitor import UNREADABLE_REPLY, WorkerStopped
from jaxtutor.classroom.runner.pipe_messages import (
    AskQuestion,
    GraderMessage,
    QuestionAnswered,
    WorkerMessage,
)
from jaxtutor.classroom.runner.plain_data import NotPlainData
from jaxtutor.course.checking import judging, outcomes
from jaxtutor.course.checking.judging import Verdict
from jaxtutor.course.checking.questions import Question, Topic

_MAX_MESSAGE_CHARACTERS = 3000

SendRequest = Callable[[GraderMessage], WorkerMessage]
"""A function that sends a request to the worker, and returns the worker's reply."""


@dataclasses.dataclass(frozen=True)
class Judgement:
    """The result of judging one attempt.

    Attributes:
        mark: The mark from all the checks, visible and hidden.
        passes_visible_checks: Whether `jt.check` passed this answer in the learner's own copy.
    """

    mark: Mark
    passes_visible_checks: bool


def judge_attempt(
    checks: ExerciseChecks,
    seed: int,
    send: SendRequest,
    test_in_unsealed_run: Callable[[list[int]], dict[int, bool]],
) -> Judgement:
    """Runs an exercise's checks on the answer that the worker has offered.

    Args:
        checks: The exercise, and where each of its checks runs.
        seed: The seed for the inputs of the cases.
        send: Reaches the worker that holds the answer.
        test_in_unsealed_run: Takes the indices of secret rules, tests them in another run of the
            notebook, and returns whether each holds. That run can read the lesson's secrets, so it
            is made only for an answer that passes all the other checks.
    """
    remote = _RemoteAnswer(checks, send)
    verdict = judging.judge(checks.exercise, remote.ask, seed)
    if verdict.passed and remote.postponed_rules:
        remote.postponed_rules |= test_in_unsealed_run(list(remote.postponed_rules))
        verdict = judging.judge(checks.exercise, remote.ask, seed)
    mark = _mark_from_verdict(checks.exercise.id, verdict)
    return Judgement(mark, _passes_visible_checks(checks, verdict))


class _RemoteAnswer:
    """Replies to questions about an answer that is in the worker. It sends each question once.

    Attributes:
        postponed_rules: The rules that need an unsealed run, by index, and whether each holds.
            A rule is assumed to hold until that run has been made.
    """

    def __init__(self, checks: ExerciseChecks, send: SendRequest) -> None:
        self._checks = checks
        self._send = send
        self._worker_outcomes: dict[Question, outcomes.Outcome] = {}
        self._proxy_verdicts: dict[int, bool | None] = {}
        self.postponed_rules: dict[int, bool] = {}

    def ask(self, question: Question) -> outcomes.Outcome:
        """Returns the outcome of one question about the answer."""
        match question.topic:
            case Topic.RULE:
                return self._ask_about_rule(question.index)
            case Topic.SIGN:
                return self._ask_about_sign(question.index)
            case _:
                return self._ask_worker(question)

    def _ask_about_rule(self, index: int) -> outcomes.Outcome:
        worker_rules = self._checks.worker_rules
        if index in worker_rules:
            # The worker's copy lacks the secret rules, so it numbers the others differently.
            return self._ask_worker(Question(Topic.RULE, worker_rules.index(index)))
        if index not in self._proxy_verdicts:
            self._proxy_verdicts[index] = self._test_through_proxy(index)
        verdict = self._proxy_verdicts[index]
        if verdict is None:
            return self.postponed_rules.setdefault(index, True)
        return verdict

    def _ask_about_sign(self, index: int) -> outcomes.Outcome:
        worker_signs = self._checks.worker_signs
        if index not in worker_signs:
            return False  # a sign only improves the feedback, so the grader can do without it
        return self._ask_worker(Question(Topic.SIGN, worker_signs.index(index)))

    def _test_through_proxy(self, index: int) -> bool | None:
        """Returns whether a secret rule holds, or None if it can't be tested through a proxy."""
        if index not in self._checks.proxy_rules:
            return None
        _, rule = self._checks.exercise.rules[index]
        try:
            return answer_proxy.rule_holds(rule, self._checks.is_function, self._send)
        except NotPlainData:
            return None

    def _ask_worker(self, question: Question) -> outcomes.Outcome:
        if question not in self._worker_outcomes:
            try:
                reply = self._send(AskQuestion(question))
                encoded = reply.outcome if isinstance(reply, QuestionAnswered) else None
                self._worker_outcomes[question] = outcomes.decode(encoded)
            except (ValueError, TypeError, KeyError) as error:
                raise WorkerStopped(MarkState.CRASHED, UNREADABLE_REPLY) from error
        return self._worker_outcomes[question]


def _passes_visible_checks(checks: ExerciseChecks, verdict: Verdict) -> bool:
    """Returns whether an answer passed, or failed only checks that the learner can't see."""
    if verdict.passed:
        return True
    if not verdict.mismatches:  # it failed for another reason, such as being the starter
        return False
    return all(_is_hidden(checks, failed.case, failed.rule) for failed in verdict.mismatches)


def _is_hidden(checks: ExerciseChecks, case_index: int | None, rule_index: int | None) -> bool:
    """Returns whether a check is hidden. The check is a rule, a case, or neither of the two."""
    if rule_index is not None:
        return rule_index not in checks.worker_rules
    return case_index is not None and case_index >= checks.visible_case_count


def _mark_from_verdict(exercise_id: str, verdict: Verdict) -> Mark:
    if verdict.passed:
        return Mark(exercise_id, MarkState.PASSED)
    headline = f"{verdict.headline[0].upper()}{verdict.headline[1:]}."
    message = "\n".join([headline, *verdict.details])[:_MAX_MESSAGE_CHARACTERS]
    if not verdict.answered:
        return Mark(exercise_id, MarkState.UNANSWERED, message)
    if verdict.mistake:
        return Mark(
            exercise_id, MarkState.WRONG, message, verdict.mistake.name, verdict.mistake.why
        )
    return Mark(exercise_id, MarkState.WRONG, message)
