"""Cuts token ids into the windows that make up a batch."""

import math
from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from jaxtutor.data.token_storage import copy_ids
from jaxtutor.validation import check_count


class TextBatch(TypedDict):
    """A batch of windows of a text, each with `n` targets to predict.

    Attributes:
        tokens: int32[size, n + 1]. The inputs are `tokens[:, :-1]` and the targets `tokens[:, 1:]`.
        scored: bool[size, n]. It is true at the targets that count towards the loss.
    """

    tokens: np.ndarray
    scored: np.ndarray


def cut_windows(ids: np.ndarray, starts: np.ndarray, target_count: int) -> TextBatch:
    """Returns a batch with a window at each start. Past the end of the ids, it holds padding."""
    tokens = np.zeros((len(starts), target_count + 1), np.int32)
    for row, start in zip(tokens, starts, strict=True):
        window = copy_ids(ids[start : start + target_count + 1])
        row[: len(window)] = window
    target_positions = starts[:, None] + 1 + np.arange(target_count)
    return {"tokens": tokens, "scored": target_positions < len(ids)}


def spread_indices(
    window_count: int, batch_size: int, limit: int | None, targets_per_window: int
) -> Iterator[np.ndarray]:
    """Yields evenly spaced indices of windows, one batch at a time, for about `limit` targets.

    To fill the last batch, indices may reach `window_count` or more. Those windows are padding.
    """
    chosen_count = window_count
    if limit is not None:
        check_count("limit", limit)
        chosen_count = min(window_count, math.ceil(limit / targets_per_window))
    batch_size = min(batch_size, chosen_count)
    for first in range(0, chosen_count, batch_size):
        yield np.arange(first, first + batch_size) * window_count // chosen_count
