"""What the tools return keeps its order and its meaning."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import nn
from tests.support import close, greedy
from tests.training.tiny import transformer

CLEAN, OTHER = np.array([3, 1, 4, 1]), np.array([9, 2, 6, 5])


def last_logit(logits):
    return logits[-1, 7]


TOOLS = {
    "capture": lambda model: jt.capture(model, "blocks.*")(CLEAN)[1],
    "gradients": lambda model: jt.activation_grads(model, "blocks.*", CLEAN, metric=last_logit)[1],
    "lens": lambda model: jt.logit_lens(model, CLEAN),
    "attribution": lambda model: jt.logit_attribution(model, CLEAN, 7),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_layer_10_comes_after_layer_9(tool):
    results = jax.eval_shape(jax.jit(TOOLS[tool]), transformer(layers=11))
    for mapping in (results, jax.tree.map(lambda leaf: 0, results), jax.device_get(results)):
        layers = [int(path.split(".")[1]) for path in mapping if path.startswith("blocks")]
        assert layers == sorted(layers) and layers[-1] == 10


def test_a_sweep_keeps_the_order_that_it_was_given_and_compiles_once(model, compilations):
    values = {"blocks.2": 0.0, "blocks.0.mlp": 1.0}
    effects = jt.sweep(model, values, CLEAN, metric=last_logit)
    assert [*jax.jit(lambda results: results)(effects)] == [*values]
    compilations.clear()
    jt.sweep(model, values, CLEAN, metric=last_logit)
    assert not compilations
    with pytest.raises(ValueError, match="the same layer"):
        jt.sweep(model, {"blocks.2": 0.0, "blocks.-1": 1.0}, CLEAN, metric=last_logit)


def test_every_captured_input_goes_back_as_an_input(modern):
    layers = jt.select(modern, nn.Layer).where(lambda layer: not isinstance(layer, nn.Window))
    paths = [
        path
        for path in layers.paths
        if "@" not in path and path[:8] not in ("blocks.1", "blocks.2")
    ]
    logits, inputs = jax.jit(jt.capture(modern, paths, inputs=True))(CLEAN)
    plain_dict = {path: value for path, value in inputs.items()}  # noqa: C416
    close(jax.jit(jt.patch(modern, plain_dict))(CLEAN), logits)


def test_a_blocks_input_is_the_output_of_the_one_before(model):
    _, inputs = jt.capture(model, "blocks.1", inputs=True)(CLEAN)
    _, outputs = jt.capture(model, "blocks.0")(CLEAN)
    expected = jt.patch(model, outputs, positions=1)
    jt.save(inputs, "inputs.safetensors")
    patched = jt.patch(model, jt.load("inputs.safetensors"), positions=1)
    close(patched(OTHER), expected(OTHER))
    assert jt.generate(patched, OTHER, 1, 0).tolist() == greedy(expected, OTHER, 1)
    by_hand = jt.patch(model, {"blocks.1": outputs["blocks.0"]}, positions=1, inputs=True)
    assert not jt.diff(by_hand, patched)

    swept_inputs = jt.sweep(model, inputs, OTHER, metric=last_logit, over="position")
    swept_outputs = jt.sweep(model, outputs, OTHER, metric=last_logit, over="position")
    close(swept_inputs["blocks.1"], swept_outputs["blocks.0"])
    close(swept_inputs["blocks.1"][1], last_logit(expected(OTHER)))


def test_a_later_patch_of_an_input_wins_and_is_what_capture_sees(model):
    once = jt.patch(model, {"blocks.1": 1.0}, inputs=True)
    twice = jt.patch(once, {"blocks.1": 2.0}, inputs=True)
    assert (jt.capture(twice, "blocks.1", inputs=True)(CLEAN)[1]["blocks.1"] == 2).all()


def test_jit_tells_inputs_from_outputs():
    net = nn.Sequential([jnp.negative])
    patched = jax.jit(lambda values: jt.patch(net, values)(jnp.zeros(())))
    values = [jt.capture(net, "0", inputs=inputs)(jnp.ones(()))[1] for inputs in (True, False)]
    assert [patched(acts) for acts in values] == [-1, -1]
    doubled = [{path: 2 * value for path, value in acts.items()} for acts in values]
    assert [patched(acts) for acts in doubled] == [-2, -2]
    inputs, outputs = values
    assert [outputs[path] - inputs[path] for path in outputs] == [-2]
    with pytest.raises(ValueError, match="the same layer"):
        jt.patch(net, {**inputs, **outputs})


def test_the_lens_keeps_an_edit_around_all_the_blocks():
    edited = jt.patch(transformer(), {"blocks": lambda x: x + jnp.arange(16.0)})
    close(jt.logit_lens(edited, CLEAN)["blocks.0"], edited(CLEAN))


@pytest.mark.parametrize("stacked", [False, True])
def test_merging_keeps_an_adapter_that_bfloat16_would_round_away(stacked):
    model = jax.tree.map(lambda weight: weight.astype(jnp.bfloat16), transformer())
    model = jt.select(model, "blocks").apply(nn.Stack.of) if stacked else model
    fresh = jt.lora(model, "blocks.*.mlp.up", 2, key=jax.random.key(0))
    assert not jt.diff(jt.merge_lora(fresh), model)

    tuned = jt.select(fresh, "**@LoRA.up").apply(lambda factor: factor + 1e-4)
    [adapter] = jt.select(tuned, "**@LoRA").get()
    merged = jt.merge_lora(tuned)
    [before] = jt.select(model, "blocks.*.mlp.up.weight").get()
    [after] = jt.select(merged, "blocks.*.mlp.up.weight").get()
    close(after - before.astype(jnp.float32), adapter.up @ adapter.down, atol=2e-7)
    assert np.isfinite(merged(CLEAN)).all()


def test_attribution_refuses_a_stream_whose_positions_are_mixed():
    steered = jt.patch(transformer(), {"blocks.0": lambda x: x.at[-1].add(jnp.arange(16.0))})
    parts = jt.logit_attribution(steered, CLEAN, 7)
    close(sum(part.reshape(4, -1).sum(-1) for part in parts.values()), steered(CLEAN)[:, 7])
    centred = jt.patch(transformer(), {"blocks.0": lambda x: x - x.mean(0)})
    with pytest.raises(ValueError, match="mixes positions"):
        jt.logit_attribution(centred, CLEAN, 7)
    assert np.isnan(jax.jit(jt.logit_attribution)(centred, CLEAN, 7)["embed"]).all()
