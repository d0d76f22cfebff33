"""The next token's loss.

`batch["tokens"]` has shape `(rows, seq + 1)`, and `batch["scored"]` is a boolean `(rows, seq)`,
with one entry for each target. `model` takes at most `seq` tokens a row, and gives logits of shape
`(rows, seq, vocab)`. Return one number: the mean cross-entropy of predicting each **next** token,
over the scored targets only. You may use optax, and your function must work under `jax.jit`.
"""

import jax
import jax.numpy as jnp
import optax

from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "For the window `abcd`, the model reads `abc`. What should it say at those three places?",
        "The inputs lack the last column, and the targets lack the first. Then `scored` lines up "
        "with the losses that optax gives, one for each target.",
        "Zero the losses that are not scored, with `jnp.where`. Divide their sum by the number "
        "that are scored.",
    ],
    explanation="The logits at position t are a guess at token t + 1, so the targets are the same "
    "window, moved along by one. Padding has a loss like any other token, so it must be left out "
    "of both the sum and the count. `jnp.where` does that without changing a shape, as `jit` "
    "needs.",
)


@exercise.starter
def window_loss(model, batch):
    """The mean cross-entropy of the next token, over the scored targets."""
    raise NotImplementedError


@exercise.reference
def reference(model, batch):
    inputs, targets = batch["tokens"][:, :-1], batch["tokens"][:, 1:]
    losses = optax.softmax_cross_entropy_with_integer_labels(model(inputs), targets)
    return jnp.where(batch["scored"], losses, 0).sum() / batch["scored"].sum()


@exercise.alternative
def by_hand(model, batch):
    logs = jax.nn.log_softmax(jax.vmap(model)(batch["tokens"][:, :-1]))
    picked = jnp.take_along_axis(logs, batch["tokens"][:, 1:, None], axis=-1)[..., 0]
    return -picked.mean(where=batch["scored"])


EARLY, LATE, ALL = slice(None, -1), slice(1, None), slice(None)


def each(model, batch, inputs=EARLY, targets=LATE):
    logits = model(batch["tokens"][:, inputs])
    return optax.softmax_cross_entropy_with_integer_labels(logits, batch["tokens"][:, targets])


copies = exercise.mistake(
    "learns to copy the input",
    "Your targets are the inputs themselves, so the model is rewarded for repeating the token that "
    "it has just read.",
)
copies(lambda model, batch: each(model, batch, EARLY, EARLY).mean(where=batch["scored"]))
copies(lambda model, batch: each(model, batch, LATE, LATE).mean(where=batch["scored"]))
copies(lambda model, batch: each(model, batch, EARLY, EARLY).mean())


@exercise.mistake(
    "shifted the wrong way",
    "Each position is asked for the token before it, which it can already see.",
)
def backwards(model, batch):
    return each(model, batch, LATE, EARLY).mean(where=batch["scored"])


@exercise.mistake(
    "whole window read",
    "A window is one token longer than the model's context. Its last token is only a target.",
)
def too_long(model, batch):
    return each(model, batch, ALL, ALL).mean()


@exercise.mistake("padding counted", 'Every target counts, even where `batch["scored"]` is false.')
def unmasked(model, batch):
    return each(model, batch).mean()


@exercise.mistake(
    "divided by every target",
    "You zero the padding's losses, but still count them in the mean, so padding lowers the loss.",
)
def diluted(model, batch):
    return (each(model, batch) * batch["scored"]).mean()


@exercise.mistake("sum for mean", "Your loss is a total, so it grows with the size of the batch.")
def total(model, batch):
    return each(model, batch).sum(where=batch["scored"])


@exercise.mistake(
    "mean of the rows' means",
    "Each row counts equally, so a target in a short row counts for more. Take one mean over all.",
)
def by_rows(model, batch):
    return each(model, batch).mean(axis=1, where=batch["scored"]).mean()


@exercise.mistake("softmax twice", "optax's loss takes raw logits, and applies the softmax itself.")
def twice(model, batch):
    return reference(lambda tokens: jax.nn.softmax(model(tokens)), batch)


class Bigram(nn.Layer):
    """Stands in for a Transformer, and has the same limit on its input."""

    table: jax.Array

    def __call__(self, tokens):
        if tokens.shape[-1] > 5:
            raise nn.ShapeError(self, f"has a context of 5, but got {tokens.shape[-1]} tokens.")
        return self.table[tokens]


@exercise.cases
def cases(rng):
    for label, lengths in [("3 rows with no padding", [5, 5, 5]), ("3 padded rows", [5, 1, 3])]:
        scored = jnp.arange(5) < jnp.array(lengths)[:, None]
        batch = {"tokens": rng.integers(7, size=(3, 6)), "scored": scored}
        yield label, (Bigram(2 * rng.normal(size=(7, 7))), batch)


@exercise.rule("It must have a gradient under `jax.jit`. Use `jnp.where`, not a boolean index.")
def can_be_trained(answer):
    batch = {"tokens": jnp.zeros((3, 6), int), "scored": jnp.ones((3, 5), bool)}
    try:
        jax.eval_shape(jax.grad(answer), Bigram(jnp.zeros((7, 7))), batch)
    except (TypeError, IndexError):
        return False
    return True
