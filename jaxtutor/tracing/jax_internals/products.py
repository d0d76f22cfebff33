"""Runs a product with a weight of several output axes, such as `qkv`, without copying the weight.

XLA transposes such a weight at every call. For GPT-2 on a CPU, that takes a tenth of a short run.
It reads a weight with only one output axis in place.
"""

import functools
from typing import Any

import jax

from jaxtutor.tracing.jax_internals.jaxprs import Equation

_FEWEST_VALUES = 2**18  # a smaller weight is copied in no time


def copies_its_weight(equation: Equation) -> bool:
    """Returns whether an equation multiplies rows by a large weight with three axes or more."""
    if equation.primitive is not jax.lax.dot_general_p:
        return False
    rows: Any = equation.invars[0].aval
    weight: Any = equation.invars[1].aval
    contracted, batched = equation.params["dimension_numbers"]
    is_projection = contracted == ((1,), (weight.ndim - 1,)) and batched == ((), ())
    return is_projection and rows.ndim == 2 and weight.ndim > 2 and weight.size >= _FEWEST_VALUES


def apply_with_merged_axes(equation: Equation, inputs: list[Any]) -> list[Any]:
    """Applies such an equation. The weight must be on one device, or its axes can't be merged."""
    rows, weight = inputs
    params = equation.params
    return [_merged_product(rows, weight, params["precision"], params["preferred_element_type"])]


@functools.partial(jax.jit, static_argnums=(2, 3))
def _merged_product(rows: jax.Array, weight: jax.Array, precision: Any, dtype: Any) -> jax.Array:
    matrix = weight.reshape(-1, weight.shape[-1])  # [out, in]
    last_with_last = (((1,), (1,)), ((), ()))
    product = jax.lax.dot_general(rows, matrix, last_with_last, precision, dtype)  # [row, out]
    return product.reshape(len(rows), *weight.shape[:-1])
