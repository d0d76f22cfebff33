"""Decides whether a model is a *plain transformer*, which a sweep may run block by block.

In a plain transformer, a block passes on nothing but the residual stream, and a token's vector
depends only on its own prompt's tokens up to it. That is known only of the layers listed here. So a
model with any other layer, with a function of the user's, or with state or noise is not plain.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor import nn
from jaxtutor.effects import Ask
from jaxtutor.effects.ask import OptionalAsk
from jaxtutor.nn.balance import Balance
from jaxtutor.nn.expert_dispatch import Experts
from jaxtutor.nn.experts import TopK
from jaxtutor.surgery.ablation import Ablate
from jaxtutor.surgery.activation_edit import ActivationEdit
from jaxtutor.surgery.lora_layer import LoRA
from jaxtutor.surgery.patch_layer import Patch
from jaxtutor.surgery.sites import OnInput
from jaxtutor.surgery.steering import Steer
from jaxtutor.surgery.sweeping.block_calls import answering, last_layers
from jaxtutor.transformer.block import Block, ParallelBlock
from jaxtutor.transformer.model import Transformer
from jaxtutor.tree.arrays import is_array, is_tracer
from jaxtutor.tree.freezing import Frozen
from jaxtutor.tree.layer import After, Before
from jaxtutor.tree.node import Node, has_original_call
from jaxtutor.tree.partition import partition
from jaxtutor.tree.registry import is_ours
from jaxtutor.tree.walk import Place

LEAST_WORK = 5e9
"""Below this many multiplications, one compiled program for the whole model is the faster way."""

_PLAIN_CLASSES = {
    *(Block, ParallelBlock, nn.Attention, nn.QKV, nn.QKNorm, nn.RoPE, nn.Window, nn.MLP),
    *(nn.MixtureOfExperts, Experts, TopK, Balance),
    *(nn.Embed, nn.Unembed, nn.Linear, nn.LayerNorm, nn.RMSNorm, nn.Softmax, nn.SoftCap),
    *(nn.Identity, nn.Dropout, nn.Lambda, nn.Sequential, nn.Residual, Ask, OptionalAsk),
    *(Frozen, LoRA, Ablate, Patch, Steer, OnInput, Before, After),
}
_PLAIN_ANSWERS = ("embedding", "mask", "padding_mask", "positions", "slots")
_ELEMENTWISE_FUNCTIONS = (
    *(jax.nn.gelu, jax.nn.relu, jax.nn.silu, jax.nn.elu, jax.nn.leaky_relu, jax.nn.softplus),
    *(jax.nn.sigmoid, jnp.tanh, jnp.square),
)


def plain_transformer_in(model: Any, tokens: Any, run_count: int) -> Transformer | None:
    """Returns the model's Transformer if it is right and worthwhile to run it block by block.

    Args:
        model: Any model.
        tokens: The first argument of a call that the model is known to accept.
        run_count: The number of patches to try.
    """
    while type(model) is Frozen:  # which changes only gradients
        model = model.body
    if type(model) is not Transformer or not has_original_call(Transformer):
        return None
    if model.cursor is not None or type(model.blocks) is not nn.Sequential:
        return None
    if not is_on_one_device((model, tokens)):
        return None

    shape = np.shape(tokens)
    weight_count = sum(jnp.size(leaf) for leaf in jax.tree.leaves(model) if is_array(leaf))
    if weight_count * math.prod(shape) * run_count < LEAST_WORK:
        return None
    if is_tracer(jnp.add(0, 0)):  # inside `jax.jit`, no result could be looked at
        return None

    parts = [model.embed, model.blocks, last_layers(model)]
    if not all(_is_plain(place.node, model) for place in Place(parts).walk()):
        return None
    return model if len(model.blocks) and _takes_any_length(model, shape) else None


def is_on_one_device(tree: Any) -> bool:
    """Returns whether all arrays of a tree have known values, and none is split over devices."""
    for leaf in jax.tree.leaves(tree):
        if is_tracer(leaf) or (isinstance(leaf, jax.Array) and len(leaf.sharding.device_set) > 1):
            return False
    return True


def _is_plain(node: Any, model: Transformer) -> bool:
    """Returns whether one node is plain. Its children are examined on their own."""
    if not isinstance(node, Node):
        return node is None or is_array(node) or type(node) in (list, float, int)
    if type(node) not in _PLAIN_CLASSES or not has_original_call(type(node)):
        return False
    if isinstance(node, Ask):
        return node.name in _PLAIN_ANSWERS and node.link is None
    if isinstance(node, Balance):
        return node.link is None
    if type(node) is nn.Lambda:
        return _is_elementwise(node.function, model)
    if type(node) is nn.Attention:
        return _attends_only_backwards(node)
    if isinstance(node, ActivationEdit):
        return _edits_all_tokens_alike(node)
    return True


def _is_elementwise(function: Any, model: Transformer) -> bool:
    if any(function is known for known in _ELEMENTWISE_FUNCTIONS):
        return True
    has_module = isinstance(getattr(function, "__module__", None), str)
    return function is model.config.activation and has_module and is_ours(function)


def _attends_only_backwards(attention: nn.Attention) -> bool:
    """Returns whether attention has the model's own mask, and no edit that could get around it."""
    mask = attention.mask
    if type(mask) is nn.Window:
        mask = mask.body
    if not (isinstance(mask, Ask) and mask.name == "mask"):
        return False
    has_plain_scores = type(attention.scores) in (nn.Identity, nn.SoftCap)
    has_plain_pattern = type(attention.pattern) is nn.Softmax
    return has_plain_scores and has_plain_pattern and type(attention.cache) is nn.Identity


def _edits_all_tokens_alike(edit: ActivationEdit) -> bool:
    """Returns whether an edit has one value for every position, as a mean ablation has."""
    has_positions = bool(edit.listed_spans) or edit.marked is not None
    return is_array(edit.edit_value) and not has_positions and not edit.has_row_per_position


def _takes_any_length(model: Transformer, shape: tuple[int, ...]) -> bool:
    """Returns whether the layers also accept one more token, and one more batch axis.

    They don't if an edit has given one of them an array with an axis of positions.
    """
    *batch, length = shape
    tokens = jax.ShapeDtypeStruct((*batch, length + 1), jnp.int32)
    width = model.embedding.shape[-1]
    x = jax.ShapeDtypeStruct((2, *tokens.shape, width), model.embedding.dtype)

    def call(layer: Any, tokens: jax.Array, x: jax.Array) -> jax.Array:
        return answering(layer, model._answers_to_asks(tokens, None))(x)

    tried = []
    for layer in [*model.blocks, last_layers(model)]:  # type: ignore[misc]
        arrays, skeleton = partition(layer)
        structure = (skeleton, [array.shape for array in arrays])
        if structure in tried:
            continue
        tried.append(structure)
        try:
            output = jax.eval_shape(call, layer, tokens, x)
        except (nn.ShapeError, TypeError, ValueError):
            return False
        if output.shape[:-1] != x.shape[:-1]:
            return False
    return True
