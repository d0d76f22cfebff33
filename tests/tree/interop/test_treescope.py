"""Our nodes in plain treescope, with no help from the explorer."""

import html
import re
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
import treescope

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn

KEY = jax.random.key(0)


def text(tree, **options):
    with treescope.using_expansion_strategy(max_height=None):
        return treescope.render_to_text(tree, **options)


def page(tree):
    return treescope.render_to_html(tree, compressed=False)


def visited(tree):
    """Each path that treescope offers to copy, with the value that it drew there."""
    found = {}
    with treescope.active_autovisualizer.set_scoped(
        lambda value, path: found.update({path: value})
    ):
        drawn = html.unescape(page(tree))
    found.pop(None, None)  # a dict's keys have no path
    return found, drawn


def linear():
    return nn.Linear(jnp.ones((12, 64, 3)), inputs=("width",), outputs=("head", "dim"))


def test_a_layer_has_its_summary_its_size_and_its_axes_as_comments():
    drawn = text(linear())
    assert drawn.splitlines()[0] == "Linear(  # 3 → 12 × 64 · 2,304 parameters"
    assert "# f32[head 12, dim 64, width 3]" in drawn


def test_a_layer_too_short_to_unfold_keeps_its_summary(model):
    assert "# head 1 set to zero" in text(jt.ablate_heads(model, [(0, 1)]))


def test_state_and_named_arrays_are_not_called_parameters():
    class Counter(nn.Layer):
        count: fx.State

    assert "parameter" not in text(Counter(fx.State(jnp.zeros(100))))
    assert "parameter" not in text(nn.named.wrap(jnp.ones(100), "seq"))


def test_hidden_fields_and_unused_nones_are_left_out(model):
    class Clip(nn.Layer):
        limit: float | None = nn.static(default=1.0)

    drawn = text(model.blocks)
    for noise in ("link", "hold", "None", "Repeated python obj"):
        assert noise not in drawn
    assert not [
        line for line in text(nn.Sequential([fx.Ask("x")])).splitlines() if not line.strip()
    ]
    assert text(Clip(None)).startswith("Clip(limit=None)")


def test_roundtrip_mode_shows_code_that_rebuilds_the_node():
    layer = nn.Dropout(0.5, fx.Random())
    code = text(layer, roundtrip_mode=True)
    rebuilt = eval(code, {"jaxtutor": jt, "treescope": treescope})
    assert jax.tree.structure(rebuilt) == jax.tree.structure(layer)


def test_each_type_has_a_colour_of_its_own():
    def colours(*layers):
        return set(re.findall(r"--block-color: *(oklch\([^)]*\))", page(layers)))

    assert len(colours(nn.Identity(), nn.Identity())) == 1
    assert len(colours(nn.Identity(), nn.Softmax(), fx.Ask("x"))) == 3


def test_every_copied_path_leads_to_the_value_drawn(model):
    edited = jt.lora(jt.ablate_heads(model, [(0, 1)]), "blocks.0.mlp.up", rank=2, key=KEY)
    tree = {"model": fx.Seed(edited, KEY)}
    found, drawn = visited(tree)
    for path, value in found.items():
        assert eval(f"tree{path}", {"tree": tree}) is value, path
    arrays = {path for path, value in found.items() if isinstance(value, jax.Array)}
    paths = {jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(tree)}
    assert arrays == paths
    assert all(path.removeprefix("['model']") in drawn for path in paths)


def test_a_wrapper_of_another_librarys_layer_is_drawn_as_itself():
    wrapped = jt.freeze(eqx.nn.Linear(3, 4, key=KEY))
    assert isinstance(wrapped, eqx.nn.Linear)
    first, second = text(wrapped).splitlines()[:2]
    assert first == "Frozen(  # weight, bias frozen · 16 parameters"
    assert second.strip().startswith("body=Linear(")
    assert ".body.weight" in visited(wrapped)[1]


TREES = {
    "shapes": lambda model: jax.eval_shape(lambda: model),
    "mask": jt.trainable,
    "norms": lambda model: jax.tree.map(jnp.linalg.norm, model),
    "nones": lambda model: jax.tree.map(lambda _: None, model),
    "stacked": lambda model: jt.select(model, "blocks").apply(nn.Stack.of),
}


@pytest.mark.parametrize("kind", TREES)
def test_other_leaves_are_drawn_too(kind, modern):
    tree = TREES[kind](modern)
    drawn = text(tree)
    assert drawn.startswith("Transformer(") and "Transformer(" in page(tree)
    assert ("f32[vocab 50, width 16]" in drawn) == (kind in ("shapes", "stacked"))


def test_a_layer_is_drawn_inside_jit():
    drawn = []
    jax.jit(lambda layer: drawn.append(text(layer)))(linear())
    assert "# f32[head 12, dim 64, width 3]" in drawn[0]


def test_methods_that_raise_cost_only_their_comment():
    class Broken(nn.Layer):
        weight: jax.Array

        def summary(self):
            raise RuntimeError

        axes = summary

    assert text(Broken(jnp.ones(100))).splitlines()[0] == "Broken(  # 100 parameters"
    assert "Broken" in page([Broken(jnp.ones(100))])


def test_treescope_is_loaded_only_to_draw():
    code = """
import sys
from jaxtutor import nn
repr(nn.Identity())
assert "treescope" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
