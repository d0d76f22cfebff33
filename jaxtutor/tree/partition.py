"""Separates the arrays of a pytree from the rest of it, and puts the two together again.

JAX's transformations take only arrays. To pass them a tree that also holds strings or functions,
pass its arrays, and rebuild the tree inside:

    arrays, skeleton = partition(tree)
    tree = skeleton.combine(arrays)
"""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import jax

from jaxtutor.tree.arrays import is_array


@dataclasses.dataclass(frozen=True, eq=False)
class Skeleton:
    """A pytree from which `partition` took some leaves. It can be hashed and compared."""

    treedef: Any
    other_leaves: tuple[Any, ...]  # None marks each leaf that was taken

    def combine(self, taken: Iterable[Any]) -> Any:
        """Returns the tree, with these values in the places of the leaves that were taken."""
        remaining = iter(taken)
        leaves = [next(remaining) if leaf is None else leaf for leaf in self.other_leaves]
        return self.treedef.unflatten(leaves)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Skeleton) or self.treedef != other.treedef:
            return False
        pairs = zip(self.other_leaves, other.other_leaves, strict=True)
        return all(_is_same_leaf(first, second) for first, second in pairs)

    def __hash__(self) -> int:
        return hash(self.treedef)


def partition(
    tree: Any,
    should_take: Callable[[Any], bool] = is_array,
    is_leaf: Callable[[Any], bool] | None = None,
) -> tuple[list[Any], Skeleton]:
    """Takes some leaves out of a tree.

    Args:
        tree: Any pytree.
        should_take: Says which leaves to take. By default these are the arrays.
        is_leaf: Says which nodes to treat as leaves, as it does for `jax.tree.flatten`.

    Returns:
        The leaves that were taken, in JAX's order, and what is left of the tree.
    """
    leaves, treedef = jax.tree.flatten(tree, is_leaf)
    taken = [leaf for leaf in leaves if should_take(leaf)]
    other_leaves = tuple(None if should_take(leaf) else leaf for leaf in leaves)
    return taken, Skeleton(treedef, other_leaves)


def _is_same_leaf(first: Any, second: Any) -> bool:
    if type(first) in (bool, int, float, str):
        return repr(first) == repr(second)  # `==` would take 1 for True, and 0.0 for -0.0
    return first is second
