"""Raises the precision of the computations that lose too much of it in 16 bits."""

import jax.numpy as jnp
from jaxtyping import Array


def at_least_float32(x: Array) -> Array:
    """Converts an array to float32, unless its dtype is already as wide as that."""
    return jnp.asarray(x, jnp.promote_types(x.dtype, jnp.float32))
