"""Keeps count of how far a transformer has read while it generates with a KV cache."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxtutor import nn
from jaxtutor.effects import State


class Cursor(nn.Layer):
    """A counter of the tokens in the KV caches. A model has one only while it generates.

    A cache has a fixed number of slots, and each slot holds the keys and values of one token.

    Attributes:
        filled: The number of slots that are in use.
        real: True for each slot, except for those that hold padding.
    """

    supports_kv_cache = True

    filled: State
    real: Bool[Array, "*batch slot"]

    def __call__(self, length: int) -> tuple[Int[Array, " seq"], Bool[Array, "*batch slot"]]:
        """Reserves the next `length` slots, and returns their indices together with `real`."""
        slots = self.filled.get() + jnp.arange(length)
        self.filled.set(slots[-1] + 1)
        return slots, self.real
