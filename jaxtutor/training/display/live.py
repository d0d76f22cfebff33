"""A run in a notebook: a widget while it lasts, and a picture afterwards.

These are two outputs, since a saved widget's own HTML is ignored once its kernel has gone. The
widget hides the picture, which is kept recent in case the kernel dies.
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

from jaxtutor.training.display.formatting import figures
from jaxtutor.training.display.frame import Chart, Frame, Framer, NormGrid
from jaxtutor.training.display.heatmap import heatmap, ramp
from jaxtutor.training.display.picture import as_html, as_text
from jaxtutor.training.display.status import Status

PICTURE_SECONDS = 20

_STATIC = Path(__file__).parents[1] / "static"


class TrainingWidget(anywidget.AnyWidget):
    """It only listens, since a kernel that is training can't answer."""

    _esm = (_STATIC / "training.js").read_text("utf-8")
    _css = (_STATIC / "training.css").read_text("utf-8")

    _picture_class = traitlets.Unicode().tag(sync=True)
    _ramp = traitlets.Unicode(ramp()).tag(sync=True)
    # Apart, since a trait is only sent when it changes.
    _progress = traitlets.Dict().tag(sync=True)
    _charts = traitlets.List(traitlets.Dict()).tag(sync=True)
    _norms = traitlets.Dict().tag(sync=True)
    _samples = traitlets.Dict().tag(sync=True)


class LiveView:
    shows_samples = True

    def __init__(self) -> None:
        self._name = f"jt-{uuid.uuid4().hex}"
        self._framer = Framer()
        self._widget: TrainingWidget | None = None
        self._drawn_at: float | None = None

    @np.errstate(all="ignore")  # a run that fails has NaN to show
    def update(self, status: Status) -> None:
        frame, is_first = self._framer.frame(status), self._drawn_at is None
        if self._drawn_at is None or time.monotonic() - self._drawn_at >= PICTURE_SECONDS:
            self._draw(status, frame)
        if is_first and _is_watched():
            self._widget = TrainingWidget(_picture_class=self._name, **_traits(status, frame))
            bundle, metadata = self._widget._repr_mimebundle_() or ({}, {})
            self._show("live", {**bundle, "text/plain": ""}, metadata=metadata)
        elif self._widget:
            with self._widget.hold_sync():
                for name, value in _traits(status, frame).items():
                    setattr(self._widget, name, value)

    @np.errstate(all="ignore")
    def close(self, status: Status) -> None:
        try:
            self._draw(status, self._framer.frame(status))
        finally:
            if widget := self._widget:
                self._widget = None
                self._show("live", {"text/plain": ""}, update=True)
                widget.close()
                widget.layout.close()

    def _draw(self, status: Status, frame: Frame) -> None:
        html, text = as_html(status, frame, self._name), as_text(status, frame)
        picture = {"text/html": html, "text/plain": text}
        self._show("picture", picture, update=self._drawn_at is not None)
        self._drawn_at = time.monotonic()

    def _show(self, output: str, bundle: dict[str, Any], **options: Any) -> None:
        display(bundle, raw=True, display_id=f"{self._name}-{output}", **options)


def _is_watched() -> bool:
    """nbclient and nbval take no input. A widget would only leave its state in their notebook."""
    request = getattr(get_ipython(), "parent_header", None) or {}
    return request.get("content", {}).get("allow_stdin", True)


def _traits(status: Status, frame: Frame) -> dict[str, Any]:
    """See extension/src/training/types.ts."""
    progress = {name: getattr(status, name) for name in ("phase", "step", "steps", "setup")}
    grids = {kind: _grid(grid) for kind, grid in frame.norms.items()}
    return {
        "_progress": progress | figures(status),
        "_charts": [_chart(chart) for chart in (frame.loss, *frame.metrics)],
        "_norms": {"layers": frame.layers, "steps": frame.norm_steps, "grids": grids},
        "_samples": {"prompt": frame.prompt, "samples": frame.samples},
    }


def _chart(chart: Chart) -> dict[str, Any]:
    axes = {"x": chart.x._asdict(), "y": chart.y._asdict()}
    curves = {"training": _packed(chart.training), "validation": _packed(chart.validation)}
    return chart._asdict() | axes | curves


def _grid(grid: NormGrid) -> dict[str, Any]:
    values, axis = grid
    ends = {"low": axis.low, "high": axis.high}
    return {"values": _packed(values), "image": heatmap(values, axis), **ends}


def _packed(values: np.ndarray) -> bytes:
    """Quicker than JSON, which also has no NaN."""
    return values.astype("<f8").tobytes()
