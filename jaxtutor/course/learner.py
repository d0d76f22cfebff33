"""The functions that a learner calls."""

import warnings
from collections.abc import Callable
from typing import Any

from jaxtutor.course import catalog
from jaxtutor.course import progress as store  # `progress` is a function here
from jaxtutor.course.checking import judging
from jaxtutor.course.current_lesson import lesson_of
from jaxtutor.course.exercise import Exercise
from jaxtutor.course.messages import Message, Result, Solution
from jaxtutor.course.summary import summary

_unsaved: dict[str, dict[str, Any]] = {}
"""Stands in for a progress file that can't be written, so that hints still advance."""

_passing: set[str] = set()
"""The progress keys of the exercises whose last check in this process passed."""


def _find(name: str) -> tuple[Exercise, str]:
    """Returns the exercise with this id, and the key that its progress is kept under."""
    course = catalog.current()
    lesson = lesson_of(name, course)
    return lesson.exercise(name), course.progress_keys()[lesson][name]


def _record(name: str, change: Callable[[dict[str, Any]], dict[str, Any]]) -> dict[str, Any]:
    def update(entries: dict[str, dict[str, Any]]) -> dict[str, Any]:
        entry = entries.setdefault(name, dict(store.BLANK))
        entry.update(change(entry))
        return entry

    try:
        with store.updating(store.find_workspace(), last=name) as entries:
            return update(entries)
    except OSError as error:
        warnings.warn(f"Your progress was not saved: {error}", stacklevel=3)
        return update(_unsaved)


def check(exercise: str, answer: Any) -> Result:
    """Checks an answer, and names its mistake if it makes a known one.

    >>> jt.check("softmax", lambda x: jnp.exp(x) / jnp.exp(x).sum(-1, keepdims=True)).mistake
    'no max shift'
    """
    found, key = _find(exercise)
    result = judging.check(found, answer)
    (_passing.add if result.passed else _passing.discard)(key)
    if result.answered:
        _record(
            key,
            lambda old: {"attempts": old["attempts"] + 1, "passed": old["passed"] or result.passed},
        )
    return result


def passed(*exercises: str) -> bool:
    """Whether these passed their last check in this kernel. If not, it prints which did not.

    A cell that runs the learner's own answers asks this first.

    >>> jt.passed("rope")
    This cell uses your rope. Run it again once you have passed that check.
    False
    """
    if missing := [name for name in exercises if _find(name)[1] not in _passing]:
        names = " and ".join(filter(None, [", ".join(missing[:-1]), missing[-1]]))
        checks = "those checks" if missing[1:] else "that check"
        print(f"This cell uses your {names}. Run it again once you have passed {checks}.")
    return not missing


def hint(exercise: str) -> Message:
    """One more hint at each call, from a nudge to nearly the answer.

    >>> jt.hint("softmax").splitlines()[0]
    'softmax: hint 1 of 3'
    """
    found, key = _find(exercise)
    hints = found.hints
    count = _record(key, lambda old: {"hints": min(old["hints"] + 1, len(hints))})["hints"]
    lines = [f"{number}. {text}" for number, text in enumerate(hints[:count], 1)]
    if count == len(hints) and catalog.current().settings.solutions:
        lines.append(f'Still stuck? `jt.solution("{exercise}")` shows a worked solution.')
    return Message("\n".join([f"{exercise}: hint {count} of {len(hints)}", *lines]))


def solution(exercise: str) -> Message:
    """The worked solution, once you have seen every hint or have passed.

    Your progress records it if you look before you pass.

    >>> jt.solution("rope").splitlines()[0]
    'rope: hints come first'
    """
    found, key = _find(exercise)
    if not catalog.current().settings.solutions or "reference" not in found.answers:
        return Message(
            f"{exercise}: no worked solution\nThis copy of the course does not show any."
        )

    def look(old: dict[str, Any]) -> dict[str, Any]:
        return {"solution": True} if old["hints"] >= len(found.hints) and not old["passed"] else {}

    entry = _record(key, look)
    if entry["passed"] or entry.get("solution"):
        return Solution(
            f"{exercise}: a worked solution\n{found.explanation}", found.source("reference")
        )
    return Message(
        f"{exercise}: hints come first\nYou have seen {entry['hints']} of {len(found.hints)}. "
        f'Run `jt.hint("{exercise}")` for the next.'
    )


def progress() -> Message:
    """Which exercises have been passed (✓), tried (✗) or not tried (○), lesson by lesson.

    >>> _ = jt.check("set_row", lambda x, i, row: x.at[i].set(row))
    >>> "✓ set_row" in jt.progress()
    True
    """
    return Message(summary(store.find_workspace()))
