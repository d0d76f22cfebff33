"""Shapes, activations, the steps of a run, and what a language model predicts."""

import copy
import json

import equinox as eqx
import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.data.tokenizers import CharTokenizer
from tests.effects.layers import Inside
from tests.explorer.asking import ask, edit, found, reply, rows, tile
from tests.support import close, import_nnx

TOKENS, KEY = [3, 1, 4], jax.random.key(0)
LETTERS = CharTokenizer("abcdefghij")  # fewer than the model's vocabulary, as Pythia's is


def output(row, part=0):
    return {"kind": "output", "row": row, "index": part}


def test_shapes_need_no_weights_and_no_compiling(compilations):
    config = jt.TransformerConfig(50257, 1024, 2, 12, 768)
    model = jax.eval_shape(lambda: jt.Transformer.init(config, KEY))
    compilations.clear()
    shown = rows(jt.show(model, np.zeros((2, 14), int)))
    assert shown[""]["outputShape"] == "f32[2, seq 14, vocab 50257]"
    assert shown["blocks.1.attention.pattern"]["outputShape"] == "f32[2, head 12, query 14, key 14]"
    assert shown["blocks.0.mlp.up"]["outputShape"] == "f32[2, seq 14, hidden 3072]"
    assert not compilations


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


def test_an_input_that_cannot_be_used_is_refused(model):
    with pytest.raises(ValueError, match="tokenizer=tokenizer"):
        jt.show(model, "some text")
    with pytest.raises(TypeError, match="dict can't be called"):
        jt.show({"w": 1}, TOKENS)
    with pytest.raises(TypeError, match="encode and decode"):
        jt.show(model, "abc", tokenizer="gpt2")


class Tally(nn.Layer):
    scale: fx.Ask
    rng: fx.Random
    total: fx.State
    out: fx.Emit

    def __call__(self, x):
        def step(x, _):
            self.total.set(self.total.get() + self.scale() * x)
            self.out(jax.random.key_data(self.rng()))
            return x + 1, None

        return jax.lax.scan(step, x, length=3)[0]


@pytest.mark.parametrize("frozen", [False, True])
def test_steps_follow_a_scan_in_order_with_the_values_of_a_real_run(frozen):
    layer = Tally(fx.Ask("scale"), fx.Random(), fx.State(0.0), fx.Emit())
    model = fx.Collect(fx.Seed(fx.Stateful(fx.Provide(layer, {"scale": 10.0})), KEY, frozen=frozen))
    view = jt.show(model, jnp.float32(1))
    assert rows(view)["@Stateful"]["outputShape"] == "(f32[], Provide)"
    steps = ask(view, "steps")["steps"]
    assert [(it["row"], it["handlerPath"]) for it in steps] == 3 * [
        ("total", "@Stateful"),
        ("scale", "@Provide"),
        ("total", "@Stateful"),
        ("rng", "@Seed"),
        ("out", "@Collect"),
    ]
    totals = [
        (it["summary"], it["values"][0]["direction"], it["values"][0]["preview"])
        for it in steps
        if it["row"] == "total"
    ]
    assert totals[-3:] == [("set", "sent", "30"), ("get", "got", "30"), ("set", "sent", "60")]
    keys = model(jnp.float32(1))[1]["out"][0]
    assert steps[8]["values"][0]["preview"] == ", ".join(map(str, keys[1].tolist()))


def test_steps_run_up_to_a_failure_and_leave_a_large_value_on_its_device():
    model = jt.Transformer.init(jt.TransformerConfig(5000, 4, 1, 1, 4), KEY)
    view = jt.show(jt.select(model, "blocks.0.mlp.dropout.rate").set(0.5), TOKENS)
    run = ask(view, "steps")
    assert [it["row"] for it in run["steps"]] == [
        "embed.table",
        "embed.positions",
        "blocks.0.attention.mask",
    ]
    assert [it["values"][0]["preview"] for it in run["steps"]][1:] == [
        "0, 1, 2",
        "True, False, False, True, …",
    ]
    assert [it["values"][0]["hasArray"] for it in run["steps"]] == [False, False, True]
    assert "blocks.0.mlp.dropout.rng has no handler" in run["error"]
    close(tile(view, {"kind": "step", "step": 2, "index": 0}, [0, 0]), np.tri(3))


def test_predictions_and_losses_before_and_after_an_edit(model):
    view = jt.show(model, "dbe", tokenizer=LETTERS)
    assert ask(view, "predictions")["before"] is None
    edit(view, "remove", "blocks.1")
    edit(view, "tap", "norm")
    result = ask(view, "predictions")
    assert result["tokens"] == ["d", "b", "e"]
    for side, logits in [("before", model(TOKENS)), ("after", view.tree(TOKENS)[0])]:
        close(
            result[side]["losses"],
            optax.softmax_cross_entropy_with_integer_labels(logits[:-1], jnp.array([1, 4])),
        )
        best, (label, chance) = int(logits[-1].argmax()), result[side]["topTokens"][-1][0]
        assert label == (LETTERS.alphabet[best] if best < 10 else f"#{best}")
        close(chance, jax.nn.softmax(logits[-1]).max())
    lens = ask(view, "lens")["stages"]
    assert len(lens) == 4 and lens[-1]["topTokens"] == [
        it[0] for it in result["after"]["topTokens"]
    ]


def test_a_new_prompt_replaces_the_input_and_a_bad_one_does_not(model):
    view = jt.show(model, tokenizer=LETTERS)
    ask(view, "prompt", text="abcab")
    assert "alphabet" in reply(view, "prompt", text="xyz")["error"]
    assert "empty" in reply(view, "prompt", text="")["error"]
    assert rows(view)[""]["outputShape"] == "f32[seq 5, vocab 50]"
    plain = jt.show(model)
    ask(plain, "prompt", text="3, 1 4")
    assert ask(plain, "predictions")["tokens"] == ["3", "1", "4"]


def test_one_sequence_of_a_padded_batch_reads_as_it_does_alone(modern):
    batch, alone = jt.show(modern, *jt.pad([[5, 6, 7, 8, 9], TOKENS])), jt.show(modern, TOKENS)
    ask(batch, "example", index=1)
    close(*(ask(view, "predictions")["after"]["losses"] for view in (batch, alone)))
    head = {"kind": "attention", "layer": 2, "head": 3}
    expected = jt.capture(modern, "blocks.2.attention.pattern")(TOKENS)[1].popitem()[1][3]
    close(tile(batch, head, [0, 0]), expected)
    assert ask(batch, "describe", source=head)["axes"][1] == {
        "name": "key",
        "size": 3,
        "labels": ["3", "1", "4"],
    }


def test_of_144_long_patterns_only_thumbnails_and_the_viewed_tile_travel():
    model = jt.Transformer.init(jt.TransformerConfig(4, 512, 12, 12, 12), KEY)
    view = jt.show(model, np.zeros(512, int))
    grid = ask(view, "attention")
    assert [(it["heads"], it["side"]) for it in grid] == [(12, 16)] * 12
    assert len(json.dumps(grid)) < 60_000
    assert tile(view, {"kind": "attention", "layer": 11, "head": 5}, [0, 0]).shape == (128, 128)


def test_a_broken_model_is_not_taken_for_one_that_needs_values():
    layer = nn.Linear.init(2, 2, KEY)
    assert found(jt.show(nn.Sequential([fx.Collect(layer), layer]), jnp.ones(2)), "failed") == ["1"]


def test_a_layer_in_a_branch_that_is_not_taken_has_no_output():
    model = Inside(nn.Identity(), lambda layer, x: jax.lax.cond(x > 0, layer, jnp.negative, x))
    assert ask(jt.show(model, jnp.float32(-1)), "activation", row="layer") == []
    assert ask(jt.show(model, jnp.float32(1)), "activation", row="layer") == ["f32[]"]


def run_everything(view):
    assert view._structure["run"]["error"] is None
    for operation in ("costs", "steps", "original"):
        ask(view, operation)
    ask(view, "activation", row="")


def test_a_run_changes_neither_a_stateful_object_nor_an_input():
    class Running:
        mean = 0.0

        def __call__(self, x):
            self.mean = x.mean()
            return x

    def doubling(x):
        x *= 2
        return x

    running, x, plain = Running(), jnp.ones((3, 4)), np.ones(3)
    norm = flax.linen.BatchNorm(False)
    bound = norm.bind(norm.init(KEY, x), mutable=True)
    for model in (running, running.__call__, bound, jax.jit(jnp.negative, donate_argnums=0)):
        run_everything(jt.show(model, x))
    run_everything(jt.show(doubling, plain))
    assert (running.mean, x.sum(), plain.sum()) == (0, 12, 3)
    assert not bound.variables["batch_stats"]["mean"].any()


@pytest.mark.nnx
def test_nnx_objects_run_as_models_or_as_arguments_and_stay_as_they_were():
    nnx = import_nnx()
    layer, x = nnx.Linear(4, 4, rngs=nnx.Rngs(0)), jnp.ones((1, 3, 4))
    before, optimizer = copy.deepcopy(layer), nnx.Optimizer(layer, optax.sgd(0.1), wrt=nnx.Param)

    @nnx.jit
    def step(layer, optimizer, x):
        optimizer.update(layer, nnx.grad(lambda it: it(x).sum())(layer))
        return layer(x)

    run_everything(jt.show(step, layer, optimizer, x))
    run_everything(jt.show(nnx.RNN(nnx.GRUCell(4, 4, rngs=nnx.Rngs(0))), x))
    assert not jt.diff(before, layer) and optimizer.step[...] == 0


def test_everything_can_be_read_under_a_mesh(model):
    mesh = jax.make_mesh((2,), ("data",))
    with jax.set_mesh(mesh):
        tokens = jax.device_put(jnp.array([TOKENS, TOKENS]), jax.P("data"))
        spread = jax.device_put(model, jax.P())
        view = jt.show(spread, tokens)
        losses = ask(view, "predictions")["after"]["losses"]
        assert len(ask(view, "attention")) == 3 and len(ask(view, "lens")["stages"]) == 4
        assert tile(view, {"kind": "node", "row": "norm.bias"}, [0], -1, 0).size == 16
        assert found(jt.show([tokens * jnp.nan]), "nan") == ["0"]
    close(losses, ask(jt.show(model, tokens=TOKENS), "predictions")["after"]["losses"])
