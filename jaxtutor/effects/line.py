"""The records that pass between a Random, Emit or State and its handler."""

import contextvars
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from jaxtutor.effects.protocol import Refused
from jaxtutor.tree.errors import Trail
from jaxtutor.tree.walk import Address

Log = dict[str, list[Any]]
"""What was emitted, by path."""

Outcome = tuple[Any, list[Any], Log]
"""A handler's new state, the results, and the log."""

Step = Callable[[Any, "Call", Sequence[Any]], Outcome]
"""A handler's pure rule, from its state, a call and the call's arguments."""

# Only the lines are listed here, never an answer. That is why reusing a jitted function under
# another handler is safe: its jaxpr holds the question, and the interpreter supplies the answer.
open_lines: contextvars.ContextVar[tuple["Line", ...]] = contextvars.ContextVar("lines", default=())


@dataclasses.dataclass(frozen=True)
class Line:
    """One running handler. Its depth tells it from the handlers around it."""

    step: Step
    depth: int
    in_while: bool
    why_not_in_while: str


@dataclasses.dataclass(frozen=True)
class Wire:
    """Links a request to a line. It is the same at every call, so an inner `jit` compiles once."""

    line: Line
    path: str
    address: Address
    detail: Any = None

    @property
    def is_open(self) -> bool:
        return self.line in open_lines.get()

    def about(self, detail: Any) -> "Wire":
        """This wire, with a hashable fact that the request needs from its handler."""
        return dataclasses.replace(self, detail=detail)

    def close(self) -> None:
        """A wire holds no value, so there is nothing to let go of."""

    def refused(self, problem: str) -> Refused:
        error = Refused(f"{self.path} {problem}")
        error._trail = Trail(self.line, self.address, problem)
        return error


@dataclasses.dataclass(frozen=True)
class Call:
    """One use of a request, as it stands in a jaxpr."""

    wire: Wire
    operation: str
    results: tuple[tuple[tuple[int, ...], Any], ...] = ()  # each one's shape and dtype
    structure: Any = None  # of the arguments, before they were flattened
    writes: bool = False  # to the row that the first argument names
    per_lane: bool = True  # whether the lanes of a vmap differ even when their arguments do not
    lanes: tuple[int, ...] = ()  # the sizes of the vmaps around it, outermost first

    def __repr__(self) -> str:
        return f"{self.operation} at {self.wire.path}"
