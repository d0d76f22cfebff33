"""Defines dropout, which sets random values to zero during training."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtutor.effects import Random
from jaxtutor.tree.layer import Layer
from jaxtutor.tree.node import static


class Dropout(Layer):
    """A layer that sets random values to zero, and scales up the others to keep the mean.

    Attributes:
        rate: The probability that a value is set to zero.
        rng: The request for a random key, which an `fx.Seed` answers. It is made for you. At rate
            0 it is None, so the layer then needs no handler.

    >>> y = fx.Seed(nn.Dropout(0.75), jax.random.key(0))(jnp.ones(100))
    >>> sorted(set(y.tolist()))
    [0.0, 4.0]
    """

    supports_kv_cache = True

    rate: float = static(default=0.0)
    rng: Random | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.rate < 1:
            raise ValueError(f"A dropout rate is at least 0 and below 1, not {self.rate}.")
        if self.rate == 0:
            object.__setattr__(self, "rng", None)
        elif self.rng is None:
            object.__setattr__(self, "rng", Random())

    def __call__(self, x: Array) -> Array:
        if self.rng is None:
            return x
        keep_probability = 1 - self.rate
        is_kept = jax.random.bernoulli(self.rng(), keep_probability, jnp.shape(x))
        return jnp.where(is_kept, x / keep_probability, 0)

    def with_setting(self, name: str, value: Any) -> Self:
        # This runs `__post_init__` again, which adds or removes the request to suit the new rate.
        return dataclasses.replace(self, **{name: value})

    def summary(self) -> str:
        return f"rate {self.rate}" if self.rate else "off"
