"""Laws that hold for the diagram of any model."""

import functools
import itertools

import jax.numpy as jnp
import pytest

import jaxtutor as jt
from tests.explorer.diagram import models
from tests.explorer.diagram.pictures import Picture, Rectangle, corners_of
from tests.explorer.diagram.random_models import WIDTH, random_network, true_arrows

SEEDS = range(40)


@functools.cache
def picture_of(seed):
    return Picture(jt.to_svg(random_network(seed), jnp.ones(WIDTH), depth=9))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_arrows_are_the_true_dependences_and_the_boxes_are_in_call_order(seed):
    layers, arrows = true_arrows(random_network(seed))
    assert picture_of(seed).paths == layers
    assert picture_of(seed).layer_arrows() == arrows


def check_geometry(picture):
    rectangles = {node_id: picture.rectangle(node_id) for node_id in picture.nodes}
    parents = {node_id: node.get("data-parent") for node_id, node in picture.nodes.items()}
    page = Rectangle(0, 0, float(picture.root.get("width")), float(picture.root.get("height")))
    for node_id, parent in parents.items():
        assert (page if parent is None else rectangles[parent]).holds(rectangles[node_id])
    for first, second in itertools.combinations(rectangles, 2):
        if parents[first] == parents[second]:
            assert not rectangles[first].overlaps(rectangles[second]), (first, second)

    boxes = [node_id for node_id in rectangles if node_id not in parents.values()]
    between_items = [
        arrow
        for arrow in picture.arrows
        if {arrow.get("data-from-node"), arrow.get("data-to-node")} <= picture.nodes.keys()
    ]
    for line in between_items + picture.wires:
        points = corners_of(line)
        for (x1, y1), (x2, y2) in itertools.pairwise(points):
            assert x1 == pytest.approx(x2, abs=0.11) or y1 == pytest.approx(y2, abs=0.11)
            piece = Rectangle(min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2))
            assert [box for box in boxes if piece.overlaps(rectangles[box])] == [], line.attrib
        for name, (x, y) in (("data-from-node", points[0]), ("data-to-node", points[-1])):
            if line.get(name):
                assert Rectangle(x - 1, y - 1, x + 1, y + 1).overlaps(rectangles[line.get(name)])


@pytest.mark.parametrize("seed", SEEDS)
def test_no_box_covers_another_and_every_arrow_goes_around_them(seed):
    check_geometry(picture_of(seed))


@pytest.mark.parametrize(
    "example",
    [
        models.unet,
        models.linen_net,
        models.all_four_effects,
        lambda: [models.transformer(layers=2, rope_base=1e4, kv_heads=1, gated=True)],
        lambda: [models.transformer(layers=2, parallel=True), [1, 2], jnp.ones(2, bool)],
    ],
)
def test_the_same_holds_for_real_models_and_their_wires(example):
    check_geometry(Picture(jt.to_svg(*example(), depth=9)))
