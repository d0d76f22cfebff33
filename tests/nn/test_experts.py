import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.explorer.diagram.colouring.counts import FlopTotals
from jaxtutor.explorer.diagram.tracing import trace_flow
from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.run.model_input import ModelInput
from jaxtutor.nn.expert_dispatch import with_dense_experts
from tests.explorer import asking
from tests.nn.support import KEY, call, lively_transformer, normal, randomised
from tests.support import close, greedy, import_torch

X = normal(3, 7, 6)
TOKENS = np.array([[3, 1, 4, 1, 5, 9], [2, 6, 5, 3, 5, 8]])


def mixture(seed=0, **options):
    options = {"activation": jax.nn.relu, "norm": nn.Identity(), **options}
    return randomised(lambda: nn.MixtureOfExperts.init(6, 10, KEY, **options), seed)


@pytest.fixture(scope="module")
def transformer():
    model = lively_transformer(vocab=12, width=6)
    layers = (mixture(seed, norm=None) for seed in (1, 2))
    return jt.select(model, nn.MLP).apply(lambda _: next(layers), resize=True)


def routing_by_loop(layer, token):
    exponentials = np.exp(np.asarray(layer.router.weight) @ token)
    probabilities = exponentials / exponentials.sum()
    return probabilities, np.argsort(-probabilities)[: layer.choice.count]


def output_by_loop(layer, token):
    def apply(linear, expert, x):
        bias = 0 if linear.bias is None else np.asarray(linear.bias)[expert]
        return np.asarray(linear.weight)[expert] @ x + bias

    probabilities, chosen = routing_by_loop(layer, token)
    each = layer.experts.each
    total = 0
    for expert in chosen:
        hidden = np.maximum(apply(each.gate or each.up, expert, token), 0)
        if each.gate:
            hidden = hidden * apply(each.up, expert, token)
        total = total + probabilities[expert] * apply(each.down, expert, hidden)
    return total / probabilities[chosen].sum() if layer.renormalise else total


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3, 7), {}),
        ((), {"gated": True, "bias": False}),
        ((13,), {"experts": 16, "top": 1, "renormalise": False}),
        ((5,), {"experts": 3, "top": 3, "gated": True}),
    ],
)
def test_a_mixture_gives_what_a_loop_over_the_tokens_gives(shape, options):
    layer = mixture(**options)
    crowded = np.broadcast_to(normal(6), (*shape, 6))  # every token goes to the same experts
    for x in [crowded, *(normal(*shape, 6, seed=seed) for seed in range(10))]:
        expected = [output_by_loop(layer, token) for token in x.reshape(-1, 6)]
        np.testing.assert_allclose(call(layer, x), np.reshape(expected, x.shape), atol=1e-4)


def test_the_gradient_is_that_of_running_every_expert():
    gradient = jax.jit(jax.grad(lambda layer: jnp.sin(layer(X)).sum()))
    sparse, dense = gradient(mixture()), gradient(with_dense_experts(mixture()))
    assert np.abs(sparse.router.weight).min() > 0
    for pair in zip(jax.tree.leaves(sparse), jax.tree.leaves(dense), strict=True):
        close(*pair)


def test_more_experts_do_not_mean_more_work_even_with_adapters():
    def flops(experts, edit):
        layer = jax.eval_shape(
            lambda: edit(nn.MixtureOfExperts.init(64, 256, KEY, experts=experts))
        )
        return call.lower(layer, jnp.ones((256, 64))).cost_analysis()["flops"]

    of_chosen_experts = 256 * 2 * (2 * 2 * 64 * 256)  # tokens × top × two matrix products
    for edit in (lambda layer: layer, lambda layer: jt.lora(layer, "experts", 1, key=KEY)):
        for experts in (8, 64):
            assert of_chosen_experts < flops(experts, edit) < 2.6 * of_chosen_experts


def test_tokens_that_are_split_among_devices():
    mesh = jax.make_mesh((2,), ("data",), axis_types=(jax.sharding.AxisType.Explicit,))
    layer = mixture()
    expected = call(nn.BalanceLoss(layer), X[:2])
    with jax.set_mesh(mesh):
        actual = call(nn.BalanceLoss(layer), jax.device_put(X[:2], jax.P("data")))
    for pair in zip(actual, expected, strict=True):
        close(*pair)


def balance_by_loop(layer, tokens):
    routings = [routing_by_loop(layer, token) for token in tokens]
    mean_probability = np.mean([probabilities for probabilities, _ in routings], axis=0)
    fraction = np.bincount(np.ravel([chosen for _, chosen in routings]), minlength=8) / len(tokens)
    return 8 * fraction @ mean_probability


def test_the_balance_loss_is_a_mean_over_sequences_without_their_padding():
    layer = mixture()
    lengths = np.array([7, 3, 0])
    is_real = np.arange(7) < lengths[:, None]
    _, balance = call(nn.BalanceLoss(fx.Provide(layer, {"padding_mask": is_real})), X)
    close(balance, 0.7 * balance_by_loop(layer, X[0]) + 0.3 * balance_by_loop(layer, X[1, :3]))


@pytest.mark.reference
def test_the_balance_loss_of_one_sequence_is_that_of_transformers():
    torch = import_torch()
    from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func

    layer = mixture()
    is_real = np.array([[0, 0, 1, 1, 1, 1, 1]])
    logits = torch.tensor(X[0] @ np.array(layer.router.weight).T)
    expected = load_balancing_loss_func((logits,), 8, 2, torch.tensor(is_real))
    _, balance = call(nn.BalanceLoss(fx.Provide(layer, {"padding_mask": is_real})), X[:1])
    close(balance, expected.item())


def test_a_transformer_says_what_is_padding_also_in_a_stack(transformer):
    _, expected = call(nn.BalanceLoss(transformer), np.array([3, 1, 4]))
    stacked = jt.select(transformer, "blocks").apply(nn.Stack.of)
    padded = np.array([[7, 7, 3, 1, 4]]), np.array([[0, 0, 1, 1, 1]])
    logits, balance = call(nn.BalanceLoss(stacked), *padded)
    close(balance, expected)
    close(logits[0, 2:], call(transformer, np.array([3, 1, 4])))


def test_a_balance_loss_with_nothing_to_collect_is_refused():
    with pytest.raises(ValueError, match="found no nn.MixtureOfExperts"):
        nn.BalanceLoss(jax.jit(mixture()))(X)


def own_loss(model, tokens):
    logits, balance = nn.BalanceLoss(model)(tokens[:, :-1])
    value = optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()
    return value + 0.01 * balance, {"balance": balance}


@pytest.mark.parametrize("loss", [None, own_loss])
def test_training_adds_the_balance_loss_also_in_microbatches(transformer, loss):
    (value, metrics), gradient = jax.jit(jax.value_and_grad(own_loss, has_aux=True))(
        transformer, TOKENS
    )
    options = {"optimizer": optax.sgd(1.0), "accumulate": 2, "loss": loss, "show": False}
    run = jt.train(transformer, [TOKENS], 1, **options)
    close(run.losses[0], value)
    close(run.metrics["balance"][0], metrics["balance"])
    old, new, step = (
        tree.blocks[1].mlp.router.weight for tree in (transformer, run.model, gradient)
    )
    close(new, old - step, atol=1e-5)


def test_evaluation_reports_the_plain_loss(transformer):
    logits = call(transformer, TOKENS[:, :-1])
    expected = optax.softmax_cross_entropy_with_integer_labels(logits, TOKENS[:, 1:]).mean()
    close(jt.evaluate(transformer, [TOKENS]), expected)


def test_tokens_after_the_last_scored_one_are_padding():
    layer = mixture()
    scored = np.array([[0, 0, 1, 1, 0, 0, 0]], bool)
    _, balance = call(nn.BalanceLoss(layer, scored=scored), X[:1])
    close(balance, balance_by_loop(layer, X[0, :4]))


def test_each_expert_has_its_own_adapter():
    layer = mixture(gated=True)
    adapted = jt.lora(layer, "experts", rank=2, key=KEY)
    adapted = jt.select(adapted, "**@LoRA.up").apply(lambda up: up + normal(*up.shape))
    merged = jt.merge_lora(adapted)
    changes = np.array(merged.experts.each.up.weight - layer.experts.each.up.weight)
    assert [np.linalg.matrix_rank(change, tol=1e-4) for change in changes] == [2] * 8
    assert np.linalg.matrix_rank(changes.reshape(-1, 6), tol=1e-4) == 6
    expected = [output_by_loop(merged, token) for token in X[0]]
    close(call(adapted, X[0]), np.array(expected), atol=2e-3)


def test_the_cache_changes_no_token(transformer):
    expected = greedy(lambda ids: call(transformer, np.array(ids)), [3, 1, 4], 3)
    assert jt.generate(transformer, [3, 1, 4], 3, temperature=0, cache=True).tolist() == expected


def test_a_capture_gives_the_choice_and_each_experts_activations_in_order():
    layer = mixture()
    y, seen = call(jt.capture(layer, ["choice", "experts.each.up"]), X)
    close(y, call(layer, X))
    assert seen["choice"][1].tolist() == [routing_by_loop(layer, x)[1].tolist() for x in X[1]]
    up = layer.experts[5].up
    close(seen["experts.each.up"][5], X @ up.weight.T + up.bias)


def test_a_sweep_over_the_experts_ablates_each_and_is_drawn_by_expert():
    layer = mixture(top=1)
    result = jt.sweep(layer, {"experts.each": 0}, X[0], metric=jnp.sum)
    outputs = np.array([output_by_loop(layer, token).sum() for token in X[0]])
    chosen = np.array([routing_by_loop(layer, token)[1][0] for token in X[0]])
    close(
        result["experts.each"], np.array([outputs[chosen != expert].sum() for expert in range(8)])
    )
    assert result.origin.axes == {"experts.each": (("expert", 8),)}
    assert "by expert" in repr(jt.show(result))


def test_a_patch_forces_the_choice():
    layer = mixture(top=1)
    close(call(jt.patch(layer, {"choice": 5}), X), call(layer.experts[5], X))
    assert np.isnan(call(jt.patch(layer, {"choice": 8}), X)).all()  # there is no such expert


def test_a_mixture_is_saved_and_loaded(transformer, tmp_path):
    jt.save(transformer, tmp_path / "model.safetensors")
    assert not jt.diff(transformer, jt.load(tmp_path / "model.safetensors"))


class Outer(nn.Layer):
    mixture: nn.Layer

    def __call__(self, x):
        return self.mixture(x)


def test_the_explorer_shows_a_mixture_in_a_model_of_your_own():
    view = jt.show(Outer(mixture()), X)
    assert asking.found(view, "unhandled") == []
    [row] = asking.ask(view, "find", text="experts.each.up.weight")["rows"]
    assert "expert 8, hidden 10, width 6" in row["text"]
    assert asking.ask(view, "activation", row="mixture.experts.each.up")
    assert 'data-path="mixture.experts.each.up"' in jt.to_svg(Outer(mixture()), X, depth=9)


def test_the_diagram_counts_only_the_work_of_a_plain_call():
    layer = jax.eval_shape(lambda: nn.MixtureOfExperts.init(64, 256, KEY, experts=64))
    x = jnp.ones((256, 64))
    flow = trace_flow(Outline(layer), ModelInput((x,)))
    counted = FlopTotals(flow).by_node[flow.root.id]
    of_chosen_experts = 256 * 2 * (2 * 2 * 64 * 256)  # all 64 experts would do 32 times as much
    assert of_chosen_experts < counted < 2.6 * of_chosen_experts


def test_a_mixture_that_is_isolated_keeps_the_padding_mask_of_its_call():
    config = jt.TransformerConfig(vocab=10, context=8, layers=1, heads=2, width=8, experts=3)
    model = jt.Transformer.init(config, jax.random.key(0))
    tokens, padding_mask = jt.pad([[1, 2, 3, 4], [5, 6]])
    layer, x = jt.isolate(model, "blocks.0.mlp", tokens, padding_mask)
    _, expected = nn.BalanceLoss(model)(tokens, padding_mask)
    np.testing.assert_allclose(nn.BalanceLoss(layer)(x)[1], expected, rtol=1e-5)
