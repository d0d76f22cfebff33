"""Runs one block of a plain transformer by itself, on all of the tokens or on only some of them.

A patch changes no token before the first one that it touches. So a patched run needs only the
*tail* of the text, from that token on. As in generation, attention takes the keys and values of the
earlier tokens from a cache. Here the cache comes from the unpatched run.

Several patched runs go through a block together. Each is a *lane*, along a new first axis.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxtutor import nn
from jaxtutor.effects import Provide
from jaxtutor.surgery.capture import capture_sites
from jaxtutor.surgery.positions import take_position
from jaxtutor.surgery.sites import sites_at
from jaxtutor.transformer.model import Transformer
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.walk import Place

Answers = dict[str, Any]
"""The Transformer's answer to each Ask, such as the mask, by the name of the Ask."""

KeysAndValues = tuple[Array, Array]
"""What an attention layer's `cache` takes and returns. Each is `[..., head, key, dim]`."""

BlockCache = dict[str, KeysAndValues]
"""The keys and values of a block, under the path of its `cache` layer."""

Lanes = Float[Array, "lane *batch tail width"]
"""The residual stream of several patched runs, at the last tokens of the text."""


def answering(layer: Any, answers: Answers) -> Provide:
    """Returns a part of a Transformer with a handler that answers its Asks."""
    return Provide(layer, answers)


def last_layers(model: Transformer) -> nn.Sequential:
    """Returns the layers that turn the last block's output into logits."""
    layers = [model.norm, model.unembed, model.cap]
    return nn.Sequential([layer for layer in layers if layer is not None])


def call_and_capture(
    layer: Any, paths: Sequence[str], /, *args: Any, **kwargs: Any
) -> tuple[Any, dict[str, Any]]:
    """Returns a layer's output, and the activations at some paths, of which there may be none."""
    sites = sites_at(layer, list(paths)) if paths else []
    output, activations = capture_sites(layer, sites)(*args, **kwargs)
    return output, {path: activations[path] for path in paths}


def cache_paths(block: Any) -> list[str]:
    """Returns the path of the `cache` layer of each attention layer in a block."""
    return [place.bare_path for place in _cache_places(block)]


def for_tail(block: Any, answers: Answers, cache: BlockCache, tail_length: int) -> Provide:
    """Returns a version of a block that takes only the last tokens of the text."""
    start = len(answers["slots"]) - tail_length

    def new_cache_layer(path: str) -> nn.Layer:
        keys, values = cache[path]
        return AfterEarlierTokens(keys[..., :start, :], values[..., :start, :])

    tail_answers = {
        **answers,
        "slots": answers["slots"][start:],
        "positions": answers["positions"][..., start:],
        "mask": answers["mask"][..., start:, :],
        "padding_mask": None,  # the mask has already left out the padding
    }
    return answering(_with_cache_layers(block, new_cache_layer), tail_answers)


def run_on_tail(block: Any, answers: Answers, cache: BlockCache, x: Lanes) -> Lanes:
    """Returns a block's output at the last tokens of the text, given its input there."""
    return for_tail(block, answers, cache, x.shape[-2])(x)


def run_at_one_position(
    block: Any, answers: Answers, cache: BlockCache, x: Lanes, positions: Int[Array, "*batch"]
) -> Float[Array, "lane *batch 1 width"]:
    """Returns a block's output at one position of each prompt, which must be inside the tail."""
    # Only the keys and values of this call are used, so the compiler drops the rest of it.
    on_tail = for_tail(block, answers, cache, x.shape[-2])
    _, patched_cache = call_and_capture(on_tail, list(cache), x)
    block = _with_cache_layers(block, lambda path: OfAllTokens(*patched_cache[path]))

    length = len(answers["slots"])
    mask = jnp.broadcast_to(answers["mask"], (*positions.shape, length, length))
    token_positions = jnp.broadcast_to(answers["positions"], (*positions.shape, length))
    one_answer_each = {
        **answers,
        "slots": answers["slots"][:1],  # a plain layer reads only how many slots there are
        "positions": take_position(token_positions, positions, axis=-1)[..., None],
        "mask": take_position(mask, positions, axis=-2)[..., None, :],
        "padding_mask": None,
    }
    return answering(block, one_answer_each)(at_one_position(x, positions, length))


def at_one_position(
    x: Lanes, positions: Int[Array | np.ndarray, "*batch"], length: int
) -> Float[Array, "lane *batch 1 width"]:
    """Returns one token of each prompt from the tail of a text that has `length` tokens in all."""
    start = length - x.shape[-2]
    return take_position(x, positions - start, axis=-2)[..., None, :]


class AfterEarlierTokens(nn.Layer):
    """A cache layer that puts the keys and values of the earlier tokens before the tail's own."""

    keys: Float[Array, "*batch head key dim"]
    values: Float[Array, "*batch head key dim"]

    def __call__(self, new: KeysAndValues) -> KeysAndValues:
        new_keys, new_values = new
        return _joined(self.keys, new_keys), _joined(self.values, new_values)


class OfAllTokens(nn.Layer):
    """A cache layer that already has the keys and values of every token, and so needs no more."""

    keys: Float[Array, "lane *batch head key dim"]
    values: Float[Array, "lane *batch head key dim"]

    def __call__(self, new: KeysAndValues) -> KeysAndValues:
        return self.keys, self.values


def _joined(earlier: Array, new: Array) -> Array:
    in_every_lane = jnp.broadcast_to(earlier, (*new.shape[:-2], *earlier.shape[-2:]))
    return jnp.concatenate([in_every_lane, new], axis=-2)


def _cache_places(block: Any) -> list[Place]:
    return [
        place
        for place in Place(block).walk()
        if place.key == "cache" and place.parent and type(place.parent.node) is nn.Attention
    ]


def _with_cache_layers(block: Any, new_layer: Callable[[str], nn.Layer]) -> Any:
    return rewrite(block, _cache_places(block), lambda place, _: new_layer(place.bare_path))
