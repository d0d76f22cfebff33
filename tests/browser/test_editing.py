"""Edits, and the tabs that show what they do."""

import pytest
from playwright.sync_api import expect

from tests.browser.lab import SETUP, open_to, press, row, settled, tab

pytestmark = pytest.mark.browser

GPT2 = """
model, tok = jt.load_pretrained('openai-community/gpt2')
view = jt.show(model, 'Hello', tokenizer=tok); view
"""


def test_gpt2_is_prompted_read_and_ablated_and_its_code_does_the_same(lab, gpt2):
    lab.open()
    view = lab.show(SETUP + GPT2)
    expect(row(view, "")).to_contain_text("124.4M")
    expect(row(view, "blocks run 0 … 11")).to_contain_text("Block × 12")
    tab(view, "Run")
    view.get_by_label("Prompt", exact=True).fill(
        "When Mary and John went to the store, John gave a drink to"
    )
    view.get_by_label("Prompt", exact=True).press("Enter")
    expect(view.locator(".jt-tokens button")).to_have_count(14)
    expect(view.get_by_role("listitem").first).to_contain_text("·Mary")
    tab(view, "Logit lens")
    expect(view.get_by_label("Logit lens").locator("td").last).to_have_text("·Mary")
    tab(view, "Attention")
    press(view, "Layer 4, head 11")  # it is known to look at the token before
    settled(view)
    view.get_by_label("Heatmap").hover(position={"x": 72 + 38, "y": 58 + 64})
    expect(view.get_by_label("Value under the pointer")).to_contain_text("·and, key 1 ·Mary: 0.99")

    tab(view, "Structure")
    open_to(view, "blocks.5")
    for head in (1, 7, 5, 7):  # the second press brings head 7 back
        button = view.get_by_role("button", name=f"Ablate head {head}", exact=True)
        was = button.get_attribute("aria-pressed")
        button.click()
        expect(button).not_to_have_attribute("aria-pressed", was)
        settled(view)
    expect(view.get_by_label("The edits as code")).to_contain_text("(5, 1), (5, 5)]")
    expect(row(view, "blocks run 6 … 11")).to_be_visible()
    expect(view.locator("footer").get_by_label("Before the edits")).to_contain_text("·Mary44.6%")
    press(view, "Copy code")
    code = lab.page.evaluate("navigator.clipboard.readText()")
    assert "jt.ablate_heads(model, [(5, 1), (5, 5)])" in code
    output = lab.run(
        f"{code}\nids = tok.encode('The capital of France is')\nedited = view.tree(ids)\n"
        "print(abs(edited - model(ids)).max() > 0.01, (edited == edit(model)(ids)).all())"
    )
    expect(output).to_have_text("True True")


def test_forms_twins_undo_changes_and_an_inserted_cell(lab):
    lab.open()
    view = lab.show(SETUP + "view = jt.show(model); view")
    code = view.get_by_label("The edits as code")
    open_to(view, "blocks.1.mlp.norm")
    press(view, "Select in all 3 blocks")
    expect(view.get_by_label("Inspector")).to_contain_text("all 3 picked rows")
    press(view, "Scale…")
    view.get_by_label("factor").fill("3")
    press(view, "Apply")
    expect(code).to_contain_text('"blocks.*.mlp.norm").parameters().apply(lambda w: 3 * w)')
    expect(view.get_by_label("factor")).to_have_count(0)

    setting = view.get_by_label("Setting eps")
    setting.fill("print(1)")
    setting.press("Enter")
    expect(view.get_by_role("alert")).to_contain_text("not a number")
    setting.fill("0.5")
    press(view, "Set")
    expect(code).to_contain_text("set(0.5)")
    settled(view)
    press(view, "Undo")
    expect(setting).to_have_value("1e-05")
    lab.page.keyboard.press("Control+Shift+Z")
    expect(setting).to_have_value("0.5")

    tab(view, "Changes")
    expect(view.get_by_role("tree", name="Changes").get_by_role("treeitem")).to_have_count(6)
    expect(view.get_by_label("Change", exact=True).locator(".jt-statistics")).to_contain_text(
        "mean2"
    )
    press(view, "Insert as cell")
    lab.command("notebook:run-cell")
    expect(lab.run("jt.diff(edit(model), view.tree)")).to_contain_text("No differences.")

    diff = lab.show("jt.show(jt.diff(model, view.tree))")
    expect(diff.get_by_role("tree", name="Changes")).to_contain_text("1e-05 → 0.5")


def test_an_activation_and_the_compiled_views_lead_back_to_their_layer(lab):
    lab.open()
    view = lab.show(SETUP + "jt.show(model, [3, 1, 4])")
    open_to(view, "blocks.1.mlp.norm")
    press(view, "Show its output")
    expect(view.locator(".jt-reading")).to_have_text("seq ↓ 0–2 · width → 0–15")
    press(view, "Show its jaxpr")
    view.get_by_role("tree", name="jaxpr").get_by_text("rsqrt").click()
    press(view, "blocks.1.mlp.norm")
    expect(row(view, "blocks.1.mlp.norm")).to_be_in_viewport()
    tab(view, "Compiled")
    tab(view, "Cost")
    expect(row(view.get_by_role("tree", name="Cost"), "unembed")).to_contain_text(
        "1.9k"
    )  # 2 × 3 × 16 × 20
    press(view, "Compile, to measure its memory")
    expect(view.get_by_text("240 B for its output")).to_be_visible()
    tab(view, "StableHLO")
    expect(view.locator(".jt-listing")).to_contain_text("stablehlo.dot_general")
