"""Scaled scores.

`q` has shape `(queries, dim)` and `k` has shape `(keys, dim)`. Return the scaled scores, of shape
`(queries, keys)`: row `i` belongs to query `i`. There is no softmax yet.
"""

import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "One matrix product computes all of the dot products.",
        "`@` sums over the last axis on its left and the first axis on its right. Both must be "
        "`dim`, so one array needs `.T`.",
        "Start from `q @ k.T`. The size to take the square root of is `q.shape[-1]`.",
    ],
    explanation="Cell `(i, j)` of `q @ k.T` is the dot product of query `i` with key `j`. It adds "
    "up `dim` terms, so its typical size grows like the square root of `dim`. Dividing by that "
    "keeps the softmax soft, whatever the size of a head.",
)


@exercise.starter
def attention_scores(q, k):
    """How well each query matches each key: (queries, dim), (keys, dim) -> (queries, keys)."""
    raise NotImplementedError


@exercise.reference
def reference(q, k):
    return q @ k.T / jnp.sqrt(q.shape[-1])


@exercise.alternative
def with_einsum(q, k):
    return jnp.einsum("qd,kd->qk", q * q.shape[1] ** -0.5, k)


@exercise.mistake(
    "no scale",
    "These are the raw dot products. They grow with `dim`, until the softmax gives one key all of "
    "the weight and training stalls.",
)
def unscaled(q, k):
    return q @ k.T


@exercise.mistake(
    "divides by dim",
    "Random terms partly cancel, so a sum of `dim` of them grows only like the square root. You "
    "shrink the scores too far, and every key would get nearly the same weight.",
)
def overscaled(q, k):
    return q @ k.T / q.shape[-1]


by_length = exercise.mistake(
    "scaled by the sequence length",
    "Your scale comes from how many vectors there are. A dot product's size depends on how many "
    "features it adds up, and that is the last axis.",
)
by_length(lambda q, k: q @ k.T / jnp.sqrt(len(q)))
by_length(lambda q, k: q @ k.T / jnp.sqrt(len(k)))


@exercise.mistake(
    "query and key swapped",
    "Your result is transposed: its rows are keys. Softmax works along rows, so it would share "
    "each key out among the queries, when each query should choose among the keys.",
)
def swapped(q, k):
    return k @ q.T / jnp.sqrt(q.shape[-1])


@exercise.mistake(
    "keys not transposed",
    "`@` pairs the last axis on its left with the first on its right. Your `k` has `dim` last.",
)
def untransposed(q, k):
    return q @ k / jnp.sqrt(q.shape[-1])


@exercise.cases
def cases(rng):
    for queries, keys, dim in [(3, 5, 8), (4, 4, 4), (6, 2, 3)]:
        q, k = rng.normal(size=(queries, dim)), rng.normal(size=(keys, dim))
        yield f"{queries} queries and {keys} keys of dim {dim}", (q, k)
