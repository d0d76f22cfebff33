"""What the course says to a learner, as text in a terminal and as a small card in a notebook."""

import dataclasses
import re
from html import escape
from typing import Self

import jaxtutor
from jaxtutor.course.checking.evidence import Evidence

_GREEN, _RED, _GREY, _BLUE = "#12966b", "#e0443a", "#858585", "#2b87c8"


def _card(message: str, colour: str, more_html: str = "") -> str:
    title, *lines = (
        re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(line)) for line in message.split("\n")
    )
    body = "".join(f'<div style="white-space:pre-wrap">{line or " "}</div>' for line in lines)
    style = f"border-left:4px solid {colour};padding:4px 12px;line-height:1.7"
    return (
        f'<div class="jt-card tex2jax_ignore" style="{style}"><b>{title}</b>{body}{more_html}</div>'
    )


def _verbatim(text: str) -> str:
    style = "margin:0;padding:0;white-space:pre;overflow-x:auto;line-height:1.35;background:none"
    return f'<pre style="{style}">{escape(text)}</pre>'


def _panels(texts: dict[str, str]) -> str:
    """Side by side where they fit."""
    style = "display:inline-block;vertical-align:top;max-width:100%;margin:6px 28px 2px 0"
    return "".join(
        f'<div style="{style}"><i>{escape(title)}</i>{_verbatim(text)}</div>'
        for title, text in texts.items()
    )


@dataclasses.dataclass(frozen=True, repr=False)
class Result:
    """What `jt.check` returns. It is true if the answer passed.

    `message` is the feedback, and `mistake` is the name of the mistake, if it was recognised.
    `answered` is false for a starter that has not been filled in.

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
    _evidence: Evidence | None = dataclasses.field(default=None, compare=False)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        parts = self._evidence.inputs() | self._evidence.outputs() if self._evidence else {}
        return "\n\n".join([self.message, *(f"{name}:\n{text}" for name, text in parts.items())])

    def _repr_html_(self) -> str:
        colour = _GREEN if self.passed else _RED if self.answered else _GREY
        rows = [self._evidence.inputs(), self._evidence.outputs()] if self._evidence else []
        return _card(self.message, colour, "".join(f"<div>{_panels(row)}</div>" for row in rows))

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display({"text/plain": repr(self), "text/html": self._repr_html_()}, raw=True)
        if self._evidence and (trees := self._evidence.trees()):
            display(Message("The explorer shows what changes from the expected result to yours."))
            display(jaxtutor.show(jaxtutor.diff(*trees)))


class Message(str):
    """Text that a notebook shows without quotes."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return _card(self, _BLUE)


class Solution(Message):
    """Words, and then code that is shown just as it is."""

    _parts: tuple[str, str]

    def __new__(cls, words: str, code: str = "") -> Self:
        self = super().__new__(cls, f"{words}\n\n{code}")
        self._parts = words, code
        return self

    def _repr_html_(self) -> str:
        words, code = self._parts
        return _card(words, _BLUE, f'<div style="margin:8px 0">{_verbatim(code)}</div>')
