"""Defines the layers that combine other layers: in a row, side by side, or around one."""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxtutor.tree.errors import ShapeError, locate, point_at
from jaxtutor.tree.layer import Layer, Wrapper, as_layer
from jaxtutor.tree.node import static
from jaxtutor.tree.seen_class import Hidden
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import type_name


class Sequential(Layer):
    """A layer that runs its layers in order, and passes the output of each to the next.

    Attributes:
        layers: Layers or functions. The path of each one ends in its index, as in `blocks.5`.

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
                self._add_path_to(error, index, x)
                raise
        return x

    def _add_path_to(self, error: Exception, index: int, x: Any) -> None:
        """Records that the layer at this index raised the error, when it was called with `x`."""
        layer = self.layers[index]
        if not isinstance(layer, Layer):  # a layer from another library does not locate its errors
            locate(error, layer, (x,))
        point_at(error, self, (0, index))  # child 0 is the field `layers`

    def __getitem__(self, index: int) -> Any:
        return self.layers[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def summary(self) -> str:
        type_names = {type_name(layer) for layer in self.layers}
        if len(type_names) == 1:
            return f"{len(self)} × {type_names.pop()}"
        return f"{len(self)} layers"


class Residual(Wrapper):
    """A wrapper that adds its body's output to its input. The two must have the same shape.

    Any further arguments, such as the source of cross-attention, go to the body.

    >>> nn.Residual(nn.Lambda(jnp.square))(3.0).item()
    12.0
    """

    supports_kv_cache = True

    def __call__(self, x: jax.Array, *args: Any, **kwargs: Any) -> jax.Array:
        update = self.body(x, *args, **kwargs)
        if jnp.shape(update) != jnp.shape(x):
            problem = f"adds {shape_text(update)} to its input {shape_text(x)}. They must match."
            raise ShapeError(self, problem)
        return x + update


class Branch(Layer):
    """A layer that gives the same input to each of its layers, and returns all their outputs.

    Attributes:
        layers: A list or a dict of layers. A list gives a tuple of outputs, and a dict a dict.

    >>> nn.Branch([jnp.negative, jnp.square])(3.0)[1].item()
    9.0
    """

    supports_kv_cache = True
    wraps = "layers"
    layers: Any

    def __post_init__(self) -> None:
        # A list is stored as a dict too. Removing a branch then does not renumber the others, and
        # does not leave an Identity in its place.
        items = self.layers.items() if isinstance(self.layers, Mapping) else enumerate(self.layers)
        object.__setattr__(self, "layers", {key: as_layer(layer) for key, layer in items})

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        outputs = self._call_each(*args, **kwargs)
        was_a_list = all(type(key) is int for key in outputs)
        return tuple(outputs.values()) if was_a_list else outputs

    def _call_each(self, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        # JAX sorts a dict's keys. Sorting here too keeps the order the same with and without jit.
        return {key: self.layers[key](*args, **kwargs) for key in sorted(self.layers)}

    def _reduce(self, operation: Callable[[Any, Any], Any], outputs: dict[Any, Any]) -> jax.Array:
        """Combines the outputs into one array. They must all have the same shape."""
        distinct_shapes = {jnp.shape(output) for output in outputs.values()}
        if len(distinct_shapes) != 1:
            shapes = ", ".join(f"{key}: {shape_text(output)}" for key, output in outputs.items())
            raise ShapeError(self, f"needs branches of one shape, but got {shapes or 'none'}.")
        return functools.reduce(operation, outputs.values())


class Sum(Branch):
    """A layer that gives the same input to each of its layers, and adds their outputs.

    >>> nn.Sum([jnp.square, jnp.negative])(3.0).item()
    6.0
    """

    supports_kv_cache = True

    def __call__(self, *args: Any, **kwargs: Any) -> jax.Array:
        return self._reduce(operator.add, self._call_each(*args, **kwargs))


class Product(Branch):
    """A layer that gives the same input to each of its layers, and multiplies their outputs.

    >>> nn.Product({"gate": jnp.negative, "value": jnp.square})(3.0).item()
    -27.0
    """

    supports_kv_cache = True

    def __call__(self, *args: Any, **kwargs: Any) -> jax.Array:
        return self._reduce(operator.mul, self._call_each(*args, **kwargs))


class Checkpoint(Wrapper):
    """A wrapper that saves memory, by running its body again in the backward pass.

    Attributes:
        policy: One of `jax.checkpoint_policies`, which says what to store. None stores nothing.

    >>> jax.grad(nn.Checkpoint(nn.Lambda(jnp.square)))(3.0).item()  # the gradient is the same
    6.0
    """

    supports_kv_cache = True
    _changes_only_weights = True
    _hidden = Hidden.FROM_LAYERS

    policy: Callable[..., Any] | None = static(default=None)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # This is a new function at each call, so JAX can't reuse an old trace or keep its arrays.
        return jax.checkpoint(lambda: self.body(*args, **kwargs), policy=self.policy)()

    def summary(self) -> str:
        return "recomputed for gradients"
