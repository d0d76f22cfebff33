"""Accumulate gradients.

`pieces` is a list of batches, each a dict with `"tokens"` and `"scored"`. `loss(model, piece)`
gives the mean over that piece's scored targets, and `model` is any pytree of arrays. Return the
gradient of the mean over **all** the pieces' scored targets, as a tree like `model`. To save
memory, finish each piece's gradient before you start on the next piece.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        'A piece has `piece["scored"].sum()` targets. What share of the whole is that?',
        "Start from a tree of zeros, `jax.tree.map(jnp.zeros_like, model)`, and loop over the "
        "pieces, calling `jax.grad(loss)` on each.",
        "Add `share * gradient` to the running total, leaf by leaf, with `jax.tree.map` over both "
        "trees. The shares must sum to 1.",
    ],
    explanation="The whole batch's loss is a weighted mean of the pieces' losses, and a gradient "
    "passes through sums and constant factors. So each piece's gradient counts by its share of the "
    "scored targets. Since `jax.grad` is inside the loop, only one piece's activations exist at "
    "once.",
    jit=False,
)


@exercise.starter
def accumulate_gradients(loss, model, pieces):
    """The gradient that one batch made of all the pieces would give."""
    raise NotImplementedError


@exercise.reference
def reference(loss, model, pieces):
    targets = sum(piece["scored"].sum() for piece in pieces)
    total = jax.tree.map(jnp.zeros_like, model)
    for piece in pieces:
        grads, share = jax.grad(loss)(model, piece), piece["scored"].sum() / targets
        total = jax.tree.map(lambda old, new, share=share: old + share * new, total, grads)
    return total


def combined(loss, model, pieces, weights):
    grads = [jax.grad(loss)(model, piece) for piece in pieces]
    return jax.tree.map(lambda *all: sum(w * g for w, g in zip(weights, all, strict=True)), *grads)


def counts(pieces):
    return np.array([np.sum(piece["scored"]) for piece in pieces], np.float32)


@exercise.alternative
def divided_at_the_end(loss, model, pieces):
    total = combined(loss, model, pieces, counts(pieces))
    return jax.tree.map(lambda leaf: leaf / counts(pieces).sum(), total)


def weighted_by(weights):
    return lambda loss, model, pieces: combined(loss, model, pieces, weights(counts(pieces)))


summed = exercise.mistake(
    "sum for mean",
    "Your gradient grows with the number of pieces, and the whole batch's does not. The weights "
    "that you give the pieces must add up to 1.",
)
summed(weighted_by(np.ones_like))
summed(weighted_by(lambda n: n))

exercise.mistake(
    "unequal token counts",
    "Every piece has the same weight. That is right only when they all have the same number of "
    "scored targets, and padding counts for nothing.",
)(weighted_by(lambda n: np.ones_like(n) / len(n)))

exercise.mistake(
    "divided twice",
    "Each piece has its right share, and then you divide by the number of pieces as well.",
)(weighted_by(lambda n: n / n.sum() / len(n)))

last = exercise.mistake("last piece only", "Each gradient replaces the total so far. Add it on.")
last(lambda loss, model, pieces: jax.grad(loss)(model, pieces[-1]))
last(weighted_by(lambda n: n / n.sum() * (np.arange(len(n)) == len(n) - 1)))


@exercise.mistake(
    "pieces joined",
    "The gradient is right, but you put the pieces back into one batch, which saves no memory.",
)
def joined(loss, model, pieces):
    return jax.grad(loss)(model, jax.tree.map(lambda *rows: jnp.concatenate(rows), *pieces))


@exercise.mistake(
    "one gradient around the loop",
    "The gradient is right, but every forward pass runs before any backward pass, so all the "
    "activations are held at once. Take the gradient inside the loop.",
)
def outside(loss, model, pieces):
    shares = counts(pieces) / counts(pieces).sum()
    pairs = list(zip(shares, pieces, strict=True))
    return jax.grad(lambda model: sum(share * loss(model, piece) for share, piece in pairs))(model)


@jax.jit
def bigram_loss(model, piece):
    logs = jax.nn.log_softmax(model["table"][piece["tokens"][:, :-1]] + model["bias"])
    picked = jnp.take_along_axis(logs, piece["tokens"][:, 1:, None], axis=-1)[..., 0]
    return -picked.mean(where=piece["scored"])


def example(rng, lengths):
    model = {"table": rng.normal(size=(3, 3)), "bias": rng.normal(size=3)}
    pieces = [
        {"tokens": rng.integers(3, size=(2, 5)), "scored": np.arange(8).reshape(2, 4) < length}
        for length in lengths
    ]
    return jax.tree.map(jnp.asarray, (model, pieces))


@exercise.cases
def cases(rng):
    yield "two pieces of 8 targets each", example(rng, [8, 8])
    yield "pieces of 8, 1 and 5 targets", example(rng, [8, 1, 5])


@exercise.observe
def gradient(answer, model, pieces):
    return answer(bigram_loss, model, pieces)


def passes(answer):
    """Each forward pass as its number of rows, and each backward pass as 0, in their order."""
    log = []

    def loss(model, piece):
        @jax.custom_vjp
        def watched(value):
            return value

        def forward(value):
            log.append(len(piece["tokens"]))
            return value, None

        def backward(_, cotangent):
            log.append(0)
            return (cotangent,)

        watched.defvjp(forward, backward)
        return watched(model["bias"].sum())

    answer(loss, *example(np.random.default_rng(0), [8, 1, 5]))
    return log


@exercise.rule("Give `loss` one piece at a time.")
def keeps_pieces_apart(answer):
    return max(passes(answer), default=0) <= 2


@exercise.rule("Finish each piece's gradient before you start on the next piece.")
def alternates(answer):
    return not any(passes(answer)[1::2])
