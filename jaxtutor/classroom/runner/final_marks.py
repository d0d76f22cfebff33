"""Makes an exercise's final mark, by adding what else in the notebook explains a failure."""

import dataclasses

from jaxtutor.classroom.marks import Mark, MarkState
from jaxtutor.classroom.runner.monitor import WorkerStopped
from jaxtutor.classroom.runner.pipe_messages import FailureContext

# The worker writes these texts, so their lengths must be limited here.
_MAX_SHORT_ERROR_CHARACTERS = 500
_MAX_ERROR_CHARACTERS = 1500


@dataclasses.dataclass(frozen=True)
class LeftOutStatement:
    """A statement that stopped one run of a notebook, and that later runs leave out."""

    location: str  # in words, such as "code cell 3, line 2 (`while True:`)"
    state: MarkState  # the mark for an answer that depends on the statement
    reason: str  # as in `WorkerStopped`

    def describe(self) -> str:
        """Returns a sentence that tells the learner what was left out, and why."""
        return f"The grader left out {self.location}, since it {self.reason}."


def mark_for_stopped_attempt(exercise_id: str, stop: WorkerStopped) -> Mark:
    """Returns the mark for an answer that stopped the worker while it was being judged."""
    if stop.state is MarkState.ERROR:
        message = stop.reason
    elif stop.state is MarkState.TIMEOUT:
        message = f"It {stop.reason}. Does a loop end?"
    else:
        message = f"It {stop.reason}."
    return Mark(exercise_id, stop.state, message)


def final_mark(
    mark: Mark | None,
    context: FailureContext,
    left_out: dict[int, LeftOutStatement],
    stop: WorkerStopped | None,
) -> Mark:
    """Returns the mark to record for an exercise, once the notebook will not be run again.

    Args:
        mark: The mark of the attempt that counts, or None if there was no attempt.
        context: The exercise's id, and the problems that the worker found around its answer.
        left_out: The statements that were left out of the notebook, by index.
        stop: What stopped the last run, or None if that run was not stopped.
    """
    name = context.exercise
    if mark is None:
        mark = Mark(name, MarkState.UNANSWERED, f"No cell defines `{name}`.")
    if mark.state is MarkState.PASSED:
        return mark
    if context.tried_to_load_solution:
        return Mark(name, MarkState.FLAGGED, "It tries to load the course's own solution.")
    if context.error is not None and context.error_is_in_lesson_import:
        error = context.error[:_MAX_SHORT_ERROR_CHARACTERS]
        return Mark(name, MarkState.ERROR, f"The grader lacks what the lesson imports: {error}")

    is_unanswered = mark.state is MarkState.UNANSWERED
    if is_unanswered and stop is not None:
        return Mark(name, stop.state, f"The notebook could not be run this far. It {stop.reason}.")
    cause = _mark_for_cause(context, left_out)
    if cause is None:
        return mark
    if is_unanswered:
        return cause
    return dataclasses.replace(mark, message=f"{mark.message}\n{cause.message}")


def _mark_for_cause(context: FailureContext, left_out: dict[int, LeftOutStatement]) -> Mark | None:
    """Returns a mark that describes the likeliest cause of a failure, or None if none is known."""
    name = context.exercise
    if context.left_out_statement in left_out:
        statement = left_out[context.left_out_statement]
        return Mark(name, statement.state, f"{statement.describe()} The answer depends on that.")
    if context.syntax_error is not None:
        error = context.syntax_error[:_MAX_SHORT_ERROR_CHARACTERS]
        return Mark(name, MarkState.WRONG, f"Its cell is not valid Python: {error}.")
    if context.error is not None:
        error = context.error[:_MAX_ERROR_CHARACTERS]
        return Mark(name, MarkState.WRONG, f"Before it is checked, {error}")
    return None
