"""From a list of structs to a struct of arrays.

`records` is a list of `n` pytrees, all with the same structure and shapes. They may be nested.
Return one pytree of that structure, in which a leaf that had shape `(3,)` has shape `(n, 3)`, a
scalar has shape `(n,)`, and so on. Index `i` of each leaf comes from `records[i]`.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "For each place in the tree, collect that leaf from every record, and join them along a "
        "new first axis.",
        "`jax.tree.map(f, *records)` calls `f` once for each place, with `n` arguments.",
        "Write `f` as `lambda *leaves: ...`, so that `leaves` is a tuple of arrays. Pass that "
        "tuple to the joining function that adds an axis.",
    ],
    explanation="`*records` makes each record a tree of its own, so `jax.tree.map` walks them in "
    "step, to any depth. `*leaves` gathers the matching leaves into a tuple. `jnp.stack` joins "
    "them along a new axis 0, which is where `vmap` looks by default.",
)


@exercise.starter
def stack_records(records):
    """One pytree whose leaves have a new first axis, with an entry for each record."""
    raise NotImplementedError


@exercise.reference
def reference(records):
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *records)


@exercise.alternative
def by_flattening(records):
    columns = zip(*map(jax.tree.leaves, records), strict=True)
    return jax.tree.unflatten(
        jax.tree.structure(records[0]), [jnp.array(column) for column in columns]
    )


def joined(join):
    return lambda records: jax.tree.map(lambda *leaves: join(leaves), *records)


concatenated = exercise.mistake(
    "concatenated",
    "You join the leaves along an axis that they already have, so the records run together, and "
    "scalars may not join at all. The records need a new axis of their own.",
)
for join in (jnp.concatenate, jnp.hstack, jnp.vstack):
    concatenated(joined(join))

wrong_axis = exercise.mistake("wrong axis", "The new axis must come first, in every leaf.")
wrong_axis(joined(lambda leaves: jnp.stack(leaves, axis=-1)))
wrong_axis(joined(lambda leaves: jnp.stack(leaves, axis=1)))


@exercise.mistake(
    "top level only",
    "You go through the keys of one dict, but a record may be any pytree, nested to any depth. "
    "Let `jax.tree.map` find the leaves.",
)
def shallow(records):
    return {name: jnp.stack([record[name] for record in records]) for name in records[0]}


@exercise.mistake(
    "list taken as one tree",
    "Your result is still a list of records. Without a `*`, `jax.tree.map` takes the list for a "
    "single tree, and visits its leaves one at a time.",
)
def unspread(records):
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), records)


@exercise.cases
def cases(rng):
    yield "4 records of one vector", ([{"v": rng.normal(size=3)} for _ in range(4)],)
    yield "3 records of one vector", ([{"v": rng.normal(size=3)} for _ in range(3)],)
    nested = [
        {"id": np.array(i), "layer": {"w": rng.normal(size=(2, 3)), "b": rng.normal(size=3)}}
        for i in range(4)
    ]
    yield "4 nested records, with a scalar in each", (nested,)
