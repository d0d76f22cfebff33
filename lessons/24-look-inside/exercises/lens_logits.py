"""The logit lens.

`streams` has shape `(depths, seq, width)`. `norm` is the model's last norm: a function that works
on the last axis of an array of any shape. `table` is the embedding, `(vocab, width)`. Return the
logits, not probabilities, at every depth and position: `(depths, seq, vocab)`.
"""

import jax
import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Do to every depth just what the model does to the last. It takes two steps, and no loop.",
        "First normalise. Then take each vector's dot product with each row of the table.",
        "`norm(streams)` is `(depths, seq, width)`, and `@` wants `width` first on its right.",
    ],
    explanation="The norm and the product both work on the last axis alone, so the depth is just "
    "one more batch axis. The table has a row for each token, and transposing it gives each "
    "vector's dot product with every row. At the last depth, this is the model's real output.",
)


@exercise.starter
def lens_logits(streams, norm, table):
    """What the model would say at each depth: (depths, seq, width) -> (depths, seq, vocab)."""
    raise NotImplementedError


@exercise.reference
def reference(streams, norm, table):
    return norm(streams) @ table.T


@exercise.alternative
def depth_by_depth(streams, norm, table):
    return jnp.stack([jnp.einsum("sw,vw->sv", norm(stream), table) for stream in streams])


skipped = exercise.mistake(
    "final norm skipped",
    "You score the raw stream. The model never does, so even your last depth disagrees with its "
    "output. The stream grows from block to block, and the norm takes that growth away.",
)
skipped(lambda streams, norm, table: streams @ table.T)

exercise.mistake(
    "another norm",
    "You standardise the stream yourself, which leaves out the scale and bias that the model "
    "learned. Call the `norm` that you are given.",
)(lambda streams, norm, table: jax.nn.standardize(streams) @ table.T)

exercise.mistake(
    "norm after the table",
    "You normalise the logits. The norm belongs to the stream, and comes before the table.",
)(lambda streams, norm, table: norm(streams @ table.T))

exercise.mistake(
    "table not transposed",
    "`@` pairs the last axis on its left with the first on its right. The table has `width` last.",
)(lambda streams, norm, table: norm(streams) @ table)

probabilities = exercise.mistake(
    "probabilities",
    "You go on to take the softmax. Stop at the logits: we will need their differences.",
)
probabilities(lambda streams, norm, table: jax.nn.softmax(norm(streams) @ table.T))
probabilities(lambda streams, norm, table: jax.nn.log_softmax(norm(streams) @ table.T))

exercise.mistake(
    "last depth only",
    "That is the model's ordinary output. The lens reads all the earlier depths too.",
)(lambda streams, norm, table: norm(streams[-1]) @ table.T)


@exercise.cases
def cases(rng):
    scale, bias = jnp.asarray(rng.normal(size=(2, 6)))

    def norm(x):
        return jax.nn.standardize(x) * scale + bias

    for vocab in (7, 6):
        streams, table = 3 * rng.normal(size=(4, 5, 6)), rng.normal(size=(vocab, 6))
        yield f"streams (4, 5, 6) and a table ({vocab}, 6)", (streams, norm, table)
