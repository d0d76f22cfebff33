"""Drives the compiled steps of generation, with a KV cache wherever that is exact."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtutor.effects import State
from jaxtutor.effects.random import as_key
from jaxtutor.effects.standalone import with_optional_emits, without_side_results
from jaxtutor.generation import decoding, length_sensitive
from jaxtutor.generation.sampler import NAN, Sampler
from jaxtutor.nn.inference import inference
from jaxtutor.nn.stack import unstacked
from jaxtutor.surgery.patching import Patch
from jaxtutor.tracing.compiling import compiled_for
from jaxtutor.transformer.model import require_transformer
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.parameters import parameters
from jaxtutor.tree.select import select
from jaxtutor.tree.sharding import explicit_sharding_of
from jaxtutor.validation import check_count

_STRIDE = 32  # tokens a call. An interrupt waits for the call to end.
# How many lengths of text one program serves, if a layer must see the true length. The first serves
# few, since the text may end early. Compiling many copies of a layer with weights takes memory.
_FIRST_SPAN, _LONGEST_SPAN, _LONGEST_SPAN_WITH_WEIGHTS = 8, 128, 32


@dataclasses.dataclass(frozen=True)
class Settings:
    """All that `generate` was given but for the prompts, once it is checked."""

    model: Any
    wanted: int
    sampler: Sampler
    key: Array
    slide: bool
    cache: bool | None

    @classmethod
    def of(
        cls, model: Any, wanted: int, sampler: Sampler, key: Any, slide: bool, cache: bool | None
    ) -> Self:
        check_count("max_new_tokens", wanted, least=0)
        key = jax.random.key(0) if key is None else as_key(key)
        vocab = require_transformer(model).embedding.shape[-2]
        if outside := [int(token) for token in sampler.stop if not 0 <= token < vocab]:
            raise ValueError(f"The stop token {outside[0]} is outside the vocabulary of {vocab}.")
        model = with_optional_emits(without_side_results(inference(model)))
        return cls(model, wanted, sampler, key, slide, cache)


class Continuation:
    """The new tokens of one prompt or of one batch. Making it checks them, and computes nothing."""

    def __init__(self, settings: Settings, ids: Any, mask: Any) -> None:
        self._settings = settings
        transformer = require_transformer(settings.model)
        self._context = context = transformer.config.context
        wanted = settings.wanted
        slides = settings.slide and np.ndim(ids) > 0 and np.shape(ids)[-1] + wanted - 1 > context
        if slides:
            ids, mask = (it if it is None else _array(it)[..., -context:] for it in (ids, mask))
        self._prompt = _array(transformer._checked(ids))
        self._length = length = self._prompt.shape[-1]
        if mask is not None:
            mask = _array(transformer._real_tokens(self._prompt, mask))
            if not _is_traced(mask) and not mask[..., -1].all():
                raise ValueError("A prompt ends in padding. Pad on the left, as jt.pad does.")
        self._mask = mask
        if length + wanted - 1 > context and not settings.slide:  # the last new token is never read
            raise ValueError(
                f"{length} prompt tokens and {wanted} new ones make {length + wanted}, but the "
                f"model's context is {context}. Ask for fewer, or pass slide=True to let the model "
                "forget the oldest."
            )
        patches = select(settings.model, Patch, allow_empty=True)
        self._model = patches.apply(lambda patch: _anchored(patch, length, slides))
        self._sensitive: list[length_sensitive.SensitiveLayer] = []
        if not settings.cache and length_sensitive.may_be_sensitive(self._model):
            self._model = unstacked(self._model)
            self._sensitive = length_sensitive.sensitive_layers(
                self._model, self._prompt, self._mask
            )

    def is_made_for_a_batch(self) -> bool:
        """Whether a patch has a value for each prompt, padding and all."""
        return any(map(_has_a_batch_axis, self._patches()))

    def notices_padding(self) -> bool:
        """Whether the model may count or mix positions."""
        return bool(self._sensitive) or any(map(_counts_from_the_start, self._patches()))

    def takes_this_shape(self) -> bool:
        """False if the user's code could not be followed on these prompts."""
        return all(it.input_axes is not None or not it.can_be_traced for it in self._sensitive)

    def _patches(self) -> list[Patch]:
        if not select(self._model, Patch, allow_empty=True):  # unstacking would copy the weights
            return []
        return select(unstacked(self._model), Patch, allow_empty=True).get()

    def pieces(self, stride: int = _STRIDE) -> Iterator[Any]:
        """Yields the new tokens a few at a time."""
        wanted, sampler = self._settings.wanted, self._settings.sampler
        if not wanted:
            yield np.zeros((*self._prompt.shape[:-1], 0), np.int32)
        uses_cache = not self._sensitive and self._settings.cache is not False
        # Once the window slides, every position changes.
        with_cache = min(wanted, self._context - self._length + 1) if uses_cache else 0
        cached = self._with_cache(with_cache, stride)
        rerun = compiled_for(self._model, decoding.rerun)
        if not all(layer.can_be_traced for layer in self._sensitive):
            rerun = decoding.rerun
        window, count = self._prompt, 0
        model, size = self._model, 0  # for a rerun: the model, and the longest text that it takes
        while count < wanted and not (count and _has_ended(window, sampler)):
            if count < with_cache:
                piece = next(cached)
            else:
                if window.shape[-1] > size:
                    model, size = self._for_texts_from(window.shape[-1])
                piece = _array(rerun(model, *self._rerun_arguments(window, count, size)))
            yield _unless_nan(piece)
            window = joined([window, piece])[..., -self._context :]
            count += piece.shape[-1]

    def _with_cache(self, wanted: int, stride: int) -> Iterator[Any]:
        length, sampler, key = self._length, self._settings.sampler, self._settings.key
        # A State of the model's own would count the filler too.
        has_state = bool(select(self._model, State, allow_empty=True))
        room = length if has_state else _rounded(length, 32, self._context)
        slots = _rounded(length + wanted - 1, 128, self._context)
        real = np.ones(slots, bool) if self._mask is None else _padded(self._mask, slots, True)
        # In a Stack, each step would copy every layer's cache in and out of the stacked one.
        model = unstacked(self._model)
        if any(map(_is_traced, jax.tree.leaves(model))):  # `grad` can't go back through a loop
            model = select(model, jax.Array).apply(jax.lax.stop_gradient)
        prefill = compiled_for(model, decoding.prefill)
        so_far = prefill(
            model, _padded(self._prompt, room, 0), np.int32(length), real, sampler, key
        )
        yield _array(so_far.tokens)[..., :1]
        is_traced = _is_traced(so_far.tokens)  # then the shape can't depend on where the texts end
        stride = wanted if is_traced else stride
        # The cache is written in place, except that under vmap it may gain an axis.
        decode = compiled_for(model, decoding.decode, donate=() if is_traced else (1,))
        for start in range(1, wanted, stride):
            end = min(start + stride, wanted)
            so_far = decode(model, so_far, np.int32(end), real, sampler, key)
            yield _array(so_far.tokens)[..., start : end if is_traced else int(so_far.made)]

    def _for_texts_from(self, length: int) -> tuple[Any, int]:
        """A model for texts of this length and longer ones, and the size to fill them up to."""
        if not self._sensitive:
            return self._model, _rounded(length, 32, self._context)
        made = length - self._length
        has_weights = bool(parameters(layer.place for layer in self._sensitive))
        longest = _LONGEST_SPAN_WITH_WEIGHTS if has_weights else _LONGEST_SPAN
        span = min(max(4 * made, _FIRST_SPAN), longest, self._settings.wanted - made)
        lengths = range(length, min(length + span, self._context + 1))
        if len(lengths) == 1 or any(layer.input_axes is None for layer in self._sensitive):
            return self._model, length
        return length_sensitive.at_lengths(self._model, self._sensitive, lengths), lengths[-1]

    def _rerun_arguments(self, window: Any, count: int, size: int) -> tuple[Any, ...]:
        real = None
        if self._mask is not None:
            real = _padded(self._mask, self._length + count, True)[..., -self._context :]
            real = _padded(real, size, True)
        numbers = np.int32(window.shape[-1]), np.int32(count)
        return _padded(window, size, 0), real, *numbers, self._settings.sampler, self._settings.key


def _rounded(size: int, least: int, most: int) -> int:
    """The next power of two, so that similar sizes share their compiled code."""
    return min(max(least, 1 << (size - 1).bit_length()), most)


def _anchored(patch: Patch, prompt_length: int, slides: bool) -> Patch:
    patch = with_fields(patch, prompt_length=prompt_length)
    if slides and (patch.has_rows or patch.at_positions or patch.marked is not None):
        raise ValueError("A patch goes by position, so the window can't slide. Ask for fewer.")
    return patch


def _has_a_batch_axis(patch: Patch) -> bool:
    values_are_batched = not callable(patch.patch) and any(
        leaf.ndim > len(patch.names) for leaf in jax.tree.leaves(patch.patch)
    )
    return values_are_batched or (patch.marked is not None and patch.marked.ndim > 1)


def _counts_from_the_start(patch: Patch) -> bool:
    if patch.has_rows or patch.marked is not None:
        return True
    return any(position >= 0 for position in patch.at_positions or ())


def _has_ended(tokens: Any, sampler: Sampler) -> bool:
    return not _is_traced(tokens) and bool(sampler.ends(tokens[..., -1]).all())


def _unless_nan(tokens: Any) -> Any:
    if not _is_traced(tokens) and (tokens == NAN).any():
        raise FloatingPointError(
            "The model's logits are NaN. jt.find_nan(model, ids) finds the layer."
        )
    return tokens


def _is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def _array(value: Any) -> Any:
    """A NumPy array if it can be one, since JAX would compile each slice of a new length."""
    stays = any(_is_traced(leaf) or explicit_sharding_of(leaf) for leaf in jax.tree.leaves(value))
    return jnp.asarray(value) if stays else np.array(value)


def joined(arrays: list[Any]) -> Any:
    on_host = all(isinstance(array, np.ndarray) for array in arrays)
    return (np if on_host else jnp).concatenate(arrays, axis=-1)


def _padded(array: Any, length: int, value: Any) -> Any:
    widths = [(0, 0)] * (array.ndim - 1) + [(0, length - array.shape[-1])]
    return (np if isinstance(array, np.ndarray) else jnp).pad(array, widths, constant_values=value)
