"""The tools that read a model: capture, lens, attribution, gradients, isolate and find_nan."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from tests.effects.layers import Scale
from tests.support import close

TOKENS = jnp.array([3, 0, 41, 0, 5, 9])


def metric(logits):
    return logits[-1, 7] - logits[-1, 8]


def test_capture_turns_off_only_the_dropout_that_has_no_seed(model):
    noisy = jt.select(model, "**.dropout.rate").set(0.5)
    close(jt.capture(noisy, "norm")(TOKENS)[0], model(TOKENS))
    seeded = fx.Seed(noisy, jax.random.key(0))
    close(jt.capture(seeded, "norm")(TOKENS)[0], seeded(TOKENS))


def test_one_tap_inserted_after_every_softmax_gives_each_layers_own_pattern(model):
    class Tap(nn.Layer):
        out: fx.Emit

        def __call__(self, x):
            self.out(x)
            return x

    _, log = fx.Collect(jt.select(model, nn.Softmax).insert_after(Tap(fx.Emit())))(TOKENS)
    _, acts = jt.capture(model, nn.Softmax)(TOKENS)
    close(np.concatenate([*log.values()]), np.stack([*acts.values()]))
    assert len({float(pattern[0, -1, 0]) for [pattern] in log.values()}) == 3


def test_the_logit_lens_is_the_model_cut_short(modern):
    lens = jt.logit_lens(modern, TOKENS)
    for count, logits in enumerate(lens.values()):
        close(logits, jt.select(modern, "blocks").set(nn.Sequential(modern.blocks[:count]))(TOKENS))
    assert len(lens) == 4


def test_attribution_matches_the_textbook_formula(model):
    _, acts = jt.capture(model, "**")(TOKENS)
    size = np.sqrt(np.var(acts["blocks"], axis=-1) + 1e-5)
    direction = model.embedding[7] - model.embedding[8]

    def share(written):
        return (written - written.mean(-1, keepdims=True)) * model.norm.scale @ direction / size

    parts = jt.logit_attribution(model, TOKENS, target=7, against=8)
    head = acts["blocks.1.attention.heads"][:, 2] @ model.blocks[1].attention.out.weight[:, 2].T
    close(parts["blocks.1.attention.heads"][:, 2], share(head))
    close(parts["blocks.0.mlp"], share(acts["blocks.0.mlp.down"]))
    close(parts["embed"], share(acts["embed"]))
    biases = sum(block.attention.out.bias for block in model.blocks)
    close(parts["rest"], share(biases) + model.norm.bias @ direction)


def test_without_biases_attribution_leaves_no_rest(modern):
    edited = jt.ablate(modern, "blocks.1.attention@Attention")
    edited = jt.select(edited, "blocks.2.mlp@MLP").set(jnp.sin)
    tokens, mask = jt.pad([[3, 0, 41], [5]])
    parts = jt.logit_attribution(edited, tokens, target=[7, 9], padding_mask=mask)
    close(parts["rest"], np.zeros((2, 3)))
    assert not parts["blocks.1.attention.heads"].any() and parts["blocks.2.attention.heads"].all()
    total = sum(part[1, -1].sum() for part in parts.values())
    close(5 * np.tanh(total / 5), edited([5])[-1, 9])


def test_activation_gradients_match_a_nudge_by_hand(model):
    def nudged(zero):
        return metric(jt.select(model, "blocks.1.mlp").insert_after(lambda y: y + zero)(TOKENS))

    expected = jax.grad(nudged)(jnp.zeros((6, 16)))
    acts, grads = jt.activation_grads(model, "blocks.*.mlp", TOKENS, metric=metric)
    close(grads["blocks.1.mlp"], expected)
    close(acts["blocks.1.mlp"], jt.capture(model, "blocks.1")(TOKENS)[1]["blocks.1"])
    stack = jt.select(model, "blocks").apply(lambda blocks: nn.Stack.of(map(nn.Checkpoint, blocks)))
    _, grads = jt.activation_grads(stack, "blocks.*.mlp", TOKENS, metric=metric)
    close(grads["blocks.each.mlp"][1], expected)


def test_each_use_of_a_layer_has_its_own_gradient():
    class Twice(nn.Wrapper):
        def __call__(self, x):
            return self.body(self.body(x))

    acts, grads = jt.activation_grads(Twice(nn.Lambda(jnp.square)), nn.Lambda, 3.0, metric=jnp.sum)
    assert (acts, grads) == ({"@Lambda": [9, 81]}, {"@Lambda": [18, 1]})


@pytest.mark.parametrize("path", ["blocks.1.attention", "embed", "blocks.2.mlp.down", "blocks"])
def test_an_isolated_part_gives_what_it_gave_in_the_model(modern, path):
    batch = jt.pad([[3, 0, 41], [5]])
    part, x = jt.isolate(modern, path, *batch)
    assert None not in fx.wiring(part).values()
    close(jax.jit(lambda part: part(x))(part), jt.capture(modern, path)(*batch)[1][path])


def test_isolating_keeps_inner_handlers_and_plain_answers():
    body = nn.Sequential([Scale(), fx.Provide(Scale(), {"factor": 2})])
    model = fx.Provide(nn.Sequential([jnp.negative, body]), {"factor": 5})
    part, x = jt.isolate(model, "1", 1.0)
    assert (x, part.values, part(1)) == (-1, {"factor": 5}, 10)


def test_a_linearised_layer_is_its_tangent(model):
    linear = jt.linearize(model, "blocks.1.mlp", TOKENS)
    close(linear(TOKENS), model(TOKENS))
    mlp, x = jt.isolate(model, "blocks.1.mlp", TOKENS)
    step = jnp.sin(jnp.arange(96.0)).reshape(x.shape)
    slope = (mlp(x + 0.01 * step) - mlp(x - 0.01 * step)) / 0.02
    close(linear.blocks[1].mlp(x + step), mlp(x) + slope, atol=1e-2)
    with pytest.raises(nn.ShapeError, match=r"^blocks\.1\.mlp is linearised around f32\[6, 16\]"):
        linear(TOKENS[:3])


def test_the_first_nan_is_found_with_the_weight_behind_it(model):
    assert jt.find_nan(model, TOKENS) is None
    broken = jt.select(model, "blocks.1.mlp.up.weight").apply(lambda w: w.at[0, 0].set(jnp.nan))
    for run in (broken, jt.select(broken, "blocks").apply(nn.Stack.of)):
        fault = jt.find_nan(run, TOKENS)
        assert (fault.path, fault.kind) == ("blocks.1.mlp.up", "NaN")
        assert fault.weights == ("blocks.1.mlp.up.weight",)


def test_first_means_first_to_run_and_a_callers_own_arithmetic_is_its_own():
    class Backwards(nn.Layer):
        last: nn.Layer
        first: nn.Layer

        def __call__(self, x):
            return self.last(1 / self.first(x))

    model = nn.Sequential([Backwards(nn.Lambda(jnp.sin), nn.Lambda(jnp.log))])
    found = [jt.find_nan(model, x) for x in (-1.0, 1.0, jnp.nan)]
    expected = [("0.first", "NaN"), ("0", "inf"), (None, "NaN")]
    assert [(fault.path, fault.kind) for fault in found] == expected
    assert jt.find_nan(model, 1.0, allow_inf=True).path == "0.last"


def test_error_context_adds_nothing_to_compiled_code():
    layer = nn.Residual(nn.Sequential([jnp.sin, nn.Identity()]))
    assert str(jax.make_jaxpr(layer)(1.0)) == str(jax.make_jaxpr(lambda x: x + jnp.sin(x))(1.0))


def test_grouping_blocks_changes_neither_lens_nor_attribution(model):
    a, b, c = model.blocks
    grouped = jt.select(model, "blocks").set(nn.Sequential([nn.Sequential([a, b]), c]))
    for tool in (jt.logit_lens, lambda model, tokens: jt.logit_attribution(model, tokens, 7)):
        pairs = zip(tool(grouped, TOKENS).values(), tool(model, TOKENS).values(), strict=True)
        for result, expected in pairs:
            close(result, expected)
    with pytest.raises(ValueError, match=r"blocks\.1 is not an nn\.Residual"):
        jt.logit_attribution(jt.select(model, "blocks.1").set(jnp.tanh), TOKENS, 7)


def test_capture_changes_no_output_and_tells_wrapper_from_body(model):
    logits, acts = jax.jit(jt.capture(model, (nn.Residual, nn.MLP)))(TOKENS)
    close(logits, model(TOKENS))
    close(acts["blocks.1.mlp"], acts["blocks.1.attention"] + acts["blocks.1.mlp@MLP"])
    with pytest.raises(TypeError, match="Only layers have activations"):
        jt.capture(model, "embedding")


def test_capture_is_not_caught_by_another_collect(model):
    captured_twice = jt.capture(jt.capture(fx.Collect(model), "norm"), "norm")
    ((logits, own), inner), outer = captured_twice(TOKENS)
    assert own == {} and list(inner) == list(outer) == ["norm"]
    close(inner["norm"] @ model.embedding.T, logits)


def test_captured_names_survive_a_later_edit(model):
    edited = jt.ablate_heads(jt.capture(model, "blocks.0.attention.heads"), [(0, 0)])
    assert list(edited(TOKENS)[1]) == ["blocks.0.attention.heads"]
