"""A run's view through a reload, a lost connection and the end of its kernel."""

import json
import re

import pytest
from playwright.sync_api import expect

from jaxtutor.training.display.charts import ChartMaker
from jaxtutor.training.display.picture import live_html
from jaxtutor.training.display.status import Phase, TrainingStatus
from tests.support import ROOT

pytestmark = pytest.mark.browser

SAVE_WIDGET_STATE = "@jupyter-widgets/jupyterlab-manager:saveWidgetState"
DISABLE_PLUGIN = """document.addEventListener("readystatechange", () => {
    const element = document.getElementById("jupyter-config-data");
    if (!element) return;
    const config = JSON.parse(element.textContent);
    config.disabledExtensions.push("jaxtutor:training-runs");
    element.textContent = JSON.stringify(config);
}, {once: true})"""

# The test ends the run by making a file: "stop" ends the data, and "crash" ends the kernel.
CELL = """
import os, pathlib, time, jax.numpy as jnp, jaxtutor as jt
def batches():
    while not os.path.exists("stop"):
        if os.path.exists("crash"):
            os.remove("crash"); os._exit(1)
        time.sleep(0.02)
        yield 0.0
    os.remove("stop")
run = jt.train({"x": jnp.zeros(())}, batches(), 10**6, loss=lambda m, _: jnp.square(m["x"] - 3))
pathlib.Path("steps").write_text(f"{len(run.losses):,}")
print("kept")
"""


class Training:
    """A notebook in which `CELL` runs."""

    def __init__(self, lab, has_plugin=True, setup=""):
        self.lab, self.page = lab, lab.page
        self.view = lab.page.locator(".jt-training")
        self.picture = lab.page.locator(".jt-picture")
        self.output = lab.page.locator(".jp-OutputArea").last
        self.steps_file = lab.workspace / "steps"
        if not has_plugin:
            lab.page.add_init_script(DISABLE_PLUGIN)
        self.name = lab.open()
        self.steps_file.unlink(missing_ok=True)
        lab.run(setup + CELL, wait=False)
        self.goes_on()

    def goes_on(self):
        expect(self.view.locator(".jt-time-left")).to_contain_text("left")
        step = self.view.locator(".jt-step")
        expect(step).not_to_have_text(step.inner_text())
        expect(self.view.locator(".jt-phase")).to_have_text("● training")
        expect(self.view.locator(".jt-notice")).to_be_hidden()
        expect(self.picture).to_be_hidden()

    def stop(self):
        """Ends the data, and waits for the cell's end without asking the page."""
        (self.lab.workspace / "stop").touch()
        for _ in range(600):
            if self.steps_file.exists():
                return
            self.page.wait_for_timeout(100)
        pytest.fail("The run did not end.")

    def shows_result(self, ending):
        """Checks the page, and then the notebook that it saves."""
        expect(self.picture.locator(".jt-phase")).to_have_text(f"● {ending}")
        expect(self.picture).to_be_visible()
        expect(self.view).to_have_count(0)
        steps = self.steps_file.read_text()
        expect(self.picture).to_contain_text(f"step {steps} of 1,000,000")
        outputs = json.dumps(self.save()["cells"][-1]["outputs"])
        assert f"{ending.capitalize()} at step {steps} of" in outputs
        assert "vnd.jupyter.widget" not in outputs and "mid-run" not in outputs

    def shows_only_the_picture(self):
        expect(self.picture.locator(".jt-phase")).to_have_text("● drawn in mid-run")
        expect(self.picture).to_be_visible()
        expect(self.view).to_have_count(0)

    def says(self, phase, notice):
        expect(self.view.locator(".jt-phase")).to_have_text(f"● {phase}")
        expect(self.view.locator(".jt-notice")).to_contain_text(notice)
        expect(self.view.locator(".jt-header")).not_to_contain_text(re.compile("left|examples/s"))

    def save(self):
        self.lab.command("docmanager:save")
        return json.loads((self.lab.workspace / self.name).read_text("utf-8"))


with_and_without_plugin = pytest.mark.parametrize("has_plugin", [True, False])


def test_a_page_that_is_saved_and_reloaded_goes_on_and_gets_the_rest_of_the_cell(lab):
    training = Training(lab)
    saved = json.dumps(training.save())
    assert "Drawn in mid-run" in saved and not re.search(r"\d s left|\d min left", saved)
    lab.page.reload()
    training.goes_on()
    training.view.locator(".jt-plot").hover()
    expect(training.view.locator(".jt-plot output")).to_contain_text(re.compile(r"smoothed \d"))
    training.stop()
    expect(training.output).to_contain_text(re.compile("The data ran out after.*kept", re.S))
    training.shows_result("data ran out")


def test_a_reload_without_a_save_replaces_the_picture_of_an_interrupted_run(lab):
    training = Training(lab)
    lab.command("notebook:interrupt-kernel")
    expect(training.output).to_contain_text("kept")
    training.shows_result("interrupted")

    lab.page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")
    training.goes_on()
    lab.page.reload()
    training.goes_on()
    expect(training.output).not_to_contain_text(re.compile("nterrupted|kept"))
    lab.command("notebook:interrupt-kernel")
    expect(training.output).to_contain_text("kept")
    training.shows_result("interrupted")


def test_a_page_that_was_closed_when_the_run_ended_gets_the_result(lab):
    training = Training(lab)
    training.save()
    lab.page.goto("about:blank")
    training.stop()
    lab.open(training.name)
    training.shows_result("data ran out")


def test_without_the_plugin_a_reloaded_page_has_the_picture_and_then_the_result(lab):
    training = Training(lab, has_plugin=False)
    training.save()
    lab.page.reload()
    training.shows_only_the_picture()
    expect(lab.page.get_by_text("Loading widget")).to_be_attached()
    expect(lab.page.get_by_text("Loading widget")).to_be_hidden()
    training.stop()
    training.shows_result("data ran out")


@with_and_without_plugin
def test_a_lost_connection_is_shown_until_it_is_back(lab, has_plugin):
    # With a long wait, the result does not depend on how busy this machine is.
    setup = "from jaxtutor.training.display import live; live.SHUTDOWN_SECONDS = 600"
    training = Training(lab, has_plugin, setup)
    with lab.offline():
        training.says("no connection", "If the server has stopped, the run is gone")
    training.goes_on()

    # A shutdown begins with an interrupt, so the run may have the time to draw its own ending.
    lab.command("notebook:shutdown-kernel")
    ending = training.output.locator(".jt-phase:visible")
    expect(ending).to_have_text(re.compile("kernel stopped|no kernel"))


@with_and_without_plugin
def test_a_run_whose_kernel_has_died_is_gone_even_with_its_widget_saved(lab, has_plugin):
    training = Training(lab, has_plugin)
    lab.command(SAVE_WIDGET_STATE)
    try:
        lab.page.wait_for_function(f"jupyterapp.commands.isToggled({SAVE_WIDGET_STATE!r})")
        assert "min left" in json.dumps(training.save()["metadata"]["widgets"])
    finally:
        lab.command(SAVE_WIDGET_STATE)  # the server keeps this setting for the other tests
    (lab.workspace / "crash").touch()
    training.says("no kernel", "the run is gone")

    lab.open(training.name)
    notice = "No kernel has this run any more"
    if not has_plugin:  # on a slow machine, ipywidgets gives up before it has read the saved widget
        notice += "|model not found"
    expect(training.output).to_contain_text(re.compile(notice))
    expect(lab.page.get_by_text("model not found")).to_be_hidden()
    training.shows_only_the_picture()


# A host that hides its connection, as Colab does. An exported page is one that never has updates.
OTHER_HOST = """async ([script, update]) => {
    const url = URL.createObjectURL(new Blob([script], {type: "text/javascript"}));
    const on = (_, listener) => window.sendUpdate = listener;
    const model = {widget_manager: {}, get: () => update, on};
    (await import(url)).default.render({model, el: document.body});
}"""


def test_in_another_host_a_view_is_live_only_while_updates_arrive(lab):
    status = TrainingStatus(9, "1 CPU device", "tokens", Phase.TRAINING, seconds_left=780)
    update = {
        "mark": {"run_id": "a"},
        "html": live_html(status, ChartMaker().charts(status)),
        "curves": [],
        "norms": {"steps": [], "heatmaps": []},
    }
    script = (ROOT / "jaxtutor/training/static/training.js").read_text("utf-8")
    lab.page.clock.install()
    lab.page.evaluate(OTHER_HOST, [script, update])
    body = lab.page.locator("body")
    expect(body.locator(".jt-run")).to_be_empty()
    for silence in ("01:00", "30:00"):  # after a long wait, the view is more patient
        lab.page.evaluate("sendUpdate()")
        expect(body).to_contain_text(re.compile("13 min 0 s left.*● training", re.S))
        lab.page.clock.fast_forward(silence)
        expect(body).to_contain_text("● no news")
        expect(body).not_to_contain_text("left")
