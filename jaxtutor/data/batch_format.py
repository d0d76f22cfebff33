"""Checks the form of a user's batches, converts them to NumPy arrays, and counts what they hold."""

import statistics
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
from jax.tree_util import KeyPath

from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import type_name

_KINDS_THAT_ARE_NOT_NUMBERS = "OSUMm"  # NumPy's codes for objects, strings, dates and durations
_KEYS_OF_TOKEN_BATCH = {"tokens", "scored", "padding_mask"}


def check_iterable(data: object, name: str) -> None:
    """Refuses data that is not an iterable of batches. `name` is that of the user's argument."""
    is_tuple_of_arrays = isinstance(data, tuple) and any(hasattr(item, "shape") for item in data)
    if is_tuple_of_arrays or is_array(data) or isinstance(data, Mapping):
        raise TypeError(
            f"{name} is an iterable of batches, but this {type_name(data)} looks like one batch. "
            f"To use all of it at each step, put it in a list: [{name}]."
        )
    can_be_iterated = isinstance(data, Iterable) or hasattr(data, "__getitem__")
    if isinstance(data, str | bytes) or not can_be_iterated:
        raise TypeError(
            f"{name} is a jt.TextData or an iterable of batches, not a {type_name(data)}. "
            "For text, use jt.TextData.from_file(path) or .from_text(text)."
        )


def as_arrays(batch: Any) -> Any:
    """Returns a batch with each leaf as a NumPy array, in a dtype that JAX uses.

    The arrays are copies, since a data loader may write its next batch into the same memory.
    """

    def copy(keys: KeyPath, leaf: object) -> np.ndarray:
        array = np.asarray(leaf)
        if array.dtype.kind in _KINDS_THAT_ARE_NOT_NUMBERS:
            where = f"batch{jax.tree_util.keystr(keys)}"
            raise TypeError(f"A batch holds arrays of numbers, but {where} is {shape_text(leaf)}.")
        return array.astype(jax.dtypes.canonicalize_dtype(array.dtype))

    if not jax.tree.leaves(batch):
        raise ValueError(f"A batch holds no arrays: it is {batch!r}. Any number will do.")
    return jax.tree.map_with_path(copy, batch)


def as_tokens(batch: Any, vocab: int | None) -> dict[str, np.ndarray]:
    """Converts a batch to the form that the default loss takes.

    Args:
        batch: Token ids of shape [batch, seq + 1], or the pair that `jt.pad` returns, or a dict
            with "tokens" and perhaps "scored" and "padding_mask".
        vocab: The size of the vocabulary if the model is our transformer, and otherwise None.

    Returns:
        A dict with "tokens" and "scored", and with "padding_mask" if the model needs one.
    """
    fields = _token_fields(as_arrays(batch))
    tokens = fields["tokens"]
    targets = tokens[:, 1:]
    scored = fields.get("scored", np.ones_like(targets))
    if np.shape(scored) != targets.shape:
        raise ValueError(
            f"scored marks the targets of tokens {shape_text(tokens)}, so it has the shape "
            f"{targets.shape} and not {np.shape(scored)}."
        )
    prepared = {"tokens": tokens.astype(np.int32), "scored": scored.astype(bool)}
    if "padding_mask" in fields:
        prepared = _with_padding(prepared, fields["padding_mask"], is_transformer=vocab is not None)
    if vocab is not None:
        _check_ids(prepared["tokens"], vocab)
    return prepared


def _token_fields(batch: Any) -> dict[str, np.ndarray]:
    """Returns a batch of tokens as a dict, whichever of its three forms it came in."""
    if isinstance(batch, dict):
        fields = batch
    elif isinstance(batch, tuple | list) and len(batch) == 2 and _is_mask(batch[1]):
        fields = {"tokens": batch[0], "padding_mask": batch[1]}
    else:
        fields = {"tokens": batch}
    if not (fields.keys() <= _KEYS_OF_TOKEN_BATCH and _is_token_ids(fields.get("tokens"))):
        raise TypeError(
            "With no loss=, a batch is token ids of shape [batch, seq + 1], or those and a padding "
            f"mask, but this one is {jax.tree.map(shape_text, batch)}. For other data, pass "
            "loss(model, batch)."
        )
    return fields


def _is_token_ids(array: object) -> bool:
    if not isinstance(array, np.ndarray) or not np.issubdtype(array.dtype, np.integer):
        return False
    return array.ndim == 2 and array.shape[1] >= 2  # a row needs an input and a target


def _is_mask(array: object) -> bool:
    return isinstance(array, np.ndarray) and array.ndim == 2 and bool(np.isin(array, [0, 1]).all())


def _check_ids(ids: np.ndarray, vocab: int) -> None:
    outside = ids[(ids < 0) | (ids >= vocab)]
    if outside.size:
        raise ValueError(f"The model has a vocabulary of {vocab}, but got token id {outside[0]}.")


def _with_padding(
    batch: dict[str, np.ndarray], mask: np.ndarray, is_transformer: bool
) -> dict[str, np.ndarray]:
    """Applies a padding mask. A target is scored only if it and the token before it are real."""
    if not _is_mask(mask) or mask.shape != batch["tokens"].shape:
        raise ValueError(
            f"The padding mask of tokens {shape_text(batch['tokens'])} has their shape, with 1 at "
            f"real tokens and 0 at padding. This one is {shape_text(mask)}."
        )
    is_real = mask.astype(bool)
    is_real_input = is_real[:, :-1]
    is_real_target = is_real[:, 1:]
    padded = {
        "tokens": np.where(is_real, batch["tokens"], 0),
        "scored": batch["scored"] & is_real_input & is_real_target,
    }
    # A token can't see padding that comes after it. So a user's own model, which may not take a
    # mask, is given one only if some padding comes before a real token.
    has_padding_before_real_token = (is_real_target & ~is_real_input).any()
    if is_transformer or has_padding_before_real_token:
        padded["padding_mask"] = is_real
    return padded


def has_scored_mask(batch: object) -> bool:
    """Returns whether a batch marks the tokens that the loss counts, as a batch of text does."""
    return isinstance(batch, dict) and "scored" in batch


def count_rows(batch: Any) -> int:
    """Returns the number of rows in a batch, which is the most common length of its arrays.

    Not every array has that length. A batch may also hold, for example, a weight for each class.
    """
    lengths = [array.shape[0] for array in jax.tree.leaves(batch) if array.shape]
    return max(statistics.multimode(lengths), default=1)


def count_scored(batch: Any) -> int:
    """Returns how many tokens or examples a batch's loss is the mean over."""
    return int(batch["scored"].sum()) if has_scored_mask(batch) else count_rows(batch)
