"""Attention for one new token.

`q`, `k` and `v` belong to the token at `position`, and each has shape `(head, dim)`. `keys` and
`values` have shape `(slot, head, dim)`. Their slots before `position` are filled, and the others
may hold any finite numbers. Store `k` and `v` in slot `position`. Then let each head attend, with
scores scaled as in lesson 18, to the slots up to and including that one. Return
`(output, keys, values)`, where `output` is `(head, dim)`. It must work under `jax.jit`, with
`position` traced.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "This is one row of lesson 18's attention, for each head. Write to the cache first, since "
        "a token attends to itself.",
        'The scores are `jnp.einsum("hd,shd->hs", q, keys)`, over the square root of `dim`. A slot '
        "is allowed when its index is at most `position`.",
        "Put `-jnp.inf` in the other slots with `jnp.where`, take the softmax over the slots, and "
        "sum the values over the slots with those weights. Return the updated arrays too.",
    ],
    explanation="The new key and value go in first, so that the token can attend to itself. "
    "Comparing each slot's index with the position gives one row of the causal mask. No shape "
    "depends on the position, so one compiled function serves every step.",
)


@exercise.starter
def cached_attention(q, k, v, keys, values, position):
    """Returns (output, keys, values), with k and v stored at `position`."""
    raise NotImplementedError


@exercise.reference
def reference(q, k, v, keys, values, position):
    keys, values = keys.at[position].set(k), values.at[position].set(v)
    scores = jnp.einsum("hd,shd->hs", q, keys) / jnp.sqrt(q.shape[-1])
    filled = jnp.arange(len(keys)) <= position
    weights = jax.nn.softmax(jnp.where(filled, scores, -jnp.inf), axis=-1)
    return jnp.einsum("hs,shd->hd", weights, values), keys, values


def attend(q, keys, values, allowed, *, size=None, fill=-1e30, axis=0):
    scores = (keys * q).sum(axis=-1) / (size or q.shape[-1]) ** 0.5
    weights = jax.nn.softmax(jnp.where(allowed[:, None], scores, fill), axis=axis)
    return (weights[..., None] * values).sum(axis=0)


@exercise.alternative
def by_broadcasting(q, k, v, keys, values, position):
    keys = jax.lax.dynamic_update_slice(keys, k[None], (position, 0, 0))
    values = jax.lax.dynamic_update_slice(values, v[None], (position, 0, 0))
    return attend(q, keys, values, jnp.arange(len(keys)) < position + 1), keys, values


def variant(allow=jnp.less_equal, slot=None, reads_old=False, returns_old=False, **options):
    def answer(q, k, v, keys, values, position):
        at, old = position if slot is None else slot, (keys, values)
        new = keys.at[at].set(k), values.at[at].set(v)
        allowed = allow(jnp.arange(len(keys)), position)
        output = attend(q, *(old if reads_old else new), allowed, **options)
        return output, *(old if returns_old else new)

    return answer


def reads_empty_slots(answer):
    q, k, v, keys, values, position = example(np.random.default_rng(0), 5, 2, 3, 2)
    one = answer(q, k, v, keys, values, position)[0]
    return not np.allclose(one, answer(q, k, v, keys, values.at[3:].add(9), position)[0])


empty = exercise.mistake(
    "empty slots attended",
    "Slots after `position` get some of the weight. A score of 0 is an ordinary score, so only "
    "minus infinity, before the softmax, keeps them out.",
    sign=reads_empty_slots,
)
empty(variant(allow=lambda slots, position: slots >= 0))
empty(variant(fill=0.0))

own = exercise.mistake("own slot hidden", "The token must attend to itself as well as to the past.")
own(variant(allow=jnp.less))
own(variant(allow=jnp.less, fill=-jnp.inf))

unwritten = exercise.mistake(
    "write dropped",
    "`.at[].set` returns a new array, and leaves the old one as it was. The new keys and values "
    "are the ones to attend to, and the ones to return.",
)
unwritten(variant(reads_old=True, returns_old=True))
unwritten(variant(reads_old=True))
unwritten(variant(returns_old=True))

exercise.mistake(
    "position stuck at 0", "Every token is stored in slot 0, on top of the one before."
)(variant(slot=0))

scale = exercise.mistake("wrong scale", "Divide the scores by the square root of one head's `dim`.")
scale(variant(size=1))
scale(lambda q, *rest: variant(size=q.size)(q, *rest))
scale(lambda q, *rest: variant(size=len(q))(q, *rest))

heads = exercise.mistake(
    "softmax over the heads",
    "Each head takes its own average, over the slots.",
)
heads(variant(axis=1))
heads(variant(axis=1, fill=-jnp.inf))


@exercise.mistake(
    "slice by position",
    "Your values are right, but the slice's length depends on `position`, which `jit` traces. Keep "
    "every slot, and mask the empty ones.",
)
def sliced(q, k, v, keys, values, position):
    _, keys, values = reference(q, k, v, keys, values, position)
    filled = keys[: position + 1], values[: position + 1]
    return attend(q, *filled, jnp.ones(len(filled[0]), bool)), keys, values


def example(rng, slots, heads, dim, position):
    new, stored = rng.normal(size=(3, heads, dim)), rng.normal(size=(2, slots, heads, dim))
    return tuple(map(jnp.asarray, (*new, *stored, np.int32(position))))


@exercise.cases
def cases(rng):
    for position in (2, 0, 4):
        yield f"position {position} of 5, with 2 heads of dim 3", example(rng, 5, 2, 3, position)


@exercise.observe
def named(answer, q, k, v, keys, values, position):
    result = answer(q, k, v, keys, values, position)
    if not isinstance(result, tuple | list) or len(result) != 3:
        raise TypeError("Return three things: the output, the keys and the values.")
    return dict(zip(["output", "keys", "values"], result, strict=True))
