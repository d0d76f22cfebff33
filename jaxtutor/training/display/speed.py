"""Measures how fast a run is going, and how long it has left."""

import time
from collections import deque
from typing import Any, NamedTuple

from jaxtutor.data.batch_format import count_rows
from jaxtutor.training.display.status import TrainingStatus

_READINGS_KEPT = 21  # so the speed is the mean over the last 20 calls of the compiled steps


class _Reading(NamedTuple):
    time: float
    step: int
    units: int  # the number of tokens or examples so far


class SpeedMeter:
    """Keeps the `rate` and `seconds_left` of a run's status up to date."""

    def __init__(self, status: TrainingStatus) -> None:
        self._status = status
        self._units = 0
        self._readings: deque[_Reading] = deque(maxlen=_READINGS_KEPT)

    def record(self, batch: Any, steps: int) -> None:
        """Notes that some steps have just been taken, each on a batch of the size of this one."""
        status = self._status
        units_per_step = batch["scored"].size if status.unit == "tokens" else count_rows(batch)
        self._units += units_per_step * steps
        self._readings.append(_Reading(time.monotonic(), status.step, self._units))

        oldest = self._readings[0]
        newest = self._readings[-1]
        seconds = newest.time - oldest.time
        if seconds > 0:
            status.rate = (newest.units - oldest.units) / seconds
            seconds_per_step = seconds / (newest.step - oldest.step)
            status.seconds_left = (status.steps - status.step) * seconds_per_step
