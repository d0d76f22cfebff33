"""An exercise's answer key: what its reference does, and what each known mistake does.

A handout has no such answers to run. It has their outcomes in a JSON file beside each exercise.
"""

import dataclasses
import functools
import json
import threading
from pathlib import Path
from typing import Any

from jaxtutor.course.checking import outcomes
from jaxtutor.course.checking.questions import AnswerKind, Ask, Question, Topic
from jaxtutor.course.checking.running import ask_about, make_cases
from jaxtutor.course.exercise import Exercise, Mistake
from jaxtutor.course.settings import CourseError

FORMAT = 1

# The grader's threads share each answer key, and an exercise's code need not be thread-safe.
_lock = threading.RLock()


@dataclasses.dataclass(frozen=True)
class AnswerKey:
    """The outcomes that a learner's answer is compared with. Each is computed when first needed.

    Attributes:
        case_labels: The description of each case.
        reference: Replies to questions about the reference answer.
        mistakes: Each known mistake, with a function that replies for each of its examples.
        lacks_hidden_checks: Whether this is from a handout, and the teacher's copy has more checks.
    """

    case_labels: list[str]
    reference: Ask
    mistakes: list[tuple[Mistake, list[Ask]]]
    lacks_hidden_checks: bool = False

    @property
    def expects_function(self) -> bool:
        """Whether the right answer is a function or a class, and not a value."""
        return self.reference(Question(Topic.KIND)) == AnswerKind.FUNCTION


def behaviour_questions(exercise: Exercise, key: AnswerKey) -> list[Question]:
    """Returns the questions that show how an answer behaves: the cases, and then the rules."""
    about_cases = [Question(Topic.CASE, index) for index in range(len(key.case_labels))]
    about_rules = [Question(Topic.RULE, index) for index in range(len(exercise.rules))]
    return about_cases + about_rules


def key_of(exercise: Exercise, seed: int) -> AnswerKey:
    """Returns an exercise's answer key, for the cases that this seed gives. Keys are cached."""
    with _lock:
        return _cached_key_of(exercise, seed)


@functools.cache
def _cached_key_of(exercise: Exercise, seed: int) -> AnswerKey:
    if exercise._answer_key_file is None:
        return _key_from_answers(exercise, exercise.answers["reference"], exercise.mistakes, seed)
    if seed:
        raise CourseError("a learner's copy of a course can't vary its inputs with a seed.")
    return _key_from_file(exercise, exercise._answer_key_file)


def key_from_reference(exercise: Exercise, reference: Any) -> AnswerKey:
    """Returns a key with no mistakes, for a copy of an exercise that lacks its own reference."""
    return _key_from_answers(exercise, reference, mistakes=[], seed=0)


def _key_from_answers(
    exercise: Exercise, reference: Any, mistakes: list[Mistake], seed: int
) -> AnswerKey:
    def ask_under_lock(answer: Any) -> Ask:
        ask = ask_about(exercise, answer, seed)

        @functools.cache  # an outcome that is already known does not wait for the lock
        def reply_to(question: Question) -> outcomes.Outcome:
            with _lock:
                return ask(question)

        return reply_to

    return AnswerKey(
        case_labels=_case_labels(exercise, seed),
        reference=ask_under_lock(reference),
        mistakes=[
            (mistake, [ask_under_lock(example) for example in mistake.examples])
            for mistake in mistakes
        ],
    )


def key_as_json(
    visible: Exercise, whole: Exercise, mistakes: list[Mistake], has_hidden_checks: bool
) -> str:
    """Runs an exercise's answers, and returns the text of its answer key's file for a handout.

    Args:
        visible: The exercise as the learner has it, with only its visible checks.
        whole: The whole exercise, which has the reference.
        mistakes: The mistakes that the learner may read about, with the examples to record.
        has_hidden_checks: Whether the whole exercise has checks that the learner's copy lacks.
    """
    key = _key_from_answers(visible, whole.answers["reference"], mistakes, seed=0)
    questions = [Question(Topic.KIND), *behaviour_questions(visible, key)]

    def record(ask: Ask) -> dict[str, object]:
        return {question.encode(): outcomes.encode(ask(question)) for question in questions}

    recorded_mistakes = [
        {"name": mistake.name, "why": mistake.why, "examples": [record(ask) for ask in examples]}
        for mistake, examples in key.mistakes
    ]
    content = {
        "format": FORMAT,
        "reference": record(key.reference),
        "mistakes": recorded_mistakes,
        "hidden_checks": has_hidden_checks,
    }
    return json.dumps(content)


def _key_from_file(exercise: Exercise, path: Path) -> AnswerKey:
    """Reads the file that `key_as_json` wrote."""

    def replay(recorded: dict[str, object]) -> Ask:
        return functools.cache(lambda question: outcomes.decode(recorded[question.encode()]))

    content = json.loads(path.read_bytes())
    if content["format"] != FORMAT:
        raise CourseError(f"{path} is from a newer jaxtutor (format {content['format']}). Upgrade.")
    mistakes = []
    for fields in content["mistakes"]:
        examples = [replay(example) for example in fields["examples"]]
        mistakes.append((Mistake(fields["name"], fields["why"]), examples))
    return AnswerKey(
        case_labels=_case_labels(exercise, seed=0),
        reference=replay(content["reference"]),
        mistakes=mistakes,
        lacks_hidden_checks=content.get("hidden_checks", False),  # an older handout lacks this
    )


def _case_labels(exercise: Exercise, seed: int) -> list[str]:
    return [label for label, _ in make_cases(exercise, seed)]
