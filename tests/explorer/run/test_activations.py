"""The outputs of layers."""

import equinox as eqx
import jax
import jax.numpy as jnp

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from tests.effects.layers import Inside
from tests.explorer.asking import ask, edit, reply, rows, tile
from tests.support import close

TOKENS, KEY = [3, 1, 4], jax.random.key(0)


def output(row, part=0):
    return {"kind": "output", "row": row, "index": part}


def test_an_activation_is_what_the_layer_gives_also_in_a_stack(model):
    view = jt.show(model, TOKENS)
    x = model.embedding[jnp.array(TOKENS)] + model.embed.position_table[:3]
    close(tile(view, output("embed"), [0, 0]), x)
    assert ask(view, "activation", row="blocks.0.attention.cache") == [
        "0 f32[4, 3, 4]",
        "1 f32[4, 3, 4]",
    ]

    stacked = jt.show(jt.select(model, "blocks").apply(nn.Stack.of), TOKENS)
    assert ask(stacked, "activation", row="blocks.each") == ["f32[layer 3, seq 3, width 16]"]
    close(
        tile(stacked, output("blocks.each"), [1, 0, 0], 1, 2),
        tile(view, output("blocks.1"), [0, 0]),
    )


def test_another_librarys_model_with_keywords_and_a_second_result():
    class WithAux(eqx.Module):
        layer: eqx.nn.Linear

        def __call__(self, x, *, shift):
            return self.layer(x) + shift, {"name": "a", "norm": x @ x}

    model, x = WithAux(eqx.nn.Linear(3, 2, key=KEY)), jnp.arange(3.0)
    view = jt.show(model, x, shift=1.0)
    assert [row.get("outputShape") for row in rows(view).values()][:2] == [
        "(f32[2], dict of 2)",
        "f32[2]",
    ]
    assert ask(view, "activation", row="") == ["0 f32[2]", "1.norm f32[]"]
    close(tile(view, output("layer"), [0], -1, 0)[0], model.layer.weight @ x + model.layer.bias)
    edit(view, "zero", "layer")
    assert tile(view, output(""), [0], -1, 0).tolist() == [[1, 1]]
    close(tile(view, {"kind": "original", "index": 0}, [0], -1, 0)[0], model(x, shift=1.0)[0])


def test_a_layer_in_a_branch_that_is_not_taken_has_no_output():
    model = Inside(nn.Identity(), lambda layer, x: jax.lax.cond(x > 0, layer, jnp.negative, x))
    assert ask(jt.show(model, jnp.float32(-1)), "activation", row="layer") == []
    assert ask(jt.show(model, jnp.float32(1)), "activation", row="layer") == ["f32[]"]


def in_while_loop(layer, x):
    return jax.lax.while_loop(lambda x: x < 9, layer, x)


def test_an_output_that_cannot_leave_a_while_loop_is_explained():
    view = jt.show(Inside(nn.Lambda(lambda x: x + 1), in_while_loop), jnp.float32(1))
    assert "No output can leave a while loop" in reply(view, "activation", row="layer")["error"]


def test_a_refusal_of_the_models_own_request_is_shown_as_it_is():
    model = fx.Seed(nn.Sequential([nn.Identity(), Inside(nn.Dropout(0.5), in_while_loop)]), KEY)
    error = reply(jt.show(model, jnp.float32(1)), "activation", row="0")["error"]
    assert error.startswith("Refused") and "rng is inside a while_loop" in error
