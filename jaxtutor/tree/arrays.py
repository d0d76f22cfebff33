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


def subtract(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns `first - second` in float64, or in complex128 if either is complex.

    Two large integers that differ by 1 give 1, although float64 could not tell them apart.
    """
    if first.dtype.kind in "iu" and second.dtype.kind in "iu":
        first_high, first_low = _halves(first)
        second_high, second_low = _halves(second)
        return (first_high - second_high) * 2.0**32 + (first_low - second_low)
    is_complex = "c" in (first.dtype.kind, second.dtype.kind)
    dtype = np.complex128 if is_complex else np.float64
    return first.astype(dtype) - second.astype(dtype)


def _halves(integers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the high 32 bits and the low 32 bits of some integers, in float64."""
    wide = integers if integers.dtype.itemsize == 8 else integers.astype(np.int64)
    high, low = np.divmod(wide, wide.dtype.type(2**32))
    return high.astype(np.float64), low.astype(np.float64)
