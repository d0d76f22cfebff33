"""The progress bar, and the live view as the kernel sees it."""

import base64
import io
import json
import math
import re
import subprocess
import sys
from collections import deque
from html.parser import HTMLParser
from types import SimpleNamespace
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import nbformat
import numpy as np
import optax
import pytest
from ipywidgets.widgets.widget import _instances, _remove_buffers
from nbclient import NotebookClient
from PIL import Image

import jaxtutor as jt
from jaxtutor.rendering.palette import colour
from jaxtutor.training.display import live, open_display, progress_bar
from jaxtutor.training.display.charts import ChartMaker
from jaxtutor.training.display.picture import PLOT_SIZE
from jaxtutor.training.display.status import LayerNorms, Phase, TrainingStatus

WIDGET = "application/vnd.jupyter.widget-view+json"
NAN, INF = math.nan, math.inf


@pytest.fixture(autouse=True)
def every_update(monkeypatch):
    monkeypatch.setattr(open_display, "UPDATE_SECONDS", 0)


@pytest.fixture
def outputs(monkeypatch):
    """Makes this look like a kernel, and holds what its cell would show."""
    shown = {}

    def show(bundle, raw, display_id, update=False, metadata=None):
        assert update == (display_id in shown)
        shown[display_id] = bundle

    monkeypatch.setattr(open_display, "_is_in_notebook", lambda: True)
    monkeypatch.setattr(live, "display", show)
    return shown.values()


class Page(HTMLParser):
    def __init__(self, outputs):
        super().__init__()
        self.tags, self.images, self.text = set(), {}, ""
        self.feed(next(iter(outputs))["text/html"])

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            attributes = dict(attributes)
            self.images[attributes["alt"]] = base64.b64decode(attributes["src"].split(",")[1])

    def handle_data(self, text):
        self.text += text


def status_of(losses, steps=None, **fields):
    return TrainingStatus(
        steps or len(losses), "1 CPU device", "tokens", Phase.TRAINING, losses, **fields
    )


def sent(outputs):
    """Returns the widget's state as a kernel sends it: as JSON, followed by binary buffers."""
    widget = _instances[[*outputs][1][WIDGET]["model_id"]]
    state, _, buffers = _remove_buffers(widget.get_state())
    return json.dumps(state, allow_nan=False, ensure_ascii=False).encode() + b"".join(buffers)


def test_the_bar_starts_where_a_resumed_run_left_off(capsys):
    status, bar = (
        status_of([2.5] * 40, 100, validation_losses={20: 3.0, 40: 2.75}),
        open_display.open_display(),
    )
    bar.update(status)
    assert "40/100, loss 2.500, val 2.750" in capsys.readouterr().err
    status.losses += [2.0] * 30
    status.rate, status.seconds_left = 31_234, 75
    bar.update(status)
    assert (
        "70/100, loss 2.000, val 2.750, 31.2k tokens/s, 1 min 15 s left" in capsys.readouterr().err
    )
    status.phase = Phase.INTERRUPTED
    bar.close(status)
    out, err = capsys.readouterr()
    assert re.search(r"interrupted .* 70/100, .*tokens/s *\n$", err)
    assert not out and not bar.shows_samples


def test_quick_updates_are_dropped_unless_the_phase_changes(monkeypatch, capsys):
    monkeypatch.setattr(open_display, "UPDATE_SECONDS", INF)
    status, bar = status_of([], 9), open_display.open_display()
    for phase in ("compiling", "training", "training", "training", "evaluating"):
        status.phase = Phase(phase)
        bar.update(status)
        status.losses.append(1.0)
    bar.close(status)
    assert set(re.findall(r"(\d)/9", capsys.readouterr().err)) == {"0", "1", "4", "5"}


def test_a_kernel_without_widgets_gets_a_bar_on_stdout(outputs, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "jaxtutor.training.display.live", None)
    open_display.open_display().close(status_of([1.0]))
    out, err = capsys.readouterr()
    assert "1/1" in out and not err and not outputs


def test_a_bar_loads_no_jupyter():
    code = """
import sys
from jaxtutor.training.display.open_display import open_display
open_display()
assert not {"IPython", "ipywidgets", "anywidget"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_widget_gives_way_to_a_picture_that_was_kept_recent(outputs, monkeypatch):
    now = [0]
    monkeypatch.setattr(live, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(live, "SHUTDOWN_SECONDS", 0)
    status, view = status_of([], 10), open_display.open_display()
    now[0] = 5
    view.update(status)
    assert view.shows_samples and WIDGET in [*outputs][1]
    status.losses += [3.0, 2.0]
    view.update(status)
    assert b"step 2 of 10" in sent(outputs) and "step 0 of 10" in Page(outputs).text
    now[0] += live.PICTURE_SECONDS
    view.update(status)
    assert "step 2 of 10" in Page(outputs).text
    status.phase = Phase.INTERRUPTED
    view.close(status)
    assert [output["text/plain"] for output in outputs] == [
        "Interrupted at step 2 of 10, loss 2.000 (1 CPU device)",
        "",
    ]
    assert WIDGET not in [*outputs][1]


def test_only_the_last_ten_runs_keep_a_widget_with_their_result(outputs, monkeypatch):
    monkeypatch.setattr(live, "_ended_widgets", deque())
    before = set(_instances)
    for steps in range(1, 14):
        status, view = status_of([1.0] * steps), open_display.open_display()
        view.update(status)
        status.phase = Phase.FINISHED
        view.close(status)
    widgets = [widget for name, widget in _instances.items() if name not in before]
    results = [widget._update["final_picture"] for widget in widgets if hasattr(widget, "_update")]
    assert results == [*outputs][::2][3:] and len(widgets) == 20  # each has a widget for its layout


@pytest.mark.parametrize("phase", [Phase.COMPILING, Phase.TRAINING, Phase.EVALUATING])
def test_a_picture_from_mid_run_says_only_that(phase, outputs):
    status = status_of([1.0], 9, seconds_left=75)
    status.phase = phase
    open_display.open_display().update(status)
    picture = next(iter(outputs))
    assert re.findall("● (.*)", Page(outputs).text) == ["drawn in mid-run"]
    assert picture["text/plain"] == "Drawn in mid-run at step 1 of 9, loss 1.000 (1 CPU device)"
    assert "15 s left" not in picture["text/html"]


def close_after_an_interrupt():
    status = status_of([1.0], 9)
    status.phase = Phase.INTERRUPTED
    open_display.open_display().close(status)


@pytest.mark.parametrize("looks_before_the_request", [0, 3])
def test_the_interrupt_that_comes_with_a_shutdown_is_not_called_one(
    looks_before_the_request, outputs, monkeypatch
):
    answers = iter([False] * looks_before_the_request)
    monkeypatch.setattr(live, "is_shutting_down", lambda shell: next(answers, True))
    monkeypatch.setattr(live, "SHUTDOWN_SECONDS", 600)
    close_after_an_interrupt()
    assert "● kernel stopped" in Page(outputs).text


def test_a_second_interrupt_only_ends_the_wait_for_a_shutdown(outputs, monkeypatch):
    def interrupt(seconds):
        raise KeyboardInterrupt

    monkeypatch.setattr(live, "time", SimpleNamespace(monotonic=lambda: 0.0, sleep=interrupt))
    close_after_an_interrupt()
    assert "● interrupted" in Page(outputs).text


def test_a_run_whose_data_ends_early_has_not_finished(outputs):
    options = {"loss": lambda model, batch: model["x"], "optimizer": optax.sgd(1.0)}
    with pytest.warns(UserWarning, match="ran out"):
        jt.train({"x": jnp.ones(())}, iter([0.0] * 30), 500, **options)
    picture = next(iter(outputs))
    assert picture["text/plain"].startswith("Data ran out at step 30 of 500")
    assert re.findall("● (.*)", Page(outputs).text) == ["data ran out"]
    assert colour("green") not in picture["text/html"]


@pytest.mark.parametrize(
    "start, said",
    [
        (1.5, "the loss is nan at step 3"),  # the root is taken of 1.5, 0.5 and -0.5
        (2.0, "the update is not finite at step 3"),  # at 0, only its slope is infinite
        (-1.0, "the loss is nan at step 1"),
    ],
)
def test_nan_is_drawn_at_the_step_that_the_error_names(start, said, outputs):
    def minus_one(gradients, params):
        return jax.tree.map(lambda gradient: 0 * gradient - 1, gradients)

    options = {
        "loss": lambda model, _: jnp.sqrt(model["x"]),
        "optimizer": optax.stateless(minus_one),
    }
    with pytest.raises(FloatingPointError, match=said[1:]):
        jt.train({"x": jnp.float32(start)}, [0.0], 50, **options)
    page, step = Page(outputs), said[-1]
    assert f"● failed: {said}" in page.text and f"values at step {step}" in page.text
    chart = ElementTree.fromstring(next(iter(page.images.values())))
    texts = {text.text: text.get("x") for text in chart.iterfind(".//{*}text[@dy='16']")}
    marker = chart.find(".//*[@class='jt-divergence']/{*}line")
    assert marker.get("x1") == texts[step]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "losses",
    [[], [0.0], [NAN], [-3.0, -5.0], [7.0] * 9, [1e-30, 3e38, INF], [1.0, 0.0, -1e30, NAN]],
    ids=str,
)
def test_any_losses_and_norms_can_be_drawn(losses, outputs, caplog):
    norms = {step: LayerNorms({"a": abs(loss)}, {"a": 0.0}) for step, loss in enumerate(losses, 1)}
    status = status_of(losses, 20, norms=norms, validation_losses=dict(enumerate(losses, 1)))
    view = open_display.open_display()
    view.update(status)
    sent(outputs)
    status.phase = Phase.FAILED
    view.close(status)
    chart = ElementTree.fromstring(next(iter(Page(outputs).images.values())))
    points = [point.split(",") for line in chart.iter() for point in line.get("points", "").split()]
    assert all(0 <= float(x) <= PLOT_SIZE and 0 <= float(y) <= PLOT_SIZE for x, y in points)
    assert bool(points) == any(map(math.isfinite, losses)) and not caplog.records


def test_a_heatmap_is_brighter_for_each_power_of_ten_and_red_for_nan(outputs):
    sizes = [{"a": 1e-3, "b": 1.0}, {"a": 1e-2, "b": 1.0}, {"a": 1e-1, "b": NAN}]
    norms = {step: LayerNorms(size, size) for step, size in enumerate(sizes, 1)}
    open_display.open_display().close(status_of([1.0] * 3, norms=norms))
    image = Image.open(io.BytesIO(Page(outputs).images["Each layer's update norm over time"]))
    a, b = np.array(image.convert("RGB").resize((3, 2), Image.NEAREST), int)
    green = [*a[:, 1], b[0, 1]]
    assert np.all(np.diff(green) > 40) and b[2, 0] > 3 * b[2, 1]


def test_samples_and_layer_names_stay_text(outputs):
    markup = "</div><script>'\"&amp;\x1b[31m"
    status = status_of([1.0], prompt=markup, samples={1: markup + "\ud800"})
    status.setup, status.norms = markup, {1: LayerNorms({markup: 1.0}, {markup: 1.0})}
    view = open_display.open_display()
    view.update(status)
    sent(outputs)
    view.close(status)
    page = Page(outputs)
    assert "script" not in page.tags and page.text.count(markup) == 4
    assert "\x1b" not in next(iter(outputs))["text/plain"].splitlines()[-1]


def test_a_long_run_sends_and_saves_little(outputs):
    rng, steps = np.random.default_rng(0), range(1000, 1_000_001, 1000)
    layers = [f"blocks.{index}.attention" for index in range(100)]
    sizes = {step: dict(zip(layers, rng.lognormal(size=100), strict=True)) for step in steps}
    status = status_of(rng.random(1_000_000).tolist(), samples=dict.fromkeys(steps, "x" * 5000))
    status.norms = {step: LayerNorms(size, size) for step, size in sizes.items()}
    status.validation_losses = dict.fromkeys(steps, 0.5)
    view = open_display.open_display()
    view.update(status)
    assert len(sent(outputs)) < 130_000
    view.close(status)
    assert len(next(iter(outputs))["text/html"]) < 100_000


def test_downsampling_keeps_spikes_and_the_latest_however_the_steps_arrive():
    losses = np.linspace(5, 1, 10_001)
    losses[7777] = 9
    status, chart_maker = status_of([], 10_001), ChartMaker()
    for part in np.split(losses, [1, 399, 402, 403, 5000, 9999]):
        status.losses += part.tolist()
        status.samples[status.step] = "text"
        charts = chart_maker.charts(status)
    curve = charts.lines[0].training
    np.testing.assert_allclose(curve, ChartMaker().charts(status).lines[0].training)
    steps, low, high, smoothed = curve
    assert (steps[-1], low.min(), high.max()) == (10_001, 1, 9)
    assert 0 <= steps[high.argmax()] - 7778 < 50
    np.testing.assert_allclose(smoothed, np.interp(steps, [1, 10_001], [5, 1]), atol=0.1)
    assert [step for step, _ in charts.samples] == [1, 399, 402, 403, 5000, 9999, 10_001]


def test_a_broken_view_gives_way_to_the_bar_and_a_broken_bar_to_nothing(
    outputs, monkeypatch, capsys, caplog
):
    before, status, view = set(_instances), status_of([1.0], 3), open_display.open_display()
    view.update(status)
    monkeypatch.setattr(ChartMaker, "charts", None)
    view.update(status)
    assert "1/3" in capsys.readouterr().out and set(_instances) <= before and not view.shows_samples
    monkeypatch.setattr(progress_bar, "one_line_summary", None)
    view.update(status)
    view.close(status)
    assert len(caplog.records) == 2


def test_a_notebook_run_with_no_browser_keeps_the_picture_and_no_widget():
    source = """
from jaxtutor.training.display.open_display import open_display
from jaxtutor.training.display.status import Phase, TrainingStatus
status, view = TrainingStatus(2, "1 CPU device", "examples"), open_display()
view.update(status)
status.losses, status.phase = [2.0, 1.0], Phase.FINISHED
view.close(status)
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    NotebookClient(notebook, timeout=120).execute()
    (output,) = notebook.cells[0].outputs
    assert "finished" in output.data["text/html"] and "widgets" not in notebook.metadata
