"""The Changes tab."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from tests.explorer.asking import ask, edit, found, tile

KEY = jax.random.key(0)


def listed(view):
    changes = ask(view, "changes")["changes"]
    return [(change["kind"], change["path"], change["rows"]) for change in changes]


@pytest.mark.parametrize("name", ["a", "b"])
@pytest.mark.parametrize("row, path", [("", "@Provide"), ("@Sequential", "@Provide:2")])
def test_a_provide_that_is_added_to_another_is_one_row(name, row, path):
    view = jt.show(fx.Provide(nn.Sequential([fx.Ask("a")]), {"a": jnp.ones(2)}))
    edit(view, "wrap", row, handler="Provide", name=name, value="3.0")
    assert [change[:2] for change in listed(view)] == [("added", path)]


def test_a_change_of_a_wrapper_or_a_setting_leads_to_the_row_that_shows_it():
    norm = nn.LayerNorm.init(2)
    before = {"plain": norm, "handled": fx.Stateful(norm), "bare": nn.Residual(norm)}
    other_norm = jt.select(norm, "eps").set(0.5)
    after = {
        "plain": nn.Residual(other_norm),
        "handled": fx.Stateful(nn.Residual(other_norm), in_while=True),
        "bare": norm,
    }
    assert listed(jt.show(jt.diff(before, after))) == [
        ("added", "plain@Residual", ["plain"]),
        ("added", "handled@Residual", ["handled@Residual"]),
        ("removed", "bare@Residual", ["bare"]),
        ("changed", "plain.eps", ["plain"]),
        ("changed", "handled@Stateful.in_while", ["handled"]),
        ("changed", "handled.eps", ["handled@Residual"]),
    ]


def test_one_adapter_is_one_change_and_all_its_freezing_is_another(model):
    view = jt.show(model)
    edit(view, "lora", "blocks.1.mlp.up", rank=2, seed=0)
    adapter, freezing = ask(view, "changes")["changes"]
    assert (adapter["path"], adapter["rows"]) == ("blocks.1.mlp.up@LoRA", ["blocks.1.mlp.up"])
    layer_count = len(jt.select(view.tree, "**@Frozen"))
    size = sum(weight.size for weight in jax.tree.leaves(model))
    assert freezing["text"] == f"{layer_count} layers frozen by LoRA, with {size:,} parameters"
    assert len(freezing["rows"]) == layer_count and "blocks.2.mlp.norm" in freezing["rows"]
    assert freezing["text"] in jt.to_html(jt.diff(model, view.tree))
    [_, unfreezing] = ask(jt.show(jt.diff(view.tree, model)), "changes")["changes"]
    assert "no longer frozen" in unfreezing["text"]


def test_a_removed_item_leads_to_its_list_and_not_to_the_item_that_has_its_number_now():
    original = {"list": [10, 11, 12, 13, 14]}
    view = jt.show(original)
    edit(view, "remove", "list.1")
    for shown in (view, jt.show(jt.diff(original, view.tree))):
        assert listed(shown) == [("removed", "list.1", ["list"])]
        assert found(shown, "edited") == ["list"]


def test_the_difference_of_large_integers_is_exact():
    before = np.array([[2**62, -(2**62)]])
    view = jt.show(jt.diff(before, before + [1, -3]))
    source = {"kind": "change", "change": 0, "side": "difference"}
    assert tile(view, source, [0, 0]).tolist() == [[1, -3]]
