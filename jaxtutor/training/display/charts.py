"""Prepares a run's history for drawing. The result has a bounded size, however long the run is."""

import itertools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxtutor.system.decoding import valid_unicode
from jaxtutor.training.display.axes import ChartAxis, log_axis, round_up, step_axis, value_axis
from jaxtutor.training.display.downsampling import Curve, CurveDownsampler, StepPicker
from jaxtutor.training.display.formatting import latest_text, recent_mean_text
from jaxtutor.training.display.status import TrainingStatus
from jaxtutor.training.display.thinning import thin_out

_MOST_METRICS = 8
_MOST_EVALUATIONS = 100
_MOST_NORM_STEPS = 40
_MOST_SAMPLES = 12
_LONGEST_SAMPLE = 1000  # characters
_LONGEST_PROMPT = 200
_SHORTEST_STEP_AXIS = 2000  # unless the whole run is shorter
# The widest ratio that a heatmap's colours span. Without a limit, one vanished gradient would give
# all the others the same colour.
_WIDEST_NORM_RATIO = 10**6


class LineChart(NamedTuple):
    """The loss or one metric by step, in training and in evaluation."""

    name: str
    step_axis: ChartAxis
    value_axis: ChartAxis
    training: Curve
    validation_steps: Float[np.ndarray, " evaluation"]
    validation_values: Float[np.ndarray, " evaluation"]
    latest_training: str  # empty before the first step
    latest_validation: str  # empty before the first evaluation


class NormHeatmap(NamedTuple):
    """One kind of norm, for each layer over time."""

    kind: str  # "gradient" or "update"
    values: Float[np.ndarray, "layer step"]
    colour_axis: ChartAxis


class RunCharts(NamedTuple):
    """All that the picture of a run shows below its header.

    Attributes:
        lines: The chart of the loss, and then one for each metric.
        layers: The layer of each row of the heatmaps.
        norm_steps: The step of each column of the heatmaps.
        heatmaps: The gradient norms and the update norms. Before the first step there are none.
        prompt: The text that every sample starts from.
        samples: The step and the text of each sample, oldest first.
    """

    lines: list[LineChart]
    layers: list[str]
    norm_steps: list[int]
    heatmaps: list[NormHeatmap]
    prompt: str
    samples: list[tuple[int, str]]


class ChartMaker:
    """Makes the charts of one run again and again, reading only the new steps each time."""

    def __init__(self) -> None:
        self._loss = _LineChartMaker()
        self._metrics: dict[str, _LineChartMaker] = defaultdict(_LineChartMaker)

    def charts(self, status: TrainingStatus) -> RunCharts:
        """Returns the charts of the run as it is now."""
        steps = step_axis(_last_step_shown(status))
        lines = [self._loss.chart("Loss", steps, status.losses, status.validation_losses)]
        for name, values in itertools.islice(status.metrics.items(), _MOST_METRICS):
            validation = status.validation_metrics.get(name, {})
            lines.append(self._metrics[name].chart(name, steps, values, validation))

        norm_steps = list(thin_out(status.norms, _MOST_NORM_STEPS))
        norms = [status.norms[step] for step in norm_steps]
        layers = [valid_unicode(layer) for layer in status.layers]
        heatmaps = []
        if norms:
            heatmaps = [
                _heatmap("gradient", [at_step.gradient for at_step in norms]),
                _heatmap("update", [at_step.update for at_step in norms]),
            ]

        prompt = valid_unicode(_end_of_prompt(status.prompt))
        samples = [
            (step, valid_unicode(_start_of_sample(text)))
            for step, text in thin_out(status.samples, _MOST_SAMPLES).items()
        ]
        return RunCharts(lines, layers, norm_steps, heatmaps, prompt, samples)


class _LineChartMaker:
    """Makes the chart of the loss, or of one metric."""

    def __init__(self) -> None:
        self._downsampler = CurveDownsampler()
        self._evaluation_picker = StepPicker(_MOST_EVALUATIONS)

    def chart(
        self, name: str, steps: ChartAxis, values: list[float], validation: dict[int, float]
    ) -> LineChart:
        curve = self._downsampler.curve(values)
        validation_steps = self._evaluation_picker.pick(validation)
        validation_values = np.array([validation[step] for step in validation_steps], float)
        all_values = np.concatenate([curve.lows, curve.highs, curve.smoothed, validation_values])
        return LineChart(
            name=valid_unicode(name),
            step_axis=steps,
            value_axis=value_axis(all_values),
            training=curve,
            validation_steps=np.array(validation_steps, float),
            validation_values=validation_values,
            latest_training=recent_mean_text(values),
            latest_validation=latest_text(validation),
        )


def _last_step_shown(status: TrainingStatus) -> int:
    """Returns the step at which the charts end.

    A long run's axis grows in jumps. If it spanned the whole run from the start, the first hour
    would be too narrow to see.
    """
    if status.divergence:
        return status.divergence.step
    if status.has_ended:
        return max(status.step, 1)
    next_round_step = int(round_up(max(status.step, _SHORTEST_STEP_AXIS)))
    return max(min(status.steps, next_round_step), 1)


def _heatmap(kind: str, norms_at_each_step: list[dict[str, float]]) -> NormHeatmap:
    columns = [list(by_layer.values()) for by_layer in norms_at_each_step]
    values = np.array(columns, float).T  # [layer, step]
    largest = values.max(where=np.isfinite(values), initial=0)
    in_range = np.maximum(values[values > 0], largest / _WIDEST_NORM_RATIO)
    return NormHeatmap(kind, values, log_axis(in_range))


def _start_of_sample(text: str) -> str:
    return text if len(text) <= _LONGEST_SAMPLE else text[:_LONGEST_SAMPLE] + "…"


def _end_of_prompt(text: str) -> str:
    return text if len(text) <= _LONGEST_PROMPT else "…" + text[-_LONGEST_PROMPT:]
