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
from jaxtutor.models.capture import inference, tapped
from jaxtutor.models.config import check_count
from jaxtutor.models.derivatives import Linearized
from jaxtutor.models.patching import Patch
from jaxtutor.models.transformer import Cursor, Transformer, only_logits, transformer_in
from jaxtutor.nn.attention import KVCache
from jaxtutor.nn.stack import stacks_above, unstacked
from jaxtutor.tree.layer import After
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.select import select
from jaxtutor.tree.walk import Place, is_array, rewrite


def generate(
    model: Any,
    ids: Any,
    max_new_tokens: int = 16,
    temperature: float = 1.0,
    *,
    key: Array | None = None,
    padding_mask: Any = None,
    slide: bool = False,
    cache: bool | None = None,
) -> Int[Array, "*batch new"]:
    """The tokens that follow a prompt, without the prompt. Dropout is off.

    At temperature 0 each token is the likeliest one. Otherwise it is drawn with `key`, which
    defaults to `jax.random.key(0)`. Going past the model's context is an error, unless `slide`
    is set: then the model sees only the latest tokens that fit. For prompts of unequal lengths,
    pass the tokens and the `padding_mask` from `jt.pad`.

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
    given = ids
    if slide and np.ndim(ids):
        ids = jnp.asarray(ids)[..., -context:]
        padding_mask = None if padding_mask is None else jnp.asarray(padding_mask)[..., -context:]
    prompt = transformer.checked(ids)
    real = transformer.real_tokens(prompt, padding_mask)
    if (
        padding_mask is not None
        and not isinstance(real, jax.core.Tracer)
        and not real[..., -1].all()
    ):
        raise ValueError("A prompt ends in padding. Pad on the left, as jt.pad does.")
    model = select(model, Patch, allow_empty=True).apply(
        lambda patch: with_fields(patch, prompt_length=prompt.shape[-1])
    )
    if prompt.shape[-1] + max_new_tokens > context and not slide:
        raise ValueError(
            f"{prompt.shape[-1]} prompt tokens and {max_new_tokens} new ones make "
            f"{prompt.shape[-1] + max_new_tokens}, but the model's context is {context}. Ask for "
            "fewer, or pass slide=True to let the model forget the oldest."
        )
    slides = np.shape(given)[-1] + max_new_tokens - 1 > context
    for patch in select(model, Patch, allow_empty=True).get() if slides else ():
        if patch.has_rows or patch.at_positions or patch.marked is not None:
            raise ValueError("A patch goes by position, so the window can't slide. Ask for fewer.")
    keys = jax.random.split(jax.random.key(0) if key is None else as_key(key), max_new_tokens)
    text = prompt
    if max_new_tokens and (_is_cacheable(model) if cache is None else cache):
        room = context - prompt.shape[-1] + 1  # the last new token is never read
        cached_tokens = _with_cache(model, prompt, real, keys[:room], temperature)
        text = jnp.concatenate([prompt, cached_tokens], axis=-1)
    # Once the window slides, every token's position changes, so a cache is no help.
    window, new = text[..., -context:], [text[..., prompt.shape[-1] :]]
    for index in range(new[0].shape[-1], max_new_tokens):
        mask = None
        if padding_mask is not None:
            mask = _extended(real, prompt.shape[-1] + index)[..., -context:]
        token, window = _without_cache(model, window, mask, keys[index], temperature)
        new.append(token)
    return _unless_nan(jnp.concatenate(new, axis=-1))


def _extended(real: Array, length: int) -> Array:
    widths = [(0, 0)] * (real.ndim - 1) + [(0, length - real.shape[-1])]
    return jnp.pad(real, widths, constant_values=True)


def _is_cacheable(model: Any) -> bool:
    """Whether only the model's attention can tell one position from another."""
    activation = transformer_in(model).config.activation

    def is_known(node: Any) -> bool:
        if isinstance(node, nn.Lambda):
            return node.function in (activation, jax.nn.gelu, jax.nn.relu, jax.nn.silu)
        if isinstance(node, Provide):
            return not {"mask", "positions", "slots"} & set(node.values)
        if isinstance(node, Patch):  # outside the Transformer, it can't tell where a token is
            return node.slots is not None and (is_array(node.patch) or callable(node.patch))
        if isinstance(node, Linearized):
            return False
        return not callable(node) or type(node).__module__.startswith("jaxtutor.")

    return all(is_known(place.node) for place in Place(model).walk())


def cached(model: Any, prompt: Array, slots: int, real: Array | None = None) -> Any:
    """The model with an empty KV cache in each attention layer. Run it under `Stateful`."""
    sites = select(model, nn.Attention, allow_empty=True).at("cache")._places
    _, seen = jax.eval_shape(seeded(tapped(model, sites), jax.random.key(0)), prompt)

    def add_cache(place: Place, layer: Any) -> nn.Layer:
        if not isinstance(seen.get(place.path), tuple):
            raise ValueError(f"{place.path} does not run once in each call. Pass cache=False.")
        empty = KVCache.empty(seen[place.path][0], slots, len(stacks_above(place)))
        return empty if isinstance(layer, nn.Identity) else After(layer, empty)

    model = rewrite(model, sites, add_cache)
    cursor = Cursor(
        State(jnp.int32(0)), jnp.ones(slots, bool) if real is None else _extended(real, slots)
    )
    return select(model, Transformer).apply(lambda it: dataclasses.replace(it, cursor=cursor))


def _pick(logits: Any, key: Array, temperature: Array) -> Int[Array, "*batch 1"]:
    """Draws from the softmax at the last position, by adding Gumbel noise and taking the best."""
    last = only_logits(logits)[..., -1:, :]
    best = jnp.argmax(last + temperature * jax.random.gumbel(key, last.shape), axis=-1)
    return jnp.where(jnp.isnan(last).any(axis=-1), -1, best).astype(jnp.int32)


def _unless_nan(tokens: Array) -> Array:
    if not isinstance(tokens, jax.core.Tracer) and (tokens < 0).any():
        raise FloatingPointError(
            "The model's logits are NaN. jt.find_nan(model, ids) finds the layer."
        )
    return tokens


@jax.jit
def _with_cache(model: Any, prompt: Array, real: Array, keys: Array, temperature: Array) -> Array:
    def step(carry: tuple[Any, Array], key: Array) -> tuple[tuple[Any, Array], Array]:
        (model, tokens), (model_key, pick_key) = carry, jax.random.split(key)
        logits, model = seeded(Stateful(model), model_key)(tokens)
        token = _pick(logits, pick_key, temperature)
        return (model, token), token

    # In a Stack, each step would copy every layer's cache in and out of the stacked one.
    model = cached(unstacked(model), prompt, prompt.shape[-1] + len(keys) - 1, real)
    carry, first = step((model, prompt), keys[0])
    _, rest = jax.lax.scan(step, carry, keys[1:])
    return jnp.concatenate([first, jnp.moveaxis(rest[..., 0], 0, -1)], axis=-1)


@jax.jit
def _without_cache(
    model: Any, window: Array, mask: Array | None, key: Array, temperature: Array
) -> tuple[Array, Array]:
    model_key, pick_key = jax.random.split(key)
    inputs = (window,) if mask is None else (window, mask)
    token = _pick(seeded(model, model_key)(*inputs), pick_key, temperature)
    context = transformer_in(model).config.context
    return token, jnp.concatenate([window, token], axis=-1)[..., -context:]
