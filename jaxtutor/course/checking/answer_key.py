"""An exercise's answer key: what its reference does, and what each known mistake does.

A learner's copy of a course has no such answers to run. It has their outcomes, in a file.
"""

import dataclasses
import functools
import json
import threading
from pathlib import Path
from typing import Any

from jaxtutor.course.checking import outcomes
from jaxtutor.course.checking.probe import Probe, cases, probe
from jaxtutor.course.exercise import Exercise, Mistake
from jaxtutor.course.settings import CourseError

FORMAT = 1

_turn = threading.RLock()  # a grader's threads share each key, and a check need not be thread-safe


@dataclasses.dataclass(frozen=True)
class Key:
    labels: list[str]  # of the cases
    reference: Probe
    mistakes: list[tuple[Mistake, list[Probe]]]
    lacks_hidden_checks: bool = False  # in a learner's copy, whether the teacher's has more


def questions(exercise: Exercise, key: Key) -> list[str]:
    """Those whose outcomes say how an answer behaves: the cases, and then the rules."""
    counts = {"case": len(key.labels), "rule": len(exercise.rules)}
    return [f"{kind} {index}" for kind, count in counts.items() for index in range(count)]


def key_of(exercise: Exercise, seed: int) -> Key:
    with _turn:
        return _key_of(exercise, seed)


@functools.cache
def _key_of(exercise: Exercise, seed: int) -> Key:
    if exercise._record and seed:
        raise CourseError("a learner's copy of a course can't vary its inputs with a seed.")
    if exercise._record:
        return _read(exercise, exercise._record)
    return _run(exercise, exercise.answers["reference"], exercise.mistakes, seed)


def _run(checks: Exercise, reference: Any, mistakes: list[Mistake], seed: int) -> Key:
    def in_turn(answer: Any) -> Probe:
        ask = probe(checks, answer, seed)

        def locked(question: str) -> outcomes.Outcome:
            with _turn:
                return ask(question)

        return functools.cache(locked)

    return Key(
        [label for label, _ in cases(checks, seed)],
        in_turn(reference),
        [(mistake, [*map(in_turn, mistake.examples)]) for mistake in mistakes],
    )


def of_answer(checks: Exercise, reference: Any) -> Key:
    """Returns a key with no mistakes, for checks whose own exercise lacks the reference."""
    return _run(checks, reference, [], 0)


def record(checks: Exercise, answers: Exercise, mistakes: list[Mistake], has_hidden: bool) -> str:
    """Returns the text of the file that stands in for an exercise's answers in a learner's copy.

    Args:
        checks: The exercise as the learner has it, with only its visible checks.
        answers: The whole exercise, which has the reference.
        mistakes: Those that the learner may read about, with the examples to record.
        has_hidden: Whether the whole exercise has checks that the learner's lacks.
    """
    key = _run(checks, answers.answers["reference"], mistakes, 0)

    def of(ask: Probe) -> dict[str, Any]:
        return {it: outcomes.encode(ask(it)) for it in ["kind", *questions(checks, key)]}

    recorded = [
        {"name": mistake.name, "why": mistake.why, "examples": [*map(of, examples)]}
        for mistake, examples in key.mistakes
    ]
    content = {"reference": of(key.reference), "mistakes": recorded, "hidden_checks": has_hidden}
    return json.dumps({"format": FORMAT, **content})


def _read(exercise: Exercise, path: Path) -> Key:
    def replay(recorded: dict[str, Any]) -> Probe:
        return functools.cache(lambda question: outcomes.decode(recorded[question]))

    content = json.loads(path.read_bytes())
    if content["format"] != FORMAT:
        raise CourseError(f"{path} is from a newer jaxtutor (format {content['format']}). Upgrade.")
    return Key(
        [label for label, _ in cases(exercise, 0)],
        replay(content["reference"]),
        [
            (Mistake(it["name"], it["why"]), [*map(replay, it["examples"])])
            for it in content["mistakes"]
        ],
        content.get("hidden_checks", False),
    )
