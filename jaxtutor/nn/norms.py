"""Defines the layers that bring each vector to a standard size. They compute in float32 or more."""

from collections.abc import Mapping
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtutor.nn.input_checks import check_input
from jaxtutor.nn.precision import at_least_float32
from jaxtutor.tree.layer import Layer
from jaxtutor.tree.node import static


class LayerNorm(Layer):
    """A layer that gives each vector mean 0 and variance 1, and then scales and shifts it.

    Attributes:
        scale: Multiplies each feature.
        bias: Is added to each feature. It can be None.
        eps: A small number that is added to the variance, to avoid a division by zero.
        hold: Whether derivatives treat the variance as a constant, which makes the layer affine.

    >>> nn.LayerNorm.init(2)(jnp.array([10.0, 30.0])).round(3).tolist()
    [-1.0, 1.0]
    """

    supports_kv_cache = True

    scale: Float[Array, " width"]
    bias: Float[Array, " width"] | None = None
    eps: float = static(default=1e-5)
    hold: bool = static(default=False, kw_only=True, repr=False)

    @classmethod
    def init(cls, width: int, *, bias: bool = True, eps: float = 1e-5) -> Self:
        """Makes a layer with a scale of 1 and a bias of 0, so that at first it only normalises.

        Args:
            width: The length of the vectors.
            bias: Whether the layer has a bias.
            eps: The number to add to the variance.

        Returns:
            The new layer.
        """
        return cls(jnp.ones(width), jnp.zeros(width) if bias else None, eps)

    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        check_input(self, x, ("width",), self.scale.shape[-1:])
        y = at_least_float32(x)
        y = y - y.mean(axis=-1, keepdims=True)  # mean 0
        y = _divide_by_rms(y, self.eps, self.hold)  # variance 1
        y = y * self.scale
        if self.bias is not None:
            y = y + self.bias
        return y.astype(jnp.result_type(x, self.scale))

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        return {"scale": ("width",), "bias": ("width",)}


class RMSNorm(Layer):
    """A layer that divides each vector by its root mean square, and then scales it.

    Attributes:
        scale: Each feature is multiplied by `offset + scale`.
        eps: A small number that is added to the mean square, to avoid a division by zero.
        offset: It is 1 for Gemma, which stores each scale as its difference from 1.
        hold: Whether derivatives treat the root mean square as a constant.

    >>> nn.RMSNorm.init(2, eps=0.0)(jnp.array([3.0, -3.0])).round(3).tolist()
    [1.0, -1.0]
    """

    supports_kv_cache = True

    scale: Float[Array, " width"]
    eps: float = static(default=1e-6)
    offset: float = static(default=0.0)
    hold: bool = static(default=False, kw_only=True, repr=False)

    @classmethod
    def init(cls, width: int, *, eps: float = 1e-6, offset: float = 0.0) -> Self:
        """Makes a layer in which `offset + scale` is 1, so that at first it only normalises.

        Args:
            width: The length of the vectors.
            eps: The number to add to the mean square.
            offset: The number to add to the scale.

        Returns:
            The new layer.
        """
        return cls(jnp.ones(width) - offset, eps, offset)

    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        check_input(self, x, ("width",), self.scale.shape[-1:])
        y = _divide_by_rms(at_least_float32(x), self.eps, self.hold)
        y = y * (self.offset + at_least_float32(self.scale))
        return y.astype(jnp.result_type(x, self.scale))

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        return {"scale": ("width",)}

    def summary(self) -> str:
        offset = f", scale + {self.offset}" if self.offset else ""
        return f"eps {self.eps}{offset}"


def _divide_by_rms(x: Array, eps: float, hold: bool) -> Array:
    """Divides each vector by its root mean square. With `hold`, that divisor gets no gradient."""
    mean_square = (x * x).mean(axis=-1, keepdims=True)
    inverse_rms = jax.lax.rsqrt(mean_square + eps)
    if hold:
        inverse_rms = jax.lax.stop_gradient(inverse_rms)
    return x * inverse_rms
