"""What the Diagram tab asks of the kernel."""

import base64
import gc
import re
import weakref
from xml.etree import ElementTree

import jax.numpy as jnp
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.explorer.diagram import still_picture, tab
from jaxtutor.explorer.diagram.still_picture import diagram_picture
from tests.explorer.asking import ask, edit, reply
from tests.explorer.diagram import models

NASTY = '<script>"it\'s"\n</script>'


@pytest.fixture(scope="module")
def model():
    return models.transformer()


def drawn(view, previous=None, values=False, **change):
    shown = previous["view"] if previous else None
    return ask(view, "diagram", view=shown, change=change or None, values=values)


def elements(svg, css_class):
    root = ElementTree.fromstring(svg)
    return [element for element in root.iter() if element.get("class") == css_class]


def paths(drawing):
    return [node.get("data-path") for node in elements(drawing["svg"], "jt-node")]


def found(view, query):
    return [box["node"] for box in ask(view, "find_boxes", text=query)["boxes"]]


def picture_of(view):
    html = diagram_picture(view._session)
    [encoded] = re.findall(r"base64,([^']*)'", html)
    return html, ElementTree.fromstring(base64.b64decode(encoded))


def texts(root):
    return ["".join(text.itertext()) for text in root.iter("{http://www.w3.org/2000/svg}text")]


def test_only_a_model_with_an_input_or_a_transformer_has_a_diagram(model):
    assert jt.show(model)._structure["hasDiagram"]
    assert jt.show(jnp.tanh, jnp.ones(3))._structure["hasDiagram"]
    assert not jt.show({"w": jnp.ones(3)})._structure["hasDiagram"]
    view = jt.show(models.linear())
    assert not view._structure["hasDiagram"]
    assert "needs an input" in reply(view, "diagram", view=None, change=None, values=False)["error"]


def test_folding_a_box_undoes_opening_it(model):
    view = jt.show(model)
    top = drawn(view, drawn(view, kind="foldAll"), kind="open", node="blocks")
    opened = drawn(view, top, kind="open", node="blocks.2")
    assert "blocks.2.mlp" in paths(opened) and "blocks.2.mlp" not in paths(top)
    assert opened["target"] == "blocks.2"
    assert drawn(view, opened, kind="fold", node="blocks.2")["svg"] == top["svg"]
    everything = paths(drawn(view, top, kind="openAll"))
    assert all(f"blocks.{block}.attention.pattern" in everything for block in range(4))


def test_the_open_boxes_outlast_an_edit_and_a_removed_box_is_ignored(model):
    view = jt.show(model, [1, 2, 3])
    opened = drawn(view, kind="revealRow", row="blocks.2.mlp.up")
    edit(view, "zero", "blocks.2.mlp.up")
    assert paths(drawn(view, opened)) == paths(opened)
    edit(view, "remove", "blocks.2.mlp")
    after = drawn(view, opened, kind="open", node="blocks.2.mlp.up")
    assert after["target"] is None and after["view"] == opened["view"]
    assert drawn(view, opened, kind="revealRow", row="no.such.row")["target"] is None


@pytest.mark.parametrize(
    ("row", "node"),
    [
        ("blocks.1.mlp.up", "blocks.1.mlp.up"),
        ("blocks.1.mlp.up.weight", "blocks.1.mlp.up"),
        ("", ""),
    ],
)
def test_a_row_is_revealed_as_the_box_that_stands_for_it(model, row, node):
    drawing = drawn(jt.show(model), kind="revealRow", row=row)
    assert drawing["target"] == node and node in paths(drawing)


def test_a_plain_list_of_layers_is_revealed_as_its_first_member():
    assert drawn(jt.show(*models.unet()), kind="revealRow", row="up")["target"] == "up.0"


def test_a_weight_of_linen_leads_to_its_module_and_a_plain_one_to_its_operation():
    view = jt.show(*models.linen_net())
    assert drawn(view, kind="revealRow", row="params.head.kernel")["target"] == "head"
    details = ask(view, "inspect_box", node="head")
    assert (details["reads"], details["gives"]) == (["f32[2, 8]"], ["f32[2, 10]"])
    assert details["weights"] == ["params.head.bias", "params.head.kernel"]

    class Plain(nn.Layer):
        weight: jnp.ndarray

        def __call__(self, x):
            return jnp.tanh(x) @ self.weight

    view = jt.show(Plain(jnp.ones((3, 5))), jnp.ones(3))
    target = drawn(view, kind="revealRow", row="weight")["target"]
    assert ask(view, "inspect_box", node=target)["gives"] == ["f32[5]"]


def test_each_use_of_a_request_is_revealed_in_its_own_call():
    class Twice(nn.Layer):
        report: fx.Emit

        def __call__(self, x):
            self.report(x)
            self.report(x.sum())
            return x

    view = jt.show(fx.Collect(Twice(fx.Emit())), jnp.ones(3))
    steps = ask(view, "steps")["steps"]
    targets = [
        drawn(view, kind="revealRow", row=step["row"], use=use)["target"]
        for use, step in enumerate(steps)
    ]
    reads = [ask(view, "inspect_box", node=target)["reads"] for target in targets]
    assert reads == [["f32[3]"], ["f32[]"]]


def test_a_search_finds_layers_operations_modules_and_shapes_in_the_order_of_the_call(model):
    view = jt.show(model, [1, 2, 3])
    assert found(view, "blocks.*.mlp.up") == [f"blocks.{block}.mlp.up" for block in range(4)]
    assert found(view, "blocks.1 qkv") == ["blocks.1.attention.qkv"]
    assert "blocks.3.attention.pattern" in found(view, "2x3x3")
    assert found(view, "nothing like it") == []

    view = jt.show(*models.linen_net())
    assert found(view, "LinenBlock_2.Conv_1") == ["LinenBlock_2.Conv_1"]
    relus = ask(view, "find_boxes", text="relu")["boxes"]
    assert [box["path"] for box in relus] == [f"LinenBlock_{index}" for index in range(4)]


def test_a_search_for_nan_finds_the_layer_that_holds_it(model):
    broken = jt.select(model, "blocks.2.mlp.up.weight").apply(lambda weight: weight * jnp.nan)
    assert found(jt.show(broken), "nan") == ["blocks.2.mlp.up"]


def test_heads_have_cells_without_any_colours(model):
    drawing = drawn(jt.show(model), kind="revealRow", row="blocks.1.attention.heads")
    boxes = elements(drawing["svg"], "jt-node")
    [box] = [box for box in boxes if box.get("data-path") == "blocks.1.attention.heads"]
    assert [cell.get("data-head") for cell in box if cell.get("class") == "jt-head"] == ["0", "1"]


def test_a_colour_is_kept_and_its_legend_is_in_the_file_but_not_in_the_pages_drawing(model):
    view = jt.show(model)
    assert "can't be coloured" in reply(view, "colour_diagram", choice="mood")["error"]
    ask(view, "colour_diagram", choice="parameters")
    drawing = drawn(view)
    title = drawing["legend"]["title"]
    assert drawing["colour"] == "parameters" and title not in drawing["svg"]
    file = ask(view, "diagram_file", view=drawing["view"], values=False, theme="dark")
    assert title in texts(ElementTree.fromstring(file)) and "var(--" not in file


def test_boxes_are_drawn_even_if_their_colours_fail(model):
    drawing = drawn(jt.show(model), values=True)
    assert "input" in drawing["colourError"] and "embed" in paths(drawing)


def test_a_model_is_traced_once_and_its_graph_is_freed_with_it(model, monkeypatch):
    flows = []

    def counting(*args, trace=tab.trace_flow):
        flow = trace(*args)
        flows.append(weakref.ref(flow))
        return flow

    monkeypatch.setattr(tab, "trace_flow", counting)
    view = jt.show(model)
    drawn(view, drawn(view), kind="openAll")
    found(view, "mlp")
    assert len(flows) == 1
    view.close()
    gc.collect()
    assert flows[0]() is None


def test_the_still_picture_is_the_last_drawing(model):
    view = jt.show(model)
    assert diagram_picture(view._session) is None
    top = drawn(view, kind="foldAll")
    assert not any("qkv" in text for text in texts(picture_of(view)[1]))
    drawing = drawn(view, top, kind="revealRow", row="blocks.1.attention.qkv")
    html, picture = picture_of(view)
    assert texts(picture) == texts(ElementTree.fromstring(drawing["svg"]))
    assert "<svg" not in html and "keep the notebook small" not in html


def test_a_still_picture_that_is_too_large_folds_boxes_and_says_so(model, monkeypatch):
    monkeypatch.setattr(still_picture, "MAX_PICTURE_BYTES", 25_000)
    view = jt.show(model)
    drawn(view, kind="openAll")
    html, picture = picture_of(view)
    assert len(html) <= 25_000 and "Some boxes are folded" in html
    assert any(text.startswith("unembed") for text in texts(picture))


def test_a_users_key_stays_text_and_its_box_can_be_opened():
    class Keyed(nn.Layer):
        layers: dict

        def __call__(self, x):
            return self.layers[NASTY](x)

    view = jt.show(Keyed({NASTY: nn.Sequential([models.linear(), models.linear(1)])}), jnp.ones(4))
    top = drawn(view, kind="foldAll")
    box = next(
        box for box in elements(top["svg"], "jt-node") if box.get("aria-expanded") == "false"
    )
    opened = drawn(view, top, kind="open", node=box.get("data-node"))
    assert len(paths(opened)) > len(paths(top))
    assert "<script" not in opened["svg"] + picture_of(view)[0]
