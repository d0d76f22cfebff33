"""The pictures of results: hovering, clicking, and what a saved notebook keeps of them."""

import json

import pytest
from playwright.sync_api import expect

from tests.browser.lab import SETUP, press, row

pytestmark = pytest.mark.browser

HEADS = "blocks.2.attention.heads"
PATTERN = """
pattern = np.array([np.eye(3), [[1, 0, 0], [0.75, 0.25, 0], [0, 0.5, 0.5]]])
jt.show_tokens(["<img src=x>", " $a$", " b"], pattern)
"""


def test_a_click_on_a_cell_picks_its_head_in_the_models_explorer(lab):
    lab.open()
    output = lab.run(SETUP + "parts = jt.logit_attribution(model, [3, 1, 4], 7)\njt.show(parts)")
    figure = output.locator(".jt-result")
    cell = figure.locator(f'[data-path="{HEADS}"][data-head="1"]')
    cell.click()
    expect(figure.get_by_role("status")).to_contain_text("run jt.show(model)")
    expect(output.locator(".jt-still")).to_be_hidden()

    explorer = lab.show("view = jt.show(model)\nview")
    cell.focus()
    lab.page.keyboard.press("ArrowRight")
    lab.page.keyboard.press("Enter")
    expect(row(explorer, HEADS)).to_have_attribute("aria-selected", "true")
    expect(explorer.locator(".jt-heads [aria-current]")).to_have_text("2")

    figure.get_by_label("Token", exact=True).select_option("position 0")
    expect(cell).to_have_attribute("data-position", "0")
    exact = lab.run(f"print(str(np.asarray(parts['{HEADS}'])[0, 1]).replace('-', '−'))")
    expect(exact).not_to_be_empty()
    cell.hover()
    expect(figure.locator(".jt-readout")).to_have_text(
        f"{HEADS}, head 1, position 0: {exact.inner_text().strip()}"
    )


def test_attention_follows_the_pointer_and_is_saved_as_it_was_left(lab):
    name = lab.open()
    output = lab.run("import numpy as np, jaxtutor as jt" + PATTERN)
    expect(output.locator(".jt-result")).to_be_visible()
    lab.command("docmanager:save")
    lab.page.reload()  # after which JupyterLab no longer updates the still picture by itself
    figure = output.locator(".jt-result")
    tokens = figure.locator(".jt-token")
    expect(tokens).to_have_text(["<img src=x>", "$a$", "b"])
    press(figure, "Head 1")
    tokens.nth(0).hover()
    expect(tokens.nth(0)).to_have_attribute("title", "“<img·src=x>” at 0: 1")
    tokens.nth(1).click()
    expect(tokens.nth(0)).to_have_attribute("title", "“<img·src=x>” at 0: 0.75")
    expect(output.locator(".jt-still")).to_contain_text("Head 1 reads, at “$a$”")

    lab.command("docmanager:save")
    lab.page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
    path = lab.workspace / name
    notebook = json.loads(path.read_text("utf-8"))
    notebook["metadata"]["from"] = "elsewhere"  # any change made outside makes it untrusted
    path.write_text(json.dumps(notebook))
    lab.open(name)
    still = lab.page.locator(".jt-still")
    expect(still.get_by_text("Head 1 reads, at “$a$”")).to_be_visible()
    expect(still.locator("style, img")).to_have_count(0)
    first_token = still.get_by_title("at 0: 0.75").first
    expect(first_token).to_have_text("<img src=x>")
    expect(first_token).to_have_css("background-color", "rgba(46, 135, 198, 0.776)")


def test_top_examples_follow_the_chosen_unit(lab):
    lab.open()
    search = "top = jt.top_examples(model, 'blocks.0', [[3, 1, 4], [1, 5]], units=[2, 7])\n"
    figure = lab.run(SETUP + search + "jt.show(top)").locator(".jt-result")
    expect(figure.get_by_role("heading")).to_have_text("Where unit 2 is largest")
    figure.get_by_label("Unit", exact=True).select_option("unit 7")
    expect(figure.get_by_role("heading")).to_have_text("Where unit 7 is largest")

    best = lab.run("best = top[7][0]\nprint(f'text {best.text}, position {best.position}')")
    expect(best).not_to_be_empty()
    examples = figure.get_by_role("listitem")
    expect(examples).to_have_count(2)
    expect(examples.first).to_contain_text(best.inner_text().strip())
    examples.first.locator("[data-query]").hover()
    position = best.inner_text().split()[-1]
    expect(figure.locator(".jt-readout")).to_contain_text(f" at {position}: ")
