"""Describes a pytree without its values. A description is hashable, so it can be a cache key."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.sharding import explicit_sharding_of


class TreeStructure(NamedTuple):
    """The structure of a pytree, together with the class of each node.

    JAX's own structure is not enough. It treats two classes from `register_dataclass` as equal if
    they have the same fields.
    """

    treedef: Any
    classes: tuple[type, ...]

    @classmethod
    def flatten(cls, tree: Any) -> tuple[list[Any], "TreeStructure"]:
        """Returns the leaves of a tree, and its structure."""
        leaves, treedef = jax.tree.flatten(tree)
        return leaves, cls(treedef, tuple(_classes_in(treedef)))

    def unflatten(self, leaves: Any) -> Any:
        """Returns a tree that has this structure and the given leaves."""
        return self.treedef.unflatten(leaves)


def _classes_in(treedef: Any) -> Iterator[type]:
    if node_data := treedef.node_data():  # a leaf has none
        node_class, _ = node_data
        yield node_class
        for child in treedef.children():
            yield from _classes_in(child)


class ArraySpec(NamedTuple):
    """All that JAX knows about an array while it traces.

    Attributes:
        shape: The shape.
        dtype: The dtype.
        sharding: How the array is split along explicit mesh axes, or None if it is not.
        varying_axes: Inside a `shard_map`, the mesh axes along which it differs between shards.
    """

    shape: tuple[int, ...]
    dtype: DTypeLike
    sharding: jax.NamedSharding | None
    varying_axes: frozenset[str]

    @classmethod
    def of(cls, array: Any) -> "ArraySpec":
        """Describes an array."""
        return cls(array.shape, array.dtype, explicit_sharding_of(array), _varying_axes_of(array))

    def with_leading_axes(self, add: tuple[int, ...], drop: int) -> "ArraySpec":
        """Drops the first `drop` axes, and puts axes of the sizes in `add` in front."""
        sharding = self.sharding
        if sharding is not None:
            not_split = [None] * len(add)
            sharding = sharding.update(spec=jax.P(*not_split, *sharding.spec[drop:]))
        return self._replace(shape=add + self.shape[drop:], sharding=sharding)

    def mark_varying(self, array: Any) -> Any:
        """Returns the same array, with a type that varies along at least these `varying_axes`."""
        missing = tuple(sorted(self.varying_axes - _varying_axes_of(array)))
        return jax.lax.pcast(array, missing, to="varying") if missing else array

    def placeholder(self) -> jax.ShapeDtypeStruct:
        """Returns an object that stands for such an array while JAX traces."""
        if not self.varying_axes:
            return jax.ShapeDtypeStruct(self.shape, self.dtype, sharding=self.sharding)
        replicated = jax.NamedSharding(jax.sharding.get_abstract_mesh(), jax.P())
        return jax.ShapeDtypeStruct(
            self.shape,
            self.dtype,
            sharding=self.sharding or replicated,
            manual_axis_type=jax.sharding.ManualAxisType(varying=self.varying_axes),
        )


def _varying_axes_of(array: Any) -> frozenset[str]:
    return frozenset(jax.typeof(array).manual_axis_type.varying)


class TreeSpec(NamedTuple):
    """The structure of a pytree of arrays, and a description of each array."""

    structure: TreeStructure
    leaves: tuple[ArraySpec, ...]

    @classmethod
    def of(cls, tree: Any) -> "TreeSpec":
        """Describes a pytree of arrays."""
        arrays, structure = TreeStructure.flatten(tree)
        return cls(structure, tuple(ArraySpec.of(array) for array in arrays))

    def fits(self, tree: Any) -> bool:
        """Returns whether a tree has this structure, and these shapes and dtypes."""
        other = TreeSpec.of(tree)
        if self.structure != other.structure:
            return False
        pairs = zip(self.leaves, other.leaves, strict=True)
        return all((ours.shape, ours.dtype) == (its.shape, its.dtype) for ours, its in pairs)

    def with_leading_axes(self, add: tuple[int, ...] = (), drop: int = 0) -> "TreeSpec":
        """Adds leading axes to every array, as a vmap does, or drops some, as a scan does."""
        leaves = tuple(leaf.with_leading_axes(add, drop) for leaf in self.leaves)
        return self._replace(leaves=leaves)

    def also_varying_like(self, tree: Any) -> "TreeSpec":
        """Returns this spec, with the varying axes of each array in `tree` added to its own."""
        leaves = []
        for leaf, array in zip(self.leaves, jax.tree.leaves(tree), strict=True):
            varying_axes = leaf.varying_axes | _varying_axes_of(array)
            leaves.append(leaf._replace(varying_axes=varying_axes))
        return self._replace(leaves=tuple(leaves))

    def mark_varying(self, tree: Any) -> Any:
        """Returns the same values, with types that vary along this spec's varying axes."""
        pairs = zip(self.leaves, jax.tree.leaves(tree), strict=True)
        return self.structure.unflatten([leaf.mark_varying(array) for leaf, array in pairs])

    def placeholders(self) -> Any:
        """Returns such a tree, with a `ShapeDtypeStruct` for each array."""
        return self.structure.unflatten([leaf.placeholder() for leaf in self.leaves])

    def zeros(self) -> Any:
        """Returns such a tree, filled with zeros."""
        arrays = [
            jnp.zeros(leaf.shape, leaf.dtype, out_sharding=leaf.sharding) for leaf in self.leaves
        ]
        return self.mark_varying(arrays)

    def __str__(self) -> str:
        tree_of_texts = jax.tree.map(shape_text, self.placeholders())
        return str(tree_of_texts).replace("'", "")
