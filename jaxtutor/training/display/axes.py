"""Chooses the range of each axis of a chart, and the round numbers to mark on it."""

import math
from typing import NamedTuple

import numpy as np

from jaxtutor.training.display.formatting import count_text, short_number

_RATIO_FOR_LOG_SCALE = 30  # of the highest value to the lowest
_MOST_GAPS = 6  # between the ticks of a step axis or of a log axis
_MOST_GAPS_OF_VALUES = 7
_MARGIN = 0.04  # above and below the values, as a share of their range
_LEAST_MARGIN = 1e-3  # as a share of the highest value, for a curve that is flat
_LEAST_GAP_FOR_SUFFIXES = 10_000  # from here on, steps are written as in 20k


class Tick(NamedTuple):
    """A value that is marked on an axis, and the text beside the mark."""

    value: float
    label: str


class ChartAxis(NamedTuple):
    """The range of values that an axis or a colour scale covers."""

    low: float
    high: float
    is_log: bool
    ticks: list[Tick]

    def fraction_at(self, values: np.ndarray | float) -> np.ndarray:
        """Returns how far along the axis each value lies, from 0 at `low` to 1 at `high`."""
        scale = np.log10 if self.is_log else np.asarray
        return np.asarray((scale(values) - scale(self.low)) / (scale(self.high) - scale(self.low)))


def round_up(value: float) -> float:
    """Returns the first number in the series 1, 2, 5, 10, 20, … that is at least `value`."""
    power_of_ten = 10.0 ** math.floor(math.log10(value))
    for digit in (1, 2, 5):
        if digit * power_of_ten >= value:
            return digit * power_of_ten
    return 10 * power_of_ten


def step_axis(last_step: int) -> ChartAxis:
    """Returns an axis from step 0 to `last_step`."""
    gap = int(round_up(max(last_step / _MOST_GAPS, 1)))
    ticks = []
    for step in range(0, last_step + 1, gap):
        label = count_text(step) if gap >= _LEAST_GAP_FOR_SUFFIXES else f"{step:,}"
        ticks.append(Tick(step, label))
    return ChartAxis(0, last_step, is_log=False, ticks=ticks)


def value_axis(values: np.ndarray) -> ChartAxis:
    """Returns an axis that covers some losses or metrics. It is a log axis if they vary widely."""
    finite = values[np.isfinite(values)]
    if finite.size == 0:
        return ChartAxis(0, 1, is_log=False, ticks=[])
    lowest = float(finite.min())
    highest = float(finite.max())
    if lowest > 0 and highest > _RATIO_FOR_LOG_SCALE * lowest:
        return log_axis(finite)

    margin = max(_MARGIN * (highest - lowest), _LEAST_MARGIN * abs(highest))
    if margin == 0:  # every value is 0
        margin = 1
    low = lowest - margin
    high = highest + margin
    gap = round_up((high - low) / _MOST_GAPS_OF_VALUES)
    tick_values = gap * np.arange(math.ceil(low / gap), high // gap + 1)
    return ChartAxis(low, high, is_log=False, ticks=_ticks_at(tick_values))


def log_axis(values: np.ndarray) -> ChartAxis:
    """Returns a log axis that covers the positive values, and ends at powers of ten."""
    exponents = np.log10(values[np.isfinite(values) & (values > 0)])
    low = math.floor(exponents.min()) if exponents.size else 0
    high = max(math.ceil(exponents.max(initial=low)), low + 1)
    gap = math.ceil((high - low) / _MOST_GAPS)
    tick_values = 10.0 ** np.arange(low, high + 1, gap)
    return ChartAxis(10.0**low, 10.0**high, is_log=True, ticks=_ticks_at(tick_values))


def _ticks_at(values: np.ndarray) -> list[Tick]:
    return [Tick(value, short_number(value, digits=6)) for value in values.tolist()]
