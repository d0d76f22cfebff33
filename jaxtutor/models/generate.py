"""Continues a prompt, one token at a time."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxtutor import nn
from jaxtutor.effects import Provide, State, Stateful
from jaxtutor.effects.random import as_key, seeded
from jaxtutor.models.edits import inference, tapped
from jaxtutor.models.transformer import (
    Cursor,
    Transformer,
    check_count,
    only_logits,
    transformer_in,
)
from jaxtutor.nn.attention import KVCache
from jaxtutor.tree.layer import After
from jaxtutor.tree.select import select
from jaxtutor.tree.walk import Place, rewrite


def generate(
    model: Any,
    ids: Any,
    max_new_tokens: int = 16,
    temperature: float = 1.0,
    *,
    key: Array | None = None,
    slide: bool = False,
    cache: bool | None = None,
) -> Int[Array, "*batch new"]:
    """The tokens that follow a prompt, without the prompt. Dropout is off.

    At temperature 0 each token is the likeliest one. Otherwise it is drawn with `key`, which
    defaults to `jax.random.key(0)`. Going past the model's context is an error, unless `slide`
    is set: then the model sees only the latest tokens that fit.

    With a KV cache, layers see one new token at a time, which would change what an edit such as
    "zero position 0" does. So a model that holds your own layers or functions is rerun on the whole
    text for each token, which is far slower. Pass `cache=True` if yours treat all positions alike.

    >>> jt.generate(model, [3, 1, 4], max_new_tokens=5, temperature=0).shape
    (5,)
    """
    check_count("max_new_tokens", max_new_tokens, least=0)
    if not temperature >= 0:
        raise ValueError(f"temperature must be 0 or more, not {temperature}.")
    model = inference(model)
    transformer = transformer_in(model)
    context = transformer.config.context
    if slide and np.ndim(ids):
        ids = jnp.asarray(ids)[..., -context:]
    prompt = transformer.checked(ids)
    if prompt.shape[-1] + max_new_tokens > context and not slide:
        raise ValueError(
            f"{prompt.shape[-1]} prompt tokens and {max_new_tokens} new ones make "
            f"{prompt.shape[-1] + max_new_tokens}, but the model's context is {context}. Ask for "
            "fewer, or pass slide=True to let the model forget the oldest."
        )
    keys = jax.random.split(jax.random.key(0) if key is None else as_key(key), max_new_tokens)
    text = prompt
    if max_new_tokens and (_is_cacheable(model) if cache is None else cache):
        room = context - prompt.shape[-1] + 1  # the last new token is never read
        text = jnp.concatenate([prompt, _with_cache(model, prompt, keys[:room], temperature)], -1)
    # Once the window slides, every token's position changes, so a cache is no help.
    window, new = text[..., -context:], [text[..., prompt.shape[-1] :]]
    for index in range(new[0].shape[-1], max_new_tokens):
        token, window = _without_cache(model, window, keys[index], temperature)
        new.append(token)
    return _unless_nan(jnp.concatenate(new, axis=-1))


def _is_cacheable(model: Any) -> bool:
    """Whether only the model's attention can tell one position from another."""
    activation = transformer_in(model).config.activation

    def is_known(node: Any) -> bool:
        if isinstance(node, nn.Lambda):
            return node.function in (activation, jax.nn.gelu, jax.nn.relu, jax.nn.silu)
        if isinstance(node, Provide):
            return not {"mask", "positions"} & set(node.values)
        return not callable(node) or type(node).__module__.startswith("jaxtutor.")

    return all(is_known(place.node) for place in Place(model).walk())


def cached(model: Any, prompt: Array, slots: int) -> Any:
    """The model with an empty KV cache in each attention layer. Run it under `Stateful`."""
    sites = select(model, nn.Attention, allow_empty=True).at("cache")._places
    _, seen = jax.eval_shape(seeded(tapped(model, sites), jax.random.key(0)), prompt)

    def add_cache(place: Place, layer: Any) -> nn.Layer:
        if not isinstance(seen.get(place.path), tuple):
            raise ValueError(f"{place.path} does not run once in each call. Pass cache=False.")
        empty = KVCache.empty(seen[place.path][0], slots)
        return empty if isinstance(layer, nn.Identity) else After(layer, empty)

    model = rewrite(model, sites, add_cache)
    cursor = Cursor(State(jnp.int32(0)), slots)
    return select(model, Transformer).apply(lambda it: dataclasses.replace(it, cursor=cursor))


def _pick(logits: Any, key: Array, temperature: Array) -> Int[Array, "*batch 1"]:
    """Draws from the softmax at the last position, by adding Gumbel noise and taking the best."""
    last = only_logits(logits)[..., -1:, :]
    best = jnp.argmax(last + temperature * jax.random.gumbel(key, last.shape), axis=-1)
    return jnp.where(jnp.isnan(last).any(axis=-1), -1, best).astype(jnp.int32)


def _unless_nan(tokens: Array) -> Array:
    if not isinstance(tokens, jax.core.Tracer) and (tokens < 0).any():
        raise FloatingPointError("The model's logits are NaN. jt.show(model) can find bad weights.")
    return tokens


@jax.jit
def _with_cache(model: Any, prompt: Array, keys: Array, temperature: Array) -> Array:
    def step(carry: tuple[Any, Array], key: Array) -> tuple[tuple[Any, Array], Array]:
        (model, tokens), (model_key, pick_key) = carry, jax.random.split(key)
        logits, model = seeded(Stateful(model), model_key)(tokens)
        token = _pick(logits, pick_key, temperature)
        return (model, token), token

    model = cached(model, prompt, slots=prompt.shape[-1] + len(keys) - 1)
    carry, first = step((model, prompt), keys[0])
    _, rest = jax.lax.scan(step, carry, keys[1:])
    return jnp.concatenate([first, jnp.moveaxis(rest[..., 0], 0, -1)], axis=-1)


@jax.jit
def _without_cache(
    model: Any, window: Array, key: Array, temperature: Array
) -> tuple[Array, Array]:
    model_key, pick_key = jax.random.split(key)
    token = _pick(seeded(model, model_key)(window), pick_key, temperature)
    context = transformer_in(model).config.context
    return token, jnp.concatenate([window, token], axis=-1)[..., -context:]
