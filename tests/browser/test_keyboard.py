"""The keys go on working after an edit, and Enter picks what a search has found."""

import pytest
from playwright.sync_api import expect

from tests.browser.lab import SETUP, press, row, settled, tab

pytestmark = pytest.mark.browser


def test_enter_picks_a_result_and_ctrl_z_undoes_each_kind_of_edit(lab):
    lab.open()
    view = lab.show(SETUP + "jt.show(model, [3, 1, 4])")
    keyboard = lab.page.keyboard
    code = view.get_by_label("The edits as code")
    path = view.get_by_label("Inspector").locator(".jt-path code")

    def undo(expected_code):
        expect(code).to_contain_text(expected_code)
        settled(view)
        keyboard.press("Control+Z")
        expect(code).to_be_hidden()
        settled(view)

    search = view.get_by_label("Search", exact=True)
    search.fill("blocks.*.mlp.norm")
    for block in (0, 1):
        search.press("Enter")
        expect(path).to_have_text(f"blocks.{block}.mlp.norm")
    press(view, "Back to the tree")

    press(view, "Scale…")
    keyboard.press("Enter")
    undo("0.5 * w")
    view.get_by_label("Setting eps").fill("0.5")
    keyboard.press("Enter")
    undo("set(0.5)")
    press(view, "Zero")
    expect(code).to_contain_text("zeros_like")
    press(view, "Select in all 3 blocks")
    expect(view.get_by_label("Inspector")).to_contain_text("all 3 picked rows")
    undo("zeros_like")
    press(view, "Remove")
    undo(".remove()")

    row(view, "blocks.1").click()
    press(view, "Ablate head 1")
    expect(code).to_contain_text("(1, 1)")
    settled(view)
    press(view, "Select in all 3 blocks")
    expect(view.get_by_label("Ablate head 1")).to_have_attribute("aria-pressed", "mixed")
    tab(view, "Changes")
    press(view, "Show in the tree")
    expect(path).to_have_text("blocks.1.attention.heads")
