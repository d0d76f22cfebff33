"""Draws a run as HTML, from the files in templates/.

The live view shows this drawing, and a saved notebook keeps it. The saved form needs no kernel and
no script. JupyterLab removes `<style>` and `<svg>` from a notebook that it does not trust, and
keeps inline styles and images. So all that matters is styled inline, and in the saved form each
chart is an image.
"""

import base64
import dataclasses
import math

import numpy as np
from jaxtyping import Float

from jaxtutor.rendering.palette import colour
from jaxtutor.rendering.templates import render
from jaxtutor.training.display import formatting
from jaxtutor.training.display.charts import LineChart, RunCharts
from jaxtutor.training.display.heatmap import colour_scale_png, heatmap_png
from jaxtutor.training.display.status import TrainingStatus

PLOT_SIZE = 10_000
"""The width and the height of a plot in its own coordinates. The browser stretches it to fit."""


def saved_html(status: TrainingStatus, charts: RunCharts, css_class: str = "") -> str:
    """Returns the picture that is saved with a notebook. `css_class` lets the live view hide it."""
    return _draw("saved.html", status, charts, is_live=False, css_class=css_class)


def live_html(status: TrainingStatus, charts: RunCharts) -> str:
    """Returns the picture for the live view, with empty places for the view's controls."""
    return _draw("picture.html", status, charts, is_live=True)


def plain_text(status: TrainingStatus, charts: RunCharts) -> str:
    """Returns what is shown in place of the picture where there is no HTML."""
    phase = status.phase.capitalize() if status.has_ended else "Drawn in mid-run"
    text = f"{phase} at step {status.step:,} of {status.steps:,}"
    # This text is saved, and the time that is left will be wrong by when it is read.
    if summary := formatting.one_line_summary(dataclasses.replace(status, seconds_left=None)):
        text += f", {summary}"
    text += f" ({formatting.setup_text(status)})"
    if charts.samples:
        step, sample = charts.samples[-1]
        text += f"\nSample at step {step:,}: {charts.prompt + sample!r}"
    return text


def _draw(
    template: str, status: TrainingStatus, charts: RunCharts, is_live: bool, css_class: str = ""
) -> str:
    html = render(
        f"training/display/templates/{template}",
        status=status,
        charts=charts,
        is_live=is_live,
        css_class=css_class,
        plot_size=PLOT_SIZE,
        # The functions that the templates call.
        formatting=formatting,
        theme_colour=_css_variable if is_live else colour,
        plot_points=_plot_points,
        heatmap_png=heatmap_png,
        colour_scale_png=colour_scale_png,
        data_uri=_data_uri,
        is_finite=math.isfinite,
    )
    return str(html)


def _css_variable(colour_name: str) -> str:
    """Returns a colour of the palette in the form that follows JupyterLab's theme."""
    return f"var(--{colour_name})"


def _plot_points(
    chart: LineChart, steps: Float[np.ndarray, " point"], values: Float[np.ndarray, " point"]
) -> list[str]:
    """Returns the coordinates of some points in a chart's plot, each as "x,y". NaN is left out."""
    is_drawn = np.isfinite(values)
    xs = PLOT_SIZE * chart.step_axis.fraction_at(steps[is_drawn])
    ys = PLOT_SIZE * (1 - chart.value_axis.fraction_at(values[is_drawn]))  # y grows downwards
    # Training waits while this runs, and integers are much quicker to write than floats.
    points = np.column_stack([xs, ys]).round().astype(int).tolist()
    return [f"{x},{y}" for x, y in points]


def _data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
