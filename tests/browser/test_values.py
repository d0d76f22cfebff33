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
