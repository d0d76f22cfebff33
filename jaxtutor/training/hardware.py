"""What suits each kind of device: the precision, and the way to compute attention."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtutor import nn
from jaxtutor.tree.select import select

Kernel = Literal["cudnn", "xla"]
"""As `jax.nn.dot_product_attention` names them."""


def has_fast_bfloat16(device: Any) -> bool:
    """TPUs do, and NVIDIA's cards from Ampere on."""
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return device.platform == "tpu" or (major.isdigit() and int(major) >= 8)


def attention_kernel(device: Any, dtype: Any) -> Kernel | None:
    """None stands for the einsums of `nn.Attention`, which are the fastest on a CPU."""
    if device.platform == "cpu":
        return None
    is_flash = device.platform == "gpu" and has_fast_bfloat16(device) and dtype == jnp.bfloat16
    return "cudnn" if is_flash else "xla"


class FusedAttention(nn.Attention):
    """Hands scores, mask and softmax to one kernel, unless an edit needs to see between them."""

    kernel: Kernel = nn.static(kw_only=True)

    def _mix(self, q: Array, k: Array, v: Array) -> Array:
        is_plain = type(self.scores) is nn.Identity and type(self.pattern) is nn.Softmax
        if not (is_plain and q.ndim == 4 and q.dtype == k.dtype == v.dtype):
            return super()._mix(q, k, v)
        mask = jnp.broadcast_to(self.mask(), (len(q), q.shape[-2], k.shape[-2]))[:, None]
        q, k, v = (it.swapaxes(-3, -2) for it in (q, k, v))
        return jax.nn.dot_product_attention(
            q, k, v, mask=mask, scale=self.multiplier, implementation=self.kernel
        ).swapaxes(-3, -2)


def fused(model: Any, kernel: Kernel) -> Any:
    def fuse(layer: Any) -> FusedAttention:
        fields = {it.name: getattr(layer, it.name) for it in dataclasses.fields(layer)}
        return FusedAttention(**fields, kernel=kernel)

    return select(model, lambda it: type(it) is nn.Attention, allow_empty=True).apply(fuse)
