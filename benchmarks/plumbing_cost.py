"""What effects, paths and error context cost, beside the same model with all passed by hand.

    python benchmarks/plumbing_cost.py [--rounds 300]

Both sides compute the loss and gradient of the model in train_speed.py, with dropout. Ours asks for
its mask, positions, embedding and keys. They take turns, and the ratio is the median of the pairs.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxtutor as jt
from jaxtutor import effects as fx

VOCAB, CONTEXT, LAYERS, HEADS, WIDTH, BATCH = 65, 64, 4, 4, 128, 12


def by_hand(weights: list[jax.Array], tokens: jax.Array, key: jax.Array, rate: float) -> jax.Array:
    table, positions, *blocks, last_scale = weights
    keys = (jax.random.fold_in(key, index) for index in itertools.count())

    def dropout(x: jax.Array) -> jax.Array:
        return jnp.where(jax.random.bernoulli(next(keys), 1 - rate, x.shape), x / (1 - rate), 0)

    def norm(x: jax.Array, scale: jax.Array) -> jax.Array:
        x = x - x.mean(-1, keepdims=True)
        return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-5) * scale

    def linear(x: jax.Array, weight: jax.Array) -> jax.Array:
        rows = x.reshape(BATCH * CONTEXT, -1)
        return (rows @ weight.reshape(-1, rows.shape[1]).T).reshape(BATCH, CONTEXT, -1)

    x, mask = dropout(table[tokens] + positions), jnp.tri(CONTEXT, dtype=bool)
    for start in range(0, len(blocks), 6):
        scale, qkv, out, mlp_scale, up, down = blocks[start : start + 6]
        parts = linear(norm(x, scale), qkv).reshape(BATCH, CONTEXT, 3, HEADS, -1)
        q, k, v = parts.transpose(2, 0, 3, 1, 4)
        scores = jnp.einsum("bhqd,bhkd->bhqk", q, k) * q.shape[-1] ** -0.5
        pattern = jax.nn.softmax(jnp.where(mask, scores, jnp.finfo(scores.dtype).min))
        x += dropout(linear(jnp.einsum("bhqk,bhkd->bhqd", pattern, v).swapaxes(1, 2), out))
        x += dropout(linear(jax.nn.gelu(linear(norm(x, mlp_scale), up)), down))
    return norm(x, last_scale) @ table.T


def stepper(logits: Callable[..., jax.Array], weights: Any, text: Any) -> Callable[[], float]:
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
    parser.add_argument("--rounds", type=int, default=300)
    rounds = parser.parse_args().rounds
    config = jt.TransformerConfig(VOCAB, CONTEXT, LAYERS, HEADS, WIDTH, bias=False, dropout=0.1)
    model, key = jt.Transformer.init(config, jax.random.key(0)), jax.random.key(0)
    weights, text = jax.tree.leaves(model), jax.random.randint(key, (BATCH, CONTEXT + 1), 0, VOCAB)
    expected = by_hand(weights, text[:, :-1], key, rate=0.0)
    np.testing.assert_allclose(jt.inference(model)(text[:, :-1]), expected, atol=1e-4)

    ours = stepper(lambda model, tokens, key: fx.Seed(model, key)(tokens), model, text)
    theirs = stepper(lambda *args: by_hand(*args, rate=config.dropout), weights, text)
    print(f"The first call, which compiles: ours {ours():.2f} s, by hand {theirs():.2f} s")
    pairs = [(ours(), theirs()) for _ in range(rounds)]
    medians = [f"{1000 * statistics.median(it):.1f} ms" for it in zip(*pairs, strict=True)]
    ratio = statistics.median(mine / peer for mine, peer in pairs)
    print(f"Later calls: ours {medians[0]}, by hand {medians[1]}, ratio {ratio:.3f}")
