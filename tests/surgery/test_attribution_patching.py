"""Attribution patching gives a sweep's result wherever a straight line can."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import nn
from tests.support import close

TOKENS = np.array([3, 1, 4])
HEADS = "blocks.1.attention.heads"


def difference(logits):
    return (logits[..., 7] - logits[..., 8]).sum()


@pytest.fixture(scope="module")
def linear():
    rng = np.random.default_rng(0)
    layers = [nn.Linear(jnp.array(rng.normal(size=(9, 9)) / 3), jnp.ones(9)) for _ in range(3)]
    return nn.Sequential([layers[0], lambda x: jnp.cumsum(x, axis=0), *layers[1:]])


@pytest.mark.parametrize("over", [(), "position"])
def test_it_is_exact_for_a_linear_model(linear, over):
    x, other = np.random.default_rng(1).normal(size=(2, 4, 9)).astype(np.float32)
    _, values = jt.capture(linear, "3", inputs=True)(other)
    values = {**values, "0": 0.0, "2": jnp.tanh}
    estimates = jt.attribution_patch(linear, values, x, metric=difference, over=over)
    assert list(estimates) == list(values)
    for path, value in values.items():
        parts = range(4) if over else [None]
        patched = [jt.patch(linear, {path: value}, positions=part) for part in parts]
        close(estimates[path].ravel(), [difference(model(x)) for model in patched])


def test_its_error_shrinks_with_the_square_of_the_change(model):
    tokens, padding_mask = jt.pad([[3, 1, 4], [2, 7]])
    options = {"metric": difference, "over": ["position", "head"], "logits_at": -1}
    _, activations = jt.capture(model, HEADS)(tokens, padding_mask)
    unpatched = difference(model(tokens, padding_mask)[:, -1])
    errors = []
    for size in (0.2, 0.02):
        values = {HEADS: (1 + size) * activations[HEADS]}
        swept = jt.sweep(model, values, tokens, padding_mask, **options)[HEADS]
        estimated = jt.attribution_patch(model, values, tokens, padding_mask, **options)[HEADS]
        assert estimated.shape == swept.shape == (3, 4)
        errors.append(abs(estimated - swept).max())
    assert errors[1] < errors[0] / 50 and errors[1] < 0.03 * abs(swept - unpatched).max()


def test_a_stack_under_jit_gives_the_gradient_times_the_change(model):
    paths = "blocks.*.attention.heads"
    activations, gradients = jax.jit(
        lambda model: jt.activation_grads(model, paths, TOKENS, metric=difference)
    )(model)
    changes = [-(activations[path] * gradients[path]).sum(axis=(0, 2)) for path in activations]

    @jax.jit
    def estimate(model):
        return jt.attribution_patch(model, {paths: 0.0}, TOKENS, metric=difference, over="head")

    [estimates] = estimate(jt.select(model, "blocks").apply(nn.Stack.of)).values()
    close(estimates, difference(model(TOKENS)) + np.stack(changes))


def test_the_picture_says_that_it_is_an_estimate(linear):
    estimates = jt.attribution_patch(linear, {"0": 0.0}, jnp.ones((2, 9)), metric=difference)
    title, subtitle, legend, *_ = repr(jt.show(estimates)).splitlines()
    assert title == "Estimated effect on difference, by layer"
    assert "linear estimate" in subtitle and legend.startswith("estimated change from")


@pytest.mark.parametrize(
    "metric",
    [
        lambda y: y[0].argmax(),
        lambda y: (y.argmax(axis=-1) == 7).mean(),
        lambda y: jnp.where(y[0, 7] > y[0, 8], 1.0, 0.0),
        lambda y: jnp.round(y).sum(),
        lambda y: jax.nn.one_hot(y.argmax(axis=-1), 9)[0, 7],
    ],
)
def test_a_metric_with_no_gradient_is_refused(linear, metric):
    with pytest.raises(ValueError, match="has no gradient"):
        jt.attribution_patch(linear, {"0": 0.0}, jnp.ones((2, 9)), metric=metric)


def test_a_patch_that_changes_nothing_is_not_taken_for_a_missing_gradient(linear):
    x = jnp.ones((2, 9))
    estimates = jt.attribution_patch(linear, {"0": lambda same: same}, x, metric=difference)
    close(estimates["0"], difference(linear(x)))


def test_integers_and_infinite_patches_are_refused(model, linear):
    with pytest.raises(ValueError, match=r"embed is i32\[.*no gradient"):
        _, values = jt.capture(model, "embed", inputs=True)(TOKENS)
        jt.attribution_patch(model, values, TOKENS, metric=difference)
    with pytest.raises(ValueError, match="NaN or infinite"):
        jt.attribution_patch(linear, {"0": -jnp.inf}, jnp.ones((2, 9)), metric=difference)
