import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import nn
from tests.explorer.diagram import models
from tests.explorer.diagram.colouring.painting import Painter, about, legend_text, number, paint

TOKENS = np.array([3, 1, 4, 1, 5])


def logit_of_seven(logits):
    return logits[-1, 7]


def test_a_sweep_has_a_cell_for_each_head_with_its_change(model):
    paths = "blocks.*.attention.heads"
    sweep = jt.sweep(model, {paths: 0}, TOKENS, metric=logit_of_seven, over="head")
    overlay = paint(sweep, model, TOKENS, opened=["blocks.1.attention"])

    unpatched = logit_of_seven(model(TOKENS))
    for block, box in [(1, "blocks.1.attention.heads"), (2, "blocks.2")]:
        ablated = [jt.ablate_heads(model, [(block, head)]) for head in range(4)]
        changes = [logit_of_seven(one(TOKENS)) - unpatched for one in ablated]
        assert [number(cell) for cell in overlay.head_shades[box]] == list(map(about, changes))
        assert number(overlay.shades[box]) == about(max(changes, key=abs))
    assert overlay.legend.title == "Effect on logit_of_seven"


def test_an_attribution_names_the_part_that_has_no_box(model):
    shares = jt.logit_attribution(model, TOKENS, target=7)
    overlay = paint(shares, model, TOKENS, opened=["blocks.0"])
    assert number(overlay.shades["blocks.0.mlp"]) == about(shares["blocks.0.mlp"][-1])
    assert "Not in the diagram: rest" in legend_text(overlay)


def test_a_plain_mapping_may_name_layers_patterns_weights_and_heads(model):
    result = {
        "blocks.0.mlp": -2,
        "blocks.0.mlp@MLP": 0.5,
        "blocks.0.attention": [1.0, 2.0, 3.0, -4.0],
        "blocks.*.mlp.up": np.array([[0.1, 0.3], [0.2, -0.1]]),
        "norm.scale": jnp.float32(1.5),
    }
    painter = Painter(model)
    overlay = painter.paint(result, opened=["blocks.0"])
    shades = overlay.shades
    assert shades[painter.wrapper_id("blocks.0.mlp")] == ("red", 0.5, "-2")
    assert [shades[box].text for box in ("blocks.0.mlp", "blocks.2", "norm")] == [
        "0.5",
        "0.3",
        "1.5",
    ]
    assert [cell.text for cell in overlay.head_shades["blocks.0.attention"]] == [
        "1",
        "2",
        "3",
        "-4",
    ]
    assert "embed" not in shades


def test_a_capture_has_a_cell_for_each_head(model):
    path = "blocks.0.attention.queries"
    _, captured = jt.capture(model, path)(TOKENS)
    cells = paint(captured, model, TOKENS, opened=["blocks.0.attention"]).head_shades[path]
    sizes = np.abs(captured[path]).max(axis=(0, 2))
    assert [abs(number(cell)) for cell in cells] == list(map(about, sizes))


def test_modules_and_the_layers_of_a_stack_have_paths(model):
    overlay = paint({"stem": 1, "params.head": 2}, *models.linen_net())
    assert (overlay.shades["stem"].text, overlay.shades["head"].text) == ("1", "2")
    stacked = jt.select(model, "blocks").apply(nn.Stack.of)
    overlay = paint({"blocks.0.mlp": 1, "blocks.2.mlp": -3}, stacked)
    assert overlay.shades["blocks.each.mlp"].text == "-3"


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        ({"blocks.0.mpl": 1}, ValueError, "'blocks.0.mpl', which is not .* mean 'blocks.0.mlp'"),
        ({"blocks.7": 1}, ValueError, "'blocks.7', which is not in this model"),
        ({}, ValueError, "empty"),
        ({3: 1}, TypeError, "keys are paths"),
        ({"norm": "high"}, TypeError, "str at 'norm'"),
        ("flop", ValueError, "Give 'none', 'parameters', 'flops'"),
        ("original", ValueError, "has no edits"),
        (3.5, TypeError, "can't be coloured by a float"),
    ],
)
def test_a_bad_choice_is_refused_and_changes_nothing(model, value, error, message):
    session = Painter(model, TOKENS).session
    session.colours.choose("flops", session.inspection)
    with pytest.raises(error, match=message):
        session.colours.choose(value, session.inspection)
    assert session.colours.current(session.inspection) == "flops"
