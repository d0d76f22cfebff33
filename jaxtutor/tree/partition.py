"""Takes some leaves out of a pytree, and puts them back.

JAX's transformations take only arrays. To pass them a tree that also holds strings or functions,
pass its arrays, and rebuild the tree inside:

    arrays, skeleton = partition(tree)
    tree = skeleton.combine(arrays)

Users get `Selection.partition` and `jt.combine` instead, whose two halves are both trees.
"""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import jax

from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.rewrite import replace_at
from jaxtutor.tree.walk import Place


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


def split_in_two(tree: Any, chosen: Iterable[Place]) -> tuple[Any, Any]:
    """Returns one tree with only the leaves at the chosen places, and one with only the rest."""
    # A chosen array may be inside a variable that JAX takes for a leaf, so its ancestors count too.
    inside = {
        related.address for place in chosen for related in (*place.leaves(), *place.ancestors())
    }
    leaves = list(Place(tree).leaves())
    only_chosen = replace_at(tree, {leaf: None for leaf in leaves if leaf.address not in inside})
    only_others = replace_at(tree, {leaf: None for leaf in leaves if leaf.address in inside})
    return only_chosen, only_others


def combine(first: Any, second: Any) -> Any:
    """Joins the two trees that `Selection.partition` returned.

    Args:
        first: A tree with `None` in the place of some leaves.
        second: A tree with the same structure, which has those leaves and no others.

    Returns:
        One tree with the leaves of both.

    >>> jt.combine({"w": 1, "b": None}, {"w": None, "b": 2})
    {'w': 1, 'b': 2}
    """
    missing = {}
    stack = [(Place(first), Place(second))]
    while stack:
        in_first, in_second = stack.pop()
        if in_first.node is None:
            missing[in_first] = in_second.node
        elif in_second.node is not None:
            stack.extend(_pairs_of_children(in_first, in_second))
    return replace_at(first, missing)


def _pairs_of_children(first: Place, second: Place) -> list[tuple[Place, Place]]:
    name = first.path or "The root"
    if jax.tree_util.all_leaves([first.node]) or jax.tree_util.all_leaves([second.node]):
        raise ValueError(f"{name} has a value in both trees.")
    first_children = {child.step: child for child in first.children()}
    second_children = {child.step: child for child in second.children()}
    has_same_keys = first_children.keys() == second_children.keys()
    if type(first.node) is not type(second.node) or not has_same_keys:
        raise ValueError(f"{name} does not have the same structure in both trees.")
    return [(child, second_children[step]) for step, child in first_children.items()]


def _is_same_leaf(first: Any, second: Any) -> bool:
    if type(first) in (bool, int, float, str):
        return repr(first) == repr(second)  # `==` would take 1 for True, and 0.0 for -0.0
    return first is second
