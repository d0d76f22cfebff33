import json

import pytest
from playwright.sync_api import expect

from tests.browser.lab import row

pytestmark = pytest.mark.browser

SETUP = """
import jax, jax.numpy as jnp, numpy as np
import jaxtutor as jt
from jaxtutor import nn, effects as fx
model = jt.Transformer.init(jt.TransformerConfig(20, 8, 2, 4, 16), jax.random.key(0))
"""


def test_a_head_of_gpt2_ablated_by_click_changes_the_logits_as_its_code_does(lab, gpt2):
    lab.open()
    view = lab.show(
        SETUP
        + "model, tok = jt.load_pretrained('openai-community/gpt2')\nview = jt.show(model); view"
    )
    expect(row(view, "")).to_contain_text("124.4M")
    expect(row(view, "embedding")).to_contain_text("f32[vocab 50257, width 768]")
    expect(view.locator(".jt-legend")).to_contain_text("Ask 15")
    expect(view.locator('.jt-wire[data-from^="blocks."][data-to=""]')).to_have_count(12)

    row(view, "blocks.5").click()
    for head in (1, 7, 5, 7):  # the second press brings head 7 back
        button = view.get_by_role("button", name=f"Ablate head {head}", exact=True)
        was = button.get_attribute("aria-pressed")
        button.click()
        expect(button).not_to_have_attribute("aria-pressed", was)
    view.get_by_role("button", name="Copy code").click()
    code = lab.page.evaluate("navigator.clipboard.readText()")
    assert "jt.ablate_heads(model, [(5, 1), (5, 5)])" in code

    output = lab.run(
        f"{code}\nids = tok.encode('The capital of France is')\nedited = view.tree(ids)\n"
        "print(abs(edited - model(ids)).max() > 0.01, (edited == edit(model)(ids)).all())"
    )
    expect(output).to_have_text("True True")


def test_the_keyboard_folds_and_picks_and_python_sees_the_selection(lab):
    lab.open()
    view = lab.show(SETUP + "view = jt.show({'a': {'w': jnp.arange(4.), 'v': 1}, 'b': 2}); view")
    view.get_by_role("tree").focus()
    for key in ("ArrowDown", "ArrowRight"):
        lab.page.keyboard.press(key)
    expect(row(view, "a")).to_have_attribute("aria-expanded", "true")
    for key in ("ArrowRight", "Enter", "ArrowLeft", "ArrowLeft"):
        lab.page.keyboard.press(key)
    expect(view.get_by_role("treeitem")).to_have_count(3)

    tiles = view.locator(".jt-statistics div")
    expect(tiles).to_have_text(["mean1.5", "std1.12", "nan / inf0 / 0", "min0", "max3", "zeros25%"])
    expect(view.locator(".jt-picture canvas").first).to_be_visible()
    output = lab.run("print(view.selection.paths, view.selection.get())")
    expect(output).to_have_text("['a.w'] [0. 1. 2. 3.]")


def test_wires_join_requests_to_handlers_and_an_unhandled_one_is_red(lab):
    lab.open()
    noisy = "jt.select(jt.capture(model, 'norm'), 'blocks.1.mlp.dropout').set(nn.Dropout(0.1))"
    view = lab.show(f"{SETUP}jt.show({noisy})")
    for path in ("blocks.1", "blocks.1.mlp", "blocks.1.mlp.dropout", "blocks.1.mlp.dropout.rng"):
        mark = view.locator(f'.jt-request[data-from="{path}"][data-effect="unhandled"]')
        expect(mark).to_have_css("color", "rgb(207, 46, 38)")
        row(view, path).click()
    expect(view.get_by_label("Inspector")).to_contain_text("fx.Seed(model, key)")

    for request, handler in [("blocks.0", "@Transformer"), ("norm", "")]:
        wire = view.locator(f'.jt-wire[data-from="{request}"]').bounding_box()
        for end, path in [(wire["y"], handler), (wire["y"] + wire["height"], request)]:
            box = row(view, path).bounding_box()
            assert box["y"] < end < box["y"] + box["height"]


def test_a_large_tree_is_fetched_as_it_opens_and_keys_stay_text(lab):
    lab.open()
    key = "<img src=x onerror=alert(1)>"
    view = lab.show(f"{SETUP}view = jt.show([{{{key!r}: i}} for i in range(5000)]); view")
    expect(view.get_by_role("treeitem")).to_have_count(51)
    view.get_by_text("4900 … 4999").click()
    row(view, "4999").click()
    view.get_by_text(key).click()
    expect(lab.run("view.selection.get()")).to_contain_text("4999")
    assert lab.page.locator("img[src=x]").count() == 0


def test_a_busy_kernel_is_shown_and_folding_does_not_wait_for_it(lab):
    lab.open()
    view = lab.show(SETUP + "jt.show(model)")
    busy = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.1)\nos.remove('go')"
    kernel = "jupyterapp.shell.currentWidget.sessionContext.session.kernel"
    lab.page.evaluate(f"code => void {kernel}.requestExecute({{code}})", busy)
    row(view, "blocks.1").click()
    expect(row(view, "blocks.1.mlp")).to_be_visible()
    expect(view.get_by_role("status")).to_have_text("kernel busy or gone")
    (lab.workspace / "go").touch()
    expect(view.get_by_role("button", name="Ablate head 3")).to_be_visible()
    expect(view.get_by_role("status")).to_have_text("live")


@pytest.mark.parametrize("trusted", [True, False])
def test_a_reopened_notebook_shows_a_snapshot_that_folds(lab, trusted):
    name = lab.open()
    lab.show(SETUP + "jt.show(model)")
    snapshot = lab.page.locator(".jt-snapshot")
    expect(snapshot).to_be_hidden()
    lab.command("docmanager:save")
    lab.page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
    if not trusted:  # any change made outside breaks the signature
        notebook = json.loads((lab.workspace / name).read_text())
        notebook["metadata"]["from"] = "elsewhere"
        (lab.workspace / name).write_text(json.dumps(notebook))

    lab.open(name)
    expect(snapshot).to_be_visible()
    request = snapshot.get_by_text("→ @Transformer").last
    expect(request).to_be_hidden()
    snapshot.get_by_text("unembed", exact=True).click()
    expect(request).to_be_visible()
    if trusted:
        expect(lab.page.get_by_text("model not found")).to_be_attached()
    expect(lab.page.get_by_text("model not found")).to_be_hidden()
