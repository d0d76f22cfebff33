"""Computes attention with one fused kernel, which is faster on a GPU or a TPU."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxtutor.nn.activations import Softmax
from jaxtutor.nn.attention import Attention, swap_seq_and_head
from jaxtutor.nn.causal_mask import is_known_as_causal
from jaxtutor.tree.layer import Identity, Model
from jaxtutor.tree.node import static
from jaxtutor.tree.select import select

Kernel = Literal["cudnn", "xla"]
"""The name of an implementation of `jax.nn.dot_product_attention`."""


class FusedAttention(Attention):
    """Attention in which one kernel does the scores, the mask and the softmax.

    The kernel can't show the values between those steps. So if an edit needs them, this layer
    computes as a plain `Attention` does.

    Attributes:
        kernel: The kernel to use.
        split: Splits an array `[batch, head, ...]` among devices. cuDNN's kernel needs that for
            each input, since it tells the compiler nothing about its keys, values and mask.
    """

    supports_kv_cache = True

    kernel: Kernel = static(kw_only=True)
    split: Callable[[Array], Array] | None = static(default=None, kw_only=True)

    def _attend(self, q: Array, k: Array, v: Array, is_real: Array | None) -> Array:
        has_plain_steps = type(self.scores) is Identity and type(self.pattern) is Softmax
        has_one_batch_axis = q.ndim == 4 and q.shape[:-3] == k.shape[:-3] == v.shape[:-3]
        kernel_takes_inputs = has_one_batch_axis and q.dtype == k.dtype == v.dtype
        if not (has_plain_steps and kernel_takes_inputs):
            return super()._attend(q, k, v, is_real)

        mask = self._allowed_keys(q.shape[-2], is_real)
        is_causal = False
        kernel_mask = None
        if mask is not None:
            is_causal = is_known_as_causal(mask) and mask.shape == (q.shape[-2], k.shape[-2])
            kernel_mask = None if is_causal else _mask_for_kernel(mask, q, k)
        if self.split is not None:
            q, k, v, kernel_mask = jax.tree.map(self.split, (q, k, v, kernel_mask))
        y = jax.nn.dot_product_attention(
            swap_seq_and_head(q),  # the kernel takes [batch, seq, head, dim]
            swap_seq_and_head(k),
            swap_seq_and_head(v),
            mask=kernel_mask,
            is_causal=is_causal,
            scale=self.multiplier,
            implementation=self.kernel,
        )
        return swap_seq_and_head(y)


def _mask_for_kernel(mask: Array, q: Array, k: Array) -> Bool[Array, "#batch 1 query key"]:
    """Gives a mask the four axes that a kernel takes. If all rows share it, its batch is 1."""
    shape = jnp.broadcast_shapes(mask.shape, (1, q.shape[-2], k.shape[-2]))
    return jnp.broadcast_to(mask, shape)[:, None]


def with_fused_attention(
    model: Model, kernel: Kernel, split: Callable[[Array], Array] | None = None
) -> Model:
    """Returns the model with a `FusedAttention` for each `Attention`. Subclasses are left alone."""

    def fuse(layer: Attention) -> FusedAttention:
        names = [field.name for field in dataclasses.fields(layer)]
        fields = {name: getattr(layer, name) for name in names}
        return FusedAttention(**fields, kernel=kernel, split=split)

    plain_layers = select(model, lambda layer: type(layer) is Attention, allow_empty=True)
    return plain_layers.apply(fuse)
