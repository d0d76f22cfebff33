"""Checks that a model, its data and its loss fit together, and finds the batches for each use."""

import functools
import itertools
import operator
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxtutor.data import batches
from jaxtutor.data.text import TextData
from jaxtutor.data.tokenizers import MOST_SPARE_TOKENS, CharTokenizer, same_vocabulary
from jaxtutor.effects.standalone import with_effects_handled, without_side_results
from jaxtutor.nn.inference import inference
from jaxtutor.training.objective import LossFunction, next_token_loss
from jaxtutor.transformer.model import find_transformer, only_logits
from jaxtutor.tree.walk import type_name
from jaxtutor.validation import check_count

_QUICK = 8  # batches, for the evaluations along the way
_MOST_TARGETS = 2**18  # for the one at the end
_ENDLESS = 10**12  # batches. grain gives a length to a dataset that repeats for ever.

HeldOut = Callable[[bool], Iterable[Any]]
"""Takes whether a few batches will do."""


class Sources:
    """Turns what `train` and `evaluate` are given as data into batches that suit the loss."""

    def __init__(
        self, model: Any, loss: LossFunction | None, size: int, context: int | None
    ) -> None:
        check_count("batch", size)
        if context is not None:
            check_count("context", context)
        if not (loss is None or callable(loss)):
            raise TypeError(f"loss is a function of (model, batch), not {loss!r}.")
        if loss is None and not callable(model):
            hint = " load_pretrained returns (model, tokenizer)." * isinstance(model, tuple)
            raise TypeError(f"A {type_name(model)} can't be called, so it needs a loss=.{hint}")
        self.loss = next_token_loss if loss is None else loss
        self._model, self._transformer = model, find_transformer(model)
        self._size, self._context = int(size), context
        self._prepare: Callable[[Any], Any] = batches.as_arrays
        if loss is None:
            vocab = self._transformer.embedding.shape[0] if self._transformer else None
            self._prepare = functools.partial(batches.as_tokens, vocab=vocab)

    def training(self, data: Any, seed: int) -> batches.Text | batches.Batches:
        if isinstance(data, TextData):
            return batches.Text(data, self._size, self._context_for(data), seed)
        return batches.Batches(data, self._prepare)

    def held_out(self, data: Any, name: str, most: int | None = _MOST_TARGETS) -> HeldOut:
        if isinstance(data, TextData):
            context = self._context_for(data)
            few = _QUICK * self._size * context
            return lambda quickly: data.held_out(self._size, context, few if quickly else most)
        batches.check_iterable(data, name)
        if isinstance(data, Iterator) and most is not None:
            raise TypeError(
                f"{name} is read at each evaluation, but a {type_name(data)} can be read only "
                "once. Pass a list of batches, or a dataset."
            )
        if operator.length_hint(data) > _ENDLESS:
            raise ValueError(f"{name} never ends, so it can't be scored. Leave out its repeat().")
        return lambda quickly: map(
            self._prepare, itertools.islice(data, _QUICK if quickly else None)
        )

    def _context_for(self, data: TextData) -> int:
        if self._transformer is None and self._context is None:
            raise TypeError(
                f"A {type_name(self._model)} does not say how many tokens it reads at once. "
                "Pass context=, as in context=64."
            )
        if self._transformer is not None:
            _check_vocabulary(self._transformer.embedding.shape[0], data)
            return int(self._context or self._transformer.config.context)
        context = int(self._context or 0)
        if self.loss is next_token_loss:
            alone = without_side_results(inference(self._model))
            model = with_effects_handled(alone, jax.random.key(0))
            tokens = np.zeros((self._size, context), np.int32)
            logits = jax.eval_shape(lambda tokens: only_logits(model(tokens)), tokens)
            if logits.shape[:-1] == tokens.shape:
                _check_vocabulary(logits.shape[-1], data)
        return context


def check_same_vocabulary(data: Any, validation: Any) -> None:
    are_texts = isinstance(data, TextData) and isinstance(validation, TextData)
    if are_texts and not same_vocabulary(data.tokenizer, validation.tokenizer):
        raise ValueError(
            "The validation text has another vocabulary than the training text, so its ids mean "
            "other tokens. Build it with tokenizer=data.tokenizer."
        )


def _check_vocabulary(vocab: int, data: TextData) -> None:
    # A vocabulary may be padded to a round size. A far larger one is some other tokenizer's.
    if not 0 <= vocab - data.vocab_size <= MOST_SPARE_TOKENS:
        raise ValueError(
            f"The data has a vocabulary of {data.vocab_size}, and the model has {vocab}. Build the "
            "model with vocab=data.vocab_size, or pass the model's own tokenizer= to TextData."
        )
    if vocab != data.vocab_size and isinstance(data.tokenizer, CharTokenizer):
        warnings.warn(
            f"The data has {data.vocab_size} characters, and the model has {vocab}. If the model "
            "learned from another text, its ids mean other characters: pass that tokenizer=.",
            stacklevel=5,
        )
