"""Chooses the next token from a model's logits."""

import numbers
from collections.abc import Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxtutor.nn.precision import at_least_float32
from jaxtutor.tree.node import Node, static
from jaxtutor.validation import check_count

NAN = -1
"""Stands for the token of logits that hold NaN, since nothing can be raised inside `jit`."""


class Sampler(Node):
    """The temperature and `top_p` are leaves, so that another value compiles nothing."""

    temperature: Any  # None for the likeliest token
    top_p: Any
    stop: Int[np.ndarray, " stop"]
    top_k: int | None = static()
    vocab: int | None = static(default=None)  # if only the first so many tokens may be chosen

    @classmethod
    def of(cls, temperature: float, top_k: int | None, top_p: float | None, stop: Any) -> Self:
        if not temperature >= 0:
            raise ValueError(f"temperature must be 0 or more, not {temperature}.")
        if top_k is not None:
            check_count("top_k", top_k)
        if top_p is not None and not 0 < top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, not {top_p}.")
        is_many = isinstance(stop, Iterable) and not hasattr(stop, "shape")
        ids = np.ravel([] if stop is None else [*stop] if is_many else stop)
        if not all(isinstance(it, numbers.Integral) for it in ids):
            raise TypeError(f"stop takes token ids, as from tokenizer.encode, not {stop!r}.")
        mass = None if top_p in (None, 1) else np.float32(top_p)
        heat = np.float32(temperature) if temperature else None
        return cls(heat, mass, np.array(ids, np.int32), top_k)

    def pick(self, logits: Float[Array, "*batch vocab"], key: Array) -> Int[Array, " *batch"]:
        scores = at_least_float32(logits)
        if self.vocab is not None:
            scores = jnp.where(jnp.arange(scores.shape[-1]) < self.vocab, scores, -jnp.inf)
        if self.temperature is not None:
            scores = (scores - scores.max(axis=-1, keepdims=True)) / self.temperature
            if self.top_k is not None and self.top_k < scores.shape[-1]:
                least = jax.lax.top_k(scores, self.top_k)[0].min(axis=-1, keepdims=True)
                scores = jnp.where(scores >= least, scores, -jnp.inf)
            if self.top_p is not None:
                scores = jnp.where(_nucleus(jax.nn.softmax(scores), self.top_p), scores, -jnp.inf)
            # The best score after Gumbel noise is a draw from the softmax.
            scores += jax.random.gumbel(key, scores.shape)
        best = jnp.argmax(scores, axis=-1).astype(jnp.int32)
        return jnp.where(jnp.isnan(logits).any(axis=-1), NAN, best)

    def ends(self, token: Any) -> Any:
        return (token == NAN) | (token[..., None] == self.stop).any(axis=-1)

    def after(self, last: Array, logits: Array, key: Array) -> Array:
        """The token after `last`. A text that has ended repeats its stop token."""
        return jnp.where(self.ends(last), last, self.pick(logits, key))


def _nucleus(chances: Float[Array, "*batch vocab"], mass: Array) -> Bool[Array, "*batch vocab"]:
    """The fewest likeliest tokens whose chances add up to `mass`, with any that tie."""
    # Sorting a large vocabulary takes a CPU nearly as long as the model does. Positive floats are
    # in the same order as their bits, so the least chance to keep is found one bit at a time.
    bits = chances.astype(jnp.float32).view(jnp.int32)

    def try_bit(index: Array, least: Array) -> Array:
        higher = least | jnp.int32(1 << 30) >> index.astype(jnp.int32)
        enough = jnp.where(bits >= higher, chances, 0).sum(axis=-1, keepdims=True) >= mass
        return jnp.where(enough, higher, least)

    return bits >= jax.lax.fori_loop(0, 31, try_bit, jnp.zeros_like(bits[..., :1]))
