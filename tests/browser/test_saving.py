"""A notebook that is saved, reloaded, reopened or exported shows each view as it was left."""

import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.browser.lab import KERNEL, SETUP, open_to, press, row, settled, tab

pytestmark = pytest.mark.browser

SHUT_DOWN = "jupyterapp.serviceManager.sessions.shutdownAll()"
WITH_NAN = "model = jt.select(model, 'norm.bias').apply(lambda b: b.at[0].set(jnp.nan))\n"


def saved_snapshots(lab):
    outputs = [output for cell in lab.save().cells for output in cell.get("outputs", [])]
    pages = [output.get("data", {}).get("text/html", "") for output in outputs]
    return [page for page in pages if "jt-snapshot" in page]


def expect_snapshots(lab, count, words):
    """Waits for the hidden snapshots to have some words, and checks that the file gets them."""
    expect(lab.page.locator(".jt-snapshot")).to_contain_text([words] * count)
    assert [words in page for page in saved_snapshots(lab)] == [True] * count


def ablate(view, head):
    button = view.get_by_role("button", name=f"Ablate head {head}", exact=True)
    button.click()
    expect(button).to_have_attribute("aria-pressed", "true")
    settled(view)


def test_an_edited_view_is_as_it_was_left_when_reopened_or_exported(lab):
    name = lab.open()
    view = lab.show(SETUP + WITH_NAN + "jt.show(model)")
    open_to(view, "blocks.1")
    ablate(view, 0)
    ablate(view, 2)
    tab(view, "Run")
    view.get_by_label("Prompt", exact=True).fill("3 1 4 1 5")
    view.get_by_label("Prompt", exact=True).press("Enter")
    snapshot = lab.page.locator(".jt-snapshot")
    expect(snapshot).to_contain_text("3 1 4 1 5")
    tab(view, "Changes")
    expect(snapshot.locator(".jt-still-tab")).to_have_text("Changes")
    lab.save()
    lab.page.evaluate(SHUT_DOWN)
    expect(view.locator(".jt-status")).to_have_text("no kernel")
    expect(view.get_by_label("The edits as code")).to_contain_text("[(1, 0), (1, 2)]")

    def is_as_it_was_left():
        code = snapshot.locator(".jt-still-code")
        expect(code).to_be_visible()
        expect(code).to_contain_text("jt.ablate_heads(model, [(1, 0), (1, 2)])")
        expect(snapshot.locator(".jt-still-prompt")).to_have_text("3 1 4 1 5")
        expect(snapshot.get_by_text("added", exact=True)).to_be_visible()
        snapshot.get_by_text("Structure", exact=True).click()
        expect(snapshot.locator(".jt-was-picked")).to_be_visible()
        expect(snapshot.locator(".jt-was-picked")).to_contain_text("edited")
        expect(snapshot.locator("summary:visible", has_text="norm")).to_contain_text(["nan"])

    lab.open(name)
    is_as_it_was_left()
    expect(snapshot.get_by_text("no kernel")).to_be_visible()

    path = lab.workspace / name
    notebook = json.loads(path.read_text("utf-8"))
    notebook["metadata"]["from"] = "elsewhere"  # any change made outside breaks the signature
    (lab.workspace / f"untrusted-{name}").write_text(json.dumps(notebook))
    lab.open(f"untrusted-{name}")
    is_as_it_was_left()
    expect(snapshot.locator("style")).to_have_count(0)

    lab.page.evaluate(SHUT_DOWN)
    command = [sys.executable, "-m", "nbconvert", "--to=html", "--template=basic", path]
    subprocess.run(command, check=True)
    lab.page.goto(path.with_suffix(".html").as_uri())
    is_as_it_was_left()


def test_every_snapshot_of_a_view_follows_it_through_python_and_a_reload(lab):
    lab.page.set_viewport_size({"width": 1300, "height": 2200})
    lab.open()
    first = lab.show(SETUP + "view = jt.show(model, [3, 1, 4]); view")
    second = lab.show("view")
    lab.run("view.selection = 'blocks.2'")
    expect_snapshots(lab, 2, "blocks.2")

    ablate(first, 1)  # this is not saved, so the reloaded page starts with older snapshots
    tab(first, "Compiled")
    tab(first, "jaxpr")
    expect(second.get_by_role("tab", name="jaxpr")).to_have_attribute("aria-selected", "true")
    expect(lab.page.locator(".jt-snapshot").first).to_contain_text("jaxpr")
    lab.page.reload()
    for name in ("Compiled", "jaxpr"):
        expect(first.get_by_role("tab", name=name)).to_have_attribute("aria-selected", "true")
    expect_snapshots(lab, 2, "[(2, 1)]")

    tab(first, "Structure")
    ablate(first, 3)
    expect_snapshots(lab, 2, "[(2, 1), (2, 3)]")
    lab.run("view.tree = {'from_python': np.ones(3)}")
    expect_snapshots(lab, 2, "from_python")


def test_a_widget_that_was_saved_with_its_notebook_says_that_it_has_no_kernel(lab):
    name = lab.open()
    lab.command("@jupyter-widgets/jupyterlab-manager:saveWidgetState")
    try:
        view = lab.show(SETUP + "jt.show(model)")
        open_to(view, "blocks.0")
        ablate(view, 1)
        expect(lab.page.locator(".jt-snapshot")).to_contain_text("[(0, 1)]")
        assert "widgets" in lab.save().metadata
    finally:
        lab.command("@jupyter-widgets/jupyterlab-manager:saveWidgetState")
    lab.page.evaluate(SHUT_DOWN)
    lab.open(name)
    expect(lab.page.locator(".jt-snapshot").get_by_text("no kernel")).to_be_visible()
    expect(lab.page.locator(".jt-still-code")).to_be_visible()
    expect(lab.page.locator(".jt-explorer")).to_have_count(0)


SLOW = """
import time
scale = 2.0
def slow(x):
    if not isinstance(jnp.sum(x), jax.core.Tracer):  # it is run, and not only traced
        while os.path.exists("wait"): time.sleep(0.05)
    return x * scale
jt.show(slow, np.ones(3, np.float32))
"""


def test_a_run_can_be_interrupted_outlasts_a_lost_connection_and_follows_a_variable(lab):
    lab.open()
    view = lab.show(SETUP + SLOW)
    status, wait = view.locator(".jt-status"), lab.workspace / "wait"
    wait.touch()
    tab(view, "Run")
    expect(status).to_have_text("working")
    lab.command("notebook:interrupt-kernel")
    expect(status).to_have_text("interrupted")
    expect(status).to_have_text("live")

    press(view, "Try again")
    expect(status).to_have_text("working")
    with lab.offline():
        expect(status).to_have_text("disconnected")
        wait.unlink()
    mean = view.locator(".jt-statistics:visible div").first
    expect(mean).to_have_text("mean2")

    lab.run("scale = 3.0")
    expect(mean).to_have_text("mean3")

    wait.touch()
    lab.run("scale = 4.0")
    expect(status).to_have_text("working")
    lab.page.evaluate(SHUT_DOWN)
    expect(status).to_have_text("no kernel")
    tab(view, "Changes")
    expect(view.get_by_role("alert").first).to_contain_text("Run the cell again")
    wait.unlink()


def test_copy_python_follows_a_rebound_variable_and_a_restart_from_elsewhere_is_noticed(lab):
    lab.open()
    view = lab.show(SETUP + "tree = {'w': jnp.arange(3)}\njt.show(tree)")
    row(view, "w").click()
    copy = view.get_by_role("button", name="Copy Python")
    expect(copy).to_have_attribute("title", 'tree["w"]')
    lab.run("tree = {'w': jnp.zeros(3)}")
    expect(copy).not_to_have_attribute("title", 'tree["w"]')
    copy.click()
    code = lab.page.evaluate("navigator.clipboard.readText()")
    expect(lab.run(f"print({code})")).to_have_text("[0 1 2]")

    # A second connection is what another browser tab has.
    lab.page.evaluate(f"{KERNEL}.clone().restart()")
    press(view, "treescope")
    expect(view.locator(".jt-status")).to_have_text("no kernel")
