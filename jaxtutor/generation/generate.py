"""Continues a prompt, as token ids or as a stream of text."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxtutor.data.tokenizers import (
    ByteTokenizer,
    CharTokenizer,
    PretrainedTokenizer,
    Tokenizer,
    encode_prompt,
    special_ids,
)
from jaxtutor.generation.continuation import Continuation, Settings, joined
from jaxtutor.generation.sampler import Sampler
from jaxtutor.transformer.model import pad
from jaxtutor.tree.node import with_fields

Stop = int | Iterable[int] | None


def generate(
    model: Any,
    ids: Any,
    max_new_tokens: int = 16,
    temperature: float = 1.0,
    *,
    top_k: int | None = None,
    top_p: float | None = None,
    stop: Stop = None,
    key: Array | None = None,
    padding_mask: Any = None,
    slide: bool = False,
    cache: bool | None = None,
) -> Int[Array, "*batch new"]:
    """The tokens that follow a prompt, or each of a list of prompts. Dropout is off.

    At temperature 0 each token is the likeliest one. Otherwise it is drawn with `key`, which
    defaults to `jax.random.key(0)`, from the `top_k` likeliest and then from the fewest of those
    that hold `top_p` of the probability. A text ends with any of the tokens in `stop`, and repeats
    that token until the rest of its batch has ended too.

    Going past the model's context is an error, unless `slide` is set: then the model sees only the
    latest tokens that fit.

    A KV cache shows the layers one new token at a time, which would change what an edit such as
    "zero position 0" does. So your own layers and functions are examined first. If one is not known
    to treat all positions alike, the model is rerun on the whole text for each token, which is
    slower. `cache=True` or `cache=False` decides for you.

    >>> jt.generate(model, [[3, 1, 4], [1, 5]], max_new_tokens=5, temperature=0).shape
    (2, 5)
    """
    sampler = Sampler.of(temperature, top_k, top_p, stop)
    settings = Settings.of(model, max_new_tokens, sampler, key, slide, cache)
    if padding_mask is None and _is_ragged(ids):
        new = _for_unequal_prompts(settings, ids)
    else:
        new = joined(list(Continuation(settings, ids, padding_mask).pieces()))
    return jax.device_put(new) if isinstance(new, np.ndarray) else new  # asarray would compile


def _is_ragged(ids: Any) -> bool:
    return isinstance(ids, list | tuple) and len({np.shape(row) for row in ids}) > 1


def _for_unequal_prompts(settings: Settings, prompts: Any) -> Any:
    """Pads them into one batch, unless the model would notice the padding."""
    together = Continuation(settings, *pad(prompts))
    if together.is_made_for_a_batch():
        return joined(list(together.pieces()))
    # A hook may be written for one prompt, as `x.at[-1]` is, or for a batch, as `x.at[:, -1]` is.
    first = Continuation(settings, prompts[0], None)
    is_for_one = first.notices_padding() and first.takes_this_shape()
    if not (is_for_one or together.notices_padding()):
        return joined(list(together.pieces()))
    texts = []
    for row, prompt in enumerate(prompts):
        alone = dataclasses.replace(settings, key=jax.random.fold_in(settings.key, row))
        ids = prompt if is_for_one else np.array([prompt])
        texts.append(joined(list(Continuation(alone, ids, None).pieces())).ravel())
    longest = max(len(text) for text in texts)
    # A text that ended early repeats its stop token.
    return jnp.stack([text[np.minimum(np.arange(longest), len(text) - 1)] for text in texts])


def stream(
    model: Any,
    tokenizer: Tokenizer,
    prompt: str,
    max_new_tokens: int = 16,
    temperature: float = 1.0,
    *,
    top_k: int | None = None,
    top_p: float | None = None,
    stop: Stop = None,
    key: Array | None = None,
    slide: bool = False,
    cache: bool | None = None,
) -> Iterator[str]:
    """The text of what `generate` gives, piece by piece as it is made.

    The prompt gets the tokenizer's own special tokens. Those and the stop token are not yielded.

    To watch it come, print each piece with `end=""` and `flush=True`. An untrained model with tied
    weights repeats its last token:

    >>> tokenizer = jt.TextData.from_text("abc" * 9).tokenizer
    >>> [*jt.stream(model, tokenizer, "cab", max_new_tokens=3, temperature=0)]
    ['b', 'b', 'b']
    """
    if not hasattr(tokenizer, "decode"):
        raise TypeError("The tokenizer comes second: jt.stream(model, tokenizer, prompt).")
    ids = encode_prompt(tokenizer, prompt)
    sampler = Sampler.of(temperature, top_k, top_p, stop)
    # A model may have spare tokens. Other libraries' tokenizers leave some out of their size.
    if isinstance(tokenizer, CharTokenizer | ByteTokenizer | PretrainedTokenizer):
        sampler = with_fields(sampler, vocab=tokenizer.vocab_size)
    settings = Settings.of(model, max_new_tokens, sampler, key, slide, cache)
    pieces = Continuation(settings, ids, None).pieces(stride=1)
    tokens = (int(token) for piece in pieces for token in piece if not sampler.ends(token))
    marks = special_ids(tokenizer)
    return _as_text((token for token in tokens if token not in marks), tokenizer, ids)


def _as_text(tokens: Iterable[int], tokenizer: Tokenizer, before: list[int]) -> Iterator[str]:
    """A token may hold part of a character, and may lose its space if it is decoded alone."""
    waiting: list[int] = []
    text = ""
    for token in tokens:
        waiting.append(token)
        text = tokenizer.decode(before + waiting)[len(tokenizer.decode(before)) :]
        if text and not text.endswith("\ufffd"):
            yield text
            before, waiting, text = waiting, [], ""
    if text:
        yield text
