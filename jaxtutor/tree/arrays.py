"""Tells which kind of array a value is."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

_ARRAY_CLASSES = (jax.Array, np.ndarray, np.generic, jax.ShapeDtypeStruct)


def is_array(value: object) -> bool:
    """Returns whether a value is a JAX or NumPy array. Tracers and `ShapeDtypeStruct`s count."""
    return isinstance(value, _ARRAY_CLASSES)


def is_tracer(value: object) -> bool:
    """Returns whether a value is the placeholder that JAX passes to a function that it traces."""
    return isinstance(value, jax.core.Tracer)


@functools.cache
def is_inexact(dtype: DTypeLike) -> bool:
    """Returns whether a dtype holds floating-point or complex numbers."""
    return jnp.issubdtype(dtype, jnp.inexact)


def is_prng_key(value: Any) -> bool:
    """Returns whether a value is an array of random keys, as `jax.random.key` makes."""
    return is_array(value) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def keys_as_integers(array: Any) -> Any:
    """Returns the integers inside an array of random keys. Any other array is returned as it is.

    NumPy has no dtype for keys, so they must be converted before they are compared or stored.
    """
    return jax.random.key_data(array) if is_prng_key(array) else array
