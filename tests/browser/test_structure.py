"""The tree, its wires and the search."""

import pytest
from playwright.sync_api import expect

from tests.browser.lab import SETUP, open_to, press, row, settled

pytestmark = pytest.mark.browser


def clipboard(lab):
    return lab.page.evaluate("navigator.clipboard.readText()")


def test_the_keyboard_folds_and_picks_and_the_selection_goes_both_ways(lab):
    lab.open()
    view = lab.show(
        SETUP + "tree = {'a': {'w': jnp.arange(4.), 'v': 1}, 'b': 2}\nview = jt.show(tree); view"
    )
    view.get_by_role("tree").focus()
    for key in ("ArrowDown", "ArrowRight"):
        lab.page.keyboard.press(key)
    expect(row(view, "a")).to_have_attribute("aria-expanded", "true")
    for key in ("ArrowRight", "Enter", "ArrowLeft", "ArrowLeft"):
        lab.page.keyboard.press(key)
    lab.page.keyboard.type("xdd")  # which would delete the cell, if JupyterLab saw them
    expect(view.get_by_role("treeitem")).to_have_count(3)
    tiles = view.locator(".jt-statistics div")
    expect(tiles).to_have_text(["mean1.5", "std1.12", "nan / inf0 / 0", "min0", "max3", "zeros25%"])
    for button, text in [("Copy path", "a.w"), ("Copy Python", 'tree["a"]["w"]')]:
        press(view, button)
        assert clipboard(lab) == text
    output = lab.run("print(view.selection.paths, view.selection.get())")
    expect(output).to_have_text("['a.w'] [0. 1. 2. 3.]")

    lab.run("view.tree = model; view.selection = 'blocks.2.mlp.up'")
    expect(row(view, "blocks.2.mlp.up")).to_have_attribute("aria-selected", "true")
    expect(view.get_by_label("Inspector")).to_contain_text("16 → 64")


def test_wires_light_what_is_served_and_shadowed_and_follow_the_scrolling(lab):
    lab.open()
    inner = "jt.select(model, 'blocks.1').apply(lambda it: fx.Provide(it, {'mask': True}))"
    view = lab.show(f"{SETUP}jt.show(jt.capture({inner}, 'norm'))")
    shapes = view.locator(
        '.jt-request:is([data-from="norm"], [data-from="unembed"]) :is(circle, path)'
    )
    assert shapes.evaluate_all("all => all.map(element => element.tagName)") == ["path", "circle"]

    row(view, "@Transformer").click()
    served = view.locator('[data-lit="served"]')
    assert served.evaluate_all("all => all.map(element => element.dataset.path)") == [
        "embed",
        "blocks.0",
        "blocks.2",
        "unembed",
    ]
    open_to(view, "blocks.1.attention.mask")
    expect(row(view, "blocks.1")).to_have_attribute("data-lit", "handler")
    expect(row(view, "@Transformer")).to_have_attribute("data-lit", "shadowed")

    press(view, "Open all")
    view.locator(".jt-tree").evaluate("element => element.scrollTop = element.scrollHeight")
    box = row(view, "unembed.table").bounding_box()
    mark = view.locator('.jt-request[data-from="unembed.table"]').bounding_box()
    trunk = view.locator('.jt-trunk[data-to="@Transformer"]').bounding_box()
    assert box["y"] < mark["y"] < trunk["y"] + trunk["height"] < box["y"] + box["height"]
    assert trunk["y"] < view.locator(".jt-tree").bounding_box()["y"]


def test_an_unhandled_request_fails_the_run_and_its_fix_can_be_stepped_through(lab):
    lab.open()
    noisy = "jt.select(model, 'blocks.*.mlp.dropout.rate').set(0.1)"
    view = lab.show(f"{SETUP}jt.show(jt.select({noisy}, 'blocks').apply(nn.Stack.of), [3, 1, 4])")
    expect(row(view, "blocks.each.mlp.dropout")).to_have_attribute("data-own", "failed")
    expect(view.locator('.jt-request[data-effect="unhandled"]')).to_have_css(
        "color", "rgb(207, 46, 38)"
    )
    press(view, "Show the layer that fails")
    press(view, "Wrap the model in Seed")
    expect(view.locator(".jt-legend")).to_contain_text("Random 1")
    expect(view.get_by_role("alert")).to_have_count(0)

    press(view, "Step through a run")
    expect(view.get_by_label("Position in the run")).to_have_text("1 of 9")
    for _ in range(5):
        press(view, "Next")
    expect(view.get_by_label("Inspector")).to_contain_text("use 2 of 3")
    expect(view.get_by_label("Inspector")).to_contain_text("key<fry>[]")
    expect(row(view, "blocks.each.mlp.dropout.rng")).to_have_attribute("aria-selected", "true")


def test_a_large_tree_is_searched_flagged_and_scrolled_in_a_small_page_and_keys_stay_text(lab):
    lab.open()
    key = "<img src=x onerror=alert(1)>"
    tree = f"[{{{key!r}: np.array([np.nan if i == 4321 else i])}} for i in range(5000)]"
    view = lab.show(f"{SETUP}view = jt.show({tree}); view")
    expect(row(view, "").locator("[data-flag=nan]")).to_be_visible()
    view.get_by_label("Search", exact=True).fill("nan")
    view.get_by_role("tree", name="Search results").get_by_text(key).click()
    press(view, "Back to the tree")
    expect(view.locator('[role=treeitem][aria-selected="true"]')).to_be_in_viewport()
    expect(row(view, "4321")).to_be_visible()

    press(view, "Open all")
    expect(row(view, "4320")).to_have_attribute("aria-expanded", "true")
    expect(row(view, "4322")).to_have_attribute("aria-expanded", "true")
    view.get_by_role("tree").press("End")
    expect(row(view, "4999")).to_have_attribute("aria-expanded", "true")
    assert view.locator(".jt-canvas").bounding_box()["height"] > 10_000 * 25
    assert view.get_by_role("treeitem").count() < 60 and not lab.page.locator("img[src=x]").count()
    expect(lab.run("view.selection.get()")).to_contain_text("array([nan])")


def test_nothing_spills_out_at_600_pixels(lab):
    lab.open()
    view = lab.show(SETUP + "jt.show(model, [3, 1, 4])")
    view.evaluate("element => element.style.width = '600px'")
    open_to(view, "blocks.0.mlp.up.weight")
    press(view, "Zero")
    for name in ("Run", "Changes", "Compiled", "Structure"):
        view.get_by_role("tab", name=name).click()
        settled(view)
        assert view.evaluate("element => element.scrollWidth <= element.clientWidth"), name
