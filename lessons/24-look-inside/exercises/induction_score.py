"""Score the heads.

`pattern` is one block's attention, `(heads, query, key)`, on a text of `2 * period` tokens whose
second half repeats its first. For each query **in the second half**, take its weight on the key
just after its twin in the first half. Return the mean of those `period` weights for each head, as
an array of shape `(heads,)`.
"""

import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "With a period of 8, query 8 should look at key 1, and query 15 at key 8. Write the key in "
        "terms of the query and the period.",
        "The queries are `jnp.arange(period, 2 * period)`. Each one's twin is `period` earlier, "
        "and you want the key one further on.",
        "`pattern[:, queries, keys]` has shape `(heads, period)`. Average over its last axis.",
    ],
    explanation="Query `i` has its twin at `i - period`, so the token to copy is at "
    "`i - period + 1`. Two index arrays are taken in pairs, which reads one cell from each row. "
    "Only the second half counts, since no earlier query has a twin behind it.",
)


@exercise.starter
def induction_score(pattern, period):
    """Each head's mean weight on the induction stripe: (heads, query, key) -> (heads,)."""
    raise NotImplementedError


@exercise.reference
def reference(pattern, period):
    queries = jnp.arange(period, 2 * period)
    return pattern[:, queries, queries - period + 1].mean(axis=-1)


@exercise.alternative
def from_a_diagonal(pattern, period):
    return jnp.trace(pattern[:, period:, 1:], axis1=1, axis2=2) / period


def stripe(pattern, period, step=1):
    queries = jnp.arange(period, 2 * period)
    return pattern[:, queries, queries - period + step]


exercise.mistake(
    "off by one: the twin itself",
    "You measure the weight on the earlier copy of the same token. A head that looks there finds "
    "only what it already has. An induction head looks at what came next.",
)(lambda pattern, period: stripe(pattern, period, 0).mean(-1))

too_far_back = exercise.mistake(
    "off by one: before the twin",
    "You step the wrong way from the twin. The token after it is nearer to the query, not further.",
)
too_far_back(lambda pattern, period: stripe(pattern, period, -1).mean(-1))
too_far_back(lambda pattern, period: pattern.diagonal(-period - 1, 1, 2).mean(-1))

exercise.mistake(
    "one query too many",
    "That is the right diagonal, but its first cell belongs to the last query of the first half, "
    "which has no twin behind it. There should be just `period` cells.",
)(lambda pattern, period: pattern.diagonal(1 - period, 1, 2).mean(-1))

exercise.mistake(
    "last query left out",
    "That is the right stripe, but you stop one query early. There should be `period` cells.",
)(lambda pattern, period: stripe(pattern, period)[:, :-1].mean(-1))

exercise.mistake(
    "query and key swapped",
    "You read above the diagonal, where the causal mask leaves only zeros. Rows are queries, and "
    "a diagonal below the main one has a negative offset.",
)(lambda pattern, period: reference(pattern.swapaxes(1, 2), period))

exercise.mistake(
    "a square, not a stripe",
    "Two slices take every one of those queries with every one of those keys. You want one key "
    "for each query, which takes two arrays of indices.",
)(lambda pattern, period: pattern[:, period:, 1 : period + 1].mean((1, 2)))

exercise.mistake(
    "sum for mean",
    "Your scores are `period` times too large. A perfect head should score 1 on any length.",
)(lambda pattern, period: stripe(pattern, period).sum(-1))

averaged = exercise.mistake(
    "heads averaged",
    "You average over the heads, which hides the one that we are after. Keep the first axis.",
)
averaged(lambda pattern, period: stripe(pattern, period).mean())
averaged(lambda pattern, period: stripe(pattern, period).mean(0))


@exercise.cases
def cases(rng):
    for heads, period in [(3, 5), (4, 2)]:
        weights = rng.exponential(size=(heads, 2 * period, 2 * period))
        weights *= [[key <= query for key in range(2 * period)] for query in range(2 * period)]
        pattern = weights / weights.sum(axis=-1, keepdims=True)
        yield f"{heads} heads and a period of {period}", (pattern, period)
