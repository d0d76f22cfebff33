import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor import nn

KEY = jax.random.key(0)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def randomised(model, seed=0):
    """Returns the model with random numbers in all its arrays, its biases and norms included."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(
        lambda leaf: jnp.asarray(0.4 * rng.normal(size=leaf.shape), leaf.dtype), model
    )


def mixture(seed=0, **options):
    options = {"activation": jax.nn.relu, "norm": nn.Identity(), **options}
    shapes = jax.eval_shape(lambda: nn.MixtureOfExperts.init(6, 10, KEY, **options))
    return randomised(shapes, seed)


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
    call = jax.jit(lambda layer, x: layer(x))
    crowded = np.broadcast_to(normal(6), (*shape, 6))  # every token goes to the same experts
    for x in [crowded, *(normal(*shape, 6, seed=seed) for seed in range(10))]:
        expected = [output_by_loop(layer, token) for token in x.reshape(-1, 6)]
        np.testing.assert_allclose(call(layer, x), np.reshape(expected, x.shape), atol=2e-5)
