"""The result of grading one notebook: a mark for each of its exercises.

The ledger stores these classes as JSON, so their field names and enum values must not change.
"""

import dataclasses
import enum


class MarkState(enum.StrEnum):
    """The outcome of grading one exercise."""

    PASSED = "passed"
    WRONG = "wrong"
    UNANSWERED = "unanswered"
    TIMEOUT = "timeout"
    MEMORY = "memory"  # the answer used too much memory
    CRASHED = "crashed"
    OUTPUT = "output"  # the answer printed, wrote or returned too much
    FLAGGED = "flagged"  # the notebook tried to load the course's solution
    ERROR = "error"  # the grader or the course is at fault, and not the student


@dataclasses.dataclass(frozen=True)
class Mark:
    """The result of one exercise.

    Attributes:
        id: The exercise's id.
        state: Whether the answer passed, or how it failed.
        message: The feedback on the answer.
        mistake: The name of the mistake, if the exercise recognised it.
        explanation: What the exercise says about that mistake.
    """

    id: str
    state: MarkState
    message: str = ""
    mistake: str | None = None
    explanation: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "state", MarkState(self.state))  # JSON gives it as plain text


@dataclasses.dataclass(frozen=True)
class Marking:
    """The results of all the exercises in one notebook.

    Attributes:
        marks: One for each exercise of the lesson.
        left_out: A sentence about each statement that the grader had to stop and then skip.
    """

    marks: tuple[Mark, ...]
    left_out: tuple[str, ...] = ()

    @property
    def has_answers(self) -> bool:
        """Whether the notebook answers at least one exercise, correctly or not."""
        return any(mark.state is not MarkState.UNANSWERED for mark in self.marks)

    @property
    def has_error(self) -> bool:
        """Whether a fault of the grader or of the course left an exercise ungraded."""
        return any(mark.state is MarkState.ERROR for mark in self.marks)

    def score(self, weights: dict[str, float]) -> float:
        """Returns the sum of the weights of the exercises that passed."""
        return sum(weights.get(mark.id, 0) for mark in self.marks if mark.state is MarkState.PASSED)
