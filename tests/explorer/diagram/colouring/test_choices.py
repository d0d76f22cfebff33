import gc
import weakref
from xml.etree import ElementTree

import jax.numpy as jnp
import pytest

import jaxtutor as jt
from jaxtutor import nn
from tests.explorer.asking import ask, edit
from tests.explorer.diagram.models import linear

X = jnp.array([0.5, -1.0, 2.0, 0.25])


def drawn(view):
    return ask(view, "diagram", view=None, change=None, values=False)


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter() if element.text]


def test_the_tab_follows_python_and_python_follows_the_tab():
    view = jt.show(nn.Sequential([linear(0), linear(1)]), X)
    version = view._structure["colourVersion"]
    view.colour_by = result = {"1": 0.125}
    assert view.colour_by is result
    assert view._structure["colourVersion"] > version and view._view_state["tab"] == "Diagram"
    assert "0.125" in texts(drawn(view)["svg"])

    ask(view, "colour_diagram", choice="flops")
    assert view.colour_by == "flops"
    view.colour_by = None
    assert drawn(view)["legend"] is None


def test_the_difference_from_the_original_is_offered_while_there_are_edits():
    view = jt.show(nn.Sequential([linear(0), linear(1)]), X)
    assert "original" not in dict(drawn(view)["colourChoices"])
    edit(view, "scale", "1", factor=4)
    view.colour_by = "original"
    assert any(text.endswith("0.75 · first to differ") for text in texts(drawn(view)["svg"]))
    ask(view, "undo")
    assert view.colour_by is None and drawn(view)["colourError"] is None


def test_colours_keep_no_old_model_alive():
    model = nn.Sequential([linear(0), linear(1)])
    weight = weakref.ref(model[0].weight)
    view = jt.show(model, X)
    for choice in ("flops", "gradients", "nan"):
        view.colour_by = choice
        assert drawn(view)["legend"]
    view.tree = nn.Sequential([linear(2)])
    drawn(view)
    del model
    gc.collect()
    assert weight() is None


def test_to_svg_has_the_colours_the_values_and_the_whole_legend():
    name = '<script>"\n'
    model = nn.Sum({name: linear(0), "other": linear(1)})
    svg = jt.to_svg(model, X, colour_by=linear(1), values=True)
    assert svg.count("data:image/png") == 2 and "<script>" not in svg
    legend = " ".join(texts(svg))
    assert "counts as rounding" in legend and "<script>" in legend.partition("Only in this")[2]
    with pytest.raises(ValueError, match="needs an input"):
        jt.show(model).colour_by = "flops"
