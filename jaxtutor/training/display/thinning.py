"""Cuts a run's history down to what a chart can show, reading only what is new each time."""

import itertools
from typing import Any

import numpy as np
from jaxtyping import Float

POINTS = 400
SMOOTHING = 10  # the most points that are averaged on either side of one


class Curve:
    """The losses in at most `POINTS` buckets. Each keeps its extremes, so that no spike is lost."""

    def __init__(self) -> None:
        self._stride = 1
        self._full = np.empty((0, 3))  # each full bucket's lowest, highest and mean loss

    def points(self, losses: list[float]) -> Float[np.ndarray, "point 4"]:
        """For each bucket: its last step, and its lowest, highest and smoothed loss."""
        stride, full = self._stride, self._full
        while len(losses) > POINTS * stride:
            stride, full = 2 * stride, _merged(full[: len(full) // 2 * 2].reshape(-1, 2, 3))
        new = np.array(losses[len(full) * stride :], float)[:, None].repeat(3, axis=1)
        new[np.isinf(new)] = np.nan
        whole, rest = np.split(new, [len(new) // stride * stride])
        full = np.concatenate([full, _merged(whole.reshape(-1, stride, 3))])
        self._stride, self._full = stride, full
        buckets = np.concatenate([full, _merged(rest[None])]) if len(rest) else full
        steps = np.minimum(stride * np.arange(1, len(buckets) + 1), len(losses))
        return np.column_stack([steps, buckets[:, :2], _smoothed(buckets[:, 2])])


def _merged(groups: Float[np.ndarray, "group member 3"]) -> Float[np.ndarray, "group 3"]:
    low, high, mean = groups.transpose(2, 0, 1)
    # These skip NaN, so that a failed run still shows the losses that led up to it.
    extremes = np.fmin.reduce(low, axis=1), np.fmax.reduce(high, axis=1)
    return np.column_stack([*extremes, mean.mean(axis=1)])


def _smoothed(values: Float[np.ndarray, " point"]) -> Float[np.ndarray, " point"]:
    """A centred average, which does not lag. It is narrow at the start, where losses fall fast."""
    index, offset = np.arange(len(values))[:, None], np.arange(-SMOOTHING, SMOOTHING + 1)
    near = values.take(index + offset, mode="clip")
    counts = (abs(offset) <= index // 8) & (index + offset < len(values)) & np.isfinite(near)
    means = near.sum(axis=1, where=counts) / np.maximum(counts.sum(axis=1), 1)
    return np.where(np.isfinite(values), means, np.nan)


class Picker:
    """Picks evenly among the steps of a growing dict, always with the first and the latest."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._steps: list[int] = []

    def steps(self, by_step: dict[int, Any]) -> list[int]:
        new = itertools.islice(reversed(by_step), len(by_step) - len(self._steps))
        self._steps += reversed(list(new))
        stride = 1  # it only ever doubles, so the same steps are picked from one time to the next
        while len(self._steps) - 1 > (self._limit - 1) * stride:
            stride *= 2
        return self._steps[:-1:stride] + self._steps[-1:]
