"""Defines the results of `jt.diff`, and writes them as text."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, Literal

from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.interop.pytorch import TensorType, is_tensor
from jaxtutor.tree.node import Node
from jaxtutor.tree.shapes import shape_text, type_text
from jaxtutor.tree.walk import Place, type_name

_SIGNS = {"added": "+", "removed": "-", "changed": "~"}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Change:
    """One node that was added, removed or changed.

    Attributes:
        kind: "added", "removed" or "changed".
        path: The node's path in the new tree, or in the old tree if it was removed.
        before: The old node, or None if it was added.
        after: The new node, or None if it was removed.

    >>> [change] = jt.diff({"w": jnp.ones(4)}, {"w": jnp.ones(4).at[0].set(2)})
    >>> change.kind, change.path, change.size, change.largest, change.relative
    ('changed', 'w', 1, 1.0, 0.5)
    """

    kind: Literal["added", "removed", "changed"]
    path: str
    before: Any
    after: Any
    size: int
    """The number of array elements that were added, were removed, or differ."""
    largest: float | None = None
    """The largest absolute difference. It is set for numbers, and for arrays of the same shape."""
    relative: float | None = None
    """The norm of the difference, divided by the norm of `before`. It is set if `largest` is."""
    holder_path: str | None = None
    """For a removed node, the path in the new tree of the node that held it, or that it wrapped."""

    def summary(self) -> str:
        """Describes the change in a few words, without its path."""
        if self.kind != "changed":
            description = describe(self.after if self.kind == "added" else self.before)
            return f"{description}, {self.size:,} values" if self.size else description
        before = describe(self.before)
        after = describe(self.after)
        if self.largest is None or before != after:
            return f"{before} → {after}"
        text = f"{self.size:,} of {before} differ, by up to {self.largest:.3g}"
        if self.relative is not None and math.isfinite(self.relative):
            share = "under 0.01%" if 0 < self.relative < 1e-4 else f"{self.relative:.2%}"
            text += f" ({share} of its norm)"
        return text

    def __repr__(self) -> str:
        return f"{_SIGNS[self.kind]} {self.path or 'the root'}: {self.summary()}"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Diff:
    """All the changes from one tree to another. You can loop over it, and it is false if empty.

    Attributes:
        added: The `Change` for each added node, by its path.
        removed: The `Change` for each removed node, by its path.
        changed: The `Change` for each changed node, by its path.
        before: The old tree.
        after: The new tree.

    >>> changes = jt.diff(model, jt.ablate_heads(model, [(0, 1)]))
    >>> [*changes.added], len(changes)
    (['blocks.0.attention.heads@Ablate'], 1)
    """

    added: dict[str, Change]
    removed: dict[str, Change]
    changed: dict[str, Change]
    before: Any = None
    after: Any = None

    def __iter__(self) -> Iterator[Change]:
        return iter([*self.added.values(), *self.removed.values(), *self.changed.values()])

    def __len__(self) -> int:
        return len(self.added) + len(self.removed) + len(self.changed)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self)) or "No differences."


def describe(node: Any) -> str:
    """Returns a short text for a node: the shape of an array, a small value, or a name."""
    if is_array(node):
        return shape_text(node)
    if is_tensor(node):
        return type_text(*TensorType.of(node))
    is_tuple_without_arrays = type(node) is tuple and not element_count(Place(node))
    if is_tuple_without_arrays or isinstance(node, Node | str | int | float):
        return repr(node)
    return getattr(node, "__name__", type_name(node))


def element_count(place: Place) -> int:
    """Returns the total number of elements in the arrays at or below a place."""
    return sum(math.prod(array.node.shape) for array in place.arrays())
