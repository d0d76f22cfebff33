"""Layers that are made of other layers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxtutor.tree.errors import ShapeError
from jaxtutor.tree.layer import Layer, Wrapper, as_layer
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import type_name


class Sequential(Layer):
    """Runs its layers in order. Their paths are their positions, as in `blocks.5`."""

    wraps = "layers"
    layers: Sequence[Callable[..., Any]]

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", [as_layer(layer) for layer in self.layers])

    def __call__(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def __getitem__(self, index: int) -> Any:
        return self.layers[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def summary(self) -> str:
        kinds = {type_name(layer) for layer in self.layers}
        return f"{len(self)} × {kinds.pop()}" if len(kinds) == 1 else f"{len(self)} layers"


class Residual(Wrapper):
    """Adds the body's output to its input."""

    def __call__(self, x: jax.Array) -> jax.Array:
        update = self.body(x)
        if jnp.shape(update) != jnp.shape(x):
            problem = f"adds {shape_text(update)} to its input {shape_text(x)}. They must match."
            raise ShapeError(self, problem)
        return x + update
