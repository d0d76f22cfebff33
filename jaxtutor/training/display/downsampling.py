"""Cuts a run's history down to as many points as a chart can show.

Both classes remember what they have already read, so an update costs the same however long the
run has been.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

_MOST_POINTS = 400
_MOST_NEIGHBOURS = 10  # on each side of a point, that are averaged to smooth it
_POINTS_PER_NEIGHBOUR = 8  # the average takes in one more neighbour after every so many points

_Buckets = Float[np.ndarray, "bucket 3"]
"""The lowest, highest and mean value of each group of consecutive steps."""


class Curve(NamedTuple):
    """A loss or a metric over time. Each point stands for a bucket of consecutive steps."""

    steps: Float[np.ndarray, " point"]  # the last step in each bucket
    lows: Float[np.ndarray, " point"]
    highs: Float[np.ndarray, " point"]
    smoothed: Float[np.ndarray, " point"]


class CurveDownsampler:
    """Groups a growing list of values into buckets. Each keeps its extremes, to lose no spike."""

    def __init__(self) -> None:
        self._steps_per_bucket = 1
        self._full_buckets: _Buckets = np.empty((0, 3))

    def curve(self, values: list[float]) -> Curve:
        """Returns the curve of all the values so far, given one for each step."""
        size = self._steps_per_bucket
        full = self._full_buckets
        while len(values) > _MOST_POINTS * size:
            size *= 2
            full = _merge_groups(full, group_size=2)

        new_values = np.array(values[len(full) * size :], float)
        new_values[np.isinf(new_values)] = np.nan
        one_per_step = np.column_stack([new_values, new_values, new_values])
        full = np.concatenate([full, _merge_groups(one_per_step, group_size=size)])
        # These are set together, so that an interrupt in the middle leaves them consistent.
        self._steps_per_bucket, self._full_buckets = size, full

        buckets = full
        if left_over := len(new_values) % size:
            last_bucket = _merge_groups(one_per_step[-left_over:], group_size=left_over)
            buckets = np.concatenate([full, last_bucket])
        last_steps = np.minimum(size * np.arange(1, len(buckets) + 1), len(values))
        lows, highs, means = buckets.T
        return Curve(last_steps, lows, highs, _smooth(means))


def _merge_groups(buckets: _Buckets, group_size: int) -> _Buckets:
    """Merges every `group_size` buckets into one. Any that are left over at the end are dropped."""
    group_count = len(buckets) // group_size
    groups = buckets[: group_count * group_size].reshape(group_count, group_size, 3)
    # fmin and fmax skip NaN, so that a failed run still shows the losses that led up to it.
    lows = np.fmin.reduce(groups[:, :, 0], axis=1)
    highs = np.fmax.reduce(groups[:, :, 1], axis=1)
    means = groups[:, :, 2].mean(axis=1)
    return np.column_stack([lows, highs, means])


def _smooth(values: Float[np.ndarray, " point"]) -> Float[np.ndarray, " point"]:
    """Averages each value with its neighbours on both sides, so that the result does not lag.

    The average takes in fewer neighbours at the start of a run, where the loss falls fast.
    """
    indices = np.arange(len(values))[:, None]  # [point, 1]
    offsets = np.arange(-_MOST_NEIGHBOURS, _MOST_NEIGHBOURS + 1)  # [neighbour]
    neighbours = values.take(indices + offsets, mode="clip")  # [point, neighbour]

    is_near = abs(offsets) <= indices // _POINTS_PER_NEIGHBOUR
    exists = indices + offsets < len(values)
    is_used = is_near & exists & np.isfinite(neighbours)
    means = neighbours.sum(axis=1, where=is_used) / np.maximum(is_used.sum(axis=1), 1)
    return np.where(np.isfinite(values), means, np.nan)


class StepPicker:
    """Picks up to `limit` evenly spaced steps of a growing dict, with the first and the latest."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._all_steps: list[int] = []

    def pick(self, by_step: dict[int, Any]) -> list[int]:
        """Returns the chosen keys of a dict whose keys are steps in rising order."""
        new_count = len(by_step) - len(self._all_steps)
        newest_first = list(itertools.islice(reversed(by_step), new_count))
        self._all_steps.extend(reversed(newest_first))

        # The stride only ever doubles, so the same steps are picked from one update to the next.
        stride = 1
        while len(self._all_steps) - 1 > (self._limit - 1) * stride:
            stride *= 2
        earlier_steps = self._all_steps[:-1:stride]
        return earlier_steps + self._all_steps[-1:]
