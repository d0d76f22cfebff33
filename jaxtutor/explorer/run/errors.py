"""Writes an exception as the text that the explorer shows."""

from jaxtutor.tracing.jax_internals.call_stack import is_note_about_hidden_frames
from jaxtutor.tree.errors import message_without_advice

_MAX_LENGTH = 2000


class ExplainedError(Exception):
    """An error whose message is written for the user, and is shown without the name of its type."""


def error_text(error: BaseException) -> str:
    """Returns an error's type, message and notes, without advice that is of no use here."""
    if isinstance(error, ExplainedError):
        return str(error)[:_MAX_LENGTH]
    notes = getattr(error, "__notes__", ())
    lines = [f"{type(error).__name__}: {message_without_advice(error)}"]
    lines += [note for note in notes if not is_note_about_hidden_frames(note)]
    return "\n".join(lines)[:_MAX_LENGTH]
