"""Causal attention.

`q`, `k` and `v` each have shape `(seq, dim)`. Compute the scaled scores, hide the future, take the
softmax over the keys, and return each position's weighted average of the values, `(seq, dim)`. You
may call your `attention_scores`.
"""

import jax
import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Draw the table for three positions. Row `i` is a query and column `j` is a key. Which "
        "cells are allowed?",
        "A key is allowed when `j <= i`. Compare two copies of `jnp.arange(seq)`, one as a column "
        "and one as a row, or look up `jnp.tril`.",
        "Use `jnp.where(allowed, scores, -jnp.inf)`, then softmax over the last axis. Multiplying "
        "those weights by `v`, with `@`, takes all of the averages.",
    ],
    explanation="Comparing a row of key positions with a column of query positions gives the "
    "table of `j <= i`. Every other score becomes minus infinity before the softmax, so it gets "
    "no weight, and each row still sums to 1. The product with `v` then takes all of the weighted "
    "averages at once.",
)


@exercise.starter
def causal_attention(q, k, v):
    """Each position's average of the values up to and including its own. All are (seq, dim)."""
    raise NotImplementedError


@exercise.reference
def reference(q, k, v):
    scores = q @ k.T / jnp.sqrt(q.shape[-1])
    index = jnp.arange(len(q))
    allowed = index[None, :] <= index[:, None]
    return jax.nn.softmax(jnp.where(allowed, scores, -jnp.inf), axis=-1) @ v


@exercise.alternative
def one_position_at_a_time(q, k, v):
    weights = [jax.nn.softmax(k[: i + 1] @ q[i] / q.shape[1] ** 0.5) for i in range(len(q))]
    return jnp.stack([row @ v[: len(row)] for row in weights])


def scores(q, k):
    return q @ k.T / jnp.sqrt(q.shape[-1])


def past(q, offset=0):
    return jnp.tri(len(q), k=offset, dtype=bool)


def attend(scores, allowed, v, axis=-1):
    return jax.nn.softmax(jnp.where(allowed, scores, -jnp.inf), axis=axis) @ v


def looks_at(answer, allowed):
    """Whether the answer gives weight to just these keys, in the rows that allow any.

    With the identity for values, an answer returns its own weights.
    """
    weights, rows = answer(jnp.ones((5, 5)), jnp.ones((5, 5)), jnp.eye(5)), allowed.any(axis=1)
    return ((weights > 1e-6) == allowed)[rows].all()


FIVE = range(5)

flipped = exercise.mistake(
    "flipped mask",
    "Each position sees the future and not the past, so it could copy the token that it should "
    "predict. Rows are queries and columns are keys: check which cells your mask marks, and "
    "whether those are the ones that you keep.",
    sign=lambda answer: looks_at(answer, past(FIVE).T) or looks_at(answer, ~past(FIVE)),
)
flipped(lambda q, k, v: attend(scores(q, k), past(q).T, v))
flipped(lambda q, k, v: attend(scores(q, k), ~past(q), v))


@exercise.mistake(
    "diagonal removed",
    "No position sees itself. Its own token is not the future, and without it the first position "
    "has nothing at all to look at.",
    sign=lambda answer: looks_at(answer, past(FIVE, -1)),
)
def without_itself(q, k, v):
    return attend(scores(q, k), past(q, -1), v)


@exercise.mistake(
    "one step ahead",
    "Each position also sees the next one, which is exactly the token that it should predict.",
    sign=lambda answer: looks_at(answer, past(FIVE, 1)),
)
def peeks(q, k, v):
    return attend(scores(q, k), past(q, 1), v)


@exercise.mistake(
    "mask multiplied",
    "You set the future's scores to 0. That is an ordinary score, since exp(0) is 1, so those keys "
    "still get weight. Which score gets none?",
)
def multiplied(q, k, v):
    return jax.nn.softmax(scores(q, k) * past(q)) @ v


@exercise.mistake(
    "booleans added",
    "You add True and False, which count as 1 and 0. That only favours the past a little. A mask "
    "that is added must hold 0 and minus infinity.",
)
def added(q, k, v):
    return jax.nn.softmax(scores(q, k) + past(q)) @ v


infinite = exercise.mistake(
    "infinity misused",
    "Your scores make the softmax `nan`. Either 0 was multiplied by infinity, or the future got "
    "plus infinity. Select minus infinity with `jnp.where`.",
)
infinite(lambda q, k, v: jax.nn.softmax(scores(q, k) + (1.0 - past(q)) * -jnp.inf) @ v)
infinite(lambda q, k, v: jax.nn.softmax(jnp.where(past(q), scores(q, k), jnp.inf)) @ v)


@exercise.mistake(
    "mask applied after softmax",
    "Your weights no longer sum to 1. The future's keys took their share before you zeroed them, "
    "so they still affect the result.",
)
def too_late(q, k, v):
    return jax.nn.softmax(scores(q, k)) * past(q) @ v


@exercise.mistake("no mask", "Every position sees every other, including those that come after it.")
def unmasked(q, k, v):
    return jax.nn.softmax(scores(q, k)) @ v


@exercise.mistake(
    "no scale",
    "Your mask is right, but the scores are raw dot products, so the weights are too sharp.",
)
def unscaled(q, k, v):
    return attend(q @ k.T, past(q), v)


@exercise.mistake(
    "softmax over the queries",
    "Your columns sum to 1. Each query takes an average, so it is each row that must.",
)
def wrong_axis(q, k, v):
    return attend(scores(q, k), past(q), v, axis=0)


@exercise.cases
def cases(rng):
    for seq, dim in [(5, 8), (4, 4), (7, 3), (2, 16)]:
        yield f"{seq} positions of dim {dim}", tuple(rng.normal(size=(3, seq, dim)))
