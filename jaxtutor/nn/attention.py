"""Attention: the one layer in which positions exchange information."""

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtutor.effects import Ask, State
from jaxtutor.tree.layer import Layer


class Attention(Layer):
    """Lets each position read from the positions that the mask allows, through several heads."""

    norm: Layer
    qkv: Layer  # -> [..., seq, 3, head, dim]
    cache: Layer  # (keys, values) -> (keys, values), each [..., head, key, dim]
    mask: Ask  # [..., query, key], true where the query may look
    pattern: Layer  # -> [..., head, query, key]
    heads: Layer  # -> [..., seq, head, dim]
    out: Layer
    dropout: Layer

    def __call__(self, x: Float[Array, "*batch seq width"]) -> Float[Array, "*batch seq width"]:
        q, k, v = jnp.einsum("...sphd->p...hsd", self.qkv(self.norm(x)))
        k, v = self.cache((k, v))
        scores = jnp.einsum("...qd,...kd->...qk", q, k) * q.shape[-1] ** -0.5
        scores = jnp.where(self.mask()[..., None, :, :], scores, jnp.finfo(scores.dtype).min)
        mixed = jnp.einsum("...qk,...kd->...qd", self.pattern(scores), v)
        return self.dropout(self.out(self.heads(mixed.swapaxes(-3, -2))))


class KVCache(Layer):
    """Remembers keys and values, so that a new token need not recompute those before it."""

    keys: State
    values: State
    positions: Ask

    @classmethod
    def empty(cls, keys: jax.ShapeDtypeStruct, slots: int) -> Self:
        """A cache with room for `slots` positions of keys that are shaped like these."""
        zeros = jnp.zeros((*keys.shape[:-2], slots, keys.shape[-1]), keys.dtype)
        return cls(State(zeros), State(zeros), Ask("positions"))

    def __call__(self, new: tuple[Array, Array]) -> tuple[Array, Array]:
        start = self.positions()[0]
        for state, rows in zip((self.keys, self.values), new, strict=True):
            state.set(jax.lax.dynamic_update_slice_in_dim(state.get(), rows, start, axis=-2))
        return self.keys.get(), self.values.get()
