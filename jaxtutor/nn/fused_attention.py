"""Computes attention with one fused kernel, which is faster on a GPU or a TPU."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtutor.nn.activations import Softmax
from jaxtutor.nn.attention import Attention, swap_seq_and_head
from jaxtutor.tree.layer import Identity, Model
from jaxtutor.tree.node import static
from jaxtutor.tree.select import select

Kernel = Literal["cudnn", "xla"]
"""The name of an implementation of `jax.nn.dot_product_attention`."""


class FusedAttention(Attention):
    """Attention in which one kernel does the scores, the mask and the softmax.

    The kernel can't show the values between those steps. So if an edit needs them, this layer
    computes as a plain `Attention` does.
    """

    supports_kv_cache = True

    kernel: Kernel = static(kw_only=True)

    def _attend(self, q: Array, k: Array, v: Array) -> Array:
        has_plain_steps = type(self.scores) is Identity and type(self.pattern) is Softmax
        kernel_takes_inputs = q.ndim == 4 and q.dtype == k.dtype == v.dtype
        if not (has_plain_steps and kernel_takes_inputs):
            return super()._attend(q, k, v)

        batch, _, query_count, _ = q.shape
        key_count = k.shape[-2]
        mask = jnp.broadcast_to(self.mask(), (batch, query_count, key_count))
        mask = mask[:, None]  # [batch, 1, query, key]
        y = jax.nn.dot_product_attention(
            swap_seq_and_head(q),  # the kernel takes [batch, seq, head, dim]
            swap_seq_and_head(k),
            swap_seq_and_head(v),
            mask=mask,
            scale=self.multiplier,
            implementation=self.kernel,
        )
        return swap_seq_and_head(y)


def with_fused_attention(model: Model, kernel: Kernel) -> Model:
    """Returns the model with a `FusedAttention` for each `Attention`. Subclasses are left alone."""

    def fuse(layer: Attention) -> FusedAttention:
        names = [field.name for field in dataclasses.fields(layer)]
        fields = {name: getattr(layer, name) for name in names}
        return FusedAttention(**fields, kernel=kernel)

    plain_layers = select(model, lambda layer: type(layer) is Attention, allow_empty=True)
    return plain_layers.apply(fuse)
