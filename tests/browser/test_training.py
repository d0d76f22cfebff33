"""The live view of a real run, and the picture that it leaves."""

import json
import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

MARKUP = "<i>$x$</i>"
CELL = f"""
import jax, jaxtutor as jt
data = jt.TextData.from_text({MARKUP!r} * 300)
model = jt.Transformer.init(jt.TransformerConfig(data.vocab_size, 8, 1, 2, 16), jax.random.key(0))
run = jt.train(model, data, steps=1_000_000, evaluate_every=50)
print(f"kept {{len(run.losses):,}} steps")
"""


def shows_markup_as_text(view):
    expect(view).to_contain_text(MARKUP)
    expect(view.locator("i:not(:empty), mjx-container")).to_have_count(0)


METRICS = f"""
import jax.numpy as jnp, jaxtutor as jt
def loss(model, batch):
    return jnp.square(model["x"] - 3), {{{MARKUP!r}: model["x"]}}
run = jt.train({{"x": jnp.zeros(())}}, [0.0], 10**8, loss=loss, validation=[0.0])
print("kept")
"""


def test_a_metric_is_drawn_as_the_run_goes(lab):
    lab.open()
    output = lab.run(METRICS, wait=False)
    chart = lab.page.locator(".jt-training section").filter(has_text=MARKUP)
    curve = chart.locator(".jt-train polyline")
    expect(curve).to_have_attribute("points", re.compile(" "))
    expect(curve).not_to_have_attribute("points", curve.get_attribute("points"))
    expect(chart).to_contain_text("validation")
    shows_markup_as_text(chart)
    lab.command("notebook:interrupt-kernel")
    expect(output).to_contain_text("kept")
    shows_markup_as_text(lab.page.locator(".jt-picture"))


def test_a_run_is_drawn_as_it_goes_and_leaves_a_picture_when_interrupted(lab):
    name = lab.open()
    output = lab.run(CELL, wait=False)
    view, picture = lab.page.locator(".jt-training"), lab.page.locator(".jt-picture")
    curve = view.locator(".jt-train polyline")
    expect(curve).to_have_attribute("points", re.compile(" "))
    size = view.bounding_box()["height"]
    expect(curve).not_to_have_attribute("points", curve.get_attribute("points"))
    expect(view).to_contain_text("tokens/s")
    expect(view.get_by_label("Layers")).to_contain_text("blocks.0.mlp")
    shows_markup_as_text(view)
    view.locator(".jt-plot").hover()
    expect(view.locator(".jt-plot output")).to_contain_text(re.compile("smoothed.*validation"))
    assert view.bounding_box()["height"] == size
    expect(picture).to_be_hidden()

    # The sample and the step that the user has picked stay picked when the next drawing arrives.
    earlier = view.get_by_label("Earlier sample")
    expect(earlier).to_have_attribute("aria-disabled", "false")
    earlier.click()
    view.locator(".jt-norm-table").press("ArrowLeft")
    sample_step = view.locator(".jt-sample-step").inner_text()
    expect(curve).not_to_have_attribute("points", curve.get_attribute("points"))
    expect(view.locator(".jt-sample-step")).to_have_text(sample_step)
    expect(view.locator(".jt-column-marker").first).to_be_visible()
    expect(view.locator(".jt-norm-table")).to_be_focused()

    lab.command("notebook:interrupt-kernel")
    expect(output).to_contain_text("kept")
    (kept,) = re.findall(r"kept ([\d,]+) steps", output.inner_text())
    expect(picture).to_be_visible()
    expect(view).to_have_count(0)

    lab.command("docmanager:save")
    path = lab.workspace / name
    notebook = json.loads(path.read_text("utf-8"))
    assert "vnd.jupyter.widget" not in json.dumps(notebook)
    notebook["metadata"]["from"] = "elsewhere"  # which makes it untrusted
    path.write_text(json.dumps(notebook))
    lab.page.reload()
    expect(picture).to_contain_text(re.compile(f"step {kept} of 1,000,000.*interrupted", re.S))
    shows_markup_as_text(picture)
    for label in ("Loss by step", "gradient norm", "update norm"):
        expect(picture.get_by_alt_text(label)).not_to_have_js_property("naturalWidth", 0)
