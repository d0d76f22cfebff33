"""The three functions that a learner calls."""

import warnings
from collections.abc import Callable
from typing import Any

from jaxtutor.course import catalog, checking
from jaxtutor.course import progress as store
from jaxtutor.course.messages import Message, Result

_unsaved: dict[str, dict[str, Any]] = {}
"""Stands in for a progress file that can't be written, so that hints still advance."""


def _record(name: str, change: Callable[[dict[str, Any]], dict[str, Any]]) -> dict[str, Any]:
    def update(entries: dict[str, dict[str, Any]]) -> dict[str, Any]:
        entry = entries.setdefault(name, dict(store.BLANK))
        entry.update(change(entry))
        return entry

    try:
        with store.updating(store.find_workspace()) as entries:
            return update(entries)
    except OSError as error:
        warnings.warn(f"Your progress was not saved: {error}", stacklevel=3)
        return update(_unsaved)


def check(exercise: str, answer: Any) -> Result:
    """Checks an answer, and names its mistake if it makes a known one.

    >>> jt.check("softmax", lambda x: jnp.exp(x) / jnp.exp(x).sum(-1, keepdims=True)).mistake
    'no max shift'
    """
    result = checking.check(catalog.find_exercise(exercise), answer)
    if result.answered:
        _record(
            exercise,
            lambda old: {"attempts": old["attempts"] + 1, "passed": old["passed"] or result.passed},
        )
    return result


def hint(exercise: str) -> Message:
    """One more hint at each call, from a nudge to nearly the answer.

    >>> jt.hint("softmax").splitlines()[0]
    'softmax: hint 1 of 3'
    """
    hints = catalog.find_exercise(exercise).hints
    count = _record(exercise, lambda old: {"hints": min(old["hints"] + 1, len(hints))})["hints"]
    lines = [f"{number}. {text}" for number, text in enumerate(hints[:count], 1)]
    return Message("\n".join([f"{exercise}: hint {count} of {len(hints)}", *lines]))


def progress() -> Message:
    """Which exercises have been passed (✓), tried (✗) or not tried (○), lesson by lesson."""
    entries, lines = store.read(store.find_workspace()), []
    marks: list[str] = []
    for lesson in catalog.lessons():
        row = {name: _mark(entries.get(name, store.BLANK)) for name in lesson.exercise_ids}
        lines.append(f"{lesson.name}:  " + "   ".join(f"{row[name]} {name}" for name in row))
        marks += row.values()
    return Message("\n".join([f"{marks.count('✓')} of {len(marks)} exercises passed", *lines]))


def _mark(entry: dict[str, Any]) -> str:
    return "✓" if entry["passed"] else "✗" if entry["attempts"] else "○"
