"""Split the queries, keys and values.

`fused` is what `c_attn` returns: shape `(seq, 3 * width)`, in GPT-2's layout. `heads` is an `int`,
and `dim` is `width // heads`. Return the tuple `(q, k, v)`, each of shape `(heads, seq, dim)`.
"""

import itertools

import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "In GPT-2's line, all of the queries come first. Within them, all of head 0 comes first.",
        "Either cut the last axis in three with `jnp.split`, and then split each part into heads, "
        "or reshape to four axes at once. Leave `seq` in front until the reshaping is done.",
        "`fused.reshape(seq, 3, heads, -1)` is `[seq, part, head, dim]`. Transpose that to "
        "`[part, head, seq, dim]`, and unpack its first axis.",
    ],
    explanation="Along GPT-2's fused axis the part changes most slowly, then the head, then `dim`, "
    "so the reshape names them in that order. It moves no number. The transpose then brings the "
    "part to the front, where unpacking takes it off, and puts the heads before the positions.",
)


@exercise.starter
def split_fused_qkv(fused, heads):
    """(seq, 3 * width) -> q, k and v, each (heads, seq, dim)."""
    raise NotImplementedError


@exercise.reference
def reference(fused, heads):
    parts = fused.reshape(len(fused), 3, heads, -1)  # [seq, part, head, dim]
    q, k, v = parts.transpose(1, 2, 0, 3)
    return q, k, v


@exercise.alternative
def by_cutting(fused, heads):
    return [jnp.stack(jnp.split(part, heads, axis=1)) for part in jnp.split(fused, 3, axis=1)]


def thirds(fused):
    return jnp.split(fused, 3, axis=1)


interleaved = exercise.mistake(
    "interleaved",
    "You read the queries, keys and values as taking turns along the axis, as in GPT-NeoX. In "
    "GPT-2 the whole first third is queries.",
)
interleaved(lambda x, heads: tuple(x.reshape(len(x), heads, 3, -1).transpose(2, 1, 0, 3)))
interleaved(lambda x, heads: tuple(x.reshape(len(x), heads, -1, 3).transpose(3, 1, 0, 2)))

wrong_order = exercise.mistake(
    "wrong order",
    "You have the right three arrays, in another order. It goes queries, keys, values.",
)
for order in list(itertools.permutations(range(3)))[1:]:
    wrong_order(lambda x, heads, order=order: tuple(reference(x, heads)[i] for i in order))

scrambled = exercise.mistake(
    "positions scrambled",
    "You reshape straight to the final shape, which mixes up different positions' numbers. "
    "Split the last axis where it stands, and only then move axes.",
)
scrambled(lambda x, heads: tuple(part.reshape(heads, len(x), -1) for part in thirds(x)))
scrambled(lambda x, heads: tuple(x.reshape(3, heads, len(x), -1)))


@exercise.mistake(
    "head and dim swapped",
    "You deal each part's numbers out to the heads in turn. A head owns `dim` neighbours.",
)
def dealt(x, heads):
    return tuple(part.reshape(len(x), -1, heads).transpose(2, 0, 1) for part in thirds(x))


@exercise.mistake(
    "heads not moved",
    "Your split is right, but each array is `(seq, heads, dim)`. The heads belong in front.",
)
def unmoved(x, heads):
    return tuple(part.reshape(len(x), heads, -1) for part in thirds(x))


@exercise.cases
def cases(rng):
    for seq, heads, dim in [(5, 2, 4), (3, 3, 3)]:
        fused = jnp.arange(seq * 3.0 * heads * dim).reshape(seq, -1)
        yield f"{seq} positions and {heads} heads of dim {dim}", (fused, heads)
