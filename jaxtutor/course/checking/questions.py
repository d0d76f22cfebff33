"""The questions that a check asks about an answer."""

import dataclasses
import enum
from collections.abc import Callable

from jaxtutor.course.checking.outcomes import Outcome


class Topic(enum.StrEnum):
    """What a question asks. If the answer raises an error, the outcome is a `Raised`."""

    KIND = "kind"
    """Is the answer a function, a value, or still blank? The outcome is an `AnswerKind`."""

    CASE = "case"
    """What does it return for one case? The outcome is a `Returned`."""

    JIT = "jit"
    """What does it return for the first case, under `jax.jit`? The outcome is a `Returned`."""

    RULE = "rule"
    """Does it keep one rule? The outcome is a bool."""

    SIGN = "sign"
    """Does it show the sign of one known mistake? The outcome is a bool."""

    FORBIDDEN_CALL = "forbidden"
    """Which forbidden function does it call? The outcome is that function's name, or None."""


class AnswerKind(enum.StrEnum):
    """The kinds of thing that a learner can give as an answer. Handouts store these values."""

    FUNCTION = "function"  # or a class
    VALUE = "value"
    BLANK = "blank"  # the `...` that the starter of a value has


_NUMBERED_TOPICS = (Topic.CASE, Topic.RULE, Topic.SIGN)


@dataclasses.dataclass(frozen=True)
class Question:
    """One question about an answer.

    Attributes:
        topic: What it asks.
        index: Which case, rule or mistake it asks about. The other topics don't use this.
    """

    topic: Topic
    index: int = 0

    def encode(self) -> str:
        """Returns text such as "case 2", under which a handout's answer key stores an outcome."""
        if self.topic in _NUMBERED_TOPICS:
            return f"{self.topic} {self.index}"
        return self.topic.value


Ask = Callable[[Question], Outcome]
"""A function that replies to questions about one answer. It remembers its replies."""
