"""Measures what effects, paths and error messages cost, against the same model in plain JAX.

    python benchmarks/plumbing_cost.py [--rounds 600]

Each side computes the loss and gradient of the model in train_speed.py, with dropout. Ours asks for
its mask, positions, embedding and keys. The first peer has the same arithmetic. The second takes
two shortcuts that rule out padding, a cache and tensor parallelism: it adds the whole table of
positions, and merges the axes of qkv's weight. A round runs all three in a random order, and a
ratio is the median over the rounds.
"""

import argparse
import itertools
import random
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxtutor as jt
from jaxtutor import effects as fx

VOCAB, CONTEXT, LAYERS, HEADS, WIDTH, BATCH = 65, 64, 4, 4, 128, 12


def by_hand(
    weights: list[jax.Array],
    tokens: jax.Array,
    key: jax.Array,
    rate: float,
    shortcuts: bool = False,
) -> jax.Array:
    """Computes the logits with plain JAX, and with no effects."""
    table, position_table, *blocks, last_scale = weights
    keys = (jax.random.fold_in(key, index) for index in itertools.count())

    def dropout(x: jax.Array) -> jax.Array:
        return jnp.where(jax.random.bernoulli(next(keys), 1 - rate, x.shape), x / (1 - rate), 0)

    def norm(x: jax.Array, scale: jax.Array) -> jax.Array:
        x = x - x.mean(-1, keepdims=True)
        return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-5) * scale

    def linear(x: jax.Array, weight: jax.Array) -> jax.Array:
        rows = x.reshape(BATCH * CONTEXT, -1)
        outputs = (-1,) if shortcuts or weight.ndim < 4 else weight.shape[:-1]
        y = jnp.tensordot(rows, weight.reshape(*outputs, rows.shape[1]), (-1, -1))
        return y.reshape(BATCH, CONTEXT, *y.shape[1:])

    mask = jnp.tri(CONTEXT, dtype=bool)
    positions = mask.sum(axis=-1) - 1
    x = dropout(table[tokens] + (position_table if shortcuts else position_table[positions]))
    for start in range(0, len(blocks), 6):
        scale, qkv, out, mlp_scale, up, down = blocks[start : start + 6]
        parts = linear(norm(x, scale), qkv).reshape(BATCH, CONTEXT, 3, HEADS, -1)
        q, k, v = (part.swapaxes(1, 2) for part in jnp.unstack(parts, axis=2))
        scores = jnp.einsum("bhqd,bhkd->bhqk", q, k) * q.shape[-1] ** -0.5
        pattern = jax.nn.softmax(jnp.where(mask, scores, jnp.finfo(scores.dtype).min))
        x += dropout(linear(jnp.einsum("bhqk,bhkd->bhqd", pattern, v).swapaxes(1, 2), out))
        x += dropout(linear(jax.nn.gelu(linear(norm(x, mlp_scale), up)), down))
    return norm(x, last_scale) @ table.T


def stepper(logits: Callable[..., jax.Array], weights: Any, text: Any) -> Callable[[], float]:
    """Returns a function that times one computation of the loss and its gradient."""

    def loss(weights: Any, text: jax.Array, key: jax.Array) -> jax.Array:
        found = logits(weights, text[:, :-1], key)
        return optax.softmax_cross_entropy_with_integer_labels(found, text[:, 1:]).mean()

    step, key = jax.jit(jax.value_and_grad(loss)), jax.random.key(0)

    def seconds() -> float:
        start = time.perf_counter()
        jax.block_until_ready(step(weights, text, key))
        return time.perf_counter() - start

    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=600)
    rounds = parser.parse_args().rounds
    config = jt.TransformerConfig(VOCAB, CONTEXT, LAYERS, HEADS, WIDTH, bias=False, dropout=0.1)
    model, key = jt.Transformer.init(config, jax.random.key(0)), jax.random.key(0)
    weights, text = jax.tree.leaves(model), jax.random.randint(key, (BATCH, CONTEXT + 1), 0, VOCAB)
    expected = by_hand(weights, text[:, :-1], key, rate=0.0)
    np.testing.assert_allclose(jt.inference(model)(text[:, :-1]), expected, atol=1e-4)

    plain = partial(by_hand, rate=config.dropout)
    sides = {
        "jaxtutor": stepper(lambda model, tokens, key: fx.Seed(model, key)(tokens), model, text),
        "by hand": stepper(plain, weights, text),
        "by hand, with shortcuts": stepper(partial(plain, shortcuts=True), weights, text),
    }
    first = {name: step() for name, step in sides.items()}
    times = [
        {name: sides[name]() for name in random.sample([*sides], len(sides))} for _ in range(rounds)
    ]
    print("| side | first call, s | later calls, ms | ours over it |\n|---|---|---|---|")
    for name in sides:
        later = statistics.median(seconds[name] for seconds in times)
        ratio = statistics.median(seconds["jaxtutor"] / seconds[name] for seconds in times)
        print(f"| {name} | {first[name]:.2f} | {1000 * later:.1f} | {ratio:.3f} |")
