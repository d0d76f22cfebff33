"""Implements `jt.activation_stats`, which keeps running statistics of activations over a corpus."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxtutor.corpus.running import CorpusRun
from jaxtutor.data.tokenizers import Tokenizer
from jaxtutor.surgery.results.origin import Tool, with_origin
from jaxtutor.tree.by_path import ByPath
from jaxtutor.tree.select import Where


class ActivationStats(NamedTuple):
    """Holds the statistics of each unit. All but `tokens` are `{path: one token's shape}`.

    Attributes:
        tokens: The number of tokens that were counted.
        mean: The mean.
        std: The standard deviation, as `np.std` computes it.
        min: The smallest value.
        max: The largest value.
        positive: The share of the tokens at which the unit is above zero.
    """

    tokens: int
    mean: dict[str, Array]
    std: dict[str, Array]
    min: dict[str, Array]
    max: dict[str, Array]
    positive: dict[str, Array]


def activation_stats(
    model: Any,
    where: Where,
    corpus: Any,
    *,
    inputs: bool = False,
    tokenizer: Tokenizer | None = None,
    context: int | None = None,
    batch_size: int | None = None,
    skip_first: int = 0,
) -> ActivationStats:
    """Computes the mean and other statistics of some layers' units, over a corpus of any size.

    `jt.patch(model, stats.mean)` is a mean ablation. The difference between the means of two
    corpora is a vector for `jt.steer`.

    Args:
        model: Any model whose layers are callable pytrees, and that takes token ids.
        where: The layers to read, in any form that `jt.select` takes.
        corpus: The texts, as for `jt.corpus_activations`.
        inputs: If true, reads each layer's input instead of its output.
        tokenizer: It encodes texts. By default it is the one that the model was loaded with.
        context: The most tokens in a window, as for `jt.corpus_activations`.
        batch_size: How many windows run at once.
        skip_first: How many tokens to leave out at the start of each window.

    Returns:
        A named tuple. Its `mean`, `std`, `min` and `max` are each `{path: array}`, in the shape of
        one token's activation. So is `positive`, the share of the tokens at which a unit is above
        zero. Its `tokens` is the number of tokens that were counted.

    >>> stats = jt.activation_stats(model, "blocks.*.attention.heads", [[3, 1, 4], [1, 5]])
    >>> stats.tokens, stats.mean["blocks.0.attention.heads"].shape  # head, dim
    (5, (4, 4))
    """
    run = CorpusRun(
        model,
        where,
        corpus,
        inputs=inputs,
        tokenizer=tokenizer,
        context=context,
        batch_size=batch_size,
        skip_first=skip_first,
    )
    token_count = 0
    totals = ByPath()
    for batch in run.batches():
        token_count += int(batch.is_counted.sum())
        for path, array in batch.activations.items():
            totals.setdefault(path, _RunningTotals()).add(array[batch.is_counted])

    axes = {site.path: run.feature_axes(site) for site in run.sites}

    def result_of(statistic: Callable[[_RunningTotals], np.ndarray]) -> ByPath:
        arrays = ByPath((path, jnp.asarray(statistic(one))) for path, one in totals.items())
        return with_origin(arrays, Tool.STATISTICS, _fitted(axes, arrays), model)

    return ActivationStats(
        tokens=token_count,
        mean=result_of(lambda one: one.mean),
        std=result_of(lambda one: np.sqrt(one.squared_deviations / one.count)),
        min=result_of(lambda one: one.smallest),
        max=result_of(lambda one: one.largest),
        positive=result_of(lambda one: one.positive_count / one.count),
    )


def _fitted(axes: dict[str, tuple[str, ...]], arrays: ByPath) -> dict[str, tuple[str, ...]]:
    """Returns the axes, but with no names for an array that has more or fewer than were assumed."""
    return {
        path: names if len(names) == arrays[path].ndim else ("",) * arrays[path].ndim
        for path, names in axes.items()
    }


class _RunningTotals:
    """Holds what is needed for the statistics of the rows that it has seen, in float64."""

    def __init__(self) -> None:
        self.count = 0
        self.mean = np.zeros(())
        self.squared_deviations = np.zeros(())
        self.smallest = np.array(np.inf)
        self.largest = np.array(-np.inf)
        self.positive_count = np.zeros((), np.int64)

    def add(self, rows: np.ndarray) -> None:
        """Takes in some more rows, `[token, ...]`."""
        rows = rows.astype(np.float64)
        self.smallest = np.minimum(self.smallest, rows.min(axis=0))
        self.largest = np.maximum(self.largest, rows.max(axis=0))
        self.positive_count = self.positive_count + (rows > 0).sum(axis=0)

        # This is Chan's way to merge two variances. A sum of squares would lose the variance of a
        # unit whose mean is large.
        new_count = self.count + len(rows)
        batch_mean = rows.mean(axis=0)
        shift = batch_mean - self.mean
        rows -= batch_mean
        within_batch = np.square(rows, out=rows).sum(axis=0)
        between_batches = shift**2 * (self.count * len(rows) / new_count)
        self.squared_deviations = self.squared_deviations + within_batch + between_batches
        self.mean = self.mean + shift * (len(rows) / new_count)
        self.count = new_count
