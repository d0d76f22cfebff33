"""Describes an error that a learner's code raised: which line led to it, and what it means."""

import inspect
import traceback
from typing import Any

from jaxtutor.course.checking.outcomes import Raised
from jaxtutor.course.explanations import explain

# These limits count characters.
_LONGEST_FINGERPRINT = 30
_LONGEST_ERROR_MESSAGE = 1000
_LONGEST_SOURCE_LINE = 300


def describe_error(error: BaseException, answer: Any = None, exercise_id: str = "") -> Raised:
    """Describes an error for the learner.

    Args:
        error: The error, with its traceback.
        answer: The answer that was running, if there was one.
        exercise_id: The id of that answer's exercise.

    Returns:
        The outcome of a question during which this error was raised.
    """
    return Raised(
        fingerprint=f"{type(error).__name__}: {str(error)[:_LONGEST_FINGERPRINT]}",
        text=_text_for_learner(error, answer),
        starter_advice=_advice_about_starter(error, answer, exercise_id),
    )


def _text_for_learner(error: BaseException, answer: Any) -> str:
    """Returns the learner's line that led to an error, its first line, and what it means."""
    first_line, _, _ = str(error).strip().partition("\n")
    text = f"{type(error).__name__}: {first_line[:_LONGEST_ERROR_MESSAGE]}"
    if explanation := explain(error):
        text += f"\n{explanation}"
    if line := _last_line_by_learner(error, answer):
        return f"your line `{line[:_LONGEST_SOURCE_LINE]}` raises {text}"
    return f"it raises {text}"


def _last_line_by_learner(error: BaseException, answer: Any) -> str | None:
    """Returns the deepest line in the error's traceback that the learner wrote."""
    answer_files = _source_files_of(answer)
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    places = traceback.extract_tb(error.__traceback__)
    last_line = None
    for frame, place in zip(frames, places, strict=True):
        # A function from another cell of the notebook is the learner's too.
        is_in_notebook = frame.f_globals.get("__name__") == "__main__"
        if place.line and (place.filename in answer_files or is_in_notebook):
            last_line = place.line
    return last_line


def _source_files_of(answer: Any) -> set[str]:
    """Returns the files in which a function, or the methods of a class, were written."""
    members = vars(answer).values() if isinstance(answer, type) else [answer]
    files = set()
    for member in filter(callable, members):
        without_partial = getattr(member, "func", member)
        function = inspect.unwrap(without_partial)
        if hasattr(function, "__code__"):
            files.add(function.__code__.co_filename)
    return files


def _advice_about_starter(error: BaseException, answer: Any, exercise_id: str) -> str | None:
    """Returns what to do if a starter's `raise NotImplementedError` raised this error."""
    # JAX raises this error too, but never without a message.
    if not isinstance(error, NotImplementedError) or error.args:
        return None
    raising_function = traceback.extract_tb(error.__traceback__)[-1].name
    method_names = vars(answer) if isinstance(answer, type) else ()
    if raising_function in (exercise_id, getattr(answer, "__name__", None), *method_names):
        return "Write your answer in place of the `raise` line, run that cell, then this one."
    return f"Your answer calls `{raising_function}`, which is not written yet. Finish that first."
