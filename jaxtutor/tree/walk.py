"""Visits and rebuilds pytrees one level at a time. Nothing recurses, so depth is no limit."""

import dataclasses
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax import tree_util

from jaxtutor.tree.node import Node

Address = tuple[int, ...]
"""Which child to take at each level, from the root down."""

REMOVED = object()
"""As a replacement, takes an item out of its dict, list or tuple."""


def is_array(value: Any) -> bool:
    """Whether a value has a shape and a dtype, as tracers and `ShapeDtypeStruct`s do too."""
    return isinstance(value, jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct)


def type_name(node: Any) -> str:
    return "Array" if isinstance(node, jax.Array) else re.sub(r"\W", "_", type(node).__name__)


def segment(key: Any) -> str:
    """Writes a key as one step of a path, so that `0`, `"0"` and `"a.b"` stay distinct."""
    if isinstance(key, str):
        return key if key.isidentifier() else json.dumps(key, ensure_ascii=False)
    if type(key) is int:
        return str(key)
    return f"<{json.dumps(repr(key), ensure_ascii=False)}>"


def _one_level(node: Any) -> tuple[list[tuple[Any, Any]], Any]:
    visits = iter([False])  # open the node itself, and nothing after it
    return tree_util.tree_flatten_with_path(node, is_leaf=lambda _: next(visits, True))


def _plain_key(entry: Any) -> Any:
    if isinstance(entry, tree_util.GetAttrKey):
        return entry.name
    if isinstance(entry, tree_util.SequenceKey):
        return entry.idx
    return getattr(entry, "key", entry)


def _items(node: Any) -> list[tuple[Any, Any]]:
    if type(node) is dict:  # JAX would sort the keys, and fail on mixed ones
        return list(node.items())
    return [(_plain_key(path[0]), child) for path, child in _one_level(node)[0] if path]


def _rebuild(node: Any, changes: Mapping[int, Any]) -> Any:
    items = [(key, changes.get(index, child)) for index, (key, child) in enumerate(_items(node))]
    if type(node) is dict:
        return {key: child for key, child in items if child is not REMOVED}
    if type(node) in (list, tuple):
        return type(node)(child for _, child in items if child is not REMOVED)
    return _one_level(node)[1].unflatten(child for _, child in items)


@dataclasses.dataclass(eq=False, slots=True, repr=False)
class Place:
    """A node, together with where it sits in a tree."""

    node: Any
    parent: "Place | None" = None
    key: Any = None
    address: Address = ()
    bare_path: str = ""

    @property
    def wraps(self) -> str | None:
        return self.node.wraps if isinstance(self.node, Node) else None

    @property
    def is_wrapped(self) -> bool:
        """Whether the parent is a wrapper that shares this node's path."""
        return bool(self.parent and self.parent.wraps and self.parent.wraps == self.key)

    @property
    def tag(self) -> str:
        """The type's name, numbered if a wrapper around this node has the same name."""
        name, count, place = type_name(self.node), 1, self
        while place.parent and place.is_wrapped:
            place = place.parent
            count += type_name(place.node) == name
        return name if count == 1 else f"{name}:{count}"

    @property
    def typed_path(self) -> str:
        return f"{self.bare_path}@{self.tag}"

    @property
    def path(self) -> str:
        """The shortest path that picks exactly this node."""
        return self.typed_path if self.is_wrapped else self.bare_path

    @property
    def is_cycle(self) -> bool:
        return any(above.node is self.node for above in self.ancestors())

    def ancestors(self) -> Iterator["Place"]:
        """The places above this one, nearest first."""
        place = self.parent
        while place:
            yield place
            place = place.parent

    def children(self) -> list["Place"]:
        if is_array(self.node) or self.is_cycle:
            return []
        wraps = self.wraps
        # A wrapper's other fields go under its type, where they can't clash with the body's.
        prefix = self.typed_path if wraps else self.bare_path
        prefix += "." if prefix else ""
        return [
            Place(
                child,
                self,
                key,
                (*self.address, index),
                self.bare_path if wraps and key == wraps else prefix + segment(key),
            )
            for index, (key, child) in enumerate(_items(self.node))
        ]

    def outermost(self) -> "Place":
        """The outermost node at this path."""
        return next(place for place in (self, *self.ancestors()) if not place.is_wrapped)

    def chain(self) -> list["Place"]:
        """This place and everything that it wraps, from the outside in."""
        chain = [self]
        while chain[-1].wraps:
            chain.append(next(child for child in chain[-1].children() if child.is_wrapped))
        return chain

    def walk(self) -> Iterator["Place"]:
        """This place and all below it, parents first."""
        stack = [self]
        while stack:
            place = stack.pop()
            yield place
            stack.extend(reversed(place.children()))

    def at(self, address: Address) -> "Place":
        place = self
        for index in address:
            place = place.children()[index]
        return place


def rewrite(tree: Any, places: Iterable[Place], change: Callable[[Place, Any], Any]) -> Any:
    """A new tree with `change(place, node)` at each place, innermost first. The rest is shared."""
    chosen = {place.address: place for place in places}
    touched = dict(chosen)
    for place in chosen.values():
        for above in place.ancestors():
            if above.address in touched:
                break
            touched[above.address] = above

    changes: dict[Address, dict[int, Any]] = defaultdict(dict)
    for address in sorted(touched, key=lambda address: (-len(address), address)):
        node = touched[address].node
        if address in changes:
            node = _rebuild(node, changes.pop(address))
        if address in chosen:
            node = change(chosen[address], node)
        if not address:
            return node
        changes[address[:-1]][address[-1]] = node
    return tree
