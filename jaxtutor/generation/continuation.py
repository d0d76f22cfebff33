"""Runs the loop of generation for a Transformer, and decides whether to use a KV cache."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxtutor.effects import State
from jaxtutor.generation import decoding
from jaxtutor.generation.filler import with_filler_hidden
from jaxtutor.generation.length_sensitive import SensitiveLayer, may_be_sensitive, sensitive_layers
from jaxtutor.generation.options import GenerationOptions
from jaxtutor.generation.patches import (
    has_patch_counted_from_start,
    has_patch_for_each_prompt,
    has_patch_with_batch_axis,
    with_patches_tied_to_prompt,
)
from jaxtutor.generation.sampler import check_for_nan
from jaxtutor.generation.token_arrays import (
    TokenArray,
    extend_to,
    join_tokens,
    to_numpy_if_possible,
)
from jaxtutor.nn.stack import unstacked
from jaxtutor.tracing.compiling import compiled_for
from jaxtutor.transformer.input_checks import checked_padding_mask
from jaxtutor.transformer.model import Transformer, require_transformer
from jaxtutor.tree.arrays import is_tracer
from jaxtutor.tree.parameters import parameters
from jaxtutor.tree.select import select

# How many tokens one compiled call adds. An interrupt has to wait until the call ends.
_TOKENS_PER_CALL = 32

# A stream's calls last about this long. Each call has a fixed cost, which would slow down a fast
# model if it were paid for every token.
_SECONDS_PER_STREAMED_CALL = 0.08

# Lengths are rounded up to a power of two, and to at least these, so that they share compiled code.
_SHORTEST_TEXT = 32
_SMALLEST_CACHE = 128

# With a length-sensitive layer, a compiled program holds a copy of that layer for each length of
# text that it serves. The first program serves few lengths, because the text may end early. Later
# ones serve more, but compiling many copies of a layer with weights takes a lot of memory.
_FEWEST_LENGTHS = 8
_LENGTHS_PER_TOKEN_SO_FAR = 4
_MOST_LENGTHS = 128
_MOST_LENGTHS_WITH_WEIGHTS = 32


class Continuation:
    """The job of continuing one prompt, or one batch of prompts, with a `jt.Transformer`.

    The constructor checks the prompts and examines the model. No token is computed until
    `all_tokens` or `tokens_as_they_come` is used.

    Args:
        options: The model, and all other arguments of `jt.generate`.
        ids: The user's token ids, `[..., seq]`.
        padding_mask: The user's padding mask for them, or None.
    """

    def __init__(
        self, options: GenerationOptions, ids: ArrayLike, padding_mask: ArrayLike | None
    ) -> None:
        transformer = require_transformer(options.model)
        self._options = options
        self._context = options.context or transformer.config.context
        options.check_stop_tokens(vocab=transformer.embedding.shape[-2])

        will_slide = options.slide and np.ndim(ids) > 0 and not options.fits(np.shape(ids)[-1])
        if will_slide:
            ids = self._options.latest_that_fit(to_numpy_if_possible(ids))
            if padding_mask is not None:
                padding_mask = self._options.latest_that_fit(to_numpy_if_possible(padding_mask))
        self._prompt = to_numpy_if_possible(transformer._checked_tokens(ids))
        self._prompt_length = self._prompt.shape[-1]
        self._padding_mask = _checked_left_padding(transformer, padding_mask, self._prompt)
        options.check_fits(self._prompt_length)

        self._model = with_patches_tied_to_prompt(options.model, self._prompt_length, will_slide)
        self._sensitive_layers: list[SensitiveLayer] = []
        if not options.cache and may_be_sensitive(self._model):
            self._model = unstacked(self._model)
            self._sensitive_layers = sensitive_layers(self._model, self._prompt, self._padding_mask)

    def needs_whole_batch(self) -> bool:
        """Returns whether the prompts must run together, because a patch was made for the batch."""
        return has_patch_for_each_prompt(self._model, bool(self._sensitive_layers))

    def is_changed_by_padding(self) -> bool:
        """Returns whether padding could change the result, as it does if a layer counts tokens."""
        return bool(self._sensitive_layers) or has_patch_counted_from_start(self._model)

    def accepts_prompt_shape(self) -> bool:
        """Returns whether the edits and the user's layers seem to be for prompts with these axes.

        It is false if such a layer can be traced, but its axes of positions could not be found.
        """
        if self._prompt.ndim == 1 and has_patch_with_batch_axis(self._model):
            return False
        traceable = [layer for layer in self._sensitive_layers if layer.can_be_traced]
        return all(layer.axes is not None for layer in traceable)

    def all_tokens(self) -> TokenArray:
        """Generates all the new tokens, and returns them as `[..., new]`."""
        return join_tokens(list(self.tokens_as_they_come(_TOKENS_PER_CALL)))

    def tokens_as_they_come(self, tokens_per_call: int | None = None) -> Iterator[TokenArray]:
        """Yields the new tokens in arrays of `[..., new]`, each with at most `tokens_per_call`.

        With None, each array holds the tokens that take about a twelfth of a second, or one token.
        """
        if self._options.max_new_tokens == 0:
            yield np.zeros((*self._prompt.shape[:-1], 0), np.int32)
            return

        text = self._prompt
        token_count = 0
        for new_tokens in self._tokens_with_cache(tokens_per_call):
            check_for_nan(new_tokens)
            yield new_tokens
            text = self._options.latest_that_fit(join_tokens([text, new_tokens]))
            token_count += new_tokens.shape[-1]
            if self._options.sampler.all_have_ended(text):
                return
        if token_count < self._options.max_new_tokens:
            yield from self._tokens_without_cache(text, token_count)

    def _tokens_with_cache(self, tokens_per_call: int | None) -> Iterator[TokenArray]:
        """Yields those of the new tokens that can be made with a KV cache, which may be none."""
        if self._sensitive_layers or self._options.cache is False:
            return
        # Once the oldest token is dropped, every position changes, and the cache is of no use.
        wanted = min(self._options.max_new_tokens, self._context - self._prompt_length + 1)
        model = _prepared_for_cache(self._model)
        sampler = self._options.sampler
        key = self._options.key
        is_real = self._real_slots(wanted)

        prefill = compiled_for(model, decoding.prefill)
        prompt = self._prompt_with_filler()
        state = prefill(model, prompt, np.int32(self._prompt_length), is_real, sampler, key)
        yield to_numpy_if_possible(state.tokens)[..., :1]

        if is_tracer(state.tokens):
            # Under `jit` or `vmap`, the shape of the result can't depend on where the texts end.
            # The state is not donated, because under `vmap` it may gain an axis.
            if wanted > 1:
                decode = compiled_for(model, decoding.decode)
                state = decode(model, state, np.int32(wanted), is_real, sampler, key)
                yield state.tokens[..., 1:wanted]
            return

        # Donating the state, which is argument 1, lets JAX update the cache in place.
        decode = compiled_for(model, decoding.decode, donate=(1,))
        start = 1
        count = tokens_per_call or 1
        while start < wanted:
            until = min(start + count, wanted)
            start_time = time.perf_counter()
            state = decode(model, state, np.int32(until), is_real, sampler, key)
            new_tokens = to_numpy_if_possible(state.tokens)[..., start : int(state.token_count)]
            count = tokens_per_call or _next_streamed_count(count, time.perf_counter() - start_time)
            yield new_tokens
            start = until

    def _prompt_with_filler(self) -> TokenArray:
        if select(self._model, State, allow_empty=True):
            return self._prompt  # a State of the model's own would count the filler too
        return extend_to(self._prompt, self._rounded_up(self._prompt_length, _SHORTEST_TEXT), 0)

    def _real_slots(self, new_token_count: int) -> TokenArray:
        """Chooses the size of the cache. Returns a flag for each slot, false at padding."""
        needed = self._prompt_length + new_token_count - 1  # the last new token is never read
        slot_count = self._rounded_up(needed, _SMALLEST_CACHE)
        if self._padding_mask is None:
            return np.ones(slot_count, bool)
        return extend_to(self._padding_mask, slot_count, True)

    def _tokens_without_cache(self, text: TokenArray, token_count: int) -> Iterator[TokenArray]:
        """Yields the remaining tokens one at a time, by rerunning the model for each.

        Args:
            text: The prompt and the new tokens so far, or as many of the latest as fit the context.
            token_count: The number of new tokens so far.
        """
        rerun = self._rerun_function()
        model, length_with_filler = self._model_for_texts_from(text.shape[-1])
        while token_count < self._options.max_new_tokens:
            length = text.shape[-1]
            if length > length_with_filler:
                model, length_with_filler = self._model_for_texts_from(length)
            result = rerun(
                model,
                extend_to(text, length_with_filler, 0),
                self._mask_for_rerun(token_count, length_with_filler),
                np.int32(length),
                np.int32(token_count),
                self._options.sampler,
                self._options.key,
            )
            new_token = to_numpy_if_possible(result)
            check_for_nan(new_token)
            yield new_token
            text = self._options.latest_that_fit(join_tokens([text, new_token]))
            token_count += 1
            if self._options.sampler.all_have_ended(text):
                return

    def _rerun_function(self) -> Callable[..., jax.Array]:
        """Returns `decoding.rerun`. It is compiled, unless a layer of the user's prevents that."""
        if all(layer.can_be_traced for layer in self._sensitive_layers):
            return compiled_for(self._model, decoding.rerun)
        return decoding.rerun

    def _model_for_texts_from(self, shortest: int) -> tuple[Any, int]:
        """Prepares the model to be rerun on texts of length `shortest` and somewhat longer.

        Returns:
            The model, and the length to which filler must bring each text. For a text that is
            longer than that, call this method again.
        """
        layers = self._sensitive_layers
        if not layers:
            return self._model, self._rounded_up(shortest, _SHORTEST_TEXT)
        lengths = self._lengths_for_one_program(shortest)
        if len(lengths) == 1:
            return self._model, shortest
        axes_by_place = {layer.place: layer.axes for layer in layers if layer.axes is not None}
        if len(axes_by_place) < len(layers):  # without its axes, we can't hide filler from a layer
            return self._model, shortest
        return with_filler_hidden(self._model, axes_by_place, lengths), lengths[-1]

    def _lengths_for_one_program(self, shortest: int) -> range:
        """Returns the lengths of text that the next compiled program should serve."""
        tokens_so_far = shortest - self._prompt_length
        tokens_left = self._options.max_new_tokens - tokens_so_far
        has_weights = bool(parameters(layer.place for layer in self._sensitive_layers))
        most = _MOST_LENGTHS_WITH_WEIGHTS if has_weights else _MOST_LENGTHS
        count = max(_LENGTHS_PER_TOKEN_SO_FAR * tokens_so_far, _FEWEST_LENGTHS)
        count = min(count, most, tokens_left)
        longest = min(shortest + count - 1, self._context)
        return range(shortest, longest + 1)

    def _mask_for_rerun(self, token_count: int, length_with_filler: int) -> TokenArray | None:
        """Extends the prompt's padding mask over the new tokens and the filler."""
        if self._padding_mask is None:
            return None
        mask = extend_to(self._padding_mask, self._prompt_length + token_count, True)
        return extend_to(self._options.latest_that_fit(mask), length_with_filler, True)

    def _rounded_up(self, length: int, at_least: int) -> int:
        """Rounds a length up to a power of two, but never beyond the context."""
        power_of_two = 1 << (length - 1).bit_length()
        return min(max(power_of_two, at_least), self._context)


def _next_streamed_count(count: int, seconds: float) -> int:
    """Returns how many tokens a stream's next call should add, given how long `count` took."""
    if seconds * _TOKENS_PER_CALL <= count * _SECONDS_PER_STREAMED_CALL:
        return _TOKENS_PER_CALL
    return max(round(count * _SECONDS_PER_STREAMED_CALL / seconds), 1)


def _checked_left_padding(
    transformer: Transformer, padding_mask: ArrayLike | None, prompt: TokenArray
) -> TokenArray | None:
    """Returns the user's padding mask as an array, or raises an error if it can't be used."""
    if padding_mask is None:
        return None
    is_real = to_numpy_if_possible(checked_padding_mask(transformer, padding_mask, prompt))
    if not is_tracer(is_real) and not is_real[..., -1].all():
        raise ValueError("A prompt ends in padding. Pad on the left, as jt.pad does.")
    return is_real


def _prepared_for_cache(model: Any) -> Any:
    # In a Stack, each step would copy every layer's cache out of one large array and back in.
    model = unstacked(model)
    if any(is_tracer(leaf) for leaf in jax.tree.leaves(model)):
        # The caller may be inside `jax.grad`, which can't go back through the loop of `decode`.
        model = select(model, jax.Array).apply(jax.lax.stop_gradient)
    return model
