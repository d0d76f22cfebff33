"""Lets a model write a little while it trains."""

import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxtutor.data.text import TaskData, TextData
from jaxtutor.data.tokenizers import special_tokens
from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.nn.inference import inference
from jaxtutor.tracing.compiling import Retraced

_LENGTH = 64
_SHARE = 0.005  # of the run's time


class Writer:
    """Reruns one short window for each token. That compiles quickly, and suits any causal model."""

    def __init__(self, data: TextData, window: int, can_shorten: bool) -> None:
        self._data, self._ready_at = data, 0.0
        if isinstance(data, TaskData):
            self._count, self._temperature = data.width - data.question_width - 1, 0.0
        else:
            self._count, self._temperature = _LENGTH, 0.7
            window = min(window, _LENGTH) if can_shorten else window
        prompt = data.prompt[-window:]
        self.prompt = data.tokenizer.decode(prompt)
        # The model goes on with this text, so it gets the tokens that start one, but no end.
        start = special_tokens(data.tokenizer, self.prompt).missing_from(prompt).before
        self._prompt, self._window = (start + prompt)[-window:], window
        self._filled = Retraced(_filled)

    def is_due(self) -> bool:
        return time.monotonic() >= self._ready_at

    def write(self, model: Any) -> str:
        start = time.monotonic()
        text = np.zeros(max(len(self._prompt) + self._count, self._window), np.int32)
        text[: len(self._prompt)] = self._prompt
        span = np.array([len(self._prompt), len(self._prompt) + self._count])
        sizes = self._window, self._data.vocab_size
        text = np.asarray(self._filled(model, text, span, self._temperature, *sizes))
        took = time.monotonic() - start if self._ready_at else 0  # the first is mostly compiling
        self._ready_at = time.monotonic() + max(took / _SHARE, 3)
        return self._data.tokenizer.decode(text[slice(*span)])


def _filled(
    model: Any, text: Int[Array, " seq"], span: Any, temperature: float, window: int, vocab: int
) -> Int[Array, " seq"]:
    def add_token(index: Array, text: Array) -> Array:
        start = jnp.maximum(index - window, 0)
        model_key, key = jax.random.split(jax.random.key(index))
        writer = with_effects_handled(inference(model), model_key)
        logits = writer(jax.lax.dynamic_slice_in_dim(text, start, window)[None])
        noise = temperature * jax.random.gumbel(key, (vocab,))
        token = (logits[0, index - start - 1, :vocab] + noise).argmax()
        return text.at[index].set(token.astype(text.dtype))

    return jax.lax.fori_loop(span[0], span[1], add_token, text)
