"""Pads prompts of unequal lengths, so that they fit in one array."""

from collections.abc import Iterable, Sequence

import jax
import numpy as np
from jaxtyping import Array, Bool, Int


def pad(
    prompts: Iterable[Sequence[int]],
) -> tuple[Int[Array, "batch seq"], Bool[Array, "batch seq"]]:
    """Pads prompts of unequal lengths into one batch.

    The padding goes on the left, so that position -1 is the last token of every prompt.

    Args:
        prompts: The prompts. Each is a list of one token id or more.

    Returns:
        The tokens and the padding mask, both `[batch, seq]`. The mask is true at real tokens.

    >>> tokens, padding_mask = jt.pad([[5, 6, 7], [8]])
    >>> tokens.tolist(), padding_mask[1].tolist()
    ([[5, 6, 7], [0, 0, 8]], [False, False, True])
    """
    rows = [np.asarray(prompt) for prompt in prompts]
    if not rows or not all(_is_a_prompt(row) for row in rows):
        raise ValueError("pad takes a list of prompts, each a list of one token id or more.")

    longest = max(len(row) for row in rows)
    tokens = []
    padding_mask = []
    for row in rows:
        missing = longest - len(row)
        tokens.append(np.pad(row, (missing, 0)))
        padding_mask.append(np.arange(longest) >= missing)
    return jax.device_put((np.array(tokens), np.array(padding_mask)))


def _is_a_prompt(row: np.ndarray) -> bool:
    holds_integers = row.dtype.kind in "iu"
    return holds_integers and row.ndim == 1 and row.size > 0
