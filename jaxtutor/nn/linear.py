"""Defines the linear layer, which multiplies by a matrix of weights and adds a bias."""

import math
from collections.abc import Mapping
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtutor.nn.input_checks import check_input
from jaxtutor.nn.int8_products import project_quantized
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.layer import Layer
from jaxtutor.tree.node import static
from jaxtutor.tree.quantized import QuantizedArray
from jaxtutor.tree.sharding import explicit_sharding_of


class Linear(Layer):
    """A layer that computes `x @ weight.T + bias`. Its input and output can have several axes.

    Attributes:
        weight: An array with the output axes first, and then the input axes. `jt.quantize` puts a
            `QuantizedArray` in its place.
        bias: An array with the output axes, or None for no bias.
        inputs: The names of the input axes, which are the last axes of `x`.
        outputs: The names of the output axes, which take their place in the result.

    >>> layer = nn.Linear.init({"width": 8}, {"head": 2, "dim": 4}, jax.random.key(0))
    >>> layer(jnp.ones((5, 8))).shape
    (5, 2, 4)
    """

    supports_kv_cache = True

    weight: Array
    bias: Array | None = None
    inputs: tuple[str, ...] = static(default=("in",))
    outputs: tuple[str, ...] = static(default=("out",))

    @classmethod
    def init(
        cls,
        inputs: int | Mapping[str, int],
        outputs: int | Mapping[str, int],
        key: Array,
        *,
        bias: bool = True,
        std: float | None = None,
    ) -> Self:
        """Makes a layer with random weights, drawn from a normal distribution.

        Args:
            inputs: The number of inputs, or the size of each input axis by its name.
            outputs: The same for the outputs.
            key: A random key.
            bias: Whether the layer has a bias. It starts at zero.
            std: The standard deviation of the weights. The default is 1 / sqrt(number of inputs).

        Returns:
            The new layer.
        """
        inputs = inputs if isinstance(inputs, Mapping) else {"in": inputs}
        outputs = outputs if isinstance(outputs, Mapping) else {"out": outputs}
        if std is None:
            std = math.prod(inputs.values()) ** -0.5
        shape = (*outputs.values(), *inputs.values())
        # A flat draw gives the same numbers as a draw in this shape, and compiles much faster.
        flat_draw = jax.random.normal(key, (math.prod(shape),))
        weight = std * flat_draw.reshape(shape)
        zero_bias = jnp.zeros(tuple(outputs.values())) if bias else None
        return cls(weight, zero_bias, tuple(inputs), tuple(outputs))

    def __call__(self, x: Array) -> Array:
        output_shape, input_shape = self._output_and_input_shapes()
        check_input(self, x, self.inputs, input_shape)
        y = _apply_weight(x, self.weight, output_shape, input_shape)
        return y if self.bias is None else y + self.bias

    def _output_and_input_shapes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        axis_count = len(self.outputs) + len(self.inputs)
        shape = self.weight.shape[-axis_count:]  # in a Stack, the layer axis comes before these
        return shape[: len(self.outputs)], shape[len(self.outputs) :]

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        return {"weight": self.outputs + self.inputs, "bias": self.outputs}

    def summary(self) -> str:
        is_quantized = isinstance(self.weight, QuantizedArray)
        stored = self.weight.integers if isinstance(self.weight, QuantizedArray) else self.weight
        if not is_array(stored):  # `jax.tree.map` can put anything there
            return ""
        output_shape, input_shape = self._output_and_input_shapes()
        input_text = " × ".join(map(str, input_shape))
        output_text = " × ".join(map(str, output_shape))
        return f"{input_text} → {output_text}" + (" in int8" if is_quantized else "")


def _apply_weight(
    x: Array, weight: Array, output_shape: tuple[int, ...], input_shape: tuple[int, ...]
) -> Array:
    """Multiplies `x` by the weight, and sums over the input axes."""
    batch_shape = x.shape[: -len(input_shape)]
    input_size = math.prod(input_shape)
    if isinstance(weight, QuantizedArray):
        if not (explicit_sharding_of(x) or explicit_sharding_of(weight.integers)):
            return project_quantized(x.reshape(*batch_shape, input_size), weight)
        weight = weight.dequantized()

    if explicit_sharding_of(x) or explicit_sharding_of(weight):
        # Axes that are split over devices can't be merged, as they are below.
        input_axes = tuple(range(-len(input_shape), 0))
        return jnp.tensordot(x, weight, (input_axes, input_axes))

    # On a CPU, one plain matrix product is much faster than a batched one, so merge the batch axes.
    # The output axes are not merged, so that the compiler can give each device some of the heads.
    rows = x.reshape(-1, input_size)
    y = project(rows, weight.reshape(*output_shape, input_size))
    return y.reshape(batch_shape + output_shape)


def project(x: Float[Array, "*batch in"], weight: Float[Array, "*out in"]) -> Array:
    """Returns `x @ weight.T`."""
    if isinstance(weight, QuantizedArray):
        return project_quantized(x, weight)
    is_one_vector = all(size == 1 for size in x.shape[:-1])
    if not is_one_vector:
        return jnp.tensordot(x, weight, (-1, -1))

    # Generation multiplies one vector at a time. These are the forms that a CPU then runs fastest.
    dtype = jnp.result_type(x, weight)
    if dtype == jnp.bfloat16:
        y = jnp.tensordot(x, weight, (-1, -1), preferred_element_type=jnp.float32)
        return y.astype(dtype)
    y = weight @ x.ravel()
    return y.reshape(x.shape[:-1] + weight.shape[:-1])
