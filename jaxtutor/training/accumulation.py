"""Gradient accumulation: splits a batch into microbatches, and averages their gradients.

Only one microbatch's activations are in memory at a time. loss_checks/accumulation.py makes sure
that the average equals the gradient of the whole batch.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jaxtutor.data.batch_format import count_rows
from jaxtutor.training.model_arrays import ArraysByPath
from jaxtutor.training.train_state import Weights


class LossAndGradient(NamedTuple):
    """The mean loss of a batch or a microbatch, with its gradient and the means of its metrics."""

    loss: Float[Array, ""]
    gradient: ArraysByPath
    metrics: Float[Array, " metric"]


class MicrobatchResult(NamedTuple):
    """What the forward and backward pass on one microbatch gives."""

    means: LossAndGradient
    share: Float[Array, ""]  # how much this microbatch counts for, compared with the others
    model_state: ArraysByPath


class _Totals(NamedTuple):
    """The running totals over the microbatches so far."""

    sums: LossAndGradient  # of each microbatch's means times its share
    share: Float[Array, ""]
    model_state: ArraysByPath


def rows_per_microbatch(batch: Any, accumulate: int) -> int:
    """Returns how many rows each microbatch has. Refuses a batch that can't be split evenly."""
    rows = count_rows(batch)
    lengths = sorted({len(array) for array in jax.tree.leaves(batch) if array.ndim})
    if accumulate > 1 and (len(lengths) != 1 or rows % accumulate != 0):
        found = " and ".join(map(str, lengths)) if lengths else "no"
        raise ValueError(
            f"accumulate={accumulate} splits each batch into that many equal microbatches, but a "
            f"batch has {found} rows."
        )
    return rows // accumulate


def split_into_microbatches(batch: Any, key: Array, accumulate: int) -> tuple[Any, Array]:
    """Splits a batch into microbatches of equal size.

    Args:
        batch: A pytree of arrays, each of shape [rows, ...] or a scalar.
        key: The step's random key.
        accumulate: How many microbatches to make. The last batch of an epoch may be short, and
            then there may be fewer.

    Returns:
        The batch with each array in the shape [microbatch, rows, ...], and a key for each
        microbatch.
    """
    lengths = [len(array) for array in jax.tree.leaves(batch) if array.ndim]
    count = math.gcd(accumulate, *lengths)

    def split(array: Array) -> Array:
        if array.ndim == 0:
            return jnp.broadcast_to(array, count)
        # Row i goes to microbatch i % count. This way, every row can stay on its device.
        in_groups = array.reshape(len(array) // count, count, *array.shape[1:])
        return in_groups.swapaxes(0, 1)

    return jax.tree.map(split, batch), jax.random.split(key, count)


def mean_over_microbatches(
    on_microbatch: Callable[[Weights, Any, Array], MicrobatchResult],
    weights: Weights,
    microbatches: Any,
    keys: Array,
    metric_count: int,
) -> tuple[LossAndGradient, ArraysByPath]:
    """Runs the microbatches one after another, and takes the weighted mean of their results.

    Args:
        on_microbatch: Takes the weights, one microbatch and its key, and computes their result.
        weights: The parameters, and the model's state before the first microbatch.
        microbatches: The stack that `split_into_microbatches` made.
        keys: A random key for each microbatch.
        metric_count: How many metrics `on_microbatch` returns.

    Returns:
        The means over the whole batch, and the model's state after the last microbatch.
    """
    if len(keys) == 1:
        microbatch = jax.tree.map(lambda array: array[0], microbatches)
        only = on_microbatch(weights, microbatch, keys[0])
        return only.means, only.model_state

    def add_microbatch(totals: _Totals, inputs: tuple[Any, Array]) -> tuple[_Totals, None]:
        microbatch, key = inputs
        result = on_microbatch(Weights(weights.params, totals.model_state), microbatch, key)

        def add(total: Array, mean: Array) -> Array:
            # If the microbatch has nothing to score, its mean may be NaN.
            weighted = jnp.where(result.share > 0, result.share * mean, 0)
            return total + weighted.astype(total.dtype)

        sums = jax.tree.map(add, totals.sums, result.means)
        return _Totals(sums, totals.share + result.share, result.model_state), None

    zero_gradient = optax.tree.zeros_like(weights.params)
    zeros = LossAndGradient(jnp.zeros(()), zero_gradient, jnp.zeros(metric_count))
    start = _Totals(zeros, jnp.zeros(()), weights.state)
    totals, _ = jax.lax.scan(add_microbatch, start, (microbatches, keys))

    divisor = jnp.where(totals.share > 0, totals.share, 1)
    means = jax.tree.map(lambda total: (total / divisor).astype(total.dtype), totals.sums)
    return means, totals.model_state
