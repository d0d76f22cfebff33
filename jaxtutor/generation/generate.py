"""Implements `jt.generate` and `jt.stream`, which continue a prompt as token ids or as text."""

import dataclasses
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int
from numpy.typing import ArrayLike

from jaxtutor.data.special_tokens import encode_prompt, special_ids
from jaxtutor.data.tokenizers import (
    ByteTokenizer,
    CharTokenizer,
    PretrainedTokenizer,
    Tokenizer,
)
from jaxtutor.generation.continuation import Continuation
from jaxtutor.generation.options import GenerationOptions
from jaxtutor.generation.plain_loop import PlainLoop, without_padding
from jaxtutor.generation.sampler import Sampler, StopTokens
from jaxtutor.generation.token_arrays import TokenArray
from jaxtutor.transformer.model import find_transformer
from jaxtutor.transformer.padding import pad
from jaxtutor.tree.node import with_fields

_INCOMPLETE_CHARACTER = "\ufffd"  # what a tokenizer decodes only some bytes of a character to


def generate(
    model: Any,
    ids: Any,
    max_new_tokens: int = 16,
    temperature: float = 1.0,
    *,
    top_k: int | None = None,
    top_p: float | None = None,
    stop: StopTokens = None,
    end_tokens: StopTokens = None,
    key: Array | None = None,
    padding_mask: ArrayLike | None = None,
    context: int | None = None,
    slide: bool = False,
    cache: bool | None = None,
) -> Int[Array, "*batch new"]:
    """Generates the tokens that follow a prompt, or each of several prompts. Dropout is off.

    A `jt.Transformer` uses a KV cache, so its layers see only one new token at a time. That would
    change the effect of an edit such as "set position 0 to zero". So your own layers and functions
    are examined first, unless their class sets `supports_kv_cache = True`. If one of them may
    count, pick or mix positions, the model is rerun on the whole text for each token, which is
    slower. Any other model is always rerun in that way.

    Args:
        model: A `jt.Transformer`, which may be edited, or any other model or function from tokens
            to logits. It may take `[seq]`, `[batch, seq]` or both.
        ids: The token ids of one prompt, or a list of prompts, whose lengths may differ.
        max_new_tokens: The largest number of tokens to add.
        temperature: The number that the logits are divided by before each token is drawn. At 0,
            the likeliest token is always chosen.
        top_k: If it is given, only this many of the likeliest tokens can be drawn.
        top_p: If it is given, only the likeliest tokens that together have this probability can be
            drawn. It is applied after `top_k`.
        stop: The id of a token that ends a text, or several such ids. A text that has ended
            repeats its stop token until the rest of its batch has ended too.
        end_tokens: The tokens with which the model itself ends a text. They work like `stop`, and
            together with it. The default is `model.config.end_tokens`, and `()` switches them off.
        key: The random key for the draws. The default is `jax.random.key(0)`.
        padding_mask: The padding mask, if the prompts come from `jt.pad`.
        context: The largest number of tokens that the model reads at once. The default is a
            Transformer's own context, and no limit for any other model.
        slide: If true, a text may outgrow the model's context, and the model then sees only the
            latest tokens that fit. If false, asking for so many tokens is an error.
        cache: True always uses the KV cache, and skips the examination. False never uses it. The
            default uses it whenever that changes no result.

    Returns:
        The new tokens, without the prompt. Their shape is `[new]`, or `[batch, new]`.

    >>> jt.generate(model, [[3, 1, 4], [1, 5]], max_new_tokens=5, temperature=0).shape
    (2, 5)
    """
    sampler = Sampler.of(temperature, top_k, top_p, stop)
    options = GenerationOptions.checked(
        model, max_new_tokens, sampler, key, slide, cache, context=context, end_tokens=end_tokens
    )
    if find_transformer(options.model) is None:
        new_tokens = _continue_with_any_model(options, ids, padding_mask)
    elif padding_mask is None and _have_unequal_lengths(ids):
        new_tokens = _continue_unequal_prompts(options, ids)
    else:
        new_tokens = Continuation(options, ids, padding_mask).all_tokens()
    if isinstance(new_tokens, np.ndarray):
        return jax.device_put(new_tokens)  # `jnp.asarray` would compile for each new shape
    return new_tokens


def _have_unequal_lengths(prompts: Any) -> bool:
    if not isinstance(prompts, list | tuple):
        return False
    shapes = {np.shape(prompt) for prompt in prompts}
    return len(shapes) > 1


def _continue_with_any_model(
    options: GenerationOptions, ids: Any, padding_mask: ArrayLike | None
) -> TokenArray:
    """Continues prompts with a model that is not a Transformer, and so must not see padding."""
    if padding_mask is not None:
        new_tokens = _continue_with_any_model(options, without_padding(ids, padding_mask), None)
        return new_tokens.reshape(*np.shape(ids)[:-1], new_tokens.shape[-1])
    if not _have_unequal_lengths(ids):
        return PlainLoop(options, ids).all_tokens()
    if any(np.ndim(prompt) != 1 for prompt in ids):
        raise ValueError("Each of several prompts must be a list of token ids.")
    # Each stays a batch, as the user gave it. PlainLoop drops that axis if the model takes none.
    return _continue_one_at_a_time(options, [[prompt] for prompt in ids])


def _continue_unequal_prompts(
    options: GenerationOptions, prompts: Sequence[Sequence[int]]
) -> TokenArray:
    """Continues prompts as one padded batch, or one at a time if padding would change a result."""
    tokens, padding_mask = pad(prompts)
    together = Continuation(options, tokens, padding_mask)
    if together.needs_whole_batch():
        return together.all_tokens()

    # The user's code may expect no batch axis, as `x.at[-1]` does, or one, as `x.at[:, -1]` does.
    first_alone = Continuation(options, prompts[0], None)
    if first_alone.is_changed_by_padding() and first_alone.accepts_prompt_shape():
        return _continue_one_at_a_time(options, prompts)
    if together.is_changed_by_padding():
        batches_of_one = [np.array([prompt]) for prompt in prompts]
        return _continue_one_at_a_time(options, batches_of_one)
    return together.all_tokens()


def _continue_one_at_a_time(options: GenerationOptions, prompts: Sequence[Any]) -> Array:
    """Continues each prompt alone, with a key of its own, and stacks the results."""
    texts = []
    for row, prompt in enumerate(prompts):
        own_options = dataclasses.replace(options, key=jax.random.fold_in(options.key, row))
        texts.append(_job_for(own_options, prompt).all_tokens().ravel())

    # A text that ended early repeats its last token, which is the stop token.
    columns = np.arange(max(len(text) for text in texts))
    return jnp.stack([text[np.minimum(columns, len(text) - 1)] for text in texts])


def _job_for(options: GenerationOptions, ids: Any) -> Continuation | PlainLoop:
    """Returns the job of continuing prompts that have no padding."""
    if find_transformer(options.model) is None:
        return PlainLoop(options, ids)
    return Continuation(options, ids, None)


def stream(
    model: Any,
    tokenizer: Tokenizer,
    prompt: str | list[int],
    max_new_tokens: int = 16,
    temperature: float = 1.0,
    *,
    top_k: int | None = None,
    top_p: float | None = None,
    stop: StopTokens = None,
    end_tokens: StopTokens = None,
    key: Array | None = None,
    context: int | None = None,
    slide: bool = False,
    cache: bool | None = None,
) -> Iterator[str]:
    """Generates the text that follows a prompt, and yields each piece as soon as it is ready.

    The tokens are the same as those of `jt.generate`. To watch the text appear, print each piece
    with `end=""` and `flush=True`.

    Args:
        model: As for `jt.generate`.
        tokenizer: The model's tokenizer.
        prompt: The text to continue. The tokenizer adds any special tokens that the model expects.
            It may also be a list of ids, as `tokenizer.chat` returns, to which nothing is added.
        max_new_tokens: The largest number of tokens to add.
        temperature: As for `jt.generate`.
        top_k: As for `jt.generate`.
        top_p: As for `jt.generate`.
        stop: The id of a token that ends the text, or several such ids.
        end_tokens: As for `jt.generate`.
        key: As for `jt.generate`.
        context: As for `jt.generate`.
        slide: As for `jt.generate`.
        cache: As for `jt.generate`.

    Returns:
        An iterator over the pieces of new text. It leaves out special tokens and the stop token.

    An untrained model with tied weights repeats its last token:

    >>> tokenizer = jt.TextData.from_text("abc" * 9).tokenizer
    >>> list(jt.stream(model, tokenizer, "cab", max_new_tokens=3, temperature=0))
    ['b', 'b', 'b']
    """
    # This function is not a generator itself, so that bad arguments raise an error at once.
    if not hasattr(tokenizer, "decode"):
        raise TypeError("The tokenizer comes second: jt.stream(model, tokenizer, prompt).")
    if isinstance(prompt, list) and not all(isinstance(token, int) for token in prompt):
        raise TypeError(
            "The prompt is one string, or a list of ids as from tokenizer.chat(messages)."
        )
    ids = prompt if isinstance(prompt, list) else encode_prompt(tokenizer, prompt)
    sampler = Sampler.of(temperature, top_k, top_p, stop)
    # A model may have more tokens than its tokenizer can decode, and those must not be drawn. We
    # trust only our own tokenizers here: other libraries leave some tokens out of `vocab_size`.
    if isinstance(tokenizer, CharTokenizer | ByteTokenizer | PretrainedTokenizer):
        sampler = with_fields(sampler, vocab=tokenizer.vocab_size)
    options = GenerationOptions.checked(
        model, max_new_tokens, sampler, key, slide, cache, context=context, end_tokens=end_tokens
    )
    tokens = _tokens_to_show(_job_for(options, ids), options.sampler, special_ids(tokenizer))
    return _decode_as_they_come(tokens, tokenizer, ids)


def _tokens_to_show(
    job: Continuation | PlainLoop, sampler: Sampler, special_tokens: Container[int]
) -> Iterator[int]:
    """Yields the new tokens one at a time, except for special tokens and the stop token."""
    for new_tokens in job.tokens_as_they_come():
        for token in new_tokens:
            if not sampler.ends_text(token) and int(token) not in special_tokens:
                yield int(token)


def _decode_as_they_come(
    tokens: Iterable[int], tokenizer: Tokenizer, prompt: list[int]
) -> Iterator[str]:
    """Yields the text of some tokens, as soon as that text is certain.

    A token may hold only part of a character, so it may have to wait for the next one. A token may
    also lose its leading space if it is decoded alone, so it is decoded with those before it.
    """
    previous = prompt
    waiting: list[int] = []
    text = ""
    for token in tokens:
        waiting.append(token)
        previous_length = len(tokenizer.decode(previous))
        text = tokenizer.decode(previous + waiting)[previous_length:]
        if text and not text.endswith(_INCOMPLETE_CHARACTER):
            yield text
            previous = waiting
            waiting = []
            text = ""
    if text:
        yield text
