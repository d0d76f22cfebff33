"""Checks the arguments of `jt.generate` and `jt.stream`, and holds them in one object."""

import dataclasses
from typing import Any, Self

import jax
from jaxtyping import Array

from jaxtutor.effects.random import as_key
from jaxtutor.effects.standalone import with_optional_emits, without_side_results
from jaxtutor.generation.sampler import Sampler
from jaxtutor.nn.inference import inference
from jaxtutor.transformer.model import require_transformer
from jaxtutor.validation import check_count


@dataclasses.dataclass(frozen=True)
class GenerationOptions:
    """All the arguments of `jt.generate` except for the prompts.

    Attributes:
        model: The model, with dropout off. It returns only its logits.
        max_new_tokens: The largest number of tokens to add.
        sampler: The rules for choosing each token.
        key: The random key for the sampler and for the model.
        slide: Whether the model may forget the oldest tokens when the text outgrows its context.
        cache: Whether to use a KV cache. None uses one if that changes no result.
    """

    model: Any
    max_new_tokens: int
    sampler: Sampler
    key: Array
    slide: bool
    cache: bool | None

    @classmethod
    def checked(
        cls,
        model: Any,
        max_new_tokens: int,
        sampler: Sampler,
        key: Array | None,
        slide: bool,
        cache: bool | None,
    ) -> Self:
        """Checks the user's arguments, and prepares the model for generating."""
        check_count("max_new_tokens", max_new_tokens, least=0)
        key = jax.random.key(0) if key is None else as_key(key)
        vocab = require_transformer(model).embedding.shape[-2]
        for token in sampler.stop:
            if not 0 <= token < vocab:
                raise ValueError(f"The stop token {token} is outside the vocabulary of {vocab}.")

        model = inference(model)
        model = without_side_results(model)
        model = with_optional_emits(model)
        return cls(model, max_new_tokens, sampler, key, slide, cache)
