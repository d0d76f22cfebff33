"""Merge the heads again.

Now undo the split. `x` has shape `(batch, heads, seq, dim)`. Return an array of shape
`(batch, seq, heads * dim)`, in which each position holds head 0's features, then head 1's, and so
on.
"""

import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Undo the two steps of `split_heads`, and undo the last one first.",
        "`reshape` can merge only neighbouring axes. What stands between `heads` and `dim`?",
        "Move the axes to `(batch, seq, heads, dim)`, then reshape to `(batch, seq, heads * dim)`.",
    ],
    explanation="A reshape merges neighbouring axes, so the head axis must first go back beside "
    "`dim`. It goes before `dim`, as the slower axis, so that each head's features stay together. "
    "These are the steps of `split_heads`, undone in reverse order.",
)


@exercise.starter
def merge_heads(x):
    """(batch, heads, seq, dim) -> (batch, seq, heads * dim)."""
    raise NotImplementedError


@exercise.reference
def reference(x):
    batch, heads, seq, dim = x.shape
    return jnp.einsum("bhsd->bshd", x).reshape(batch, seq, heads * dim)


@exercise.alternative
def side_by_side(x):
    return jnp.concatenate([x[:, head] for head in range(x.shape[1])], axis=-1)


@exercise.mistake(
    "reshape without transpose",
    "The shape is right, but each row joins several positions of one head. `reshape` merges only "
    "neighbours, and `seq` still stands between the two axes that you want to merge.",
)
def only_reshaped(x):
    return x.reshape(len(x), x.shape[2], -1)


@exercise.mistake(
    "head and dim swapped",
    "Each position has its own numbers, but the heads are interleaved. Of the two axes that you "
    "merge, the last changes fastest, and it should run within one head.",
)
def interleaved(x):
    return jnp.einsum("bhsd->bsdh", x).reshape(len(x), x.shape[2], -1)


@exercise.mistake(
    "heads summed",
    "You add the heads together, as einsum does with a letter that is missing after the arrow. "
    "They should lie side by side, and einsum can't merge axes.",
)
def summed(x):
    return jnp.einsum("bhsd->bsd", x)


@exercise.mistake("not merged", "The axes are in the right order. Now make the last two into one.")
def only_moved(x):
    return x.swapaxes(1, 2)


@exercise.cases
def cases(rng):
    for shape in [(2, 3, 5, 4), (2, 2, 2, 2)]:
        yield f"shape {shape}", (rng.normal(size=shape),)
