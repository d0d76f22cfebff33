"""What the grader finds in one notebook."""

import dataclasses
import enum


class State(enum.StrEnum):
    """What became of one exercise."""

    PASSED = "passed"
    WRONG = "wrong"
    UNANSWERED = "unanswered"
    TIMEOUT = "timeout"
    MEMORY = "memory"
    CRASHED = "crashed"
    OUTPUT = "output"  # it printed, wrote or returned too much
    FLAGGED = "flagged"  # the notebook tried to load the course's solution
    ERROR = "error"  # a fault of the grader or of the course


@dataclasses.dataclass(frozen=True)
class Mark:
    """The result of one exercise."""

    id: str
    state: State
    message: str = ""
    mistake: str | None = None  # the name of the mistake, if it was recognised
    explanation: str = ""  # of that mistake

    def __post_init__(self) -> None:
        object.__setattr__(self, "state", State(self.state))  # JSON gives it as plain text


@dataclasses.dataclass(frozen=True)
class Marking:
    """The results of all the exercises in a notebook."""

    marks: tuple[Mark, ...]
    left_out: tuple[str, ...] = ()  # a sentence about each statement that had to be stopped

    @property
    def has_answers(self) -> bool:
        return any(mark.state is not State.UNANSWERED for mark in self.marks)

    @property
    def has_error(self) -> bool:
        return any(mark.state is State.ERROR for mark in self.marks)

    def score(self, weights: dict[str, float]) -> float:
        return sum(weights.get(mark.id, 0) for mark in self.marks if mark.state is State.PASSED)
