"""Layers that bring each vector to a standard size. They work in float32, whatever comes in."""

from collections.abc import Mapping
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxtutor.nn.basic import at_least_float32, check_input
from jaxtutor.tree.layer import Layer
from jaxtutor.tree.node import static


def _unit_rms(x: Array, eps: float, hold: bool) -> Array:
    factor = jax.lax.rsqrt((x * x).mean(axis=-1, keepdims=True) + eps)
    return x * (jax.lax.stop_gradient(factor) if hold else factor)


class LayerNorm(Layer):
    """Gives each vector mean 0 and variance 1, then scales and shifts it.

    With `hold`, derivatives treat the variance as a constant, which makes the layer affine.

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
        """With a scale of 1 and a bias of 0, so that it only normalises."""
        return cls(jnp.ones(width), jnp.zeros(width) if bias else None, eps)

    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        check_input(self, x, ("width",), self.scale.shape[-1:])
        y = at_least_float32(x)
        y = _unit_rms(y - y.mean(axis=-1, keepdims=True), self.eps, self.hold) * self.scale
        return (y if self.bias is None else y + self.bias).astype(jnp.result_type(x, self.scale))

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        return {"scale": ("width",), "bias": ("width",)}


class RMSNorm(Layer):
    """Divides each vector by its root mean square, then multiplies by `offset + scale`.

    >>> nn.RMSNorm.init(2, eps=0.0)(jnp.array([3.0, -3.0])).round(3).tolist()
    [1.0, -1.0]
    """

    supports_kv_cache = True

    scale: Float[Array, " width"]
    eps: float = static(default=1e-6)
    offset: float = static(default=0.0)  # Gemma stores each scale as its difference from 1
    hold: bool = static(default=False, kw_only=True, repr=False)  # as in LayerNorm

    @classmethod
    def init(cls, width: int, *, eps: float = 1e-6, offset: float = 0.0) -> Self:
        """With `offset + scale` at 1, so that it only normalises."""
        return cls(jnp.ones(width) - offset, eps, offset)

    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        check_input(self, x, ("width",), self.scale.shape[-1:])
        y = _unit_rms(at_least_float32(x), self.eps, self.hold) * (
            self.offset + at_least_float32(self.scale)
        )
        return y.astype(jnp.result_type(x, self.scale))

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        return {"scale": ("width",)}

    def summary(self) -> str:
        return f"eps {self.eps}" + f", scale + {self.offset}" * bool(self.offset)
