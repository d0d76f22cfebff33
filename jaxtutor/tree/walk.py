"""Visits and rebuilds pytrees one level at a time. Nothing recurses, so depth is no limit."""

import dataclasses
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import jax
from jax import tree_util

from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.interop.variables import leaf_variable_classes
from jaxtutor.tree.node import Node

Address = tuple[int, ...]
"""Which child to take at each level, from the root down. Static fields count from -1 down."""


def type_name(node: Any) -> str:
    return "Array" if isinstance(node, jax.Array) else re.sub(r"\W", "_", type(node).__name__)


def path_step(key: Any) -> str:
    """Writes a key as one step of a path, so that `0`, `"0"` and `"a.b"` stay distinct."""
    if isinstance(key, str):
        return key if key.isidentifier() else json.dumps(key, ensure_ascii=False)
    if type(key) is int:
        return str(key)
    return f"<{json.dumps(repr(key), ensure_ascii=False)}>"


def _segments(keys: Iterable[Any]) -> Iterator[str]:
    """Each key's segment. Keys that print alike, as two NaNs do, are numbered."""
    seen: dict[str, int] = {}
    for key in keys:
        step = path_step(key)
        seen[step] = seen.get(step, 0) + 1
        yield step if seen[step] == 1 else f"<{json.dumps(f'{key!r} #{seen[step]}')}>"


def flatten_one_level(node: Any) -> tuple[list[tuple[Any, Any]], Any]:
    visits = iter([False])  # open the node itself, and nothing after it
    return tree_util.tree_flatten_with_path(node, is_leaf=lambda _: next(visits, True))


def _plain_key(entry: Any) -> Any:
    if isinstance(entry, tree_util.GetAttrKey):
        return entry.name
    if isinstance(entry, tree_util.SequenceKey):
        return entry.idx
    return getattr(entry, "key", entry)


def child_items(node: Any) -> list[tuple[Any, Any]]:
    if type(node) in (dict, defaultdict):  # JAX would sort the keys, and fail on mixed ones
        return list(node.items())
    if type(node) in (list, tuple):
        return list(enumerate(node))
    if isinstance(node, leaf_variable_classes()):
        return [("value", node.value)]
    return [(_plain_key(path[0]), child) for path, child in flatten_one_level(node)[0] if path]


def setting_names(node: Any) -> list[str]:
    """A dataclass's fields that JAX does not see as its children, whatever library it is from."""
    if not dataclasses.is_dataclass(node) or isinstance(node, type):
        return []
    children = [key for key, _ in child_items(node)]
    fields = [field.name for field in dataclasses.fields(node)]
    return [name for name in fields if name not in children and hasattr(node, name)]


@dataclasses.dataclass(eq=False, slots=True, repr=False)
class Place:
    """A node, together with where it sits in a tree."""

    node: Any
    parent: "Place | None" = None
    key: Any = None
    address: Address = ()
    bare_path: str = ""
    step: str = ""  # the key, as a path writes it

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
        return self.below(child_items(self.node), itertools.count())

    def settings(self) -> list["Place"]:
        """This node's static fields. No walk visits them, but a path can name one."""
        items = [(name, getattr(self.node, name)) for name in setting_names(self.node)]
        return self.below(items, itertools.count(-1, -1))

    def below(self, items: list[tuple[Any, Any]], indices: Iterator[int]) -> list["Place"]:
        """A place under this one for each key and node."""
        steps = _segments(key for key, _ in items)
        return [
            self.child(node, key, next(indices), step)
            for (key, node), step in zip(items, steps, strict=True)
        ]

    def child(self, node: Any, key: Any, index: int, step: str) -> "Place":
        """The place of one node under this one."""
        wraps = self.wraps
        if wraps and key == wraps:
            path = self.bare_path
        else:
            # A wrapper's other fields go under its type, where they can't clash with the body's.
            prefix = self.typed_path if wraps else self.bare_path
            path = f"{prefix}.{step}" if prefix else step
        return Place(node, self, key, (*self.address, index), path, step)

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

    def leaves(self) -> Iterator["Place"]:
        """The leaves at or below this place, as JAX counts them."""
        stack = [self]
        while stack:
            place = stack.pop()
            if tree_util.all_leaves([place.node]):
                yield place
            else:
                stack.extend(reversed(place.children()))

    def arrays(self) -> list["Place"]:
        """Returns the places of all arrays at or below this one."""
        return [place for place in self.walk() if is_array(place.node)]

    def at(self, address: Address) -> "Place":
        place = self
        for index in address:
            place = place.children()[index]
        return place
