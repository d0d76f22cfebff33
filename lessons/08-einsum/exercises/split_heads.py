"""Split the width into heads.

`x` has shape `(batch, seq, width)`, and `heads` is a Python integer that divides `width`. Return an
array of shape `(batch, heads, seq, dim)`, where `dim = width // heads`. Head 0 gets the first `dim`
features of each position, head 1 the next `dim`, and so on.
"""

import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "It takes two steps: one that splits an axis, and one that moves an axis.",
        "Read the sizes with `batch, seq, width = x.shape`. Reshape so that `batch` and `seq` stay "
        "as they are, and `width` becomes two axes. Which of the two changes more slowly?",
        "Reshape to `(batch, seq, heads, width // heads)`, then exchange axes 1 and 2.",
    ],
    explanation="The reshape cuts each position's vector into consecutive slices, and touches no "
    "other axis. `heads` comes before `dim` because the last axis changes fastest, so neighbouring "
    "features stay in one head. Only then does the einsum move the head axis in front of `seq`.",
)


@exercise.starter
def split_heads(x, heads):
    """(batch, seq, width) -> (batch, heads, seq, width // heads)."""
    raise NotImplementedError


@exercise.reference
def reference(x, heads):
    batch, seq, width = x.shape
    return jnp.einsum("bshd->bhsd", x.reshape(batch, seq, heads, width // heads))


@exercise.alternative
def by_slices(x, heads):
    return jnp.stack(jnp.split(x, heads, axis=-1), axis=1)


@exercise.mistake(
    "reshape without transpose",
    "The shape is right, but each head holds pieces of the wrong positions, as in picture A. "
    "`reshape` can't carry the head axis past `seq`.",
)
def only_reshaped(x, heads):
    return x.reshape(len(x), heads, x.shape[1], -1)


swapped = exercise.mistake(
    "head and dim swapped",
    "You split the width with the head axis last, so the features are dealt out to the heads in "
    "turn, as in picture C. The last axis changes fastest, and it should run within one head.",
)
swapped(lambda x, heads: jnp.einsum("bsdh->bhsd", x.reshape(*x.shape[:2], -1, heads)))
swapped(lambda x, heads: x.reshape(*x.shape[:2], -1, heads).swapaxes(1, 2))


@exercise.mistake(
    "heads not moved",
    "The split is right, but the head axis is still behind `seq`. One step is left.",
)
def not_moved(x, heads):
    return x.reshape(*x.shape[:2], heads, -1)


moved = exercise.mistake(
    "wrong axes moved",
    "The split is right, but you then move the wrong axes. Count from 0, and remember that the "
    "batch is first.",
)
moved(lambda x, heads: not_moved(x, heads).swapaxes(0, 1))
moved(lambda x, heads: not_moved(x, heads).swapaxes(2, 3))
moved(lambda x, heads: jnp.moveaxis(not_moved(x, heads), 2, 0))


@exercise.mistake(
    "size is a float", "`/` always gives a float, and a size must be whole. Use `//`."
)
def divided(x, heads):
    return x.reshape(*x.shape[:2], heads, x.shape[2] / heads).swapaxes(1, 2)


@exercise.cases
def cases(rng):
    for shape, heads in [((2, 5, 12), 3), ((2, 2, 4), 2)]:
        yield f"shape {shape} with {heads} heads", (rng.normal(size=shape), heads)
