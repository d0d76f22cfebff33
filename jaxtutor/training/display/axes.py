"""Chooses a chart's ranges and round numbers to mark on them."""

import math
from typing import NamedTuple

import numpy as np

from jaxtutor.training.display.formatting import count, short

LOG_RATIO = 30  # losses that span more than this are drawn on a log scale


class Axis(NamedTuple):
    low: float
    high: float
    is_log: bool
    ticks: list[tuple[float, str]]

    def place(self, values: np.ndarray | float) -> np.ndarray:
        """0 at the low end, and 1 at the high end."""
        warp = np.log10 if self.is_log else np.asarray
        low, high = warp(self.low), warp(self.high)
        return np.asarray((warp(values) - low) / (high - low))


def round_up(value: float) -> float:
    """The next of 1, 2, 5, 10, 20 and so on."""
    power = 10.0 ** math.floor(math.log10(value))
    return next((digit * power for digit in (1, 2, 5) if digit * power >= value), 10 * power)


def step_axis(end: int) -> Axis:
    gap = int(round_up(max(end / 6, 1)))
    label = count if gap >= 10_000 else "{:,}".format
    return Axis(0, end, False, [(step, label(step)) for step in range(0, end + 1, gap)])


def loss_axis(losses: np.ndarray) -> Axis:
    finite = losses[np.isfinite(losses)]
    if not finite.size:
        return Axis(0, 1, False, [])
    low, high = float(finite.min()), float(finite.max())
    if low > 0 and high > LOG_RATIO * low:
        return log_axis(finite)
    margin = max(0.04 * (high - low), 1e-3 * abs(high)) or 1
    low, high = low - margin, high + margin
    gap = round_up((high - low) / 7)
    return _marked(low, high, False, gap * np.arange(math.ceil(low / gap), high // gap + 1))


def log_axis(values: np.ndarray) -> Axis:
    """From one power of ten to another."""
    powers = np.log10(values[np.isfinite(values) & (values > 0)])
    low = math.floor(powers.min()) if powers.size else 0
    high = max(math.ceil(powers.max(initial=low)), low + 1)
    ticks = 10.0 ** np.arange(low, high + 1, math.ceil((high - low) / 6))
    return _marked(10.0**low, 10.0**high, True, ticks)


def _marked(low: float, high: float, is_log: bool, ticks: np.ndarray) -> Axis:
    return Axis(low, high, is_log, [(tick, short(tick, digits=6)) for tick in ticks.tolist()])
