"""Defines the layer that takes the place of an attention layer's `cache` during generation."""

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtutor.effects import Ask, State
from jaxtutor.tree.layer import Layer
from jaxtutor.tree.sharding import explicit_sharding_of


class KVCache(Layer):
    """A layer that remembers keys and values, so that generation computes each of them only once.

    Attributes:
        keys: The keys so far, as `[..., head, slot, dim]`. A slot has room for one token.
        values: The values so far, in the same shape.
        slots: Asks for the slots of the new tokens.
    """

    supports_kv_cache = True

    keys: State
    values: State
    slots: Ask

    @classmethod
    def empty(cls, keys: Array | jax.ShapeDtypeStruct, slots: int, stacked: int = 0) -> Self:
        """Makes a cache that is filled with zeros.

        Args:
            keys: An example of the keys, which gives the shape, the dtype and the sharding.
            slots: The number of tokens to make room for.
            stacked: How many of the first axes of `keys` are the layer axes of Stacks.

        Returns:
            The new cache.
        """
        zeros = jnp.zeros((*keys.shape[:-2], slots, keys.shape[-1]), keys.dtype)
        if sharding := explicit_sharding_of(keys):
            zeros = jax.sharding.reshard(zeros, sharding)
        rank = zeros.ndim - stacked
        return cls(State(zeros, rank=rank), State(zeros, rank=rank), Ask("slots"))

    def __call__(self, new: tuple[Array, Array]) -> tuple[Array, Array]:
        new_keys, new_values = new
        first_slot = self.slots()[0]
        self.keys.set(_write_slots(self.keys.get(), new_keys, first_slot))
        self.values.set(_write_slots(self.values.get(), new_values, first_slot))
        return self.keys.get(), self.values.get()


def _write_slots(cached: Array, new: Array, first_slot: Array) -> Array:
    return jax.lax.dynamic_update_slice_in_dim(cached, new, first_slot, axis=-2)
