"""The Diagram tab follows `view.colour_by`."""

import pytest
from playwright.sync_api import expect

from tests.browser.lab import SETUP, press

pytestmark = pytest.mark.browser


def test_python_colours_the_diagram_by_another_model_and_then_by_a_result(lab):
    lab.open()
    view = lab.show(SETUP + "view = jt.show(model, [1, 2, 3]); view")
    lab.run("view.colour_by = jt.ablate_heads(model, [(1, 0)])")
    expect(view.get_by_label("Colour by")).to_have_value("other_model")
    expect(view.locator(".jt-stage")).to_contain_text("first to differ")
    expect(view.get_by_label("Legend")).to_contain_text("by path")

    lab.run("view.colour_by = {'unembed': -0.375}")
    expect(view.locator('.jt-node[data-path="unembed"]')).to_contain_text("-0.375")
    press(view, "Show values")
    expect(view.locator('.jt-node[data-path="unembed"] image')).to_be_attached()
