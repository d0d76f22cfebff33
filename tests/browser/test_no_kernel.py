"""A kernel that is busy, cut off or gone, and pages that never had one."""

import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect

import jaxtutor as jt
from jaxtutor.explorer.snapshot import SnapshotWriter
from tests.browser.lab import KERNEL, SETUP, open_to, press, row, settled

pytestmark = pytest.mark.browser


def test_each_state_of_the_kernel_is_shown_and_folding_never_waits(lab):
    lab.open()
    view = lab.show(SETUP + "jt.show(model)")
    status = view.locator(".jt-status")
    busy = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.1)\nos.remove('go')"
    lab.page.evaluate(f"code => void {KERNEL}.requestExecute({{code}})", busy)
    open_to(view, "blocks.1")
    expect(row(view, "blocks.1.mlp")).to_be_visible()
    expect(status).to_have_text("kernel busy")
    (lab.workspace / "go").touch()
    expect(view.get_by_role("button", name="Ablate head 3")).to_be_visible()
    expect(status).to_have_text("live")

    row(view, "embedding").click()
    expect(view.locator(".jt-statistics")).to_be_visible()
    settled(view)
    with lab.offline():
        expect(status).to_have_text("disconnected")
        press(view, "treescope")
    expect(view.locator(".jt-treescope")).to_be_attached()
    expect(status).to_have_text("live")

    lab.page.evaluate(f"{KERNEL}.restart()")
    expect(status).to_have_text("no kernel")
    row(view, "norm").click()
    expect(row(view, "norm.scale")).to_be_visible()
    expect(view.get_by_role("alert").first).to_contain_text("Run the cell again")
    lab.wait_for_kernel()
    lab.command("notebook:run-cell")
    expect(status).to_have_text("live")


def test_rerunning_a_cell_frees_its_models_but_not_a_view_that_is_still_held(lab):
    lab.open()
    lab.run(SETUP + "import weakref\nweights, held = [], jt.show(model)")
    held = lab.show("held")
    lab.command("notebook:run-cell")
    fresh = "def fresh():\n w = jnp.ones(3) + 1\n weights.append(weakref.ref(w))\n return [w]\n"
    last = lab.show(fresh + "jt.show(fresh())")
    for _ in range(11):
        lab.command("notebook:run-cell")
    # IPython itself keeps the last three values, as _, __ and ___.
    output = lab.run(
        "import gc; gc.collect(); print(len(weights), sum(it() is not None for it in weights) <= 3)"
    )
    expect(output).to_have_text("12 True")
    for view, path in [(held, "embedding"), (last, "0")]:
        row(view, path).click()
        expect(view.locator(".jt-statistics")).to_be_visible()


def test_a_reloaded_page_gets_its_live_view_back(lab):
    lab.open()
    lab.show(SETUP + "jt.show_by_default()\nmodel")
    lab.command("docmanager:save")
    lab.page.reload()
    view = lab.page.locator(".jt-explorer")
    row(view, "embedding").click()
    expect(view.locator(".jt-statistics")).to_be_visible()


def folds_and_shows_its_wiring(snapshot):
    expect(snapshot).to_be_visible()
    request = snapshot.get_by_text("→ @Transformer").last
    expect(request).to_be_hidden()
    snapshot.get_by_text("unembed", exact=True).click()
    expect(request).to_be_visible()
    expect(snapshot.locator("details > div").first).to_have_css(
        "border-left-color", "rgb(43, 135, 200)"
    )


@pytest.mark.parametrize("how", ["trusted", "untrusted", "exported"])
def test_a_saved_notebook_shows_a_snapshot(lab, how):
    name = lab.open()
    lab.show(SETUP + "jt.show(model)")
    snapshot, path = lab.page.locator(".jt-snapshot"), lab.workspace / name
    expect(snapshot).to_be_hidden()
    lab.command("docmanager:save")
    lab.page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
    if how == "untrusted":  # any change made outside breaks the signature
        notebook = json.loads(path.read_text())
        notebook["metadata"]["from"] = "elsewhere"
        path.write_text(json.dumps(notebook))

    if how == "exported":  # the usual template would fetch MathJax
        command = [sys.executable, "-m", "nbconvert", "--to=html", "--template=basic", path]
        subprocess.run(command, check=True)
        lab.page.goto(path.with_suffix(".html").as_uri())
    else:
        lab.open(name)
    folds_and_shows_its_wiring(snapshot)
    if how == "trusted":
        expect(lab.page.get_by_text("model not found")).to_be_attached()
    expect(lab.page.get_by_text("model not found")).to_be_hidden()


def test_a_page_from_to_html_needs_nothing_else(lab, model, tmp_path):
    (tmp_path / "page.html").write_text(jt.to_html(model, [3, 1, 4]), "utf-8")
    lab.page.goto((tmp_path / "page.html").as_uri())
    folds_and_shows_its_wiring(lab.page.locator(".jt-snapshot"))
    assert len(lab.requests) == 1


HOST = """async ([state, source]) => {
    const listeners = {};
    window.requests = [];
    window.reply = (message) => listeners["msg:custom"](message);
    const model = {
        get: (name) => state[name],
        on: (event, listener) => (listeners[event] = listener),
        off() {},
        send: (request) => requests.push(request),
    };
    const { default: widget } = await import(`data:text/javascript,${encodeURIComponent(source)}`);
    widget.initialize({ model });
    widget.render({ model, el: document.querySelector("main") });
}"""


def test_in_another_host_the_snapshot_stays_until_a_kernel_replies(lab, model):
    """An exported page can hold a widget's state, and nothing there says that it has no kernel."""
    view = jt.show(model)
    snapshot = SnapshotWriter(view._session, view._snapshot_class).html()
    lab.page.set_content(f"{snapshot}<main></main>")
    lab.page.evaluate(HOST, [json.loads(json.dumps(view.get_state())), view._esm])
    expect(lab.page.locator(".jt-snapshot")).to_be_visible()
    expect(lab.page.locator(".jt-explorer")).to_have_count(0)
    lab.page.evaluate("reply({ticket: requests[0].ticket, result: null})")
    expect(row(lab.page, "embedding")).to_be_attached()
    expect(lab.page.locator(".jt-snapshot")).to_be_hidden()
