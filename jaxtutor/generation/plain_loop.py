"""Runs the loop of generation for a model that is not a `jt.Transformer`.

Nothing is known about such a model: it may be bidirectional, or count its tokens. So it is called
on the whole text for each new token, with no KV cache and no padding.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from jaxtutor.generation.calling import find_call_form
from jaxtutor.generation.decoding import keys_for_token
from jaxtutor.generation.options import GenerationOptions
from jaxtutor.generation.patches import with_patches_tied_to_prompt
from jaxtutor.generation.sampler import Sampler, check_for_nan
from jaxtutor.generation.token_arrays import TokenArray, join_tokens, to_numpy_if_possible
from jaxtutor.tree.arrays import is_tracer
from jaxtutor.tree.shapes import shape_text


class PlainLoop:
    """The job of continuing one prompt, or one batch of prompts, with any model.

    The constructor checks the prompts, and finds out how to call the model.

    Args:
        options: The model, and all other arguments of `jt.generate`.
        ids: The user's token ids, `[..., seq]`.
    """

    def __init__(self, options: GenerationOptions, ids: ArrayLike) -> None:
        prompt = _checked_prompt(ids)
        options.check_fits(prompt.shape[-1])
        will_slide = options.slide and not options.fits(prompt.shape[-1])
        model = with_patches_tied_to_prompt(options.model, prompt.shape[-1], will_slide)
        options = dataclasses.replace(options, model=model)
        self._options = options
        self._prompt = options.latest_that_fit(prompt)
        self._form = find_call_form(options.model, self._prompt)
        options.check_stop_tokens(self._form.vocab)

    def all_tokens(self) -> TokenArray:
        """Generates all the new tokens, and returns them as `[..., new]`."""
        no_tokens = np.zeros((*self._prompt.shape[:-1], 0), np.int32)
        return join_tokens([no_tokens, *self.tokens_as_they_come()])

    def tokens_as_they_come(self) -> Iterator[TokenArray]:
        """Yields the new tokens one at a time, in arrays of `[..., 1]`."""
        options = self._options
        text = self._prompt
        for token_count in range(options.max_new_tokens):
            model_key, sampler_key = keys_for_token(options.key, token_count)
            logits = self._form.last_logits(options.model, text, model_key)  # [..., vocab]
            # A stop token at the end of the prompt must not end the text.
            latest = text[..., -1:] if token_count else None
            result = _next_token(options.sampler, latest, logits, sampler_key)  # [..., 1]
            new_token = to_numpy_if_possible(result)
            check_for_nan(new_token)
            yield new_token
            if options.sampler.all_have_ended(new_token):
                return
            text = options.latest_that_fit(join_tokens([text, new_token]))


@jax.jit
def _next_token(
    sampler: Sampler, latest: Array | None, logits: Float[Array, "*batch vocab"], key: Array
) -> Int[Array, "*batch 1"]:
    logits = logits[..., None, :]  # [..., 1, vocab]
    if latest is None:
        return sampler.pick(logits, key)
    return sampler.next_token(latest, logits, key)


def _checked_prompt(ids: Any) -> TokenArray:
    """Returns token ids as an int32 array, or raises an error if they are something else."""
    if isinstance(ids, str):
        raise TypeError("jt.generate takes token ids, not text. Use tokenizer.encode(text).")
    if isinstance(ids, tuple) and ids and getattr(ids[-1], "dtype", None) == "bool":
        raise TypeError("Got tokens and their mask as one. Pass the mask as padding_mask=.")
    prompt = to_numpy_if_possible(ids)
    if prompt.ndim == 0 or prompt.size == 0:
        raise ValueError(f"A prompt needs one token or more, but got {shape_text(prompt)}.")
    if not jnp.issubdtype(prompt.dtype, jnp.integer):
        raise TypeError(f"A prompt must hold integer token ids, but got {shape_text(prompt)}.")
    if not is_tracer(prompt) and not 0 <= prompt.min() <= prompt.max() <= np.iinfo(np.int32).max:
        raise ValueError("A prompt holds a token id that is negative, or too large for int32.")
    return prompt.astype(np.int32)


def without_padding(ids: ArrayLike, padding_mask: ArrayLike) -> list[np.ndarray]:
    """Returns the real tokens of each prompt in `ids`, which is `[seq]` or `[batch, seq]`."""
    tokens = _checked_prompt(ids)
    is_real = to_numpy_if_possible(padding_mask)
    if is_tracer(tokens) or is_tracer(is_real):
        raise TypeError("Under jit or vmap, only a jt.Transformer can take a padding mask.")
    if is_real.shape != tokens.shape or not np.isin(is_real, [0, 1]).all():
        raise ValueError(
            f"The tokens {shape_text(tokens)} need a padding mask of the same shape, with 1 at "
            f"real tokens and 0 at padding, but got {shape_text(is_real)}."
        )
    length = tokens.shape[-1]
    rows = np.reshape(tokens, (-1, length))
    masks = np.reshape(is_real, (-1, length)).astype(bool)
    return [row[mask] for row, mask in zip(rows, masks, strict=True)]
