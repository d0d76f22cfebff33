"""One moment of a run, ready to draw, and of a bounded size however long the run is."""

import itertools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxtutor.training.display.axes import Axis, log_axis, loss_axis, round_up, step_axis
from jaxtutor.training.display.formatting import is_over, last, recent
from jaxtutor.training.display.status import Norms, Status
from jaxtutor.training.display.thinning import Curve, Picker

VALIDATIONS, NORM_STEPS, SAMPLES, METRICS = 100, 40, 12, 8
SAMPLE_LENGTH, PROMPT_LENGTH = 1000, 200
NORM_DECADES = 6  # one vanished gradient must not make all the others the same colour


class NormGrid(NamedTuple):
    values: Float[np.ndarray, "layer step"]
    axis: Axis


class Chart(NamedTuple):
    """The loss or a metric by step, with its latest figures. One that is not known is empty."""

    name: str
    x: Axis
    y: Axis
    training: Float[np.ndarray, "point 4"]  # step, and lowest, highest and smoothed value
    validation: Float[np.ndarray, "point 2"]  # step and value
    latest_training: str
    latest_validation: str


class Frame(NamedTuple):
    loss: Chart
    metrics: list[Chart]
    layers: list[str]
    norm_steps: list[int]
    norms: dict[str, NormGrid]  # "gradient" and "update", or empty
    prompt: str
    samples: list[tuple[int, str]]


class _Charter:
    """Makes the charts of one quantity."""

    def __init__(self) -> None:
        self._curve, self._validations = Curve(), Picker(VALIDATIONS)

    def chart(self, name: str, x: Axis, values: list[float], held_out: dict[int, float]) -> Chart:
        training = self._curve.points(values)
        pairs = [(step, held_out[step]) for step in self._validations.steps(held_out)]
        validation = np.array(pairs, float).reshape(-1, 2)
        y = loss_axis(np.append(training[:, 1:], validation[:, 1]))
        return Chart(_encodable(name), x, y, training, validation, recent(values), last(held_out))


class Framer:
    """Makes the frames of one run."""

    def __init__(self) -> None:
        self._loss = _Charter()
        self._metrics: dict[str, _Charter] = defaultdict(_Charter)
        self._norms, self._samples = Picker(NORM_STEPS), Picker(SAMPLES)

    def frame(self, status: Status) -> Frame:
        x = step_axis(_last_step_shown(status))
        metrics = [
            self._metrics[name].chart(name, x, values, status.validation_metrics.get(name, {}))
            for name, values in itertools.islice(status.metrics.items(), METRICS)
        ]
        norm_steps = self._norms.steps(status.norms)
        norms = [status.norms[step] for step in norm_steps]
        layers = list(norms[-1].gradient) if norms else []
        sample_steps = self._samples.steps(status.samples)
        return Frame(
            loss=self._loss.chart("Loss", x, status.losses, status.validation_losses),
            metrics=metrics,
            layers=[_encodable(layer) for layer in layers],
            norm_steps=norm_steps,
            norms={kind: _grid(norms, kind) for kind in Norms._fields if layers},
            prompt=_encodable(_end(status.prompt)),
            samples=[(step, _encodable(_start(status.samples[step]))) for step in sample_steps],
        )


def _last_step_shown(status: Status) -> int:
    """A long run's axis grows in jumps, or its first hour would be a sliver."""
    if is_over(status):
        return max(status.step, 1)
    return max(min(status.steps, int(round_up(max(status.step, 2000)))), 1)


def _grid(norms: list[Norms], kind: str) -> NormGrid:
    values = np.array([list(getattr(entry, kind).values()) for entry in norms], float).T
    floor = values.max(where=np.isfinite(values), initial=0) / 10**NORM_DECADES
    return NormGrid(values, log_axis(np.maximum(values[values > 0], floor)))


def _start(text: str) -> str:
    return text if len(text) <= SAMPLE_LENGTH else text[:SAMPLE_LENGTH] + "…"


def _end(text: str) -> str:
    return text if len(text) <= PROMPT_LENGTH else "…" + text[-PROMPT_LENGTH:]


def _encodable(text: str) -> str:
    """Half of a surrogate pair can't be sent to a browser."""
    return text.encode(errors="replace").decode()
