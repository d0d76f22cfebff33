"""Rounds a matrix of weights to a `QuantizedArray`."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxtutor.nn.int8_products import LARGEST_VALUE
from jaxtutor.nn.precision import at_least_float32
from jaxtutor.tree.quantized import QuantizedArray, TableColumns


@functools.partial(jax.jit, static_argnums=(1, 2))
def rounded_weight(
    weight: Array, outputs: tuple[str, ...], inputs: tuple[str, ...]
) -> QuantizedArray:
    """Rounds a Linear's weight, whose last axes have these names, with a scale for each output."""
    values, scale = _rounded_rows(at_least_float32(weight), len(inputs), weight.dtype)
    return QuantizedArray(values, scale, None, outputs, inputs)


@functools.partial(jax.jit, static_argnums=(1, 2))
def rounded_table(
    table: Float[Array, "*stack vocab width"], outputs: tuple[str], inputs: tuple[str]
) -> QuantizedArray:
    """Rounds a table of token vectors, after taking out the mean and the spread of each column."""
    rows = at_least_float32(table)
    # The mean and the scales are rounded to the table's dtype first, so the values make up for it.
    mean = rows.mean(axis=-2).astype(table.dtype)  # [..., width]
    centred = rows - mean[..., None, :]

    # A row of zeros, such as a padding token's, must stay zero. So a small row is not centred.
    has_mean = 2 * jnp.abs(rows).sum(axis=-1) > jnp.abs(centred).sum(axis=-1)  # [..., vocab]
    rows = jnp.where(has_mean[..., None], centred, rows)

    spread = jnp.sqrt(jnp.square(rows).mean(axis=-2)).astype(table.dtype)  # [..., width]
    rows = rows / _one_for_zero(spread)[..., None, :]
    values, scale = _rounded_rows(rows, 1, table.dtype)
    return QuantizedArray(values, scale, TableColumns(spread, mean, has_mean), outputs, inputs)


def _rounded_rows(weight: Array, input_axis_count: int, dtype: DTypeLike) -> tuple[Array, Array]:
    """Returns int8 values, and a scale of this dtype that brings each row's largest to 127."""
    input_axes = tuple(range(-input_axis_count, 0))
    largest = jnp.abs(weight).max(axis=input_axes)
    # In float16, the scale of a row of small weights could be rounded to zero or to few digits.
    smallest_scale = jnp.where(largest > 0, jnp.finfo(dtype).smallest_subnormal, 0)
    scale = jnp.maximum(largest / LARGEST_VALUE, smallest_scale).astype(dtype)
    values = jnp.round(weight / jnp.expand_dims(_one_for_zero(scale), input_axes))
    return jnp.clip(values, -LARGEST_VALUE, LARGEST_VALUE).astype(jnp.int8), scale


def _one_for_zero(divisor: Array) -> Array:
    return jnp.where(divisor == 0, 1, at_least_float32(divisor))
