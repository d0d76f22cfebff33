"""The compiled steps of generation: read the prompt into a KV cache, then add a token at a time."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxtutor import nn
from jaxtutor.effects import Provide, State
from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.generation.length_sensitive import LENGTH
from jaxtutor.generation.sampler import Sampler
from jaxtutor.nn.attention import KVCache
from jaxtutor.nn.stack import stacks_above
from jaxtutor.surgery.capture import tapped
from jaxtutor.surgery.patching import Patch
from jaxtutor.transformer.model import Cursor, Transformer, only_logits, require_transformer
from jaxtutor.tree.layer import After, Before
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.select import select
from jaxtutor.tree.walk import Place

_PIECE = 256  # tokens of a prompt that are read at once. Their scores take piece × slots a head.


def cached(model: Any, prompt: Array, real: Bool[Array, "*batch slot"]) -> Any:
    """The model with an empty KV cache in each attention layer. Run it under `Stateful`."""
    sites = select(model, nn.Attention, allow_empty=True).at("cache")._places
    seen = jax.eval_shape(
        lambda: with_effects_handled(tapped(model, sites), jax.random.key(0))(prompt)[1]
    )

    def add_cache(place: Place, layer: Any) -> nn.Layer:
        if not isinstance(seen.get(place.path), tuple):
            raise ValueError(f"{place.path} does not run once in each call. Pass cache=False.")
        empty = KVCache.empty(seen[place.path][0], real.shape[-1], len(stacks_above(place)))
        return empty if isinstance(layer, nn.Identity) else After(layer, empty)

    return _with_cursor(rewrite(model, sites, add_cache), 0, real)


def _with_cursor(model: Any, filled: Any, real: Array) -> Any:
    cursor = Cursor(State(jnp.asarray(filled, jnp.int32)), real)
    return select(model, Transformer).apply(
        lambda it: dataclasses.replace(it, cursor=cursor), resize=True
    )


class Decoding(NamedTuple):
    """What changes from one token to the next. The weights are not here, so they aren't copied."""

    memory: list[Any]  # the value of each State in the cached model
    tokens: Int[Array, "*batch slot"]  # `made` new tokens, and then the last one repeated
    made: Array


def _states(model: Any) -> list[Place]:
    return [place for place in Place(model).walk() if isinstance(place.node, State)]


def _memory(model: Any) -> list[Any]:
    return [place.node.value for place in _states(model)]


def _remembering(model: Any, memory: list[Any]) -> Any:
    values = dict(zip(_states(model), memory, strict=True))
    return rewrite(model, values, lambda at, state: with_fields(state, value=values[at]))


def _keys(key: Array, count: Any) -> Array:
    """One for the model and one for the draw, the same with a cache as without."""
    return jax.random.split(jax.random.fold_in(key, count))


class Only(nn.Layer):
    """Keeps one position. If there is only one, it keeps that."""

    position: Array

    def __call__(self, x: Float[Array, "*batch seq width"]) -> Float[Array, "*batch 1 width"]:
        return jax.lax.dynamic_slice_in_dim(x, self.position, 1, axis=-2)


def prefill(
    model: Any, prompt: Array, length: Array, real: Array, sampler: Sampler, key: Array
) -> Decoding:
    """Reads a prompt of `length` tokens, and picks the first new one.

    What follows those in `prompt` is filler. They can't see it, and new tokens overwrite it.
    """
    room = prompt.shape[-1]
    # The last piece may overlap the one before, which a State of the model's own would notice.
    size = room if _states(model) else min(room, _PIECE)
    model = cached(model, prompt[..., :size], real)
    model_key, pick_key = _keys(key, 0)

    def read_piece(index: Any, so_far: Decoding | None) -> Decoding:
        start = jnp.minimum(index * size, room - size)
        piece = jax.lax.dynamic_slice_in_dim(prompt, start, size, axis=-1)
        reader = model if so_far is None else _remembering(model, so_far.memory)
        last = Only(length - 1 - start)
        reader = _scoring_only(_with_cursor(reader, start, real), last)
        piece_key = model_key if so_far is None else jax.random.fold_in(model_key, index)
        logits, reader = with_effects_handled(reader, piece_key, return_state=True)(piece)
        token = sampler.pick(last(only_logits(logits)), pick_key)
        memory = _memory(_with_cursor(reader, length, real))
        return Decoding(memory, jnp.repeat(token, real.shape[-1], axis=-1), jnp.int32(1))

    if size == room:
        return read_piece(0, None)
    no_tokens = jnp.zeros((*prompt.shape[:-1], real.shape[-1]), jnp.int32)
    pieces = (length + size - 1) // size
    return jax.lax.fori_loop(
        0, pieces, read_piece, Decoding(_memory(model), no_tokens, jnp.int32(1))
    )


def _scoring_only(model: Any, position: Only) -> Any:
    """Scoring the whole vocabulary at every position would be a third of the work."""
    transformer = require_transformer(model)
    if select((transformer.unembed, transformer.cap), Patch, allow_empty=True):
        return model
    return select(model, Transformer).apply(
        lambda it: with_fields(it, unembed=Before(it.unembed, position)), resize=True
    )


def decode(
    model: Any, so_far: Decoding, until: Array, real: Array, sampler: Sampler, key: Array
) -> Decoding:
    """Adds tokens until there are `until` of them, or until every text has ended."""
    model = cached(model, so_far.tokens[..., :1], real)

    def latest(now: Decoding) -> Array:
        return jax.lax.dynamic_slice_in_dim(now.tokens, now.made - 1, 1, axis=-1)

    def goes_on(now: Decoding) -> Array:
        return (now.made < until) & ~sampler.ends(latest(now)).all()

    def add_token(now: Decoding) -> Decoding:
        model_key, pick_key = _keys(key, now.made)
        stateful = with_effects_handled(
            _remembering(model, now.memory), model_key, return_state=True
        )
        logits, new = stateful(latest(now))
        token = sampler.after(latest(now), only_logits(logits), pick_key)
        tokens = jnp.where(jnp.arange(real.shape[-1]) < now.made, now.tokens, token)
        return Decoding(_memory(new), tokens, now.made + 1)

    return jax.lax.while_loop(goes_on, add_token, so_far)


def rerun(
    model: Any,
    window: Array,
    mask: Array | None,
    length: Array,
    count: Array,
    sampler: Sampler,
    key: Array,
) -> Int[Array, "*batch 1"]:
    """One more token after `count` new ones, with no cache. After `length`, `window` is filler."""
    model_key, pick_key = _keys(key, count)
    model = with_effects_handled(Provide(model, {LENGTH: length}), model_key)
    logits = only_logits(model(window) if mask is None else model(window, mask))
    latest = jax.lax.dynamic_slice_in_dim(window, length - 1, 1, axis=-1)
    # A stop token at the end of the prompt ends nothing.
    return sampler.after(jnp.where(count > 0, latest, -2), Only(length - 1)(logits), pick_key)
