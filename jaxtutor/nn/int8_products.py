"""Multiplies vectors by a `QuantizedArray`, without making a floating-point copy of it.

Decoding is limited by how fast the weights come from memory, so 8-bit weights can be faster. But a
CPU's fast product needs int8 on both sides, and a vector that is rounded to 8 bits loses too much
if it has outliers. So each vector is written as three int8 *digits*: the rounded vector, what that
rounding lost, and what the second rounding lost. Together they are as exact as float32, and the
weights are still read only once.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int8

from jaxtutor.tree.quantized import QuantizedArray
from jaxtutor.tree.sharding import explicit_sharding_of

LARGEST_VALUE = 127
"""The largest size of a quantized value. -128 is not used, so that both signs are treated alike."""

_DIGIT_COUNT = 3
_BASE = 2 * LARGEST_VALUE  # a rounding loses at most 1/2, which this brings to the largest value
_MOST_INPUTS = (2**31 - 1) // LARGEST_VALUE**2  # a longer sum could overflow an int32

# With more vectors than this, their digits' products take more memory than the matrix in floats.
_MOST_VECTORS = 256
# Up to this many vectors, a CPU is faster with the matrix as the first operand.
_MOST_VECTORS_AS_SECOND_OPERAND = 8


@jax.jit  # a call outside `jit` would otherwise run some twenty small operations
def project_quantized(x: Float[Array, "*batch in"], weight: QuantizedArray) -> Array:
    """Returns `x @ weight.T`, as `[*batch, *outputs]`. `x` has all the inputs in one axis."""
    dtype = jnp.result_type(x, weight.dtype)
    x = jnp.asarray(x, jnp.promote_types(dtype, jnp.float32))
    values = weight.integers.reshape(*weight.row_scale.shape, x.shape[-1])  # [*outputs, in]
    columns = weight.columns
    if columns is None:
        y = _product(x, values) * weight.row_scale
    else:
        y = _product(x * columns.spread, values) * weight.row_scale
        y = y + (x * columns.mean).sum(axis=-1, keepdims=True) * columns.has_mean
    return y.astype(dtype)


def _product(x: Float[Array, "*batch in"], values: Int8[Array, "*outputs in"]) -> Array:
    """Returns `x @ values.T`, in whichever of two equal forms is faster."""
    if not _is_faster_in_integers(x, values):
        return jnp.tensordot(x, values.astype(x.dtype), (-1, -1))
    input_size = x.shape[-1]
    y = _integer_product(x.reshape(-1, input_size), values.reshape(-1, input_size))
    return y.reshape(x.shape[:-1] + values.shape[:-1])


def _is_faster_in_integers(x: Array, values: Array) -> bool:
    if (x.dtype, values.dtype) != (jnp.float32, jnp.int8) or jax.default_backend() != "cpu":
        return False
    if explicit_sharding_of(x) or explicit_sharding_of(values):
        return False  # axes that are split over devices can't be merged
    vector_count = math.prod(x.shape[:-1])
    if jax.export.is_symbolic_dim(vector_count):
        return False
    return 0 < vector_count <= _MOST_VECTORS and x.shape[-1] <= _MOST_INPUTS


@jax.custom_jvp
def _integer_product(
    x: Float[Array, "vector in"], values: Int8[Array, "out in"]
) -> Float[Array, "vector out"]:
    # Each vector has its own unit, so its result does not depend on the other vectors.
    unit = jnp.abs(x).max(axis=-1, keepdims=True) / LARGEST_VALUE  # [vector, 1]
    rest = x / jnp.where(unit == 0, 1, unit)  # [vector, in]
    digits = []
    for _ in range(_DIGIT_COUNT):
        digit = jnp.round(rest)
        digits.append(digit.astype(jnp.int8))
        rest = (rest - digit) * _BASE

    all_digits = jnp.concatenate(digits)  # [digit × vector, in]
    if len(x) <= _MOST_VECTORS_AS_SECOND_OPERAND:
        sums = jnp.tensordot(values, all_digits, (-1, -1), preferred_element_type=jnp.int32)
        # If the transpose came straight after the product, XLA would swap the operands back.
        y = _weighted_sum_of_digits(sums, axis=1).T
    else:
        sums = jnp.tensordot(all_digits, values, (-1, -1), preferred_element_type=jnp.int32)
        y = _weighted_sum_of_digits(sums, axis=0)
    # No integer is NaN, but the unit is NaN or infinite if any number in its vector is.
    return y * unit


def _weighted_sum_of_digits(sums: Array, axis: int) -> Array:
    first, second, third = jnp.split(sums.astype(jnp.float32), _DIGIT_COUNT, axis)
    return first + (second + third / _BASE) / _BASE


@_integer_product.defjvp
def _integer_product_jvp(
    inputs: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Gives the derivative of the plain product. That of the rounding would be zero."""
    x, values = inputs
    x_tangent, _ = tangents
    return _integer_product(x, values), x_tangent @ values.astype(x.dtype).T
