"""A sweep gives what a plain loop over `jt.patch` gives, whichever way it takes."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.io.config_options import exact_gelu
from jaxtutor.surgery.sweeping import block_runner, plain_transformer
from jaxtutor.surgery.sweeping.plain_transformer import plain_transformer_in
from tests.support import close
from tests.surgery.sweeping import cases
from tests.surgery.sweeping.cases import LEFT_PADDED, RIGHT_PADDED, metric, plain_metric, prompts

HEADS = "blocks.*.attention.heads"


def check_against_a_loop(model, values, tokens, over, mask=None, positions=None):
    """Compares a sweep with `jt.patch`, at a few seeded entries of each path."""
    logits_at = None if positions is None else jt.per_prompt(positions)
    found = jt.sweep(model, values, tokens, mask, metric=metric, over=over, logits_at=logits_at)
    assert list(found) == list(values)
    close(found.origin.baseline, plain_metric(model(tokens, mask), positions))
    rng = np.random.default_rng(0)
    for path, scores in found.items():
        entries = list(np.ndindex(scores.shape))
        for number in rng.permutation(len(entries))[:4]:
            where = {f"{name}s": index for name, index in zip(over, entries[number], strict=True)}
            logits = jt.patch(model, {path: values[path]}, **where)(tokens, mask)
            close(scores[entries[number]], plain_metric(logits, positions))


@pytest.mark.parametrize(
    ("base", "edit", "where", "over", "mask", "positions"),
    [
        ("model", None, HEADS, ["head"], None, [5, 5]),
        ("model", None, HEADS, ["head"], LEFT_PADDED, None),
        ("model", None, ["embed", "blocks.*"], ["position"], None, None),
        ("model", None, "blocks.*.attention.pattern", ["head"], LEFT_PADDED, [5, 2]),
        ("modern", None, "blocks.*.attention.keys", ["head"], RIGHT_PADDED, [5, 4]),
        ("model", cases.like_gemma3, HEADS, ["head"], LEFT_PADDED, [4, 5]),
        ("model", cases.with_experts, "blocks.*.attention", ["position"], None, [5, 5]),
        ("model", cases.with_lora, "blocks.*.mlp@MLP", [], None, [5, 5]),
        ("model", cases.with_edits_at_every_token, HEADS, ["head"], None, [5, 4]),
    ],
)
def test_the_fast_way_equals_a_loop(base, edit, where, over, mask, positions, request):
    runs = request.getfixturevalue("blockwise_runs")
    model = request.getfixturevalue(base)
    model = edit(model) if edit else model
    clean, corrupt = prompts(seed=len(str(where)))
    _, values = jt.capture(model, where)(clean, mask)
    check_against_a_loop(model, values, corrupt, over, mask, positions)
    assert any(first_block < 3 for first_block, _ in runs)


def test_a_patch_may_be_a_number_an_input_or_a_function_that_looks_ahead(model, blockwise_runs):
    clean, corrupt = prompts(seed=0)
    _, inputs = jt.capture(model, "blocks.1", inputs=True)(clean)
    values = {"blocks.0": lambda x: x[..., ::-1, :], **inputs, "blocks.2.mlp.up": 0.5}
    check_against_a_loop(model, values, corrupt, ["position"], positions=[5, 5])
    assert blockwise_runs


def test_only_changed_lanes_and_tokens_go_on_from_the_patched_block(model, blockwise_runs):
    clean, corrupt = prompts(seed=0, first_difference=4)
    _, values = jt.capture(model, "blocks.1")(clean)
    jt.sweep(model, values, corrupt, metric=metric, over="position", logits_at=-1)
    _unpatched, patched = blockwise_runs
    assert patched == (2, (2, cases.BATCH, 2, 16))  # positions 4 and 5, on tokens 4 and 5


def test_a_large_batch_is_run_in_groups_of_bounded_size(model, blockwise_runs, monkeypatch):
    monkeypatch.setattr(block_runner, "MOST_TOKENS_AT_ONCE", 60)
    clean, corrupt = prompts(seed=1, first_difference=0)
    _, values = jt.capture(model, "blocks.0.attention.heads")(clean)
    check_against_a_loop(model, values, corrupt, ["position", "head"], positions=[5, 5])
    assert max(np.prod(shape[:-1]) for _, shape in blockwise_runs) == 60


def test_nan_reaches_earlier_tokens_as_in_a_plain_call(model, blockwise_runs):
    tokens, _ = prompts(seed=0)
    assert np.isnan(jt.patch(model, {"blocks.0": jnp.nan}, positions=5)(tokens)[:, 0]).all()
    options = {"metric": lambda logits: logits[0, 0, 0], "over": "position"}
    assert np.isnan(jt.sweep(model, {"blocks.0": jnp.nan}, tokens, **options)["blocks.0"]).all()
    assert blockwise_runs


def test_a_sweep_has_a_slope_even_where_its_patch_changes_nothing(model, blockwise_runs):
    tokens, _ = prompts(seed=0)

    def swept(scale):
        values = {"blocks.1": lambda x: scale * x}
        return jt.sweep(model, values, tokens, metric=metric, logits_at=-1)["blocks.1"]

    def patched(scale):
        return metric(jt.patch(model, {"blocks.1": lambda x: scale * x})(tokens)[:, -1])

    close(jax.grad(swept)(1.0), jax.jit(jax.grad(patched))(1.0))
    assert blockwise_runs


def test_a_sweep_inside_jit_takes_the_general_way(model, blockwise_runs):
    tokens, _ = prompts(seed=0)

    def swept():
        return jt.sweep(model, {"blocks.1": 0.5}, tokens, LEFT_PADDED, metric=metric)["blocks.1"]

    close(jax.jit(swept)(), metric(jt.patch(model, {"blocks.1": 0.5})(tokens, LEFT_PADDED)))
    assert not blockwise_runs


def test_an_error_of_the_fast_way_names_the_whole_path(model, blockwise_runs):
    with pytest.raises(nn.ShapeError, match=r"blocks\.1\.attention\.heads.*its patch is"):
        jt.sweep(model, {"blocks.1.attention.heads": jnp.ones(7)}, prompts(0)[0], metric=metric)


@pytest.mark.parametrize("least_work", [0, np.inf])
def test_the_last_position_is_refused_where_it_is_padding(model, least_work, monkeypatch):
    monkeypatch.setattr(plain_transformer, "LEAST_WORK", least_work)
    with pytest.raises(ValueError, match="prompt 1, which is padding"):
        jt.sweep(model, {HEADS: 0}, prompts(0)[0], RIGHT_PADDED, metric=metric, logits_at=-1)


@pytest.mark.parametrize("name", cases.NOT_PLAIN)
def test_any_other_model_takes_the_general_way(model, name, blockwise_runs):
    tokens, _ = prompts(seed=0)
    assert plain_transformer_in(model, tokens, 1) is model
    assert plain_transformer_in(cases.NOT_PLAIN[name](model), tokens, 1) is None


@pytest.mark.parametrize("activation", [jax.nn.silu, exact_gelu])
def test_the_options_of_pretrained_families_take_the_fast_way(modern, activation, blockwise_runs):
    options = {"experts": 4, "dense_layers": (0,), "rope_yarn": nn.YaRN(4), "rope_stretch": 2.0}
    config = dataclasses.replace(modern.config, activation=activation, **options)
    shapes = jax.eval_shape(lambda: jt.Transformer.init(config, jax.random.key(0)))
    family = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    assert plain_transformer_in(family, prompts(0)[0], 1) is family


def test_a_replaced_call_takes_the_general_way(model, blockwise_runs, monkeypatch):
    monkeypatch.setattr(nn.MLP, "__call__", lambda _, x: x[..., ::-1, :])
    assert plain_transformer_in(model, prompts(0)[0], 1) is None


def test_the_general_way_equals_a_loop(model, blockwise_runs):
    model = cases.NOT_PLAIN["a layer of the user's"](model)
    clean, corrupt = prompts(seed=0)
    _, values = jt.capture(model, HEADS)(clean, RIGHT_PADDED)
    check_against_a_loop(model, values, corrupt, ["head"], RIGHT_PADDED, positions=[1, 4])
    assert not blockwise_runs
