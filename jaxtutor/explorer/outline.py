"""Lays a pytree out as the rows of the explorer. It reads shapes, and never values."""

import collections
import dataclasses
import math
from typing import Any

import jax

from jaxtutor.effects.protocol import Handler, Request, handler_of
from jaxtutor.tree.node import Node
from jaxtutor.tree.params import is_parameter
from jaxtutor.tree.shapes import axis_names, shape_text
from jaxtutor.tree.walk import Address, Place, is_array, segment, type_name

PAGE = 100
"""A row with more children than this groups them into ranges."""

Wire = tuple[str | None, str]
"""The id of a handler's row, or None if there is no handler, and the effect."""


@dataclasses.dataclass(eq=False)
class Row:
    """One line of the tree. Wrappers share their body's line, except that a handler has its own."""

    id: str
    label: str
    chain: list[Place]  # from the outermost wrapper in; empty for a range
    children: list["Row"] = dataclasses.field(default_factory=list)
    params: int = 0
    wire: Wire | None = None  # this row's own request
    wires: collections.Counter[Wire] = dataclasses.field(default_factory=collections.Counter)
    """The requests at or below this row that no handler below it answers."""

    @property
    def node(self) -> Any:
        return self.chain[-1].node if self.chain else None

    @property
    def effect(self) -> str | None:
        return self.node.effect if isinstance(self.node, Request | Handler) else None

    @property
    def type(self) -> str:
        """Such as `Residual(MLP)`. Arrays have a shape instead."""
        shown = [at.node for at in self.chain if not is_array(at.node)]
        if len(shown) > 1 and isinstance(shown[-1], list | tuple):
            shown.pop()
        return "(".join(map(type_name, shown)) + ")" * (len(shown) - 1)

    @property
    def text(self) -> str:
        return " · ".join(filter(None, map(_describe, self.chain)))

    def to_json(self) -> dict[str, Any]:
        """This is `Row` in extension/src/types.ts."""
        return {
            "id": self.id,
            "label": self.label,
            "type": self.type,
            "text": self.text,
            "params": self.params,
            "children": [child.id for child in self.children],
            "role": self.role,
            "effect": self.effect,
            "wires": [[*wire, count] for wire, count in self.wires.items()],
        }

    @property
    def role(self) -> str:
        if not self.chain:
            return "range"
        return "request" if self.wire else "handler" if self.effect else "node"


def _describe(place: Place) -> str:
    node = place.node
    if is_array(node):
        return shape_text(node, axis_names(place))
    if place.is_cycle:
        return "contains itself"
    try:
        if isinstance(node, Node):
            return node.summary()
        if isinstance(node, dict | list | tuple):
            return "" if place.is_wrapped else f"{len(node)} item{'s' * (len(node) != 1)}"
        text = repr(node) if node is not None and jax.tree_util.all_leaves([node]) else ""
    except Exception as error:  # one broken object must not hide the rest of the tree
        return f"could not be described ({type(error).__name__})"
    return text if len(text) <= 80 else text[:79] + "…"


class Outline:
    """Every row of a tree, with parameter totals and wires summed up to the root."""

    def __init__(self, tree: Any) -> None:
        self.rows: dict[str, Row] = {}
        self.bytes = 0
        self.requests: collections.Counter[str] = collections.Counter()
        self._holders: dict[Address, Row] = {}
        self.root = self._add(Place(tree), "model" if callable(tree) else "tree")
        order = [self.root]
        for row in order:
            if row.chain:
                row.children = self._paged(row, self._children(row))
            order.extend(row.children)
        for row in reversed(order):
            for child in row.children:
                row.params += child.params
                row.wires.update({to: n for to, n in child.wires.items() if to[0] != child.id})
        self._by_level = order

    def first(self, count: int) -> list[Row]:
        """The rows nearest to the root."""
        return self._by_level[:count]

    def _add(self, place: Place, label: str) -> Row:
        chain = []
        for link in place.chain():
            chain.append(link)
            if isinstance(link.node, Handler):
                break
        row = self.rows[place.path] = Row(place.path, label, chain)
        self._holders.update({link.address: row for link in chain})
        if is_parameter(chain[-1]):
            row.params = math.prod(row.node.shape)
            self.bytes += row.params * row.node.dtype.itemsize
        if isinstance(row.node, Request):
            handler = handler_of(chain[-1])
            row.wire = (self._holders[handler.address].id if handler else None, row.node.effect)
            row.wires[row.wire] = 1
            self.requests[row.node.effect if handler else "unhandled"] += 1
        return row

    def _children(self, row: Row) -> list[Row]:
        found = []
        for link in row.chain:
            for child in link.children():
                is_unused_field = child.node is None and isinstance(link.node, Node)
                if child.address in self._holders or is_unused_field:
                    continue
                own = f"@{link.tag}." if link.wraps and link is not row.chain[-1] else ""
                found.append(self._add(child, "" if child.is_wrapped else own + segment(child.key)))
        return sorted(found, key=lambda child: not child.label)  # a handler's body comes last

    def _paged(self, parent: Row, rows: list[Row]) -> list[Row]:
        while len(rows) > PAGE:
            pages = [rows[start : start + PAGE] for start in range(0, len(rows), PAGE)]
            rows = []
            for page in pages:
                label = f"{_end(page[0], 0).label} … {_end(page[-1], -1).label}"
                # No path holds a bare space, so this id is free.
                rows.append(Row(f"{parent.id} {len(self.rows)}", label, [], page))
                self.rows[rows[-1].id] = rows[-1]
        return rows


def _end(row: Row, index: int) -> Row:
    return row if row.chain else _end(row.children[index], index)
