"""Defines Softmax and SoftCap. For any other activation function, use `nn.Lambda`."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtutor.nn.precision import at_least_float32
from jaxtutor.tree.layer import Layer
from jaxtutor.tree.node import static


class Softmax(Layer):
    """A layer that turns scores into weights that sum to 1 along the last axis.

    >>> nn.Softmax()(jnp.array([3.0, 3.0, -jnp.inf])).tolist()
    [0.5, 0.5, 0.0]
    """

    supports_kv_cache = True

    def __call__(self, x: Array) -> Array:
        weights = jax.nn.softmax(at_least_float32(x), axis=-1)
        dtype = jnp.result_type(x, 1.0)  # the dtype of `x`, or a float if `x` holds integers
        return weights.astype(dtype)


class SoftCap(Layer):
    """A layer that limits values smoothly, with a tanh. Small values hardly change.

    Attributes:
        limit: Every output is between `-limit` and `limit`.

    >>> capped = nn.SoftCap(30.0)(jnp.array([1.0, 1000.0]))
    >>> [round(value, 2) for value in capped.tolist()]
    [1.0, 30.0]
    """

    supports_kv_cache = True

    limit: float = static()

    def __call__(self, x: Array) -> Array:
        return self.limit * jnp.tanh(x / self.limit)
