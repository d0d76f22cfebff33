"""One moment of a run, ready to draw, and of a bounded size however long the run is."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxtutor.training.axes import Axis, log_axis, loss_axis, round_up, step_axis
from jaxtutor.training.status import Norms, Status
from jaxtutor.training.thinning import Curve, Picker
from jaxtutor.training.wording import is_over

VALIDATIONS, NORM_STEPS, SAMPLES = 100, 40, 12
SAMPLE_LENGTH, PROMPT_LENGTH = 1000, 200
NORM_DECADES = 6  # one vanished gradient must not make all the others the same colour


class NormGrid(NamedTuple):
    values: Float[np.ndarray, "layer step"]
    axis: Axis


class Frame(NamedTuple):
    x: Axis
    y: Axis
    training: Float[np.ndarray, "point 4"]  # step, and lowest, highest and smoothed loss
    validation: Float[np.ndarray, "point 2"]  # step and loss
    layers: list[str]
    norm_steps: list[int]
    norms: dict[str, NormGrid]  # "gradient" and "update", or empty
    prompt: str
    samples: list[tuple[int, str]]


class Framer:
    """Makes the frames of one run."""

    def __init__(self) -> None:
        self._curve = Curve()
        self._validations, self._norms = Picker(VALIDATIONS), Picker(NORM_STEPS)
        self._samples = Picker(SAMPLES)

    def frame(self, status: Status) -> Frame:
        training = self._curve.points(status.losses)
        held_out = status.validation_losses
        pairs = [(step, held_out[step]) for step in self._validations.steps(held_out)]
        validation = np.array(pairs, float).reshape(-1, 2)
        norm_steps = self._norms.steps(status.norms)
        norms = [status.norms[step] for step in norm_steps]
        layers = list(norms[-1].gradient) if norms else []
        sample_steps = self._samples.steps(status.samples)
        return Frame(
            x=step_axis(_last_step_shown(status)),
            y=loss_axis(np.append(training[:, 1:], validation[:, 1])),
            training=training,
            validation=validation,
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
