"""The course's messages to a learner. Each is text in a terminal, and a card in a notebook."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Self

import jaxtutor
from jaxtutor.course.checking.failed_case import FailedCase
from jaxtutor.rendering.templates import render

_BETWEEN_BACKTICKS = re.compile(r"`([^`]+)`")


@dataclasses.dataclass(frozen=True, repr=False)
class Result:
    """The verdict and the feedback that `jt.check` returns. It is true if the answer passed.

    Attributes:
        passed: Whether the answer passed every check.
        message: The feedback, as text.
        mistake: The name of the answer's mistake, or None if no known mistake was recognised.
        answered: False if the answer is still the starter, which has not been filled in.

    >>> result = jt.check("set_row", lambda x, i, row: x)
    >>> result.passed, result.answered
    (False, True)
    >>> result.message.startswith("✗ set_row: right shape, wrong values")
    True
    """

    passed: bool
    message: str
    mistake: str | None = None
    answered: bool = True
    _failed_case: FailedCase | None = dataclasses.field(default=None, compare=False)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        paragraphs = [self.message]
        for row in self._rows_of_values():
            paragraphs += [f"{label}:\n{text}" for label, text in row.items()]
        return "\n\n".join(paragraphs)

    def _repr_html_(self) -> str:
        if self.passed:
            edge_colour = "green"
        elif self.answered:
            edge_colour = "red"
        else:
            edge_colour = "grey"
        return _card_as_html(self.message, edge_colour, rows_of_values=self._rows_of_values())

    def _ipython_display_(self) -> None:
        """Shows the card. If the wrong result is a tree of arrays, it also opens the explorer."""
        from IPython.display import display

        display({"text/plain": repr(self), "text/html": self._repr_html_()}, raw=True)
        failed_case = self._failed_case
        if failed_case and failed_case.has_trees_of_arrays():
            display(Message("The explorer shows what changes from the expected result to yours."))
            display(jaxtutor.show(jaxtutor.diff(failed_case.expected, failed_case.actual)))

    def _rows_of_values(self) -> list[dict[str, str]]:
        """Returns a row with the failed case's inputs and a row with its outputs, as texts."""
        if self._failed_case is None:
            return []
        return [self._failed_case.describe_inputs(), self._failed_case.describe_outputs()]


class Message(str):
    """A string that a notebook shows as a card, and a terminal shows without quotes."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return _card_as_html(self, "blue")


class WorkedSolution(Message):
    """A message that has an explanation, and then code that is shown exactly as it is written."""

    _explanation: str
    _code: str

    def __new__(cls, explanation: str, code: str = "") -> Self:
        self = super().__new__(cls, f"{explanation}\n\n{code}")
        self._explanation = explanation
        self._code = code
        return self

    def _repr_html_(self) -> str:
        return _card_as_html(self._explanation, "blue", code=self._code)


def _card_as_html(
    text: str,
    edge_colour: str,
    *,
    rows_of_values: Sequence[dict[str, str]] = (),
    code: str | None = None,
) -> str:
    """Returns the HTML of a card.

    Args:
        text: The message. Its first line is the title, and words between backticks are code.
        edge_colour: The name of a colour in the palette.
        rows_of_values: Rows to show under the message. Each row has texts, by their labels.
        code: A block of code to show last.
    """
    html = render(
        "course/templates/card.html",
        lines=[_BETWEEN_BACKTICKS.split(line) for line in text.split("\n")],
        edge_colour=edge_colour,
        rows_of_values=rows_of_values,
        code=code,
    )
    return str(html)
