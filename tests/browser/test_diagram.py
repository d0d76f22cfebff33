"""The Diagram tab: its boxes, its camera, its keys, and what it shares with the other tabs."""

import io
import json
from xml.etree import ElementTree

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.browser.lab import SETUP, press, row, settled, tab

pytestmark = pytest.mark.browser


def paper_of_saved_diagram(lab, snapshot, scheme):
    """Returns the colour at the corner of a snapshot's picture, on a light page or a dark one."""
    page = lab.page.context.browser.new_page()
    page.set_content(f"<body style='color-scheme:{scheme}'>{snapshot}")
    picture = page.locator("img[src^='data:image/svg+xml']").screenshot()
    page.close()
    return Image.open(io.BytesIO(picture)).convert("RGB").getpixel((2, 2))


COUNTER = """
class Counter(nn.Layer):
    gain: fx.Ask
    report: fx.Emit

    def __call__(self, x):
        y = jnp.tanh(x) * self.gain()
        self.report(y.sum() * 0 + 7)
        return y

counter = fx.Collect(fx.Provide(Counter(fx.Ask("gain"), fx.Emit()), {"gain": 2.5}))
view = jt.show(counter, jnp.ones(3)); view
"""


def box(view, path):
    return view.locator(f'.jt-node[data-path="{path}"]')


def toggle(view, path):
    return box(view, path).locator(".jt-toggle")


def diagram_of(lab, source):
    lab.open()
    view = lab.show(SETUP + source)
    tab(view, "Diagram")
    expect(view.locator(".jt-node").first).to_be_visible()
    return view


def corner(locator):
    """Returns where an element is, measured from the stage's corner."""
    place = locator.bounding_box()
    stage = locator.page.locator(".jt-stage").bounding_box()
    return pytest.approx((place["x"] - stage["x"], place["y"] - stage["y"]), abs=1.5)


def middle(locator):
    place = locator.bounding_box()
    return place["x"] + place["width"] / 2, place["y"] + place["height"] / 2


def is_in_stage(view, locator):
    stage = view.locator(".jt-stage").bounding_box()
    x, y = middle(locator)
    return 0 < x - stage["x"] < stage["width"] and 0 < y - stage["y"] < stage["height"]


def cursor(view):
    return view.locator(".jt-stage [data-cursor]")


def test_boxes_open_in_place_and_picks_edits_and_a_reload_keep_the_view(lab):
    view = diagram_of(lab, "view = jt.show(model, [1, 2, 3]); view")
    view.locator('.jt-member[data-path="blocks.1"]').click()
    expect(box(view, "blocks.1")).to_have_attribute("aria-expanded", "true")
    before = corner(toggle(view, "blocks.1.mlp")).expected
    toggle(view, "blocks.1.mlp").click()
    expect(box(view, "blocks.1.mlp.up")).to_be_attached()
    assert before == corner(toggle(view, "blocks.1.mlp"))

    press(view, "Fit")
    box(view, "blocks.1.mlp.up").hover()
    lit = view.locator(".jt-arrow[data-lit]")
    ends = [
        (arrow.get_attribute("data-from"), arrow.get_attribute("data-to")) for arrow in lit.all()
    ]
    assert sorted(ends) == [
        ("blocks.1.mlp.norm", "blocks.1.mlp.up"),
        ("blocks.1.mlp.up", "blocks.1.mlp.activation"),
    ]

    box(view, "blocks.1.mlp.up").click()
    press(view, "Zoom in")
    before = corner(box(view, "blocks.1.mlp.up")).expected
    width = box(view, "blocks.1.mlp.up").bounding_box()["width"]
    press(view, "Zero")
    expect(view.get_by_label("The edits as code")).to_contain_text("blocks.1.mlp.up")
    settled(view)
    expect(box(view, "blocks.1.mlp.up")).to_have_attribute("aria-selected", "true")
    assert before == corner(box(view, "blocks.1.mlp.up"))
    assert box(view, "blocks.1.mlp.up").bounding_box()["width"] == pytest.approx(width, abs=1)

    view.get_by_label("Colour by").select_option("parameters")
    expect(view.get_by_label("Legend")).to_contain_text("arameters")
    settled(view)
    before = corner(box(view, "blocks.1.mlp.up")).expected
    lab.page.wait_for_timeout(1000)  # the position is sent after a pause
    lab.command("docmanager:save")
    [notebook] = [path for path in lab.workspace.glob("*.ipynb") if path.name in lab.page.url]
    outputs = json.loads(notebook.read_text("utf-8"))["cells"][-1]["outputs"]
    snapshot = "".join(outputs[0]["data"]["text/html"])
    assert paper_of_saved_diagram(lab, snapshot, "light") == (255, 255, 255)
    assert paper_of_saved_diagram(lab, snapshot, "dark") == (33, 33, 33)
    lab.page.reload()
    expect(box(view, "blocks.1.mlp.up")).to_have_attribute("aria-selected", "true")
    expect(view.get_by_label("Colour by")).to_have_value("parameters")
    assert before == corner(box(view, "blocks.1.mlp.up"))

    with lab.page.expect_download() as download:
        press(view, "Save as SVG")
    saved = ElementTree.parse(download.value.path())
    assert download.value.suggested_filename == "model.svg"
    assert "blocks.1.mlp.up" in [element.get("data-path") for element in saved.iter()]

    press(view, "Show in Structure")
    expect(row(view, "blocks.1.mlp.up")).to_have_attribute("aria-selected", "true")
    row(view, "unembed").click()
    press(view, "Show in Diagram")
    expect(box(view, "unembed")).to_have_attribute("aria-selected", "true")
    assert is_in_stage(view, box(view, "unembed"))
    output = lab.run("print(view.selection.paths); view.selection = 'blocks.2.attention.heads'")
    expect(output).to_contain_text("['unembed']")
    heads = box(view, "blocks.2.attention.heads")
    expect(heads).to_have_attribute("aria-selected", "true")
    expect(box(view, "blocks.1.mlp.up")).to_be_attached()
    heads.locator('[data-head="3"]').click()
    expect(view.get_by_role("region", name="Inspector")).to_contain_text("Head 3 reads")
    tab(view, "Run")
    tab(view, "Attention")
    expect(view.get_by_label("Layer 2, head 3", exact=True).last).to_have_attribute(
        "aria-pressed", "true"
    )
    lab.run("view.colour_by = 'flops'")
    expect(view.get_by_label("Legend")).to_contain_text("FLOPs")


def test_the_keys_the_search_and_the_wheel(lab):
    view = diagram_of(lab, "view = jt.show(model); view")
    stage = view.get_by_role("tree", name="Diagram")
    keyboard = lab.page.keyboard
    press(view, "Fold all")
    settled(view)
    stage.focus()
    keyboard.press("Home")
    keyboard.press("ArrowDown")
    keyboard.press("ArrowDown")
    expect(cursor(view)).to_have_attribute("data-path", "embed")
    keyboard.press("ArrowDown")
    keyboard.press("ArrowRight")
    expect(box(view, "blocks")).to_have_attribute("aria-expanded", "true")
    for key in ("ArrowRight", "ArrowRight", "ArrowRight", "Enter"):  # to the stack's second cell
        keyboard.press(key)
    expect(box(view, "blocks.1")).to_have_attribute("aria-expanded", "true")
    expect(stage).to_have_attribute("aria-activedescendant", cursor(view).get_attribute("id"))
    keyboard.press("ArrowLeft")
    expect(box(view, "blocks.1.mlp")).to_have_count(0)
    expect(stage).to_be_focused()

    keyboard.press("/")
    keyboard.type("pattern")
    expect(view.locator(".jt-finder")).to_contain_text("1 of 3 results")
    expect(cursor(view)).to_have_attribute("data-path", "blocks.0.attention.pattern")
    keyboard.press("Shift+Enter")
    expect(cursor(view)).to_have_attribute("data-path", "blocks.2.attention.pattern")
    expect(box(view, "blocks.0.attention.pattern")).to_have_count(0)
    assert is_in_stage(view, cursor(view))
    keyboard.press("Escape")
    keyboard.press("Enter")
    expect(view.locator(".jt-path:visible")).to_contain_text("blocks.2.attention.pattern")

    press(view, "Open all")
    settled(view)
    assert box(view, "embed").locator("text").first.bounding_box()["height"] > 10
    before = corner(box(view, "embed")).expected
    wheel = """(stage, options) => stage.dispatchEvent(
        new WheelEvent("wheel", {deltaY: 100, cancelable: true, ...options}))"""
    assert stage.evaluate(wheel, {}), "the wheel is left to the notebook"
    assert before == corner(box(view, "embed"))
    stage.focus()
    assert not stage.evaluate(wheel, {})
    assert (before[0], before[1] - 100) == corner(box(view, "embed"))
    assert stage.evaluate(wheel, {"deltaY": -100}) is False and stage.evaluate(
        wheel, {"deltaY": -9}
    )

    x, y = middle(box(view, "embed"))
    lab.page.mouse.move(x, y)
    lab.page.mouse.down()
    lab.page.mouse.move(x + 30, y + 50, steps=3)
    lab.page.mouse.up()
    assert (before[0] + 30, before[1] + 50) == corner(box(view, "embed"))
    expect(box(view, "embed")).not_to_have_attribute("aria-selected", "true")
    press(view, "Fit")
    assert is_in_stage(view, box(view, "embed")) and is_in_stage(view, box(view, "unembed"))

    view = lab.show("jt.show(model.blocks[0].mlp)")
    tab(view, "Diagram")
    expect(view).to_contain_text("give this an input")


def test_a_step_carries_its_value_the_way_that_it_goes(lab):
    lab.page.emulate_media(reduced_motion="reduce")
    view = diagram_of(lab, COUNTER)
    marker = view.locator(".jt-marker")
    wire = view.locator(".jt-wire[data-step]")
    distance_along_wire = """(wire, part) => {
        const point = wire.getPointAtLength(part * wire.getTotalLength());
        const {x, y} = new DOMPoint(point.x, point.y).matrixTransform(wire.getScreenCTM());
        const marker = document.querySelector(".jt-marker").getBoundingClientRect();
        return Math.hypot(x - marker.x, y - marker.y);
    }"""
    press(view, "Step through a run")
    expect(marker).to_contain_text("2.5")
    expect(wire).to_have_attribute("data-effect", "Ask")
    assert wire.evaluate(distance_along_wire, 1) < 2  # a wire ends at its request
    assert marker.evaluate("marker => marker.getAnimations().length") == 0

    lab.page.emulate_media(reduced_motion="no-preference")
    press(view, "Next")
    expect(wire).to_have_attribute("data-effect", "Emit")
    expect(marker).to_contain_text("sent f32[]  7")
    marker.evaluate("marker => Promise.all(marker.getAnimations().map(trip => trip.finished))")
    assert wire.evaluate(distance_along_wire, 0) < 2
    press(view, "Step through a run")
    expect(marker).to_have_count(0)

    view.locator('.jt-node[data-kind="operation"]').first.click()
    expect(view.locator(".jt-box-facts")).to_contain_text("f32[3]")

    lab.run("view.tree = counter.body.body")  # with no handlers
    unhandled = view.locator(".jt-wire[data-unhandled]").first
    expect(unhandled).to_have_css("stroke", "rgb(207, 46, 38)")
