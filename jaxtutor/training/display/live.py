"""Shows a run in a notebook: as a widget while it lasts, and as a saved picture afterwards.

These are two outputs of the cell, since JupyterLab ignores a saved widget's own HTML once its
kernel has gone. The widget hides the picture. The picture is redrawn now and then, so that a recent
one is left if the kernel dies.

A page that is reloaded can't get its widgets back while the kernel is busy. But it still receives
each update, which the kernel sends to every page. So each update is whole, and says which run and
which cell it belongs to. The JupyterLab plugin shows the run from those updates alone.
"""

import contextlib
import dataclasses
import time
import uuid
from collections import deque
from pathlib import Path
from typing import Any

import anywidget
import numpy as np
import traitlets
from IPython import get_ipython
from IPython.display import display

from jaxtutor.system.jupyter_internals import (
    cell_ids,
    has_a_viewer,
    is_shutting_down,
    running_request_id,
    widget_output,
)
from jaxtutor.training.display import picture
from jaxtutor.training.display.charts import ChartMaker, LineChart, RunCharts
from jaxtutor.training.display.protocol import (
    CurveNumbers,
    LiveUpdate,
    NormNumbers,
    RunMark,
    RunMimeType,
    TrainingTraits,
)
from jaxtutor.training.display.status import Phase, TrainingStatus

MIME_TYPE: RunMimeType = "application/vnd.jaxtutor.run.v1+json"
PICTURE_SECONDS = 20  # the most between two drawings of the saved picture
SHUTDOWN_SECONDS = 0.25  # how long after an interrupt to wait for a request to shut down

_FIRST_PICTURE_SECONDS = 4
_MOST_RESULTS_KEPT = 10
_STATIC = Path(__file__).parents[1] / "static"


class TrainingWidget(anywidget.AnyWidget):
    """The widget of the live view. It asks the kernel for nothing, since that is busy training."""

    _esm = (_STATIC / "training.js").read_text("utf-8")
    _css = (_STATIC / "training.css").read_text("utf-8")

    # See TrainingTraits.
    _update = traitlets.Any().tag(sync=True)

    def close(self) -> None:
        """Closes the widget, and also the widget that ipywidgets made for its layout."""
        super().close()
        self.layout.close()


# The widgets of the latest runs that have ended. A page that missed the end of a run, because it
# was closed or cut off, gets the result from there.
_ended_widgets: deque[TrainingWidget] = deque()


class LiveView:
    """The display of a run in a notebook."""

    shows_samples = True

    def __init__(self) -> None:
        self._shell = get_ipython()
        self._id = uuid.uuid4().hex
        self._mark = RunMark(run_id=self._id, request_id=running_request_id(self._shell))
        self._cell_id = cell_ids(self._shell).running
        self._chart_maker = ChartMaker()
        self._widget: TrainingWidget | None = None
        self._start_time = time.monotonic()
        self._picture_time: float | None = None  # when the saved picture was last drawn

    @np.errstate(all="ignore")  # a run that fails has NaN to show
    def update(self, status: TrainingStatus) -> None:
        """Updates the widget, and redraws the saved picture if that is due."""
        charts = self._chart_maker.charts(status)
        if self._picture_time is None:
            self._show_picture(self._picture(status, charts))
            if has_a_viewer(self._shell):
                self._open_widget(self._live_update(status, charts))
            return
        if self._widget is not None:
            self._widget._update = self._live_update(status, charts)
        # The wait starts short and doubles, so that a young run does not leave an empty picture.
        age_of_run = self._picture_time - self._start_time
        wait = min(max(age_of_run, _FIRST_PICTURE_SECONDS), PICTURE_SECONDS)
        if time.monotonic() - self._picture_time >= wait:
            self._show_picture(self._picture(status, charts))

    @np.errstate(all="ignore")
    def close(self, status: TrainingStatus) -> None:
        """Draws the final picture, and takes the widget off the page."""
        if status.phase == Phase.INTERRUPTED and _does_shutdown_follow(self._shell):
            status = dataclasses.replace(status, phase=Phase.KERNEL_STOPPED)
        try:
            charts = self._chart_maker.charts(status)
            final_picture = self._picture(status, charts)
            if self._widget is not None and status.has_ended:
                self._widget._update = self._live_update(status, charts, final_picture)
            self._show_picture(final_picture)
        finally:
            self._remove_widget()

    def _picture(self, status: TrainingStatus, charts: RunCharts) -> dict[str, str]:
        return {
            "text/html": picture.saved_html(status, charts, css_class=f"jt-{self._id}"),
            "text/plain": picture.plain_text(status, charts),
        }

    def _show_picture(self, bundle: dict[str, str]) -> None:
        metadata = {MIME_TYPE: self._mark} if has_a_viewer(self._shell) else {}
        is_shown = self._picture_time is not None
        self._set_output("picture", bundle, metadata=metadata, update=is_shown)
        self._picture_time = time.monotonic()

    def _open_widget(self, update: LiveUpdate) -> None:
        self._widget = TrainingWidget(model_id=self._id, **TrainingTraits(_update=update))
        bundle, metadata = widget_output(self._widget)
        self._set_output("live", bundle | {MIME_TYPE: self._mark}, metadata=metadata)

    def _remove_widget(self) -> None:
        widget = self._widget
        if widget is None:
            return
        self._widget = None
        self._set_output("live", {"text/plain": ""}, update=True)
        if widget._update["final_picture"] is None:  # the display has failed, and has no result
            widget.close()
            return
        _ended_widgets.append(widget)
        if len(_ended_widgets) > _MOST_RESULTS_KEPT:
            _ended_widgets.popleft().close()

    def _set_output(self, name: str, bundle: dict[str, Any], **options: Any) -> None:
        display(bundle, raw=True, display_id=f"jt-{self._id}-{name}", **options)

    def _live_update(
        self, status: TrainingStatus, charts: RunCharts, final_picture: dict[str, str] | None = None
    ) -> LiveUpdate:
        heatmaps = [heatmap.values.astype("<f4").tobytes() for heatmap in charts.heatmaps]
        return LiveUpdate(
            mime_type=MIME_TYPE,
            mark=self._mark,
            cell_id=self._cell_id,
            html=picture.live_html(status, charts),
            curves=[_curve_numbers(chart) for chart in charts.lines],
            norms=NormNumbers(steps=charts.norm_steps, heatmaps=heatmaps),
            samples=charts.samples,
            checkpoint_step=status.checkpoint_step,
            final_picture=final_picture,
        )


def _does_shutdown_follow(shell: Any) -> bool:
    """Returns whether the interrupt that has just come was the start of a shutdown or a restart.

    Jupyter sends its request a few milliseconds after the interrupt, and a run can end sooner.
    """
    deadline = time.monotonic() + SHUTDOWN_SECONDS
    with contextlib.suppress(KeyboardInterrupt):  # another interrupt must not cost the user the run
        while not is_shutting_down(shell) and time.monotonic() < deadline:
            time.sleep(0.01)
    return is_shutting_down(shell)


def _curve_numbers(chart: LineChart) -> CurveNumbers:
    curve = chart.training
    training = np.column_stack([curve.steps, curve.lows, curve.highs, curve.smoothed])
    validation = np.column_stack([chart.validation_steps, chart.validation_values])
    return CurveNumbers(
        last_step=chart.step_axis.high,
        training=training.astype("<f8").tobytes(),
        validation=validation.astype("<f8").tobytes(),
    )
