"""Makes a language model write short samples of text while it trains, for the live view."""

import itertools
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxtutor.data.special_tokens import special_ids, special_tokens
from jaxtutor.data.text import ChatData, TaskData, TextData
from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.generation.sampler import NAN_TOKEN, Sampler
from jaxtutor.nn.inference import inference
from jaxtutor.tracing.compiling import Retraced
from jaxtutor.tree.node import with_fields

_SAMPLE_TOKENS = 64
_TEMPERATURE = 0.7
_SHARE_OF_RUN_TIME = 0.005  # the most that writing samples may take
_LEAST_SECONDS_BETWEEN_SAMPLES = 3


class SampleWriter:
    """Has a model continue the same prompt again and again, as it learns.

    It runs the model on a whole window for each token, and uses no KV cache. That compiles quickly,
    and it works for any causal model.

    Attributes:
        prompt: The text that every sample continues.
    """

    def __init__(self, data: TextData, window: int, can_shorten: bool) -> None:
        """Prepares the prompt and the sampler.

        Args:
            data: The training text, which supplies the prompt and the tokenizer.
            window: How many tokens the model reads at once in training.
            can_shorten: Whether the model can also read fewer tokens, which is quicker.
        """
        self._end_tokens: set[int] = set()
        if isinstance(data, TaskData):  # the model gives its likeliest answer to a question
            self._token_count = data.width - data.question_width - 1
            temperature = 0.0
        elif isinstance(data, ChatData):  # the model sees the whole prompt, and gives one reply
            window = min(len(data.prompt) + _SAMPLE_TOKENS, data.chats.longest - 1)
            self._token_count = min(_SAMPLE_TOKENS, window + 1 - len(data.prompt))
            self._end_tokens = special_ids(data.tokenizer)
            temperature = 0.0
        else:
            self._token_count = _SAMPLE_TOKENS
            temperature = _TEMPERATURE
            if can_shorten:
                window = min(window, _SAMPLE_TOKENS)
        sampler = Sampler.of(temperature, top_k=None, top_p=None, stop=None)
        self._sampler = with_fields(sampler, vocab=data.vocab_size)

        prompt_ids = data.prompt[-window:]
        self.prompt = data.tokenizer.decode(prompt_ids)
        # The model will go on with this text, so it gets the tokens that start a text, but no end.
        start_ids = special_tokens(data.tokenizer, self.prompt).missing_from(prompt_ids).before
        if isinstance(data, ChatData):  # its template has written them, if the model expects any
            start_ids = []
        self._prompt_ids = (start_ids + prompt_ids)[-window:]

        self._window = window
        self._tokenizer = data.tokenizer
        self._fill_in = Retraced(_fill_in)
        self._next_sample_time: float | None = None

    def is_due(self) -> bool:
        """Returns whether enough time has passed since the last sample."""
        return self._next_sample_time is None or time.monotonic() >= self._next_sample_time

    def write(self, model: Any) -> str:
        """Returns the text that a model writes after the prompt."""
        start_time = time.monotonic()
        first = len(self._prompt_ids)
        end = first + self._token_count
        ids = np.zeros(max(end, self._window), np.int32)
        ids[:first] = self._prompt_ids
        span = np.array([first, end])
        ids = np.asarray(self._fill_in(model, ids, span, self._sampler, self._window))

        wait: float = _LEAST_SECONDS_BETWEEN_SAMPLES
        if self._next_sample_time is not None:  # the first sample's time was mostly compiling
            wait = max(wait, (time.monotonic() - start_time) / _SHARE_OF_RUN_TIME)
        self._next_sample_time = time.monotonic() + wait
        written = itertools.takewhile(lambda token: token not in self._end_tokens, ids[first:end])
        return self._tokenizer.decode(list(written))


def _fill_in(
    model: Any, ids: Int[Array, " seq"], span: Int[Array, " 2"], sampler: Sampler, window: int
) -> Int[Array, " seq"]:
    """Writes the tokens from position `span[0]` up to `span[1]`, one after another."""

    def write_token(position: Array, ids: Array) -> Array:
        model_key, sampler_key = jax.random.split(jax.random.key(position))
        runnable = with_effects_handled(inference(model), model_key)
        start = jnp.maximum(position - window, 0)
        inputs = jax.lax.dynamic_slice_in_dim(ids, start, window)  # [window]
        logits = runnable(inputs[None])  # [1, window, vocab]
        token = sampler.pick(logits[0, position - start - 1], sampler_key)
        token = jnp.where(token == NAN_TOKEN, 0, token)  # the id must be one that can be decoded
        return ids.at[position].set(token.astype(ids.dtype))

    return jax.lax.fori_loop(span[0], span[1], write_token, ids)
