"""What the course says to a learner, as text in a terminal and as a small card in a notebook."""

import dataclasses
import re
from html import escape


def _card(message: str, colour: str) -> str:
    title, *lines = (
        re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(line)) for line in message.split("\n")
    )
    body = "".join(f'<div style="white-space:pre-wrap">{line or " "}</div>' for line in lines)
    style = f"border-left:4px solid {colour};padding:4px 12px;line-height:1.7"
    return f'<div class="jt-card tex2jax_ignore" style="{style}"><b>{title}</b>{body}</div>'


@dataclasses.dataclass(frozen=True, repr=False)
class Result:
    """The outcome of a check. `mistake` is the name of the mistake, if it was recognised."""

    passed: bool
    message: str
    mistake: str | None = None
    answered: bool = True

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self.message

    def _repr_html_(self) -> str:
        colour = "#12966b" if self.passed else "#e0443a" if self.answered else "#858585"
        return _card(self.message, colour)


class Message(str):
    """Text that a notebook shows without quotes."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return _card(self, "#2b87c8")
