"""The bigram's loss.

`counts` is a float array of shape `(vocab, vocab)`, with a row for the current token and a column
for the next. `ids` is a one-dimensional integer array of at least two tokens. Smooth the counts by
adding one, and return the mean surprise over the pairs in `ids`, in nats, as a scalar array.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "First turn the counts into a table of probabilities, in which each row sums to 1. Then "
        "look up one probability for each pair.",
        "Add 1 before you take the rows' totals, and use `keepdims=True`. `table[rows, columns]`, "
        "with two arrays of ids, picks one cell for each pair.",
        "The rows are `ids[:-1]` and the columns are `ids[1:]`. Take `jnp.log` of those cells, "
        "then the mean, and change the sign.",
    ],
    explanation="Adding 1 before taking the totals keeps every row a true distribution, even for a "
    "token that was never seen. `ids[:-1]` and `ids[1:]` are the inputs and targets of one long "
    "window, so indexing with both picks the probability of each token that really came. The mean "
    "makes texts of different lengths comparable.",
)


@exercise.starter
def bigram_surprise(counts, ids):
    """The smoothed bigram model's loss on these ids, in nats for each predicted token."""
    raise NotImplementedError


@exercise.reference
def reference(counts, ids):
    smoothed = counts + 1
    probabilities = smoothed / smoothed.sum(axis=1, keepdims=True)
    return -jnp.log(probabilities[ids[:-1], ids[1:]]).mean()


@exercise.alternative
def as_cross_entropy(counts, ids):
    logits = jnp.log1p(counts)[ids[:-1]]
    return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(ids[1:], len(counts))).sum(1).mean()


def by_row(counts):
    return counts / counts.sum(axis=1, keepdims=True)


def variant(
    table=lambda counts: by_row(counts + 1),
    pick=lambda table, ids: table[ids[:-1], ids[1:]],
    loss=lambda chances: -jnp.log(chances).mean(),
):
    """The right answer, with one step replaced."""
    return lambda counts, ids: loss(pick(table(counts), ids))


wrong_axis = exercise.mistake(
    "wrong normalising axis",
    "Your rows don't sum to 1. A row holds all that can follow one token, so it is the row's own "
    "total that it must be divided by.",
)
wrong_axis(variant(table=lambda counts: (counts + 1) / (counts + 1).sum(axis=0)))
wrong_axis(variant(table=lambda counts: (counts + 1) / (counts + 1).sum()))

exercise.mistake(
    "totals broadcast along the wrong axis",
    "You take the rows' totals, but an array of shape `(vocab,)` lines up with the columns. Keep "
    "the summed axis, so that the totals stand as a column.",
)(variant(table=lambda counts: (counts + 1) / (counts + 1).sum(axis=1)))

exercise.mistake(
    "bits for nats", "You use the logarithm to base 2. Our losses use the natural logarithm."
)(variant(loss=lambda chances: -jnp.log2(chances).mean()))

exercise.mistake(
    "no smoothing", "A pair that was never counted gets a probability of 0, and infinite surprise."
)(variant(table=by_row))

totals = exercise.mistake(
    "totals not smoothed",
    "You add 1 to each cell, but your totals don't include all of those ones, so a row sums to "
    "more than 1.",
)
totals(variant(table=lambda counts: (counts + 1) / counts.sum(axis=1, keepdims=True)))
totals(variant(table=lambda counts: (counts + 1) / (counts.sum(axis=1, keepdims=True) + 1)))

exercise.mistake(
    "counts used as logits",
    "Softmax exponentiates, and counts are already in proportion to the probabilities. They only "
    "need dividing by their total.",
)(variant(table=jax.nn.softmax))

exercise.mistake(
    "pairs reversed", "You look up each pair backwards. The earlier token picks the row."
)(variant(pick=lambda table, ids: table[ids[1:], ids[:-1]]))

exercise.mistake(
    "targets not shifted", "You look up each token with itself, and not with the one after it."
)(variant(pick=lambda table, ids: table[ids, ids]))

exercise.mistake("sum for mean", "Your loss grows with the length of the text. Take the mean.")(
    variant(loss=lambda chances: -jnp.log(chances).sum())
)

exercise.mistake(
    "divided by the number of tokens",
    "Nothing predicts the first token, so `n` tokens make only `n - 1` predictions.",
)(variant(loss=lambda chances: -jnp.log(chances).sum() / (len(chances) + 1)))

exercise.mistake(
    "sign lost", "The logarithm of a probability is negative, and surprise is minus that."
)(variant(loss=lambda chances: jnp.log(chances).mean()))

exercise.mistake(
    "mean before the logarithm",
    "You average the probabilities, which lets good guesses hide a terrible one. Take each one's "
    "logarithm first.",
)(variant(loss=lambda chances: -jnp.log(chances.mean())))


@exercise.cases
def cases(rng):
    counts = np.array([[1, 9, 2, 4], [3, 0, 7, 1], [6, 2, 1, 12], [5, 3, 8, 2.0]])
    yield "a text whose pairs were all counted", (counts, np.array([0, 1, 2, 3, 0, 1, 2]))
    counts = counts * np.array([[1], [1], [0], [3]])
    yield "a text with pairs that were never counted", (counts, np.array([3, 1, 1, 2, 0, 0, 1]))
