"""Continues a prompt, one token at a time."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxtutor.effects import State, Stateful
from jaxtutor.effects.random import as_key
from jaxtutor.models.edits import capture, inference
from jaxtutor.models.transformer import Cursor, Transformer, check_count, transformer_in
from jaxtutor.nn.attention import KVCache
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
) -> Int[Array, "*batch new"]:
    """The tokens that follow a prompt, without the prompt. Dropout is off.

    At temperature 0 each token is the likeliest one. Otherwise it is drawn with `key`, which
    defaults to `jax.random.key(0)`. Going past the model's context is an error, unless `slide`
    is set: then the model sees only the latest tokens that fit.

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
    if max_new_tokens == 0:
        return prompt[..., :0]
    keys = jax.random.split(jax.random.key(0) if key is None else as_key(key), max_new_tokens)
    room = context - prompt.shape[-1] + 1  # the last new token is never read
    new = _with_cache(model, prompt, keys[:room], temperature)
    if max_new_tokens > room:
        window = jnp.concatenate([prompt, new], axis=-1)[..., -context:]
        new = jnp.concatenate([new, _sliding(model, window, keys[room:], temperature)], axis=-1)
    return new


def cached(model: Any, prompt: Array, slots: int) -> Any:
    """The model with an empty KV cache in each attention layer. Run it under `Stateful`."""
    where = "blocks.*.attention.cache"
    sites = select(model, where)._places
    _, seen = jax.eval_shape(capture(model, where), prompt)

    def add_cache(place: Place, _: Any) -> KVCache:
        return KVCache.empty(seen[place.bare_path][0], slots)

    model = rewrite(model, [place.chain()[-1] for place in sites], add_cache)
    cursor = Cursor(State(jnp.int32(0)), slots)
    return select(model, Transformer).apply(lambda it: dataclasses.replace(it, cursor=cursor))


def _pick(logits: Any, key: Array, temperature: Array) -> Array:
    """Draws from the softmax at the last position, by adding Gumbel noise and taking the best."""
    if not isinstance(logits, jax.Array):
        raise TypeError(
            "generate needs a model that returns only logits, with no Collect around it."
        )
    last = logits[..., -1, :]
    return jnp.argmax(last + temperature * jax.random.gumbel(key, last.shape), axis=-1)


@jax.jit
def _with_cache(model: Any, prompt: Array, keys: Array, temperature: Array) -> Array:
    logits, model = Stateful(cached(model, prompt, prompt.shape[-1] + len(keys) - 1))(prompt)

    def step(carry: Any, key: Array) -> Any:
        token, model = carry
        logits, model = Stateful(model)(token[..., None])
        token = _pick(logits, key, temperature)
        return (token, model), token

    first = _pick(logits, keys[0], temperature)
    _, rest = jax.lax.scan(step, (first, model), keys[1:])
    return jnp.moveaxis(jnp.concatenate([first[None], rest]), 0, -1)


@jax.jit
def _sliding(model: Any, window: Array, keys: Array, temperature: Array) -> Array:
    # Every token's position changes as the window moves, so nothing can be cached.
    def step(window: Array, key: Array) -> tuple[Array, Array]:
        token = _pick(model(window), key, temperature)
        return jnp.concatenate([window[..., 1:], token[..., None]], axis=-1), token

    return jnp.moveaxis(jax.lax.scan(step, window, keys)[1], 0, -1)
