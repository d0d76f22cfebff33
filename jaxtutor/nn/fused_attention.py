"""Attention that is computed by one fused kernel, which is faster on a GPU or a TPU."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtutor.nn.attention import Attention
from jaxtutor.nn.basic import Softmax
from jaxtutor.tree.layer import Identity
from jaxtutor.tree.node import static
from jaxtutor.tree.select import select

Kernel = Literal["cudnn", "xla"]
"""As `jax.nn.dot_product_attention` names them."""


class FusedAttention(Attention):
    """Hands scores, mask and softmax to one kernel, unless an edit needs to see between them."""

    supports_kv_cache = True

    kernel: Kernel = static(kw_only=True)

    def _mix(self, q: Array, k: Array, v: Array) -> Array:
        is_plain = type(self.scores) is Identity and type(self.pattern) is Softmax
        if not (is_plain and q.ndim == 4 and q.dtype == k.dtype == v.dtype):
            return super()._mix(q, k, v)
        mask = jnp.broadcast_to(self.mask(), (len(q), q.shape[-2], k.shape[-2]))[:, None]
        q, k, v = (it.swapaxes(-3, -2) for it in (q, k, v))
        return jax.nn.dot_product_attention(
            q, k, v, mask=mask, scale=self.multiplier, implementation=self.kernel
        ).swapaxes(-3, -2)


def with_fused_attention(model: Any, kernel: Kernel) -> Any:
    def fuse(layer: Any) -> FusedAttention:
        fields = {it.name: getattr(layer, it.name) for it in dataclasses.fields(layer)}
        return FusedAttention(**fields, kernel=kernel)

    return select(model, lambda it: type(it) is Attention, allow_empty=True).apply(fuse)
