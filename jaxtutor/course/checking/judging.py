"""Judges an answer, and works out which known mistake a wrong answer makes."""

import dataclasses
import inspect
from typing import Any

from jaxtutor.course.checking.answer_key import AnswerKey, behaviour_questions, key_of
from jaxtutor.course.checking.compare import Mismatch, MismatchLevel, difference, most_basic
from jaxtutor.course.checking.failed_case import FailedCase
from jaxtutor.course.checking.outcomes import Raised, Returned
from jaxtutor.course.checking.questions import AnswerKind, Ask, Question, Topic
from jaxtutor.course.checking.running import ask_about, make_cases
from jaxtutor.course.exercise import Exercise, Mistake
from jaxtutor.course.messages import Result

_FAILS_UNDER_JIT = "Your values are right, but JAX can't compile your function with `jax.jit`."
_IS_BLANK = "Replace the `...` with your answer, run that cell, then run this one again."
_HAS_HIDDEN_CHECKS = "More checks, which are hidden, will be run when your work is graded."


@dataclasses.dataclass(frozen=True)
class Verdict:
    """What the checks of an exercise found in one answer.

    Attributes:
        passed: Whether the answer passed every check.
        headline: A few words, such as "wrong shape (0 of 5 checks passed)".
        details: The lines of feedback that follow the headline.
        answered: False if the answer is still the starter.
        mistake: The known mistake that the answer makes, if one was recognised.
        mismatches: What is wrong, for each check that failed.
        case: The index of the case that shows what is wrong, if the learner may see one.
    """

    passed: bool
    headline: str
    details: tuple[str, ...] = ()
    answered: bool = True
    mistake: Mistake | None = None
    mismatches: tuple[Mismatch, ...] = ()
    case: int | None = None

    def as_result(self, exercise_id: str) -> Result:
        """Returns the verdict as the message that a notebook shows."""
        if self.passed:
            symbol = "✓"
        elif self.answered:
            symbol = "✗"
        else:
            symbol = "○"
        message = "\n".join([f"{symbol} {exercise_id}: {self.headline}", *self.details])
        mistake_name = self.mistake.name if self.mistake else None
        return Result(self.passed, message, mistake_name, self.answered)


def check(exercise: Exercise, answer: object) -> Result:
    """Runs an answer in this process, and judges it.

    Args:
        exercise: The exercise.
        answer: A function, a class or a value.

    Returns:
        The feedback. If a case failed, the feedback shows that case's inputs and results.
    """
    ask = ask_about(exercise, answer)
    verdict = judge(exercise, ask)
    result = verdict.as_result(exercise.id)
    if verdict.case is None:
        return result

    _, args = make_cases(exercise, seed=0)[verdict.case]
    names = _names_of_arguments(exercise, answer, len(args))
    outcome = ask(Question(Topic.CASE, verdict.case))
    failed_case = FailedCase(
        arguments=dict(zip(names, args, strict=False)),
        actual=outcome.original if isinstance(outcome, Returned) else outcome,
        expected=_expected_result(exercise, key_of(exercise, seed=0), verdict.case).original,
    )
    return dataclasses.replace(result, _failed_case=failed_case)


def judge(exercise: Exercise, ask: Ask, seed: int = 0) -> Verdict:
    """Compares what an answer does with the exercise's answer key.

    Args:
        exercise: The exercise.
        ask: Replies to questions about the answer, which may be in another process.
        seed: The seed for the random inputs of the cases. `ask` must use the same one.

    Returns:
        The verdict.
    """
    key = key_of(exercise, seed)
    if key.expects_function and ask(Question(Topic.KIND)) == AnswerKind.VALUE:
        call = f'jt.check("{exercise.id}", {exercise.id})'
        return Verdict(False, f"pass the function itself, as in `{call}`")
    if advice := _advice_if_unanswered(exercise, ask, key):
        return Verdict(False, "not answered yet", (advice,), answered=False)

    results = run_checks(exercise, ask, key)
    if any(results):
        return _verdict_on_wrong_answer(exercise, ask, key, results)
    if exercise.forbidden and (function := ask(Question(Topic.FORBIDDEN_CALL))):
        advice = f"It calls the library's own `{function}`. The exercise is to build that yourself."
        return Verdict(False, "right, but borrowed", (advice,))
    headline = f"all {len(results)} checks passed" if len(results) > 1 else "passed"
    return Verdict(True, headline, (_HAS_HIDDEN_CHECKS,) if key.lacks_hidden_checks else ())


def run_checks(exercise: Exercise, ask: Ask, key: AnswerKey) -> list[Mismatch | None]:
    """Runs an exercise's checks: each case, then the first case under jit, then each rule.

    Args:
        exercise: The exercise.
        ask: Replies to questions about the answer.
        key: The outcomes to compare with.

    Returns:
        For each check, what is wrong, or None if the check passed.
    """
    results = []
    for index in range(len(key.case_labels)):
        results.append(_check_case(exercise, key, index, ask(Question(Topic.CASE, index))))
    if exercise.jit and results:
        # If the first case fails without jit, then jit is not the reason.
        results.append(results[0] or _check_under_jit(exercise, ask, key))
    for index in range(len(exercise.rules)):
        results.append(_check_rule(exercise, ask, index))
    return results


def _check_case(exercise: Exercise, key: AnswerKey, index: int, outcome: Any) -> Mismatch | None:
    expected = _expected_result(exercise, key, index)
    mismatch: Mismatch | None
    if isinstance(outcome, Raised):
        mismatch = Mismatch(MismatchLevel.RAISES, "raises an error", outcome.text)
    else:
        mismatch = difference(outcome, expected, exercise.rtol, exercise.atol)
    if mismatch is None:
        return None
    detail = f"On {key.case_labels[index]}, {mismatch.detail}"
    return dataclasses.replace(mismatch, detail=detail, case=index)


def _check_under_jit(exercise: Exercise, ask: Ask, key: AnswerKey) -> Mismatch | None:
    mismatch = _check_case(exercise, key, 0, ask(Question(Topic.JIT)))
    if mismatch is None:
        return None
    return Mismatch(MismatchLevel.RULE, "fails under jit", f"{_FAILS_UNDER_JIT}\n{mismatch.detail}")


def _check_rule(exercise: Exercise, ask: Ask, index: int) -> Mismatch | None:
    outcome = ask(Question(Topic.RULE, index))
    if outcome is True:
        return None
    complaint, _ = exercise.rules[index]
    detail = f"When checked, {outcome.text}" if isinstance(outcome, Raised) else complaint
    return Mismatch(MismatchLevel.RULE, "not right yet", detail, rule=index)


def _expected_result(exercise: Exercise, key: AnswerKey, index: int) -> Returned:
    """Returns the reference's result on a case. Only `jaxtutor verify` tests it on the rules."""
    outcome = key.reference(Question(Topic.CASE, index))
    if isinstance(outcome, Raised):
        raise RuntimeError(f"The reference of {exercise.id} fails: {outcome.text}")
    assert isinstance(outcome, Returned)
    return outcome


def _advice_if_unanswered(exercise: Exercise, ask: Ask, key: AnswerKey) -> str | None:
    """Returns what to do next if the answer is a starter or calls one, and otherwise None."""
    if ask(Question(Topic.KIND)) == AnswerKind.BLANK:
        return _IS_BLANK
    for question in behaviour_questions(exercise, key):
        outcome = ask(question)
        if isinstance(outcome, Raised) and outcome.starter_advice:
            return outcome.starter_advice
    return None


def _verdict_on_wrong_answer(
    exercise: Exercise, ask: Ask, key: AnswerKey, results: list[Mismatch | None]
) -> Verdict:
    mismatches = tuple(result for result in results if result)
    reported = most_basic(mismatches)
    mistake = _recognise_mistake(exercise, ask, key)
    if mistake:
        capitalised_name = mistake.name[0].upper() + mistake.name[1:]
        details = [f"{capitalised_name}. {mistake.why}"]
        if reported.level < MismatchLevel.RULE:  # a rule's complaint would add nothing
            details.append(reported.detail)
    else:
        details = [reported.detail, f'For a nudge, run `jt.hint("{exercise.id}")`.']
    return Verdict(
        passed=False,
        headline=f"{reported.headline} ({results.count(None)} of {len(results)} checks passed)",
        details=tuple(details),
        mistake=mistake,
        mismatches=mismatches,
        # If the answer is a value, then showing the expected result would give it away.
        case=reported.case if key.expects_function else None,
    )


def _recognise_mistake(exercise: Exercise, ask: Ask, key: AnswerKey) -> Mistake | None:
    """Returns the first mistake whose example the answer behaves like, or whose sign it shows."""
    questions = behaviour_questions(exercise, key)
    for mistake, examples in key.mistakes:
        for ask_example in examples:
            # `all` stops at the first difference, so the example runs no more than it has to.
            if all(_agree_on(question, ask, ask_example, exercise) for question in questions):
                return mistake
    for index, mistake in enumerate(exercise.mistakes):
        if mistake.sign and ask(Question(Topic.SIGN, index)) is True:
            return mistake
    return None


def _agree_on(question: Question, ask_answer: Ask, ask_example: Ask, exercise: Exercise) -> bool:
    """Returns whether an answer and the example of a mistake give the same reply to a question."""
    of_answer = ask_answer(question)
    of_example = ask_example(question)
    if question.topic is Topic.RULE:
        return (of_answer is True) == (of_example is True)
    if isinstance(of_answer, Raised) and isinstance(of_example, Raised):
        return of_answer.fingerprint == of_example.fingerprint
    if isinstance(of_answer, Returned) and isinstance(of_example, Returned):
        return difference(of_answer, of_example, exercise.rtol, exercise.atol) is None
    return False


def _names_of_arguments(exercise: Exercise, answer: Any, count: int) -> list[str]:
    """Returns at least `count` names for a case's arguments. If there are none, it numbers them."""
    # The first parameter of the function that was given to `observe` is the answer itself.
    of_observer = inspect.getfullargspec(exercise.run).args[1:]
    if len(of_observer) >= count:
        return of_observer
    # A handout has no reference.
    of_answer = list(inspect.signature(exercise.answers.get("reference", answer)).parameters)
    if len(of_answer) >= count:
        return of_answer
    return [str(number) for number in range(1, count + 1)]
