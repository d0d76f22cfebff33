"""The widget as Python sees it: its traits, its memory, and being the default display."""

import gc
import weakref

import jax.numpy as jnp
import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

import jaxtutor as jt
from jaxtutor import nn
from tests.explorer.asking import ask, edit, rows


def test_an_observer_sees_every_trait_already_changed(model):
    view, seen = jt.show(model), []
    view.selection = "norm.bias"
    for name in ("tree", "code", "selection"):
        view.observe(lambda _: seen.append((view.tree, view.code, view.selection.get())), name)
    edit(view, "zero", "norm.bias")
    assert len(seen) == 3
    for tree, code, picked in seen:
        assert picked is tree.norm.bias and not picked.any() and "zeros_like" in code


def test_setting_the_tree_starts_afresh_and_keeps_the_input_and_the_pick(model):
    view = jt.show(model, [3, 1, 4])
    view.selection = ["norm", "blocks.2"]
    edit(view, "zero", "norm")
    shorter = jt.select(model, "blocks").apply(lambda blocks: nn.Sequential(blocks.layers[:1]))
    view.tree = shorter
    assert view.tree is shorter and "zeros_like" not in view.code
    assert (
        "blocks.1" not in rows(view) and rows(view)["norm"]["outputShape"] == "f32[seq 3, width 16]"
    )
    assert view.selection.get() is model.norm
    view.tree = {"w": np.ones(3)}
    assert [*rows(view)] == ["", "w"]
    view.tree["b"] = 0
    view.tree = view.tree
    assert [*rows(view)] == ["", "w", "b"]


def test_the_selection_goes_both_ways(model):
    view = jt.show(model)
    view.selection = jt.select(jt.freeze(model), "blocks.*.mlp@MLP")
    assert view._picked == [f"blocks.{n}.mlp" for n in range(3)]
    assert view.selection.get()[0] is model.blocks[0].mlp.body
    edit(view, "zero", "blocks.0.mlp")
    assert type(view.selection.get()[0]) is nn.MLP
    view.selection = nn.Unembed
    assert view._picked == ["unembed"]
    view.set_state({"_picked": ["norm.scale"]})
    assert view.selection.get() is model.norm.scale
    with pytest.raises(LookupError, match="nearest paths: norm"):
        view.selection = "nrom"
    assert view.selection.paths == ["norm.scale"]
    view.selection = None
    assert view._picked == []


@pytest.mark.parametrize("closed", [True, False])
def test_views_that_are_closed_or_dropped_let_go_of_their_weights(closed, request):
    gc.freeze()  # each close collects, and need not look through all that other tests have left
    request.addfinalizer(gc.unfreeze)
    kept, weights = [], []
    for n in range(50):
        view = jt.show(nn.Sequential([nn.Linear(jnp.full((2, 2), n, float))]), jnp.ones(2))
        weights.append(weakref.ref(view.tree[0].weight))
        for operation in ("check", "costs", "steps")[: 3 if n < 2 else 0]:
            ask(view, operation)
        if closed:
            view.close()
            kept.append(view)
    del view
    if not closed:
        gc.collect()
    assert not [weight for weight in weights if weight() is not None]


@pytest.fixture
def shell():
    yield InteractiveShell.instance()
    InteractiveShell.clear_instance()


def test_the_explorer_is_the_default_display_only_when_asked_and_only_for_trees(shell, model):
    def is_explored(value):
        with capture_output() as captured:
            shell.display_formatter.format(value)
        return any("jt-snapshot" in output.data.get("text/html", "") for output in captured.outputs)

    assert not is_explored(model)
    jt.show_by_default()
    jt.show_by_default()
    assert all(map(is_explored, [model, {"w": np.ones(100)}, jt.diff(1, 2), jt.show(1)]))
    assert not any(
        map(is_explored, [3, "text", [1, 2], (jnp.ones(()), jnp.ones(3)), {1: 2, "a": 3}])
    )
    jt.show_by_default(False)
    assert not is_explored(model) and is_explored(jt.show(1))
