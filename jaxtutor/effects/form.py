"""Describes a pytree without its values, in a way that is safe as the key of a cache."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.sharding import explicit_sharding_of


class Structure(NamedTuple):
    """A pytree's structure, with the class of each node.

    To JAX alone, two classes from `register_dataclass` are equal if their fields are.
    """

    treedef: Any
    classes: tuple[type, ...]

    @classmethod
    def flatten(cls, tree: Any) -> tuple[list[Any], "Structure"]:
        """Returns a tree's leaves and its structure."""
        leaves, treedef = jax.tree.flatten(tree)
        return leaves, cls(treedef, tuple(_classes_in(treedef)))


def _classes_in(treedef: Any) -> Iterator[type]:
    if node := treedef.node_data():
        yield node[0]
        for child in treedef.children():
            yield from _classes_in(child)


class Form(NamedTuple):
    """A pytree's structure, shapes and dtypes, and how its arrays lie on a mesh."""

    structure: Structure
    types: tuple[tuple[tuple[int, ...], Any], ...]
    splits: tuple[Any, ...]  # each leaf's explicit sharding, or None
    varying: tuple[frozenset[str], ...]  # the axes of a `shard_map` along which each leaf differs

    @classmethod
    def of(cls, tree: Any) -> "Form":
        leaves, structure = Structure.flatten(tree)
        types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        splits = tuple(explicit_sharding_of(leaf) for leaf in leaves)
        varying = tuple(_varying_axes(leaf) for leaf in leaves)
        return cls(structure, types, splits, varying)

    def with_axes(self, add: tuple[int, ...] = (), drop: int = 0) -> "Form":
        """With leading axes added, as by a vmap, or dropped, as by a scan."""
        types = tuple((add + shape[drop:], dtype) for shape, dtype in self.types)
        splits = tuple(
            split and split.update(spec=jax.P(*[None] * len(add), *split.spec[drop:]))
            for split in self.splits
        )
        return self._replace(types=types, splits=splits)

    def fits(self, tree: Any) -> bool:
        """Whether a tree has this structure, and these shapes and dtypes."""
        other = Form.of(tree)
        return self.structure == other.structure and self.types == other.types

    def also_varying_like(self, tree: Any) -> "Form":
        """With each leaf also varying along the axes that it varies along in `tree`."""
        pairs = zip(self.varying, Form.of(tree).varying, strict=True)
        return self._replace(varying=tuple(ours | theirs for ours, theirs in pairs))

    def mark_varying(self, tree: Any) -> Any:
        """The same values, with types that vary along this form's axes."""
        marked = []
        for leaf, axes in zip(jax.tree.leaves(tree), self.varying, strict=True):
            missing = tuple(sorted(axes - _varying_axes(leaf)))
            marked.append(jax.lax.pcast(leaf, missing, to="varying") if missing else leaf)
        return self.structure.treedef.unflatten(marked)

    def blank(self) -> Any:
        """A tree of this form, whose leaves are `ShapeDtypeStruct`s."""
        leaves = []
        for (shape, dtype), split, axes in zip(self.types, self.splits, self.varying, strict=True):
            if axes:
                sharding = split or jax.NamedSharding(jax.sharding.get_abstract_mesh(), jax.P())
                manual = jax.sharding.ManualAxisType(varying=axes)
                leaf = jax.ShapeDtypeStruct(
                    shape, dtype, sharding=sharding, manual_axis_type=manual
                )
            else:
                leaf = jax.ShapeDtypeStruct(shape, dtype, sharding=split)
            leaves.append(leaf)
        return self.structure.treedef.unflatten(leaves)

    def zeros(self) -> Any:
        """A tree of this form, filled with zeros."""
        leaves = [
            jnp.zeros(shape, dtype, out_sharding=split)
            for (shape, dtype), split in zip(self.types, self.splits, strict=True)
        ]
        return self.mark_varying(leaves)

    def __str__(self) -> str:
        return str(jax.tree.map(shape_text, self.blank())).replace("'", "")


def _varying_axes(leaf: Any) -> frozenset[str]:
    return frozenset(jax.typeof(leaf).manual_axis_type.varying)
