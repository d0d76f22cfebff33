"""Turns the data that `jt.train` and `jt.evaluate` are given into batches that suit the model."""

import functools
import itertools
import operator
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtutor.data.batch_format import as_arrays, as_tokens, check_iterable
from jaxtutor.data.batches import IterableBatches, TextBatches, TrainingBatches
from jaxtutor.data.special_tokens import only_unused_special_ids_from
from jaxtutor.data.text import ChatData, TextData
from jaxtutor.data.tokenizers import MAX_UNUSED_IDS, CharTokenizer, same_vocabulary
from jaxtutor.effects.standalone import with_effects_handled, without_side_results
from jaxtutor.nn.inference import inference
from jaxtutor.training.objective import LossFunction, next_token_loss
from jaxtutor.transformer.model import find_transformer, only_logits
from jaxtutor.tree.walk import type_name
from jaxtutor.validation import check_count

_BATCHES_IN_QUICK_EVALUATION = 8
_MOST_TARGETS_IN_LAST_EVALUATION = 2**18
# grain gives a huge length to a dataset that repeats for ever.
_MOST_BATCHES_IN_FINITE_DATA = 10**12


class HeldOutData(NamedTuple):
    """Two functions that each start reading the held-out batches from the beginning."""

    few_batches: Callable[[], Iterable[Any]]  # for the quick evaluations during a run
    all_batches: Callable[[], Iterable[Any]]  # for the evaluation at the end


class BatchMaker:
    """Checks that a model, its loss and some data fit together, and makes batches of the data.

    Attributes:
        loss: The user's loss function, or else the default one.
    """

    def __init__(
        self, model: Any, loss: LossFunction | None, batch_size: int, context: int | None
    ) -> None:
        check_count("batch", batch_size)
        if context is not None:
            check_count("context", context)
        _check_loss_can_run(model, loss)
        self.loss = next_token_loss if loss is None else loss
        self._model = model
        self._transformer = find_transformer(model)
        self._batch_size = int(batch_size)
        self._context = context
        self._prepare: Callable[[Any], Any] = as_arrays
        if loss is None:
            vocab = self._transformer.embedding.shape[0] if self._transformer else None
            self._prepare = functools.partial(as_tokens, vocab=vocab)

    def for_training(self, data: Any, seed: int) -> TrainingBatches:
        """Returns the batches to train on, from a `TextData` or from any iterable of batches."""
        if isinstance(data, TextData):
            return TextBatches(data, self._batch_size, self._checked_context(data), seed)
        return IterableBatches(data, self._prepare)

    def for_evaluation(self, data: Any, name: str, is_read_once: bool = False) -> HeldOutData:
        """Returns the batches to evaluate on.

        Args:
            data: A `TextData`, or any iterable of batches.
            name: The name of the user's argument, for error messages.
            is_read_once: True for `jt.evaluate`, which can take a generator, and which scores all
                of a text's held-out part however long that is.
        """
        if isinstance(data, TextData):
            context = self._checked_context(data)
            per_row = data.chats.held_out.targets_per_row if isinstance(data, ChatData) else context
            few_targets = _BATCHES_IN_QUICK_EVALUATION * self._batch_size * per_row
            most_targets = None if is_read_once else _MOST_TARGETS_IN_LAST_EVALUATION
            return HeldOutData(
                few_batches=lambda: data.held_out(self._batch_size, context, few_targets),
                all_batches=lambda: data.held_out(self._batch_size, context, most_targets),
            )

        check_iterable(data, name)
        if isinstance(data, Iterator) and not is_read_once:
            raise TypeError(
                f"{name} is read at each evaluation, but a {type_name(data)} can be read only "
                "once. Pass a list of batches, or a dataset."
            )
        if operator.length_hint(data) > _MOST_BATCHES_IN_FINITE_DATA:
            raise ValueError(f"{name} never ends, so it can't be scored. Leave out its repeat().")

        def all_batches() -> Iterator[Any]:
            return map(self._prepare, data)

        def few_batches() -> Iterator[Any]:
            return itertools.islice(all_batches(), _BATCHES_IN_QUICK_EVALUATION)

        return HeldOutData(few_batches, all_batches)

    def _checked_context(self, data: TextData) -> int:
        """Checks that the model has a text's vocabulary, and returns the length of a window."""
        if self._transformer is not None:
            _check_vocabulary(self._transformer.embedding.shape[0], data)
            return int(self._context or self._transformer.config.context)
        if self._context is None:
            raise TypeError(
                f"A {type_name(self._model)} does not say how many tokens it reads at once. "
                "Pass context=, as in context=64."
            )
        context = int(self._context)
        if self.loss is next_token_loss:
            tokens = np.zeros((self._batch_size, context), np.int32)
            logits_shape = _shape_of_logits(self._model, tokens)
            if logits_shape[:-1] == tokens.shape:  # the loss explains any other shape
                _check_vocabulary(logits_shape[-1], data)
        return context


def check_same_vocabulary(data: object, validation: object) -> None:
    """Refuses a validation text whose token ids mean other tokens than the training text's."""
    if not (isinstance(data, TextData) and isinstance(validation, TextData)):
        return
    if not same_vocabulary(data.tokenizer, validation.tokenizer):
        raise ValueError(
            "The validation text has another vocabulary than the training text, so its ids mean "
            "other tokens. Build it with tokenizer=data.tokenizer."
        )


def _check_loss_can_run(model: Any, loss: LossFunction | None) -> None:
    if loss is not None and not callable(loss):
        raise TypeError(f"loss is a function of (model, batch), not {loss!r}.")
    if loss is None and not callable(model):
        hint = " load_pretrained returns (model, tokenizer)." if isinstance(model, tuple) else ""
        raise TypeError(f"A {type_name(model)} can't be called, so it needs a loss=.{hint}")


def _shape_of_logits(model: Any, tokens: np.ndarray) -> tuple[int, ...]:
    runnable = with_effects_handled(without_side_results(inference(model)), jax.random.key(0))
    return jax.eval_shape(lambda tokens: only_logits(runnable(tokens)), tokens).shape


def _check_vocabulary(vocab: int, data: TextData) -> None:
    if only_unused_special_ids_from(vocab, data.tokenizer, [data.train, data.validation]):
        return
    # A vocabulary may be padded to a round size. A far larger one belongs to another tokenizer.
    if not 0 <= vocab - data.vocab_size <= MAX_UNUSED_IDS:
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
