"""Defines the three steps of generation that are compiled.

With a KV cache, `prefill` reads the prompt, and `decode` then adds one token after another. Without
a cache, `rerun` reads the whole text in order to add one token.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxtutor import nn
from jaxtutor.effects import Provide
from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.generation.filler import TEXT_LENGTH
from jaxtutor.generation.kv_cache import cached, state_values, with_cursor, with_state_values
from jaxtutor.generation.sampler import Sampler
from jaxtutor.surgery.activation_edit import ActivationEdit
from jaxtutor.transformer.model import Transformer, only_logits, require_transformer
from jaxtutor.tree.layer import Before
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.select import select

# A long prompt is read in chunks of this many tokens. That saves memory, because each head
# computes a score for every token of the chunk and every slot of the cache.
_CHUNK_LENGTH = 256

_NOT_A_TOKEN = -2  # it is neither a stop token nor NAN_TOKEN, so it ends no text


class DecodeState(NamedTuple):
    """Everything that changes from one token to the next. It holds no weights, to save copies.

    Attributes:
        state_values: The value of each `State` in the model, which includes the KV caches.
        tokens: The new tokens. The latest one is repeated to fill the rest of the array.
        token_count: The number of new tokens so far.
    """

    state_values: list[Any]
    tokens: Int[Array, "*batch slot"]
    token_count: Int[Array, ""]

    def latest_token(self) -> Int[Array, "*batch 1"]:
        """Returns the token that was added last."""
        return jax.lax.dynamic_slice_in_dim(self.tokens, self.token_count - 1, 1, axis=-1)


def prefill(
    model: Any,
    prompt: Int[Array, "*batch seq"],
    length: Int[Array, ""],
    is_real: Bool[Array, "*batch slot"],
    sampler: Sampler,
    key: Array,
) -> DecodeState:
    """Reads a prompt into a new KV cache, and picks the first new token.

    Args:
        model: A Transformer that has no cache yet.
        prompt: The prompt, and then filler. The prompt's tokens can't attend to the filler, and
            new tokens overwrite it in the cache.
        length: The number of tokens before the filler.
        is_real: True for each slot of the cache, except for those that hold padding.
        sampler: The rules for choosing a token.
        key: The random key of the whole generation.
    """
    full_length = prompt.shape[-1]
    slot_count = is_real.shape[-1]
    # The last chunk may overlap the one before it. A State of the model's own would then see some
    # tokens twice, so a model that has one reads the whole prompt at once.
    chunk_length = full_length if state_values(model) else min(full_length, _CHUNK_LENGTH)
    model = cached(model, prompt[..., :chunk_length], is_real)
    model_key, sampler_key = keys_for_token(key, 0)

    def read_chunk(index: Array | int, state: DecodeState | None) -> DecodeState:
        start = jnp.minimum(index * chunk_length, full_length - chunk_length)
        chunk = jax.lax.dynamic_slice_in_dim(prompt, start, chunk_length, axis=-1)
        keep_last = KeepPosition(length - 1 - start)
        if state is None:
            current, chunk_key = model, model_key
        else:
            current = with_state_values(model, state.state_values)
            chunk_key = jax.random.fold_in(model_key, index)
        current = with_cursor(current, start, is_real)
        current = _unembedding_one_position(current, keep_last)
        logits, updated = with_effects_handled(current, chunk_key, return_state=True)(chunk)

        # Every chunk picks a token, but only the one from the last chunk is kept.
        token = sampler.pick(keep_last(only_logits(logits)), sampler_key)  # [..., 1]
        updated = with_cursor(updated, length, is_real)  # the next token overwrites the filler
        tokens = jnp.repeat(token, slot_count, axis=-1)  # [..., slot]
        return DecodeState(state_values(updated), tokens, token_count=jnp.int32(1))

    if chunk_length == full_length:
        return read_chunk(0, None)
    no_tokens = jnp.zeros((*prompt.shape[:-1], slot_count), jnp.int32)
    chunk_count = (length + chunk_length - 1) // chunk_length  # rounded up
    initial = DecodeState(state_values(model), no_tokens, token_count=jnp.int32(1))
    return jax.lax.fori_loop(0, chunk_count, read_chunk, initial)


def decode(
    model: Any,
    state: DecodeState,
    until: Int[Array, ""],
    is_real: Bool[Array, "*batch slot"],
    sampler: Sampler,
    key: Array,
) -> DecodeState:
    """Adds tokens with the KV cache, until there are `until` of them or every text has ended.

    Args:
        model: A Transformer that has no cache yet. The caches' contents come from `state`.
        state: The result of `prefill`, or of an earlier call of `decode`.
        until: The number of new tokens to stop at, counting those in `state`.
        is_real: True for each slot of the cache, except for those that hold padding.
        sampler: The rules for choosing a token.
        key: The random key of the whole generation.
    """
    model = cached(model, state.tokens[..., :1], is_real)

    def should_continue(state: DecodeState) -> Array:
        wants_more = state.token_count < until
        all_have_ended = sampler.ends_text(state.latest_token()).all()
        return wants_more & ~all_have_ended

    def add_token(state: DecodeState) -> DecodeState:
        model_key, sampler_key = keys_for_token(key, state.token_count)
        current = with_state_values(model, state.state_values)
        stateful = with_effects_handled(current, model_key, return_state=True)
        latest = state.latest_token()  # [..., 1]
        logits, updated = stateful(latest)  # [..., 1, vocab]
        token = sampler.next_token(latest, only_logits(logits), sampler_key)  # [..., 1]
        is_earlier = jnp.arange(is_real.shape[-1]) < state.token_count  # [slot]
        tokens = jnp.where(is_earlier, state.tokens, token)  # [..., slot]
        return DecodeState(state_values(updated), tokens, state.token_count + 1)

    return jax.lax.while_loop(should_continue, add_token, state)


def rerun(
    model: Any,
    text: Int[Array, "*batch seq"],
    padding_mask: Bool[Array, "*batch seq"] | None,
    length: Int[Array, ""],
    token_count: Int[Array, ""],
    sampler: Sampler,
    key: Array,
) -> Int[Array, "*batch 1"]:
    """Calls the model on the whole text, with no cache, and returns one more token.

    Args:
        model: A Transformer, which may be edited.
        text: The prompt and the new tokens so far, and then filler.
        padding_mask: False at the padding of `text`, or None if it has none.
        length: The number of tokens before the filler.
        token_count: The number of new tokens so far.
        sampler: The rules for choosing a token.
        key: The random key of the whole generation.
    """
    model_key, sampler_key = keys_for_token(key, token_count)
    model = with_effects_handled(Provide(model, {TEXT_LENGTH: length}), model_key)
    output = model(text) if padding_mask is None else model(text, padding_mask)
    logits = KeepPosition(length - 1)(only_logits(output))  # [..., 1, vocab]

    latest = jax.lax.dynamic_slice_in_dim(text, length - 1, 1, axis=-1)  # [..., 1]
    # A stop token at the end of the prompt must not end the text.
    latest = jnp.where(token_count > 0, latest, _NOT_A_TOKEN)
    return sampler.next_token(latest, logits, sampler_key)


class KeepPosition(nn.Layer):
    """A layer that keeps one position of its input. An input with only one position is unchanged.

    Attributes:
        position: The index of the position to keep.
    """

    position: Int[Array, ""]

    def __call__(self, x: Float[Array, "*batch seq width"]) -> Float[Array, "*batch 1 width"]:
        """Returns the vector at `position`. JAX uses the nearest index if that is out of range."""
        return jax.lax.dynamic_slice_in_dim(x, self.position, 1, axis=-2)


def _unembedding_one_position(model: Any, keep_position: KeepPosition) -> Any:
    """Edits a model so that it computes the logits of only one position.

    Computing them at every position would be a third of the work of reading a prompt. A model
    with a patch on its logits is left as it is, because the patch needs to see all positions.
    """
    transformer = require_transformer(model)
    if select((transformer.unembed, transformer.cap), ActivationEdit, allow_empty=True):
        return model

    def edit_unembed(transformer: Transformer) -> Transformer:
        return with_fields(transformer, unembed=Before(transformer.unembed, keep_position))

    return select(model, Transformer).apply(edit_unembed, resize=True)


def keys_for_token(key: Array, token_number: Array | int) -> Array:
    """Returns a key for the model and a key for the sampler, to make one new token with.

    They depend only on the token's number, so the draws are the same with and without a cache.
    """
    return jax.random.split(jax.random.fold_in(key, token_number))
