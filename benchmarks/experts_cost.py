"""What a mixture of experts costs, beside its chosen experts alone and beside all its experts.

    python benchmarks/experts_cost.py [--rounds 5]

The layer has width 256 and gated experts with 512 hidden units, and each token goes to 2 of them.
"chosen alone" is one MLP with 1,024 hidden units, which does the same arithmetic with no routing.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxtutor import nn
from jaxtutor.nn.expert_dispatch import with_dense_experts

WIDTH, HIDDEN, TOP = 256, 512, 2


def forward(layer: nn.Layer, x: jax.Array) -> jax.Array:
    """Returns the layer's output."""
    return layer(x)


def loss(layer: nn.Layer, x: jax.Array) -> jax.Array:
    """Returns a number to take the gradient of."""
    return jnp.square(layer(x)).mean()


def milliseconds(function: Callable[..., Any], layer: nn.Layer, x: jax.Array, rounds: int) -> float:
    """Returns the median time of a call, after one call that compiles it."""
    times = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        jax.block_until_ready(function(layer, x))
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[1:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    key = jax.random.key(0)
    jobs = [
        ("1 token", jax.jit(forward), 1),
        ("1,024 tokens", jax.jit(forward), 1024),
        ("gradient on 1,024 tokens", jax.jit(jax.grad(loss, (0, 1))), 1024),
    ]
    chosen_alone = nn.MLP.init(WIDTH, TOP * HIDDEN, key, gated=True)
    print("| job | experts | chosen alone, ms | mixture, ms | all experts, ms |")
    print("|---|---|---|---|---|")
    for name, function, token_count in jobs:
        x = jax.random.normal(key, (token_count, WIDTH))
        for experts in (8, 64):
            mixture = nn.MixtureOfExperts.init(WIDTH, HIDDEN, key, experts=experts, gated=True)
            layers = (chosen_alone, mixture, with_dense_experts(mixture))
            times = [f"{milliseconds(function, layer, x, rounds):.2f}" for layer in layers]
            print(f"| {name} | {experts} | {' | '.join(times)} |")
