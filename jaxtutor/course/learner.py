"""The functions that a learner calls in a notebook, such as `jt.check` and `jt.hint`.

Assignments that were exported for nbgrader import `check` from this module, so it must not move.
"""

import warnings
from collections.abc import Callable

from jaxtutor.course import catalog
from jaxtutor.course.checking import judging
from jaxtutor.course.current_lesson import lesson_of
from jaxtutor.course.exercise import Exercise
from jaxtutor.course.messages import Message, Result, WorkedSolution
from jaxtutor.course.progress import (
    ProgressEntry,
    blank_entry,
    count_attempt,
    count_hint,
    editing_entry,
    find_workspace,
)
from jaxtutor.course.summary import summary

_unsaved: dict[str, ProgressEntry] = {}
"""The progress that could not be written to the file. With it, hints still advance."""

_passing: set[str] = set()
"""The progress keys of the exercises whose last check in this process passed."""


def check(exercise: str, answer: object) -> Result:
    """Checks an answer to an exercise, and names its mistake if it makes a known one.

    The attempt is recorded in your progress, unless the answer is still the starter.

    Args:
        exercise: The exercise's id, such as "softmax".
        answer: Your function, class or value.

    Returns:
        The verdict and the feedback. A notebook shows them as a card.

    >>> jt.check("softmax", lambda x: jnp.exp(x) / jnp.exp(x).sum(-1, keepdims=True)).mistake
    'no max shift'
    """
    definition, key = _find_exercise(exercise)
    result = judging.check(definition, answer)
    if result.passed:
        _passing.add(key)
    else:
        _passing.discard(key)
    if result.answered:
        _update_progress(key, lambda entry: count_attempt(entry, result.passed))
    return result


def passed(*exercises: str) -> bool:
    """Returns whether these exercises passed their last check in this kernel.

    A lesson's cell calls this before it runs the learner's own answers.

    Args:
        *exercises: The ids of the exercises.

    Returns:
        True if all of them passed. Otherwise it prints which did not, and returns False.

    >>> jt.passed("rope")
    This cell uses your rope. Run it again once you have passed that check.
    False
    """
    not_passed = []
    for exercise in exercises:
        _, key = _find_exercise(exercise)
        if key not in _passing:
            not_passed.append(exercise)
    if not not_passed:
        return True

    *others, last = not_passed
    names = f"{', '.join(others)} and {last}" if others else last
    checks = "those checks" if others else "that check"
    print(f"This cell uses your {names}. Run it again once you have passed {checks}.")
    return False


def hint(exercise: str) -> Message:
    """Shows one more hint for an exercise at each call. The last hint is nearly the answer.

    Args:
        exercise: The exercise's id.

    Returns:
        The text of all the hints so far.

    >>> jt.hint("softmax").splitlines()[0]
    'softmax: hint 1 of 3'
    """
    definition, key = _find_exercise(exercise)
    available = len(definition.hints)
    seen = _update_progress(key, lambda entry: count_hint(entry, available))["hints"]

    lines = [f"{exercise}: hint {seen} of {available}"]
    for number, text in enumerate(definition.hints[:seen], start=1):
        lines.append(f"{number}. {text}")
    if seen == available and catalog.current().settings.solutions:
        lines.append(f'Still stuck? `jt.solution("{exercise}")` shows a worked solution.')
    return Message("\n".join(lines))


def solution(exercise: str) -> Message:
    """Shows an exercise's worked solution, once you have seen every hint or have passed.

    If you see the solution before you pass, your progress records that.

    Args:
        exercise: The exercise's id.

    Returns:
        The explanation and the code of the solution, or the reason why it is not shown.

    >>> jt.solution("rope").splitlines()[0]
    'rope: hints come first'
    """
    definition, key = _find_exercise(exercise)
    if not catalog.current().settings.solutions or "reference" not in definition.answers:
        return Message(
            f"{exercise}: no worked solution\nThis copy of the course does not show any."
        )
    hint_count = len(definition.hints)

    def unlock_after_last_hint(entry: ProgressEntry) -> None:
        if entry["hints"] >= hint_count and not entry["passed"]:
            entry["solution"] = True

    entry = _update_progress(key, unlock_after_last_hint)
    if entry["passed"] or entry.get("solution"):
        explanation = f"{exercise}: a worked solution\n{definition.explanation}"
        return WorkedSolution(explanation, definition.source("reference"))
    return Message(
        f"{exercise}: hints come first\nYou have seen {entry['hints']} of {hint_count}. "
        f'Run `jt.hint("{exercise}")` for the next.'
    )


def progress() -> Message:
    """Lists the exercises that you have passed (✓), tried (✗) or not tried (○).

    Returns:
        The text of the list, with a line for each lesson that you have begun.

    >>> _ = jt.check("set_row", lambda x, i, row: x.at[i].set(row))
    >>> "✓ set_row" in jt.progress()
    True
    """
    return Message(summary(find_workspace()))


def _find_exercise(exercise_id: str) -> tuple[Exercise, str]:
    """Returns the exercise with this id, and its key in the progress file."""
    course = catalog.current()
    lesson = lesson_of(exercise_id, course)
    key = course.progress_keys()[lesson][exercise_id]
    return lesson.exercise(exercise_id), key


def _update_progress(key: str, change: Callable[[ProgressEntry], None]) -> ProgressEntry:
    """Applies a change to an exercise's entry in the progress file, and returns the new entry.

    If the file can't be written, this warns, and changes an entry in memory instead.
    """
    try:
        with editing_entry(find_workspace(), key) as entry:
            change(entry)
    except OSError as error:
        warnings.warn(f"Your progress was not saved: {error}", stacklevel=3)
        entry = _unsaved.setdefault(key, blank_entry())
        change(entry)
    return entry
