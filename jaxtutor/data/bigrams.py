"""Computes the loss of a bigram model, which predicts each token from the one before it.

A pair of neighbouring tokens is stored as one number, `first * vocab_size + second`, so that NumPy
can sort and count pairs.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

_MAX_DISTINCT_PAIRS = 2**20  # in one pass over the training text


def pair_numbers(first: np.ndarray, second: np.ndarray, vocab_size: int) -> np.ndarray:
    """Returns one number for each pair of a token in `first` and the token in `second` after it."""
    return (first.astype(np.int64) * vocab_size + second).ravel()


def bigram_loss(
    read_training_pairs: Callable[[], Iterable[np.ndarray]],
    held_out_pairs: Iterable[np.ndarray],
    vocab_size: int,
) -> float:
    """Returns the mean loss on held-out pairs, in nats, of a bigram model with add-one smoothing.

    Args:
        read_training_pairs: Gives the training pairs in blocks. It may be called several times.
        held_out_pairs: The pairs to predict, in blocks.
        vocab_size: The number of tokens in the vocabulary.
    """
    total_loss = 0.0
    target_count = 0.0
    # A table of every pair would be 20 GB for GPT-2, so only the held-out pairs are counted.
    for pairs, held_out_counts in _count_distinct(held_out_pairs):
        pair_counts, first_token_counts = _count_in(read_training_pairs(), pairs, vocab_size)
        first_tokens = pairs // vocab_size
        probabilities = (pair_counts + 1) / (first_token_counts[first_tokens] + vocab_size)
        total_loss -= held_out_counts @ np.log(probabilities)
        target_count += held_out_counts.sum()
    return float(total_loss / target_count)


def _count_in(
    blocks: Iterable[np.ndarray], wanted_pairs: np.ndarray, vocab_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Counts how often each of the sorted `wanted_pairs` occurs, and each token starts a pair."""
    pair_counts = np.zeros(len(wanted_pairs))
    first_token_counts = np.zeros(vocab_size)
    for block in blocks:
        pairs, counts = np.unique(block, return_counts=True)
        indices = np.searchsorted(wanted_pairs, pairs).clip(max=len(wanted_pairs) - 1)
        is_wanted = wanted_pairs[indices] == pairs
        pair_counts[indices[is_wanted]] += counts[is_wanted]
        first_token_counts += np.bincount(pairs // vocab_size, counts, minlength=vocab_size)
    return pair_counts, first_token_counts


def _count_distinct(blocks: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the distinct pairs in sorted order, with the number of times that each occurs.

    To limit memory, a table that has grown large is yielded, and a new one is started.
    """
    pairs = np.zeros(0, np.int64)
    counts = np.zeros(0)
    for block in blocks:
        if len(pairs) > _MAX_DISTINCT_PAIRS:
            yield pairs, counts
            pairs = np.zeros(0, np.int64)
            counts = np.zeros(0)
        new_pairs, new_counts = np.unique(block, return_counts=True)
        pairs, indices = np.unique(np.concatenate([pairs, new_pairs]), return_inverse=True)
        counts = np.bincount(indices, weights=np.concatenate([counts, new_counts]))
    yield pairs, counts
