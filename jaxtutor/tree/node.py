"""The base class of everything in a model: a frozen dataclass that JAX sees as a pytree."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, dataclass_transform

import jax


def static(*, default: Any = dataclasses.MISSING, kw_only: bool = False, repr: bool = True) -> Any:
    """Marks a field as a setting: hashable, fixed under `jax.jit`, and not a leaf.

    >>> class Power(nn.Layer):
    ...     exponent: int = nn.static(default=2)
    >>> jax.tree.leaves(Power())
    []
    """
    return dataclasses.field(default=default, kw_only=kw_only, repr=repr, metadata={"static": True})


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
class Node:
    """Subclassing makes a frozen dataclass and registers it with JAX."""

    wraps: ClassVar[str | None] = None
    """A wrapper names here the field that shares its path."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Comparing by identity keeps a node hashable, which `jax.jit(model)` needs.
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        jax.tree_util.register_dataclass(cls)

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        """The names of the trailing axes of each array field."""
        return {}

    def buffers(self) -> Iterable[tuple[str, ...]]:
        """The keys that lead from this node to each part that holds no parameters."""
        return ()

    def summary(self) -> str:
        """A few words for the explorer to show beside the type."""
        return ", ".join(f"{name} {value}" for name, value in settings(self).items())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.summary()})"


def settings(node: Node) -> dict[str, str]:
    """A node's static fields, as text."""
    values = {
        field.name: getattr(node, field.name)
        for field in dataclasses.fields(node)  # type: ignore[arg-type]
        if field.metadata.get("static") and field.repr
    }
    return {name: getattr(value, "__name__", None) or repr(value) for name, value in values.items()}
