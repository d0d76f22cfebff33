"""Checks the tokens and the padding mask that a transformer is called with."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int
from numpy.typing import ArrayLike

from jaxtutor import nn
from jaxtutor.tree.arrays import is_tracer
from jaxtutor.tree.shapes import shape_text


def checked_tokens(
    model: nn.Layer, tokens: ArrayLike, *, vocab: int, context: int
) -> Int[Array, "*batch seq"]:
    """Returns the tokens as an int32 array, or raises a `ShapeError` if the model can't read them.

    Args:
        model: The transformer, which an error names.
        tokens: Whatever the user passed as tokens.
        vocab: The number of different tokens that the model knows.
        context: The largest number of tokens that the model can read at once.
    """
    ids = _as_array(model, tokens)
    if ids.ndim == 0 or ids.size == 0:
        raise nn.ShapeError(model, f"takes one token or more, but got {shape_text(ids)}.")
    if not jnp.issubdtype(ids.dtype, jnp.integer):
        raise nn.ShapeError(model, f"takes integer token ids, but got {shape_text(ids)}.")
    if ids.shape[-1] > context:
        raise nn.ShapeError(model, f"has a context of {context}, but got {ids.shape[-1]} tokens.")
    if not is_tracer(ids):  # under `jit`, the values are not known yet
        unknown_ids = ids[(ids < 0) | (ids >= vocab)]
        if unknown_ids.size:
            problem = f"has a vocabulary of {vocab}, but got token id {unknown_ids[0]}."
            raise nn.ShapeError(model, problem)

    if isinstance(tokens, jax.Array):
        return jnp.asarray(tokens, jnp.int32)  # this keeps the array on its devices
    return jnp.asarray(ids.astype(np.int32), jnp.int32)


def _as_array(model: nn.Layer, tokens: ArrayLike) -> Array | np.ndarray:
    """Converts tokens to an array. Unless they are traced, it is a NumPy array."""
    if isinstance(tokens, str):
        raise nn.ShapeError(model, "takes token ids, not text. Use tokenizer.encode(text).")
    if _is_tokens_and_mask(tokens):
        problem = "got tokens and their mask as one. Unpack them: tokens, mask = jt.pad(...)."
        raise nn.ShapeError(model, problem)

    is_traced = any(is_tracer(leaf) for leaf in jax.tree.leaves(tokens))
    try:
        return jnp.asarray(tokens) if is_traced else np.asarray(tokens)
    except ValueError:
        problem = "got prompts of unequal lengths. Use tokens, padding_mask = jt.pad(prompts)."
        raise nn.ShapeError(model, problem) from None


def _is_tokens_and_mask(value: object) -> bool:
    """Returns whether a value looks like the pair that `jt.pad` returns."""
    if not isinstance(value, tuple) or not value:
        return False
    return getattr(value[-1], "dtype", None) == "bool"


def checked_padding_mask(
    model: nn.Layer, padding_mask: ArrayLike | None, tokens: Int[Array, "*batch seq"] | np.ndarray
) -> Bool[Array, "*batch seq"]:
    """Returns the mask as a boolean array, or raises a `ShapeError` if it does not fit the tokens.

    Args:
        model: The transformer, which an error names.
        padding_mask: Whatever the user passed as a mask. None means that there is no padding.
        tokens: The tokens that the mask describes.
    """
    if padding_mask is None:
        return jnp.ones(tokens.shape[-1], bool)
    if not is_tracer(padding_mask) and not np.isin(np.asarray(padding_mask), [0, 1]).all():
        raise nn.ShapeError(model, "takes a padding mask of 1 at real tokens and 0 at padding.")
    is_real = jnp.asarray(padding_mask, bool)
    if is_real.shape != tokens.shape:
        problem = f"got tokens {shape_text(tokens)} with a padding mask {shape_text(is_real)}."
        raise nn.ShapeError(model, problem)
    return is_real
