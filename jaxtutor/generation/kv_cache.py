"""Puts a KV cache into each attention layer of a model, and reads and writes those caches."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxtutor import nn
from jaxtutor.effects import State
from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.nn.kv_cache import KVCache
from jaxtutor.nn.stack import stacks_above
from jaxtutor.surgery.capture import capture_sites
from jaxtutor.transformer.cursor import Cursor
from jaxtutor.transformer.model import Transformer
from jaxtutor.tree.layer import After, Model
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.select import select
from jaxtutor.tree.walk import Place


def cached(
    model: Model, tokens: Int[Array, "*batch seq"], is_real: Bool[Array, "*batch slot"]
) -> Model:
    """Returns the model with an empty KV cache in each attention layer.

    The caches are `State`s, so the result must be called under `fx.Stateful`.

    Args:
        model: A Transformer, which may be edited.
        tokens: An example input. Only its shape is used, to find the shapes of the keys.
        is_real: True for each slot of the cache, except for those that will hold padding.
    """
    # Cross-attention gets no cache: its keys come from its source, and not from the new tokens.
    layers = select(model, nn.Attention, allow_empty=True).where(lambda layer: not layer.cross)
    if others := layers.where(lambda layer: not has_causal_mask(layer)):
        raise ValueError(
            f"{others.paths[0]} is bidirectional or has no mask, so a KV cache would change what "
            "it sees. Leave out cache=True."
        )
    sites = layers.at("cache")._places
    shapes = _shapes_of_keys_and_values(model, sites, tokens)
    slot_count = is_real.shape[-1]

    def add_cache(site: Place, layer: Any) -> nn.Layer:
        if not isinstance(shapes.get(site.path), tuple):
            raise ValueError(f"{site.path} does not run once in each call. Pass cache=False.")
        keys = shapes[site.path][0]
        cache = KVCache.empty(keys, slot_count, len(stacks_above(site)))
        if isinstance(layer, nn.Identity):
            return cache
        return After(layer, cache)  # the cache stores what the user's edit returns

    model = rewrite(model, sites, add_cache)
    return with_cursor(model, 0, is_real)


def has_causal_mask(layer: nn.Attention) -> bool:
    """Returns whether a layer is causal, and has a mask that can hide the cache's empty slots."""
    return layer.causal and layer.mask is not None


def _shapes_of_keys_and_values(model: Any, sites: Sequence[Place], tokens: Array) -> dict[str, Any]:
    """Returns `{path: (keys, values)}` for some `cache` layers. It computes only the shapes."""

    def keys_and_values() -> dict[str, Any]:
        runnable = with_effects_handled(capture_sites(model, sites), jax.random.key(0))
        _, by_path = runnable(tokens)
        return by_path

    return jax.eval_shape(keys_and_values)


def with_cursor(model: Model, filled: Array | int, is_real: Bool[Array, "*batch slot"]) -> Model:
    """Returns the model with a cursor that makes its next token go to slot number `filled`."""
    cursor = Cursor(State(jnp.asarray(filled, jnp.int32)), is_real)

    def set_cursor(transformer: Transformer) -> Transformer:
        return dataclasses.replace(transformer, cursor=cursor)

    return select(model, Transformer).apply(set_cursor, resize=True)


def state_values(model: Any) -> list[Any]:
    """Returns the value of each `State` in a model: its caches, its cursor and any of its own."""
    return [place.node.value for place in _places_of_states(model)]


def with_state_values(model: Model, values: list[Any]) -> Model:
    """Returns the model with new values in its `State`s, in the order of `state_values`."""
    value_at = dict(zip(_places_of_states(model), values, strict=True))
    return rewrite(model, value_at, lambda place, state: with_fields(state, value=value_at[place]))


def _places_of_states(model: Any) -> list[Place]:
    return [place for place in Place(model).walk() if isinstance(place.node, State)]
