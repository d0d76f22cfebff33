"""Walks through a pytree, and gives every node a path such as `blocks.0.mlp`.

Nothing here is recursive, so a tree can be of any depth.
"""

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
"""The way from the root to a node, as the index of the child to take at each level.

A static field has a negative index: -1 for the first, -2 for the second, and so on.
"""


@dataclasses.dataclass(eq=False, slots=True, repr=False)
class Place:
    """A node, together with its position in a tree. `Place(tree)` is the root.

    Attributes:
        node: The layer, container or array at this position.
        parent: The place of the node that holds this one.
        key: The field name, dict key or list index under which the parent holds this node.
        address: The way here from the root. No two nodes have the same address.
        bare_path: The dotted path, with no `@Type`. A wrapper and its body have the same one.
        step: The key, as it is written in a path.
    """

    node: Any
    parent: "Place | None" = None
    key: Any = None
    address: Address = ()
    bare_path: str = ""
    step: str = ""

    @property
    def wraps(self) -> str | None:
        """The name of this node's field that has the same path, if this node is a wrapper."""
        return self.node.wraps if isinstance(self.node, Node) else None

    @property
    def is_wrapped(self) -> bool:
        """Whether the parent is a wrapper that has the same path as this node."""
        return bool(self.parent and self.parent.wraps and self.parent.wraps == self.key)

    @property
    def is_setting(self) -> bool:
        """Whether this is a static field of its parent."""
        return bool(self.address) and self.address[-1] < 0

    @property
    def tag(self) -> str:
        """The name of the node's type. It is numbered if a wrapper around it has the same name."""
        name = type_name(self.node)
        count = 1
        place = self
        while place.parent and place.is_wrapped:
            place = place.parent
            if type_name(place.node) == name:
                count += 1
        return name if count == 1 else f"{name}:{count}"

    @property
    def typed_path(self) -> str:
        """The path with the node's type at its end, as in `blocks.0.mlp@MLP`."""
        return f"{self.bare_path}@{self.tag}"

    @property
    def path(self) -> str:
        """The shortest path that picks exactly this node. Inside a wrapper, it ends in `@Type`."""
        return self.typed_path if self.is_wrapped else self.bare_path

    @property
    def is_cycle(self) -> bool:
        """Whether this node is also one of its own ancestors."""
        return any(ancestor.node is self.node for ancestor in self.ancestors())

    def ancestors(self) -> Iterator["Place"]:
        """Yields the places above this one, from the parent to the root."""
        place = self.parent
        while place:
            yield place
            place = place.parent

    def children(self) -> list["Place"]:
        """Returns the places directly below this one."""
        if is_array(self.node) or self.is_cycle:
            return []
        return self.below(child_items(self.node), itertools.count())

    def walk(self) -> Iterator["Place"]:
        """Yields this place and every place below it. A parent comes before its children."""
        stack = [self]
        while stack:
            place = stack.pop()
            yield place
            stack.extend(reversed(place.children()))

    def leaves(self) -> Iterator["Place"]:
        """Yields the places, at or below this one, that JAX takes for leaves."""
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

    def settings(self) -> list["Place"]:
        """Returns the places of this node's static fields. A path can name one. Walks skip them."""
        items = [(name, getattr(self.node, name)) for name in setting_names(self.node)]
        return self.below(items, itertools.count(-1, -1))

    def at(self, address: Address) -> "Place":
        """Returns the place that an address leads to from here."""
        place = self
        for index in address:
            place = place.children()[index]
        return place

    def outermost(self) -> "Place":
        """Returns the outermost wrapper that has this path, or this place if it has no wrapper."""
        place = self
        while place.parent and place.is_wrapped:
            place = place.parent
        return place

    def chain(self) -> list["Place"]:
        """Returns this place, its body, that body's body and so on. They all have one path."""
        chain = [self]
        while chain[-1].wraps:
            body = next(child for child in chain[-1].children() if child.is_wrapped)
            chain.append(body)
        return chain

    def below(self, items: list[tuple[Any, Any]], indices: Iterator[int]) -> list["Place"]:
        """Makes a place directly below this one for each `(key, node)` pair."""
        steps = _distinct_steps(key for key, _ in items)
        return [
            self.child(node, key, next(indices), step)
            for (key, node), step in zip(items, steps, strict=True)
        ]

    def child(self, node: Any, key: Any, index: int, step: str) -> "Place":
        """Makes the place of one node directly below this one."""
        body_field = self.wraps
        if body_field and key == body_field:
            path = self.bare_path
        else:
            # A wrapper's other fields go under its type, where they can't clash with the body's.
            prefix = self.typed_path if body_field else self.bare_path
            path = f"{prefix}.{step}" if prefix else step
        return Place(node, self, key, (*self.address, index), path, step)


def child_items(node: Any) -> list[tuple[Any, Any]]:
    """Returns a node's children as `(key, child)` pairs. A leaf has none."""
    if type(node) in (dict, defaultdict):  # JAX would sort the keys, and fail on mixed types
        return list(node.items())
    if type(node) in (list, tuple):
        return list(enumerate(node))
    if isinstance(node, leaf_variable_classes()):
        return [("value", node.value)]
    children, _ = flatten_one_level(node)
    return [(_plain_key(key_path[0]), child) for key_path, child in children if key_path]


def flatten_one_level(node: Any) -> tuple[list[tuple[Any, Any]], Any]:
    """Returns a node's children with JAX's keys, and the treedef that puts them together again."""
    answers = iter([False])  # JAX asks first about the node itself, which is the only one to open
    return tree_util.tree_flatten_with_path(node, is_leaf=lambda _: next(answers, True))


def setting_names(node: Any) -> list[str]:
    """Returns the fields of any library's dataclass that JAX does not see as its children."""
    if not dataclasses.is_dataclass(node) or isinstance(node, type):
        return []
    child_keys = [key for key, _ in child_items(node)]
    field_names = [field.name for field in dataclasses.fields(node)]
    return [name for name in field_names if name not in child_keys and hasattr(node, name)]


def type_name(node: Any) -> str:
    """Returns the name of a node's type, with only the characters that a path may hold."""
    if isinstance(node, jax.Array):
        return "Array"
    return re.sub(r"\W", "_", type(node).__name__)


def path_step(key: Any) -> str:
    """Writes a key as one step of a path, so that `0`, `"0"` and `"a.b"` stay distinct."""
    if isinstance(key, str):
        return key if key.isidentifier() else json.dumps(key, ensure_ascii=False)
    if type(key) is int:
        return str(key)
    return f"<{json.dumps(repr(key), ensure_ascii=False)}>"


def _distinct_steps(keys: Iterable[Any]) -> Iterator[str]:
    """Yields each key's step. Keys that are written the same, as two NaNs are, get numbers."""
    counts: dict[str, int] = {}
    for key in keys:
        step = path_step(key)
        counts[step] = counts.get(step, 0) + 1
        if counts[step] > 1:
            numbered_key = f"{key!r} #{counts[step]}"
            step = f"<{json.dumps(numbered_key)}>"
        yield step


def _plain_key(jax_key: Any) -> Any:
    """Returns the field name, index or dict key that is inside one of JAX's key objects."""
    if isinstance(jax_key, tree_util.GetAttrKey):
        return jax_key.name
    if isinstance(jax_key, tree_util.SequenceKey):
        return jax_key.idx
    return getattr(jax_key, "key", jax_key)
