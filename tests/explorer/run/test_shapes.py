"""The shapes of the layers' outputs, and the layer in which a run fails."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from tests.explorer.asking import ask, found, rows

TOKENS, KEY = [3, 1, 4], jax.random.key(0)


def test_shapes_need_no_weights_and_no_compiling(compilations):
    config = jt.TransformerConfig(50257, 1024, 2, 12, 768)
    model = jax.eval_shape(lambda: jt.Transformer.init(config, KEY))
    compilations.clear()
    shown = rows(jt.show(model, np.zeros((2, 14), int)))
    assert shown[""]["outputShape"] == "f32[2, seq 14, vocab 50257]"
    assert shown["blocks.1.attention.pattern"]["outputShape"] == "f32[2, head 12, query 14, key 14]"
    assert shown["blocks.0.mlp.up"]["outputShape"] == "f32[2, seq 14, hidden 3072]"
    assert not compilations


@pytest.mark.parametrize(
    "path, layer, tokens, failed, message",
    [
        ("blocks.2.mlp.norm", lambda x: x[..., :9], TOKENS, "blocks.2.mlp.up", "takes width 16"),
        ("blocks.1.mlp.dropout", nn.Dropout(0.5), TOKENS, "blocks.1.mlp.dropout", "no handler"),
        ("norm", lambda x: 1 // 0, TOKENS, "norm", "ZeroDivisionError"),
        ("norm", nn.Identity(), [1001], "", "token id 1001"),
        ("norm", nn.Identity(), [[1, 2], [3]], "", "unequal lengths"),
    ],
)
def test_a_run_that_fails_marks_the_failing_layer(model, path, layer, tokens, failed, message):
    view = jt.show(jt.select(model, path).set(layer), tokens)
    assert found(view, "failed") == [failed] and "failed" in rows(view)[""]["flags"]
    assert message in ask(view, "inspect", rows=[failed])["error"]
    assert message in view._repr_html_()


def test_a_model_that_needs_values_is_no_failure():
    view = jt.show(nn.Sequential([jnp.sin, lambda x: x if x[0] > 0 else -x]), jnp.ones(2))
    assert (
        view._structure["run"]["error"] is None and "needs values" in view._structure["run"]["note"]
    )
    assert rows(view)["1"]["outputShape"] == "f32[2]" and ask(view, "activation", row="") == [
        "f32[2]"
    ]


def test_a_broken_model_is_not_taken_for_one_that_needs_values():
    layer = nn.Linear.init(2, 2, KEY)
    assert found(jt.show(nn.Sequential([fx.Collect(layer), layer]), jnp.ones(2)), "failed") == ["1"]


def test_an_error_has_no_advice_to_open_the_explorer_and_no_note_from_jax(model):
    broken = jt.select(model, "blocks.2.mlp.norm").set(lambda x: x[..., :9])
    with pytest.raises(nn.ShapeError, match="jt.show"):
        broken(TOKENS)
    error = jt.show(broken, TOKENS)._structure["run"]["error"]
    assert error.endswith("Its input comes from blocks.2.mlp.norm.")
