"""A quantized model computes what its rounded weights do, under every tool."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.training.gpu_forms import model_for_gpu
from jaxtutor.transformer.known_tokenizers import known_tokenizer, remember_tokenizer
from tests.explorer.asking import edit, replayed, rows
from tests.support import close
from tests.training.tiny import FIFTY, assert_same, transformer

KEY = jax.random.key(0)
TOKENS = np.array([3, 0, 41, 8])
call = jax.jit(lambda model, tokens=TOKENS: model(tokens))


def quantize(model, where=""):
    return jt.quantize(model, where, tolerance=None)


def quantized_paths(model):
    selection = jt.select(model, "**.integers", allow_empty=True)
    return [path.removesuffix(".integers") for path in selection.paths]


@pytest.fixture(scope="module")
def small():
    return jt.quantize(transformer())


@pytest.fixture(scope="module")
def plain(small):
    """The same rounded weights as floats. It runs none of the code for int8."""
    return jt.dequantize(small)


def stacked():
    return jt.select(transformer(layers=2), "blocks").apply(lambda blocks: nn.Stack.of(blocks))


@pytest.mark.parametrize(
    "make", [transformer, lambda: transformer(tied=False), lambda: transformer(experts=4), stacked]
)
def test_the_logits_are_those_of_the_rounded_weights_and_near_the_old_ones(make):
    model = make()
    small = quantize(model)
    close(call(small), call(jt.dequantize(small)))
    assert 0 < abs(call(small) - call(model)).max() < 0.05
    assert jax.tree.structure(jt.dequantize(small)) == jax.tree.structure(model)
    assert jt.count_params(small) == jt.count_params(model)


def test_a_wide_model_takes_under_a_third_of_the_memory():
    model = transformer(width=128)
    sizes = [sum(leaf.nbytes for leaf in jax.tree.leaves(one)) for one in (quantize(model), model)]
    assert sizes[0] < sizes[1] / 3


def test_a_pattern_chooses_the_layers_and_a_router_must_be_named():
    model = transformer(experts=4)
    experts = ["blocks.0.mlp.experts.each.up.weight", "blocks.0.mlp.experts.each.down.weight"]
    assert quantized_paths(quantize(model, "blocks.*.mlp")) == experts
    assert quantized_paths(quantize(model, "**.router")) == ["blocks.0.mlp.router.weight"]
    assert quantized_paths(quantize(model, "embedding")) == ["embedding"]
    assert quantized_paths(quantize(model, "unembed")) == ["embedding"]


def test_a_table_that_a_provide_holds_is_quantized():
    layers = [nn.Embed(fx.Ask("table"), None, None, nn.Identity()), nn.Unembed(fx.Ask("table"))]
    model = fx.Provide(nn.Sequential(layers), {"table": transformer().embedding})
    small = quantize(model)
    table = np.asarray(small.values["table"])
    assert small.values["table"].integers.dtype == np.int8
    close(call(small), table[TOKENS] @ table.T)


def test_quantizing_twice_or_saving_changes_nothing(small, tmp_path):
    assert_same(jt.quantize(small), small)
    jt.save(small, tmp_path / "small.safetensors")
    assert_same(jt.load(tmp_path / "small.safetensors"), small)


def test_generation_with_the_cache_is_a_plain_loop_for_each_prompt(small):
    prompts = [[3, 0, 41], [9]]
    new = jt.generate(small, prompts, 4, 0).tolist()
    for prompt, row in zip(prompts, new, strict=True):
        logits = call(small, np.resize(prompt + row, 7))[len(prompt) - 1 :]
        assert row == logits[:4].argmax(axis=-1).tolist()


@pytest.mark.parametrize(
    "tool",
    [
        lambda model: jt.capture(model, ["blocks.0.attention.qkv", "unembed"])(TOKENS),
        lambda model: jt.patch(model, {"blocks.0.mlp.up": 1.0}, positions=1)(TOKENS),
        lambda model: jt.ablate_heads(model, [(0, 1)])(TOKENS),
        lambda model: jt.logit_lens(model, TOKENS),
        lambda model: jt.logit_attribution(model, TOKENS, 7),
        lambda model: jt.activation_grads(model, "embed", TOKENS, metric=lambda y: y[-1, 7]),
        lambda model: jt.sweep(
            model, {"blocks.0.attention.heads": 0.0}, TOKENS, metric=jnp.mean, over="head"
        ),
        lambda model: jt.qk_matrices(model),
        lambda model: jt.path_patch(
            model, TOKENS, TOKENS[::-1], receivers="logits", metric=jnp.mean
        ),
        lambda model: jt.reinit(model, "blocks.0.mlp", key=KEY)(TOKENS),
        lambda model: model_for_gpu(model)(TOKENS),
    ],
)
def test_a_tool_gives_what_it_gives_for_the_rounded_floats(small, plain, tool):
    actual, expected = (jax.tree.leaves(jax.jit(tool)(model)) for model in (small, plain))
    assert any(np.any(array) for array in expected)
    for actual_array, expected_array in zip(actual, expected, strict=True):
        close(actual_array, expected_array)


def with_adapters(model):
    adapted = jt.lora(model, ["embedding", "blocks.0.attention.qkv"], 2, key=KEY)
    return jt.select(adapted, "**@LoRA.up").apply(lambda factor: factor + 0.1)


def test_adapters_work_whether_they_come_before_or_after(small, plain):
    expected = call(with_adapters(plain))
    close(call(with_adapters(small)), expected)
    close(call(quantize(with_adapters(transformer()))), expected)
    close(call(jt.merge_lora(with_adapters(small))), expected)


def test_adapters_on_a_quantized_base_learn_as_on_its_floats(small, plain):
    def trained(model):
        options = {"optimizer": optax.sgd(1.0), "show": False}
        return jt.train(with_adapters(model), [TOKENS[None]], 1, **options).model

    actual, expected = trained(small), trained(plain)
    assert_same(jt.select(actual, "**.integers").get(), jt.select(small, "**.integers").get())
    for factor in ("@LoRA.up", "blocks.0.attention.qkv@LoRA.up"):
        assert abs(jt.select(expected, factor).get() - 0.1).max() > 1e-3
        close(jt.select(actual, factor).get(), jt.select(expected, factor).get())


def test_a_bfloat16_stack_stays_bfloat16_and_can_merge_an_adapter():
    small = quantize(jax.tree.map(lambda array: array.astype(jnp.bfloat16), stacked()))
    assert jax.eval_shape(call, small).dtype == jnp.bfloat16
    tuned = jt.lora(small, "**.qkv", 2, key=KEY)
    tuned = jt.select(tuned, "**@LoRA.up").apply(lambda factor: factor + 1e-4)
    close(call(jt.merge_lora(tuned)), np.float32(call(small)), atol=0.1)


def test_the_explorer_counts_and_edits_the_quantized_weights():
    model = transformer(context=9)
    remember_tokenizer(model, FIFTY)
    small = quantize(model)
    assert known_tokenizer(small) is FIFTY
    assert repr(small.blocks[0].mlp.up) == "Linear(16 → 64 in int8)"
    view = jt.show(small)
    assert rows(view)[""]["params"] == jt.count_params(model)
    edit(view, "zero", "blocks.0.mlp.up")
    assert not np.asarray(replayed(view, small).blocks[0].mlp.up.weight).any()


def test_a_model_that_rounding_would_ruin_is_refused():
    # One input is made tiny, and its weights huge. That changes nothing until they are rounded.
    factors = np.float32([1e4] + [1] * 15)
    model = jt.select(transformer(), "blocks.0.mlp.down.weight").apply(lambda weight: 9 * weight)
    model = jt.select(model, "blocks.0.mlp.up.weight").apply(lambda weight: weight * factors)
    model = jt.select(model, "blocks.0.mlp.norm").parameters().apply(lambda array: array / factors)
    model = jt.select(model, "norm.scale").apply(lambda scale: 9 * scale)
    with pytest.raises(ValueError, match="KL divergence"):
        jt.quantize(model)
    assert quantized_paths(jt.quantize(model, "blocks.0.attention"))


@pytest.mark.parametrize(
    "make, options, message",
    [
        (lambda: eqx.nn.Linear(2, 2, key=KEY), {}, "another library's layers"),
        (transformer, {"where": "norm"}, "nothing to quantize in norm"),
        (transformer, {"tolerance": -1}, "tolerance must be"),
        (lambda: nn.Linear(jnp.array([[1, jnp.nan]])), {}, "weight holds NaN"),
        (lambda: nn.Linear(jnp.array([[1, jnp.inf]])), {}, "weight holds NaN"),
    ],
)
def test_what_can_not_be_quantized_is_refused(make, options, message):
    with pytest.raises(ValueError, match=message):
        jt.quantize(make(), **options)
