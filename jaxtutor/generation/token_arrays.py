"""Converts, joins and extends arrays of tokens, with NumPy wherever that is possible.

JAX compiles each operation again for each new shape, and a text has a new length at every step. So
tokens are NumPy arrays between the compiled steps. Only traced or sharded tokens stay in JAX.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.tree.arrays import is_tracer
from jaxtutor.tree.sharding import explicit_sharding_of

TokenArray = np.ndarray | jax.Array
"""Token ids or a mask for them. The last axis is the position in the text."""


def to_numpy_if_possible(value: Any) -> TokenArray:
    """Converts a value to a NumPy array, or to a JAX array if it is traced or sharded."""
    leaves = jax.tree.leaves(value)
    if any(is_tracer(leaf) or explicit_sharding_of(leaf) for leaf in leaves):
        return jnp.asarray(value)
    return np.array(value)


def join_tokens(arrays: list[TokenArray]) -> TokenArray:
    """Concatenates arrays along their last axis."""
    if all(isinstance(array, np.ndarray) for array in arrays):
        return np.concatenate(arrays, axis=-1)
    return jnp.concatenate(arrays, axis=-1)


def extend_to(array: TokenArray, length: int, filler: int | bool) -> TokenArray:
    """Appends copies of `filler` to an array, until its last axis has the given length."""
    widths = [(0, 0)] * (array.ndim - 1) + [(0, length - array.shape[-1])]
    if isinstance(array, np.ndarray):
        return np.pad(array, widths, constant_values=filler)
    return jnp.pad(array, widths, constant_values=filler)
