"""Multi-head attention.

`x` has shape `(seq, width)`, the four matrices are `(width, width)`, and `heads` is an integer.

1. Project: the queries are `x @ wq`, the keys `x @ wk`, and the values `x @ wv`.
2. Split each into heads of size `dim = width // heads`. Head 0 gets the first `dim` columns.
3. Run scaled causal attention in each head. You may call your `causal_attention`, once it passes.
4. Put the heads side by side again as `(seq, width)`, and return that `@ wo`.
"""

import jax
import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Follow the shapes: `(seq, width)`, `(seq, heads, dim)`, `(heads, seq, dim)`, attend, and "
        "then the same way back.",
        "Write a small `split` function as in line B above, and use it three times. "
        "`jax.vmap(causal_attention)` then handles all heads at once.",
        "The heads come out as `(heads, seq, dim)`. Call `.swapaxes(0, 1)` before you "
        "`.reshape(seq, width)`, and finish with `wo`.",
    ],
    explanation="`reshape` cuts each position's vector into heads where it stands, and `swapaxes` "
    "brings the head axis to the front. `@` treats that axis as a batch, so all heads attend at "
    "once, each scaled by its own `dim`. The same two steps in reverse put the heads side by "
    "side, and `wo` mixes them.",
)


@exercise.starter
def multi_head_attention(x, wq, wk, wv, wo, heads):
    """Causal attention with several heads: (seq, width) -> (seq, width)."""
    raise NotImplementedError


@exercise.reference
def reference(x, wq, wk, wv, wo, heads):
    seq, width = x.shape
    q, k, v = ((x @ w).reshape(seq, heads, -1).swapaxes(0, 1) for w in (wq, wk, wv))
    scores = q @ k.swapaxes(1, 2) / jnp.sqrt(width // heads)
    weights = jax.nn.softmax(jnp.where(jnp.tri(seq, dtype=bool), scores, -jnp.inf))
    return (weights @ v).swapaxes(0, 1).reshape(seq, width) @ wo


@exercise.alternative
def with_jax_attention(x, wq, wk, wv, wo, heads):
    q, k, v = (jnp.stack(jnp.split(x @ w, heads, axis=1), axis=1) for w in (wq, wk, wv))
    return jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ wo


def variant(
    split=lambda y, heads: y.reshape(len(y), heads, -1).swapaxes(0, 1),
    merge=lambda y: y.swapaxes(0, 1),
    scale=lambda width, heads: width // heads,
    project=jnp.matmul,
    causal=True,
):
    """The right answer, with one step replaced."""

    def answer(x, wq, wk, wv, wo, heads):
        q, k, v = (split(x @ w, heads) for w in (wq, wk, wv))
        scores = q @ k.swapaxes(1, 2) / jnp.sqrt(scale(x.shape[1], heads))
        weights = jax.nn.softmax(scores, where=jnp.tri(len(x), dtype=bool) if causal else None)
        return project(merge(weights @ v).reshape(x.shape), wo)

    return answer


def straight_to_heads(y, heads):
    return y.reshape(heads, len(y), -1)


def every_other_column(y, heads):
    return y.reshape(len(y), -1, heads).transpose(2, 0, 1)


scrambled = exercise.mistake(
    "heads scrambled",
    "You reshape straight to `(heads, seq, dim)`. The shape is right, but `reshape` moves no "
    "numbers, so pieces of one position are passed off as other positions.",
)
scrambled(variant(split=straight_to_heads))
scrambled(variant(split=straight_to_heads, merge=lambda y: y))

exercise.mistake(
    "merged without moving the heads back",
    "Your heads are right, but you reshape `(heads, seq, dim)` straight to `(seq, width)`. That "
    "fills a row with several positions of one head, not with all heads of one position.",
)(variant(merge=lambda y: y))

interleaved = exercise.mistake(
    "heads interleaved",
    "You split the width as `(dim, heads)`, which deals the columns out like cards. Each head "
    "should get `dim` columns that are next to each other.",
)
interleaved(variant(split=every_other_column))
interleaved(variant(split=every_other_column, merge=lambda y: y.transpose(1, 2, 0)))

exercise.mistake(
    "scaled by the model's width",
    "A head's dot products add up only its own `dim` features, so that is the size to scale by. "
    "The whole width makes the weights too flat.",
)(variant(scale=lambda width, heads: width))

exercise.mistake(
    "no output projection",
    "You return the heads side by side. Without `wo`, each head can write only to its own slice of "
    "the output.",
)(variant(project=lambda y, wo: y))

exercise.mistake("no mask", "Your heads can see the future. Each of them needs the causal mask.")(
    variant(causal=False)
)


exercise.mistake(
    "no scale", "Your heads use raw dot products. If you call an earlier answer, check that first."
)(variant(scale=lambda width, heads: 1))

exercise.mistake(
    "one big head",
    "You never split the width, so there is one softmax where each head should have its own.",
)(lambda x, wq, wk, wv, wo, heads: reference(x, wq, wk, wv, wo, 1))


@exercise.cases
def cases(rng):
    for seq, width, heads in [(5, 12, 3), (4, 16, 4), (3, 10, 2)]:
        x, matrices = rng.normal(size=(seq, width)), rng.normal(size=(4, width, width)) / width**0.5
        yield f"{seq} positions of width {width} with {heads} heads", (x, *matrices, heads)
