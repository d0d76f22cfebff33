"""Patching, ablation and sweeps, against the same edits written out as functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import nn
from tests.support import close, greedy

CLEAN, OTHER = [3, 0, 41, 0, 5, 9], [7, 7, 2, 30, 1, 4]
HEADS, PATTERN = "blocks.1.attention.heads", "blocks.1.attention.pattern"


def activation(model, path, *args):
    return jt.capture(model, path)(*args)[1][path]


def by_hand(model, path, function):
    return jt.select(model, path).insert_after(function)


@pytest.mark.parametrize(
    "path, options, index",
    [
        ("blocks.0", {}, np.s_[:]),
        ("blocks.0.mlp.activation", {"positions": [1, -1]}, np.s_[[1, 5], :]),
        (HEADS, {"heads": 2}, np.s_[:, 2]),
        (HEADS, {"heads": [0, 3], "positions": range(2, 4)}, np.s_[2:4, ::3]),
        (PATTERN, {"heads": 1, "positions": 4}, np.s_[1, 4]),
        ("blocks.1.attention.keys", {"heads": 1, "positions": 2}, np.s_[2, 1]),
        ("blocks.1.attention.qkv", {"heads": 1}, np.s_[:, :, 1]),
    ],
)
def test_a_patch_replaces_just_its_positions_and_heads(model, path, options, index):
    value = activation(model, path, CLEAN)
    expected = by_hand(model, path, lambda y: y.at[index].set(value[index]))(OTHER)
    assert not np.allclose(expected, model(OTHER), atol=1e-3)
    patched = jt.patch(model, {path: value}, **options)
    close(patched(OTHER), expected)
    assert jt.count_params(patched) == jt.count_params(model)


def test_a_padded_batch_patched_with_its_own_activations_is_unchanged(modern):
    batch = jt.pad([CLEAN, OTHER[:2]])
    logits, acts = jt.capture(modern, "blocks.*.attention.*")(*batch)
    close(jt.patch(modern, acts)(*batch), logits)


@pytest.mark.filterwarnings("ignore:A patch covers")
@pytest.mark.parametrize("path", ["blocks.0", PATTERN, "blocks.0.attention.values"])
def test_a_patched_model_generates_what_its_uncached_logits_say(modern, path):
    patched = jt.patch(modern, {path: -9 * activation(modern, path, CLEAN[:3])}, positions=[0, -1])
    expected = greedy(patched, OTHER[:3])
    assert expected != greedy(modern, OTHER[:3])
    assert jt.generate(patched, OTHER[:3], 4, temperature=0, cache=True).tolist() == expected


def test_a_patch_that_does_not_fit_is_never_silent(model):
    value = activation(model, "blocks.0", CLEAN)
    with pytest.raises(nn.ShapeError, match=r"^blocks\.0 gives f32\[seq 6, width 16\], but .*9\]"):
        jt.patch(model, {"blocks.0": value[:, :9]})(CLEAN)
    with pytest.raises(nn.ShapeError, match=r"f32\[seq 3, width 16\], but its patch is f32\[6, 16"):
        jt.patch(model, {"blocks.0": value})(CLEAN[:3])
    with pytest.warns(UserWarning, match="covers 3 positions, but there are 6"):
        jt.patch(model, {"blocks.0": value[:3]})(CLEAN)
    with pytest.raises(nn.ShapeError, match=r"positions \[6\], but got 6 tokens"):
        jt.ablate(model, "blocks.0", positions=6)(CLEAN)
    with pytest.raises(nn.ShapeError, match=r"has 4 heads, but is patched at heads \[4\]"):
        jt.ablate(model, HEADS, heads=4)(CLEAN)
    with pytest.raises(ValueError, match="no heads"):
        jt.patch(model, {"blocks.0": value}, heads=1)
    with pytest.raises(IndexError, match="no positions"):
        jt.patch(model, {"blocks.0": value[:2]}, positions=[3, 4])


def test_a_layer_that_sees_one_position_at_a_time_is_not_patched_by_position():
    class EachRow(nn.Layer):
        inner: nn.Layer

        def __call__(self, x):
            return jax.vmap(self.inner)(x)

    net, x = EachRow(nn.Identity()), np.ones((2, 3), np.float32)
    with pytest.raises(nn.ShapeError, match=r"^inner gives f32\[3\].* outside that vmap"):
        jt.ablate(net, "inner", positions=1)(x)
    with pytest.raises(nn.ShapeError, match="outside that vmap"):
        jt.sweep(net, {"inner": 0}, x, metric=jnp.sum, over="position")
    with pytest.raises(ValueError, match="Nothing names a head axis"):
        jt.ablate(net, "inner", heads=1)


def test_zero_ablating_a_branch_is_removing_it(modern):
    removed = jt.select(modern, "blocks.1.mlp").remove()
    close(jt.ablate(modern, "blocks.1.mlp@MLP")(CLEAN), removed(CLEAN))


def test_a_mean_leaves_out_padding(model):
    prompts = [CLEAN, OTHER[:3]]
    mean = np.concatenate([activation(model, HEADS, prompt) for prompt in prompts]).mean(0)
    tokens, mask = jt.pad(prompts)
    ablated = jt.ablate_heads(model, [(1, 2)], mean_over=tokens, padding_mask=mask)
    close(ablated(OTHER), by_hand(model, HEADS, lambda y: y.at[:, 2].set(mean[2]))(OTHER))


def metric(logits):
    return logits[-1, 7] - logits[-1, 8]


def test_a_sweep_equals_each_patch_alone_and_compiles_once(model, compilations):
    _, acts = jt.capture(model, "blocks.*.attention.heads")(CLEAN)
    found = jt.sweep(model, acts, OTHER, metric=metric, over=["position", "head"])
    assert compilations.count("jit(measure)") == 1
    assert {path: scores.shape for path, scores in found.items()} == dict.fromkeys(acts, (6, 4))
    for path, position, head in [(HEADS, 5, 1), (HEADS, 2, 3), ("blocks.0.attention.heads", 4, 0)]:
        alone = jt.patch(model, {path: acts[path]}, positions=position, heads=head)
        close(found[path][position, head], metric(alone(OTHER)))


def test_an_ablation_sweep_over_a_stack(model):
    stack = jt.select(model, "blocks").apply(nn.Stack.of)
    [found] = jt.sweep(stack, {"**.heads": 0}, CLEAN, metric=metric, over="head").values()
    close(found[2, 1], metric(jt.ablate_heads(model, [(2, 1)])(CLEAN)))
    [whole] = jt.sweep(model, {"blocks.1.mlp@MLP": 0}, CLEAN, metric=metric).values()
    close(whole, metric(jt.select(model, "blocks.1.mlp").remove()(CLEAN)))


def test_gpt2s_induction_heads_are_the_published_ones(gpt2):
    half = jax.random.randint(jax.random.key(0), (40,), 1000, 20000)
    _, acts = jt.capture(gpt2[0], "blocks.*.attention.pattern")(jnp.tile(half, 2))
    scores = jnp.stack([pattern.diagonal(-39, 1, 2).mean(-1) for pattern in acts.values()])
    assert jnp.argwhere(scores > 0.7).tolist() == [[5, 1], [5, 5], [6, 9], [7, 2], [7, 10]]


def test_a_later_edit_of_a_branch_sees_and_overrides_an_earlier_one(model):
    path = "blocks.0.mlp@MLP"
    ablated = jt.ablate(model, path)
    assert not activation(ablated, path, CLEAN).any()
    close(jt.patch(ablated, {path: activation(model, path, CLEAN)})(CLEAN), model(CLEAN))
    [doubled] = jt.sweep(ablated, {path: lambda y: 2 * y}, CLEAN, metric=metric).values()
    close(doubled, metric(ablated(CLEAN)))


@pytest.mark.parametrize("path", [HEADS, PATTERN])
def test_each_prompt_can_have_its_own_positions(model, path):
    marked = np.arange(6) == np.array([[1], [4]])
    logits = jt.ablate(model, path, positions=marked, heads=-1)([CLEAN, OTHER])
    close(logits[0], jt.ablate(model, path, positions=1, heads=3)(CLEAN))
    close(logits[1], jt.ablate(model, path, positions=4, heads=3)(OTHER))


def test_a_prompts_own_activations_leave_generation_as_it_was(modern):
    patched = jt.patch(modern, {"blocks.1": activation(modern, "blocks.1", [9])})
    assert jt.generate(patched, [9], 4, temperature=0).tolist() == greedy(modern, [9])
    with pytest.raises(ValueError, match="can't slide"):
        jt.generate(patched, [9], 12, slide=True)


def test_ablation_checks_its_pairs(model):
    with pytest.raises(IndexError, match="no head 4 in layer 0"):
        jt.ablate_heads(model, [(0, 4)])
    with pytest.raises(TypeError, match="pairs"):
        jt.ablate_heads(model, (0, 1))


def test_a_mean_cannot_replace_the_numbers_of_experts():
    config = jt.TransformerConfig(vocab=9, context=4, layers=1, heads=1, width=4, experts=4)
    model = jt.Transformer.init(config, jax.random.key(0))
    choice = "blocks.0.mlp.choice"
    with pytest.raises(ValueError, match="gives integers"):
        jt.ablate(model, choice, mean_over=[1, 2])
    with pytest.raises(nn.ShapeError, match="must hold whole numbers"):
        jt.patch(model, {choice: np.array([1.5, 2.0])})([1, 2])
    _, seen = jt.capture(jt.ablate(model, choice), choice)([1, 2])
    assert seen[choice].tolist() == [[0, 0], [0, 0]]
