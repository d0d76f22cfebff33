"""Checks the arguments of `jt.generate` and `jt.stream`, and holds them in one object."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Array

from jaxtutor.effects.random import as_key
from jaxtutor.effects.standalone import with_optional_emits, without_side_results
from jaxtutor.generation.sampler import Sampler, StopTokens, checked_token_ids
from jaxtutor.generation.token_arrays import TokenArray
from jaxtutor.nn.inference import inference
from jaxtutor.transformer.model import Transformer, find_transformer
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.walk import type_name
from jaxtutor.validation import check_count


@dataclasses.dataclass(frozen=True)
class GenerationOptions:
    """All the arguments of `jt.generate` except for the prompts.

    Attributes:
        model: The model, with dropout off. It returns only its logits.
        max_new_tokens: The largest number of tokens to add.
        sampler: The rules for choosing each token. Its stop tokens include the end tokens.
        key: The random key for the sampler and for the model.
        slide: Whether the model may forget the oldest tokens when the text outgrows its context.
        cache: Whether to use a KV cache. None uses one if that changes no result.
        context: The largest number of tokens that the model reads at once, or None for no limit.
        named_stop_tokens: The stop tokens and end tokens that the user gave.
    """

    model: Any
    max_new_tokens: int
    sampler: Sampler
    key: Array
    slide: bool
    cache: bool | None
    context: int | None
    named_stop_tokens: tuple[int, ...]

    @classmethod
    def checked(
        cls,
        model: Any,
        max_new_tokens: int,
        sampler: Sampler,
        key: Array | None,
        slide: bool,
        cache: bool | None,
        *,
        context: int | None = None,
        end_tokens: StopTokens = None,
    ) -> Self:
        """Checks the user's arguments, and prepares the model for generating."""
        check_count("max_new_tokens", max_new_tokens, least=0)
        key = jax.random.key(0) if key is None else as_key(key)
        transformer = find_transformer(model)
        context = _checked_context(context, transformer)
        if transformer is None:
            _check_other_model(model, slide, cache, context)

        named = (*sampler.stop.tolist(), *checked_token_ids("end_tokens", end_tokens).tolist())
        stop_tokens = named
        if end_tokens is None and transformer is not None:
            stop_tokens += transformer.config.end_tokens
        sampler = with_fields(sampler, stop=np.array(stop_tokens, np.int32))

        model = inference(model)
        model = without_side_results(model)
        model = with_optional_emits(model)
        return cls(model, max_new_tokens, sampler, key, slide, cache, context, named)

    def check_stop_tokens(self, vocab: int) -> None:
        """Raises a ValueError if the user gave a stop token that the model can never choose."""
        for token in self.named_stop_tokens:
            if not 0 <= token < vocab:
                raise ValueError(f"The stop token {token} is outside the vocabulary of {vocab}.")

    def fits(self, prompt_length: int) -> bool:
        """Returns whether a prompt of this length and all the new tokens fit in the context."""
        tokens_read = prompt_length + self.max_new_tokens - 1  # the last is never read
        return self.context is None or tokens_read <= self.context

    def check_fits(self, prompt_length: int) -> None:
        """Raises a ValueError if the text would outgrow the context, and may not slide."""
        if self.slide or self.fits(prompt_length):
            return
        raise ValueError(
            f"{prompt_length} prompt tokens and {self.max_new_tokens} new ones make "
            f"{prompt_length + self.max_new_tokens}, but the model's context is {self.context}. "
            "Ask for fewer, or pass slide=True to let the model forget the oldest."
        )

    def latest_that_fit(self, tokens: TokenArray) -> TokenArray:
        """Drops the oldest positions of tokens or of a mask, if the context can't hold them all."""
        return tokens if self.context is None else tokens[..., -self.context :]


def _checked_context(context: int | None, transformer: Transformer | None) -> int | None:
    """Returns the user's context, or else the model's own if it has one."""
    if context is None:
        return None if transformer is None else transformer.config.context
    check_count("context", context)
    if transformer is not None and context > transformer.config.context:
        raise ValueError(
            f"context is {context}, but the model reads at most {transformer.config.context} "
            "tokens at once."
        )
    return int(context)


def _check_other_model(model: Any, slide: bool, cache: bool | None, context: int | None) -> None:
    """Raises an error if a model that is not a Transformer can't generate with these arguments."""
    if not callable(model):
        is_pair = isinstance(model, tuple)
        hint = " load_pretrained returns (model, tokenizer)." if is_pair else ""
        raise TypeError(f"Expected a model to call, but got a {type_name(model)}.{hint}")
    if cache:
        raise ValueError(
            f"Only a jt.Transformer has a KV cache, and this is a {type_name(model)}. "
            "Leave out cache=True."
        )
    if slide and context is None:
        raise ValueError(
            "slide=True needs context=, the number of tokens that this model reads at once."
        )
