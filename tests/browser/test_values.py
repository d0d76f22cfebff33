import re

import pytest
from playwright.sync_api import expect

from tests.browser.lab import SETUP, press, row, settled

pytestmark = pytest.mark.browser

COUNTING = "jnp.arange(3 * 2048 * 2048).reshape(3, 2048, 2048)"
CORNER = "canvas => canvas.getContext('2d').getImageData(0, 0, 1, 1).data[1]"


def under_pointer(view, x, y):
    """The position that the heatmap reads out, once its value is checked against it."""
    settled(view)
    view.get_by_label("Heatmap").hover(position={"x": x, "y": y})
    readout = view.get_by_label("Value under the pointer")
    expect(readout).to_contain_text(":")
    *index, value = map(int, re.findall(r"(\d+)(?:[,:]|$)", readout.inner_text()))
    assert value == (index[0] * 2048 + index[1]) * 2048 + index[2]
    return index


def test_a_sharded_heatmap_slices_pans_and_zooms_and_follows_the_theme(lab):
    lab.open()
    split = "jax.NamedSharding(jax.make_mesh((2,), ('rows',)), jax.P(None, 'rows'))"
    view = lab.show(f"{SETUP}jt.show({{'w': jax.device_put({COUNTING}, {split})}})")
    row(view, "w").click()
    expect(view.locator(".jt-shards div")).to_have_text(
        ["cpu:0axis1 0–1023", "cpu:1axis1 1024–2047"], ignore_case=True
    )
    assert under_pointer(view, 26, 11) == [0, 4, 10]

    heatmap = view.get_by_label("Heatmap")
    assert heatmap.evaluate(CORNER) > 200
    lab.theme("Dark")
    assert heatmap.evaluate(CORNER) < 60
    lab.theme("Light")

    view.get_by_role("slider").fill("2")
    heatmap.drag_to(
        heatmap, source_position={"x": 250, "y": 125}, target_position={"x": 50, "y": 25}
    )
    assert under_pointer(view, 26, 11) == [2, 44, 90]
    press(view, "Zoom in")
    near, far = under_pointer(view, 26, 11), under_pointer(view, 76, 36)
    assert (far[1] - near[1], far[2] - near[2]) == (5, 10)
    press(view, "Show it all")
    expect(view.locator(".jt-reading")).to_contain_text("0–2047, 1 in 16")
    assert under_pointer(view, 5, 150)[1] > 1024

    press(view, "treescope")
    expect(view.locator(".jt-treescope canvas").first).to_be_visible()


ODD_ARRAYS = """
weight = jax.random.normal(key, (300, 300)).at[201, 203].set(jnp.nan)
jt.show({
    'weight': weight,
    'spike': jnp.zeros(10_001).at[7].set(5),
    'masked': jnp.array([-jnp.inf, 1000.25, 1000.5]),
    'large': np.array([[2**62 + 1, 2**62 + 2]]),
    'count': jnp.int32(16777217),
})
"""
NAN_PIXELS = """canvas => {
    const {data} = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((red, at) => at % 4 == 0 && red == 226 && data[at + 1] == 0).length;
}"""


def test_one_nan_can_be_seen_and_found_and_no_number_is_rounded_into_another(lab):
    lab.open()
    view = lab.show(SETUP + ODD_ARRAYS)
    heatmap = view.get_by_label("Heatmap")
    readout = view.get_by_label("Value under the pointer")
    figures = view.locator(".jt-statistics div")
    row(view, "weight").click()
    expect(view.locator(".jt-reading")).to_contain_text("1 in 2")  # which skips [201, 203]
    settled(view)
    assert heatmap.evaluate(NAN_PIXELS) > 30
    expect(view.locator("[data-side=rows] span")).to_have_text([*map(str, range(0, 300, 50))])
    press(view, "Find nan")
    expect(readout).to_have_text("axis0 201, axis1 203: nan")
    for _ in range(5):
        press(view, "Zoom out")
        settled(view)
        assert heatmap.evaluate(NAN_PIXELS) > 30

    row(view, "spike").click()
    expect(figures.last).to_have_text("zeros99.99%")
    expect(view.locator(".jt-scale")).to_have_text("0≥ 0.15")
    press(view, "Full range")
    expect(view.locator(".jt-scale")).to_have_text("05")

    row(view, "masked").click()
    expect(figures).to_contain_text(["−inf1", "finite min1000.25", "finite max1000.5"])
    row(view, "large").click()
    expect(figures).to_contain_text([f"min{2**62 + 1}", f"max{2**62 + 2}"])
    bars = view.locator(".jt-histogram span")
    expect(bars.last).to_have_attribute("title", f"1 value equal to {2**62 + 2}")
    settled(view)
    heatmap.hover(position={"x": 10, "y": 10})
    expect(readout).to_contain_text(str(2**62 + 1))
    row(view, "count").click()
    expect(view.locator(".jt-value")).to_have_text("16777217")
