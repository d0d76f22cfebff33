"""One line of the explorer's tree, and the words that describe it."""

import dataclasses
import math
import reprlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from jaxtutor.effects.handlers import Handler, Request
from jaxtutor.nn.stack import stacks_above
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.freezing import Frozen
from jaxtutor.tree.interop.pytorch import TensorType, is_tensor, is_torch_module
from jaxtutor.tree.node import Node
from jaxtutor.tree.shapes import axis_names, type_text
from jaxtutor.tree.walk import Place, type_name

Wire = tuple[str | None, str]
"""The id of a handler's row, or None if there is no handler, and the effect."""

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = _BRIEF.maxlong = 80


@dataclasses.dataclass(eq=False, slots=True, repr=False)
class Row:
    """Wrappers share their body's row, except that a handler has its own."""

    id: str  # the path, unless this is a group of siblings
    label: str
    chain: list[Place]  # from the outermost wrapper in; empty for a group
    parent: "Row | None"
    children: Sequence["Row"] = ()
    is_array: bool = False
    is_weight: bool = False  # even if it is tied, and so counted elsewhere
    is_read_only: bool = False
    params: int = 0
    frozen: int = 0
    signature: int = 0  # equal for rows that are built alike
    note: str = ""
    marks: frozenset[str] = frozenset()
    """Facts about this row alone: `shared`, `static`, `truncated`, `edited` or `failed`."""
    holds: frozenset[str] = frozenset()
    """Facts about it or any row below: `nan`, `inf`, and those marks except `shared`."""
    handlers: tuple[str, ...] = ()  # of a request: the one that answers, then those it shadows
    wires: Counter[Wire] | None = None
    """The requests at or below this row that no handler below it answers."""

    @property
    def place(self) -> Place:
        return self.chain[-1]

    @property
    def node(self) -> Any:
        return self.chain[-1].node if self.chain else None

    @property
    def role(self) -> str:
        if not self.chain:
            return "group"
        if self.is_array:
            return "array"
        if issubclass(type(self.node), Request):
            return "request"
        return "handler" if issubclass(type(self.node), Handler) else "node"

    @property
    def effect(self) -> str | None:
        return self.node.effect if self.role in ("request", "handler") else None

    @property
    def type(self) -> str:
        """Such as `Residual(MLP)`. A bare array has a shape instead."""
        if not self.chain:
            first = self.children[0]
            return f"{first.type or first.text} × {len(self.children)}" if self.signature else ""
        shown = [at.node for at in self._shown() if not (self.is_array and at is self.place)]
        if len(shown) > 1 and type(shown[-1]) in (list, tuple, dict):
            shown.pop()
        names = ["None" if node is None else type_name(node) for node in shown]
        return "(".join(names) + ")" * (len(names) - 1)

    @property
    def text(self) -> str:
        if self.is_array:
            words = [type_text(*self.array_type, self.axes)]
        else:
            words = [_describe(place) for place in self._shown()]
        return " · ".join(filter(None, [*words, self.note]))

    @property
    def array_type(self) -> tuple[tuple[int, ...], Any]:
        array = self.node
        return (array.shape, array.dtype) if is_array(array) else TensorType.of(array)

    @property
    def nbytes(self) -> int:
        return math.prod(self.array_type[0]) * self.node.dtype.itemsize if self.is_array else 0

    @property
    def axes(self) -> tuple[str, ...]:
        box: Any = self.chain[-2].node if len(self.chain) > 1 else None
        if type_name(box) == "NamedArray":  # Penzai's
            return tuple(map(str, box.named_axes))
        try:
            stacks = len(stacks_above(self.place))
            return with_layer_axes(tuple(axis_names(self.place)), self.node.ndim, stacks)
        except Exception:  # a layer's `axes` may not expect the tree that it was mapped into
            return ()

    @property
    def flags(self) -> list[str]:
        """The words that the row wears, and that a search can ask for."""
        frozen = "frozen" if self.frozen == self.params else "partly frozen"
        return sorted(self.marks | self.holds) + [frozen] * bool(self.frozen)

    def ancestors(self) -> Iterator["Row"]:
        row = self.parent
        while row:
            yield row
            row = row.parent

    def walk(self) -> Iterator["Row"]:
        """This row and all below it, parents first."""
        stack = [self]
        while stack:
            yield (row := stack.pop())
            stack.extend(reversed(row.children))

    def mark(self, word: str) -> None:
        self.marks |= {word}
        self.report(word)

    def report(self, word: str) -> None:
        """Makes a fact visible from every row above."""
        row: Row | None = self
        while row and word not in row.holds:
            row.holds |= {word}
            row = row.parent

    def add_up(self) -> None:
        """Takes in the children's parameters and wires."""
        for child in self.children:
            self.params += child.params
            self.frozen += child.frozen
            if child.wires:
                leaving = {to: n for to, n in child.wires.items() if to[0] != child.id}
                self.wires = self.wires or Counter()
                self.wires.update(leaving)

    def _shown(self) -> list[Place]:
        return [place for place in self.chain if type(place.node) is not Frozen]


def with_layer_axes(names: tuple[str, ...], ndim: int, stacks: int) -> tuple[str, ...]:
    """Names the axis of each Stack around an array too, if those are all that `names` leaves."""
    return ("layer",) * stacks + names if ndim == len(names) + stacks else names


def brief(value: Any) -> str:
    """A value in a few words, even if its `__repr__` raises."""
    name = getattr(value, "__name__", None) if callable(value) else None
    return name if isinstance(name, str) else " ".join(_BRIEF.repr(value).split())


def _describe(place: Place) -> str:
    node = place.node
    try:
        if node is None or is_tensor(node) or place.is_cycle:
            return ""
        if isinstance(node, Node):
            return str(node.summary())[:200]
        if is_torch_module(node):
            return node.extra_repr()[:200]
        if isinstance(node, dict | list | tuple):
            return "" if place.is_wrapped else f"{len(node):,} item{'s' * (len(node) != 1)}"
        if jax.tree_util.is_tree_node(type(node)):
            plain = {at.key: at.node for at in place.settings()} or getattr(node, "__dict__", {})
            shown = {name: it for name, it in plain.items() if isinstance(it, int | float | str)}
            words = (f"{name} {brief(it)}" for name, it in shown.items() if name[0] != "_")
            return ", ".join(words)[:200]
        if dataclasses.is_dataclass(node) or type(node).__repr__ is object.__repr__:
            return ""
        if type(node).__module__ != "builtins":
            repr(node)  # reprlib would hide that it raises
        return brief(node)
    except Exception as error:  # one broken object must not hide the rest of the tree
        return f"could not be described ({type(error).__name__})"
