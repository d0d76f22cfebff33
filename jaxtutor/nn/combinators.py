"""Layers that are made of other layers."""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxtutor.tree.errors import ShapeError, locate, point_at
from jaxtutor.tree.layer import Layer, Wrapper, as_layer
from jaxtutor.tree.node import static
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import type_name


class Sequential(Layer):
    """Runs its layers in order. Their paths are their positions, as in `blocks.5`.

    >>> layers = nn.Sequential([jnp.square, jnp.negative])
    >>> layers(3.0).item(), layers[0]
    (-9.0, Lambda(square))
    """

    supports_kv_cache = True
    wraps = "layers"
    layers: Sequence[Callable[..., Any]]

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", [as_layer(layer) for layer in self.layers])

    def __call__(self, x: Any) -> Any:
        for index, layer in enumerate(self.layers):
            try:
                x = layer(x)
            except Exception as error:
                if not isinstance(layer, Layer):  # another library's says nothing of itself
                    locate(error, layer, (x,))
                point_at(error, self, (0, index))
                raise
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
    """Adds the body's output to its input.

    >>> nn.Residual(nn.Lambda(jnp.square))(3.0).item()
    12.0
    """

    supports_kv_cache = True

    def __call__(self, x: jax.Array) -> jax.Array:
        update = self.body(x)
        if jnp.shape(update) != jnp.shape(x):
            problem = f"adds {shape_text(update)} to its input {shape_text(x)}. They must match."
            raise ShapeError(self, problem)
        return x + update


class Branch(Layer):
    """Gives its input to every layer. A list of layers returns a tuple, and a dict a dict.

    >>> nn.Branch([jnp.negative, jnp.square])(3.0)[1].item()
    9.0
    """

    supports_kv_cache = True
    wraps = "layers"
    layers: Any

    def __post_init__(self) -> None:
        # In a dict, removing one branch neither renumbers the others nor leaves an Identity.
        items = self.layers.items() if isinstance(self.layers, Mapping) else enumerate(self.layers)
        object.__setattr__(self, "layers", {key: as_layer(layer) for key, layer in items})

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        outputs = self._outputs(*args, **kwargs)
        return tuple(outputs.values()) if all(type(key) is int for key in outputs) else outputs

    def _outputs(self, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        # JAX sorts a dict's keys, and the order of running must not change under jit.
        return {key: self.layers[key](*args, **kwargs) for key in sorted(self.layers)}

    def _joined(self, join: Callable[[Any, Any], Any], outputs: dict[Any, Any]) -> jax.Array:
        if len({jnp.shape(output) for output in outputs.values()}) != 1:
            shapes = ", ".join(f"{key}: {shape_text(output)}" for key, output in outputs.items())
            raise ShapeError(self, f"needs branches of one shape, but got {shapes or 'none'}.")
        return functools.reduce(join, outputs.values())


class Sum(Branch):
    """Adds up what its layers make of the same input.

    >>> nn.Sum([jnp.square, jnp.negative])(3.0).item()
    6.0
    """

    supports_kv_cache = True

    def __call__(self, *args: Any, **kwargs: Any) -> jax.Array:
        return self._joined(operator.add, self._outputs(*args, **kwargs))


class Product(Branch):
    """Multiplies what its layers make of the same input, as a gate does.

    >>> nn.Product({"gate": jnp.negative, "value": jnp.square})(3.0).item()
    -27.0
    """

    supports_kv_cache = True

    def __call__(self, *args: Any, **kwargs: Any) -> jax.Array:
        return self._joined(operator.mul, self._outputs(*args, **kwargs))


class Checkpoint(Wrapper):
    """Saves memory by running its body again in the backward pass. `policy` is JAX's.

    >>> jax.grad(nn.Checkpoint(nn.Lambda(jnp.square)))(3.0).item()  # the gradient is the same
    6.0
    """

    supports_kv_cache = True

    policy: Callable[..., Any] | None = static(default=None)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return jax.checkpoint(lambda: self.body(*args, **kwargs), policy=self.policy)()

    def summary(self) -> str:
        return "recomputed for gradients"
