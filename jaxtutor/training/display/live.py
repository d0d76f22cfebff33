"""Shows a run in a notebook: as a widget while it lasts, and as a saved picture afterwards.

These are two outputs of the cell, since JupyterLab ignores a saved widget's own HTML once its
kernel has gone. The widget hides the picture. The picture is redrawn now and then, so that a recent
one is left if the kernel dies.
"""

import time
import uuid
from pathlib import Path
from typing import Any

import anywidget
import numpy as np
import traitlets
from IPython import get_ipython
from IPython.display import display

from jaxtutor.system.jupyter_internals import has_a_viewer, widget_output
from jaxtutor.training.display import picture
from jaxtutor.training.display.charts import ChartMaker, LineChart, RunCharts
from jaxtutor.training.display.protocol import (
    CurveNumbers,
    LiveUpdate,
    NormNumbers,
    TrainingTraits,
)
from jaxtutor.training.display.status import TrainingStatus

PICTURE_SECONDS = 20  # between two drawings of the saved picture

_STATIC = Path(__file__).parents[1] / "static"


class TrainingWidget(anywidget.AnyWidget):
    """The widget of the live view. It asks the kernel for nothing, since that is busy training."""

    _esm = (_STATIC / "training.js").read_text("utf-8")
    _css = (_STATIC / "training.css").read_text("utf-8")

    # See TrainingTraits.
    _picture_class = traitlets.Unicode().tag(sync=True)
    _update = traitlets.Any().tag(sync=True)


class LiveView:
    """The display of a run in a notebook."""

    shows_samples = True

    def __init__(self) -> None:
        self._id = f"jt-{uuid.uuid4().hex}"
        self._chart_maker = ChartMaker()
        self._widget: TrainingWidget | None = None
        self._picture_time: float | None = None  # when the saved picture was last drawn

    @np.errstate(all="ignore")  # a run that fails has NaN to show
    def update(self, status: TrainingStatus) -> None:
        """Updates the widget, and redraws the saved picture if that is due."""
        charts = self._chart_maker.charts(status)
        if self._picture_time is None:
            self._draw_saved_picture(status, charts)
            if has_a_viewer(get_ipython()):
                self._open_widget(_live_update(status, charts))
            return
        if time.monotonic() - self._picture_time >= PICTURE_SECONDS:
            self._draw_saved_picture(status, charts)
        if self._widget is not None:
            self._widget._update = _live_update(status, charts)

    @np.errstate(all="ignore")
    def close(self, status: TrainingStatus) -> None:
        """Draws the final picture, and removes the widget."""
        try:
            self._draw_saved_picture(status, self._chart_maker.charts(status))
        finally:
            self._close_widget()

    def _draw_saved_picture(self, status: TrainingStatus, charts: RunCharts) -> None:
        bundle = {
            "text/html": picture.saved_html(status, charts, css_class=self._id),
            "text/plain": picture.plain_text(status, charts),
        }
        self._set_output("picture", bundle, update=self._picture_time is not None)
        self._picture_time = time.monotonic()

    def _open_widget(self, update: LiveUpdate) -> None:
        self._widget = TrainingWidget(**TrainingTraits(_picture_class=self._id, _update=update))
        bundle, metadata = widget_output(self._widget)
        self._set_output("live", bundle, metadata=metadata)

    def _close_widget(self) -> None:
        widget = self._widget
        if widget is None:
            return
        self._widget = None
        self._set_output("live", {"text/plain": ""}, update=True)
        widget.close()
        widget.layout.close()

    def _set_output(self, name: str, bundle: dict[str, Any], **options: Any) -> None:
        display(bundle, raw=True, display_id=f"{self._id}-{name}", **options)


def _live_update(status: TrainingStatus, charts: RunCharts) -> LiveUpdate:
    heatmaps = [heatmap.values.astype("<f4").tobytes() for heatmap in charts.heatmaps]
    return LiveUpdate(
        html=picture.live_html(status, charts),
        curves=[_curve_numbers(chart) for chart in charts.lines],
        norms=NormNumbers(steps=charts.norm_steps, heatmaps=heatmaps),
        samples=charts.samples,
    )


def _curve_numbers(chart: LineChart) -> CurveNumbers:
    curve = chart.training
    training = np.column_stack([curve.steps, curve.lows, curve.highs, curve.smoothed])
    validation = np.column_stack([chart.validation_steps, chart.validation_values])
    return CurveNumbers(
        last_step=chart.step_axis.high,
        training=training.astype("<f8").tobytes(),
        validation=validation.astype("<f8").tobytes(),
    )
