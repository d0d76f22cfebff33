"""Rewrites parts of a training step in the forms that XLA compiles best for a GPU.

Each form computes the same function as the plain one. They are used only inside the step, so the
model that the user holds keeps its plain layers, which are the fastest on a CPU.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxtutor import nn
from jaxtutor.nn.embedding import look_up
from jaxtutor.nn.input_checks import check_input
from jaxtutor.nn.linear import project
from jaxtutor.training.objective import LossFunction, next_token_loss
from jaxtutor.tree.quantized import QuantizedArray
from jaxtutor.tree.select import select


def model_for_gpu(model: Any) -> Any:
    """Returns a model with each of the layers below in place of its plain form."""
    for plain_class, rewrite in _REWRITES.items():
        layers = select(model, functools.partial(_is_exactly, plain_class), allow_empty=True)
        model = layers.apply(rewrite)
    return model


def loss_for_gpu(loss: LossFunction) -> LossFunction:
    """Returns the default loss with the cross-entropy below, and any other loss as it is."""
    if loss is next_token_loss:
        return functools.partial(next_token_loss, cross_entropy=_cross_entropy)
    return loss


def _is_exactly(layer_class: type, node: object) -> bool:
    return type(node) is layer_class  # a subclass may compute something else


class LinearByParts(nn.Linear):
    """A `Linear` that makes the queries, the keys and the values with a matrix product each.

    cuDNN's attention takes three separate arrays, which would otherwise be copied out of one. And
    cuBLAS can add a bias for free, but only if it has a single axis.
    """

    supports_kv_cache = True

    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch part head dim"]:
        _, heads, dim, width = self.weight.shape
        check_input(self, x, self.inputs, (width,))
        rows = x.reshape(-1, width)
        parts = []
        for index, weight in enumerate(jnp.unstack(self.weight)):
            part = project(rows, weight.reshape(heads * dim, width))  # [row, head * dim]
            if self.bias is not None:
                part = part + self.bias[index].ravel()
            parts.append(part.reshape(*x.shape[:-1], heads, dim))
        return jnp.stack(parts, axis=-3)


def _by_parts(layer: nn.Linear) -> nn.Linear:
    if isinstance(layer.weight, QuantizedArray):
        return layer
    if (layer.inputs, layer.outputs) != (("width",), ("part", "head", "dim")):
        return layer
    return LinearByParts(**vars(layer))


class RecomputedGelu(nn.Lambda):
    """A GELU whose gradient starts again from its input, and keeps no other value for that.

    cuBLAS can then apply it as part of the matrix product that comes before it.
    """

    supports_kv_cache = True

    def __call__(self, x: Array) -> Array:
        return jax.checkpoint(jax.nn.gelu)(x)


def _recomputed(layer: nn.Lambda) -> nn.Lambda:
    return RecomputedGelu(**vars(layer)) if layer.function is jax.nn.gelu else layer


class OrderedEmbed(nn.Embed):
    """An `Embed` that adds up the gradient of a repeated token with a matrix product.

    The plain gradient adds them one at a time in bfloat16, where a large sum swallows small terms.
    The order of those additions also changes from run to run, and XLA's way to fix it is slow.
    """

    supports_kv_cache = True

    def _look_up(self, table: Array, ids: Array) -> Array:
        if isinstance(table, QuantizedArray):  # which has no gradient
            return look_up(table, ids)
        return _ordered_look_up(table, ids)


@jax.custom_jvp
def _ordered_look_up(table: Float[Array, "vocab width"], ids: Int[Array, "..."]) -> Array:
    return look_up(table, ids)


@_ordered_look_up.defjvp
def _ordered_look_up_jvp(inputs: tuple[Array, Array], tangents: tuple[Array, Array]) -> Any:
    """Takes each row that is used only once, and then repeats the rows with a matrix product."""
    table, ids = inputs
    table_tangent, _ = tangents
    most = min(ids.size, len(table))  # this keeps the product small when the vocabulary is large
    distinct, which = jnp.unique(ids.ravel(), size=most, fill_value=len(table), return_inverse=True)
    rows = table_tangent.at[distinct].get(mode="fill", fill_value=0, unique_indices=True)
    repeated = jax.nn.one_hot(which.reshape(ids.shape), most, dtype=table.dtype) @ rows
    return _ordered_look_up(table, ids), repeated


_REWRITES: dict[type, Any] = {
    nn.Linear: _by_parts,
    nn.Lambda: _recomputed,
    nn.Embed: lambda layer: OrderedEmbed(**vars(layer)),
}


def _cross_entropy(
    logits: Float[Array, "batch seq vocab"], targets: Int[Array, "batch seq"]
) -> Float[Array, "batch seq"]:
    """Returns what optax's cross-entropy does, but picks each target's logit with a mask.

    With an index, the gradient of all the logits is stored in float32, changed, and read again.
    """
    vocab = logits.shape[-1]
    is_target = jnp.arange(vocab) == targets[..., None]  # [batch, seq, vocab]
    target_logits = jnp.where(is_target, logits, 0).sum(axis=-1)  # [batch, seq]
    losses = jax.nn.logsumexp(logits, axis=-1) - target_logits
    return jnp.where((targets >= 0) & (targets < vocab), losses, jnp.nan)
