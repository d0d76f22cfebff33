"""And back again.

`batch` is a struct of arrays: a pytree, perhaps nested, whose leaves all have a first axis of the
same length `n`. Return a list of `n` pytrees of that structure, without that axis, so that this
undoes `stack_records`. A Python loop is right here, since the result is a Python list.
"""

import jax
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "First find `n`. Then work out how to take out a single record, number `i`.",
        "Any leaf has length `n`, and `jax.tree.leaves` lists them. Record `i` is the same tree, "
        "with every leaf indexed by `i`.",
        "`jax.tree.map(lambda leaf: leaf[i], batch)` is one record. Make a list of those, for "
        "each `i` in `range(n)`.",
    ],
    explanation="The number of records is the length of any leaf, and not of the tree. Indexing "
    "every leaf with the same `i` removes the first axis and keeps the structure. This makes many "
    "small arrays, so use it to look at results, and compute on the stacked form.",
)


@exercise.starter
def unstack_records(batch):
    """A list with one pytree for each index along the leaves' first axis."""
    raise NotImplementedError


@exercise.reference
def reference(batch):
    def record(i):
        return jax.tree.map(lambda leaf: leaf[i], batch)

    n = len(jax.tree.leaves(batch)[0])
    return [record(i) for i in range(n)]


@exercise.alternative
def by_flattening(batch):
    leaves, structure = jax.tree.flatten(batch)
    return [jax.tree.unflatten(structure, row) for row in zip(*leaves, strict=True)]


def take(batch, index):
    return jax.tree.map(lambda leaf: leaf[index], batch)


def count(batch):
    return len(jax.tree.leaves(batch)[0])


fields = exercise.mistake(
    "fields counted",
    "You make one record for each field or leaf of the tree. The number of records is the length "
    "of a leaf.",
)
fields(lambda batch: [take(batch, i) for i in range(len(batch))])
fields(lambda batch: [take(batch, i) for i in range(len(jax.tree.leaves(batch)))])


@exercise.mistake(
    "axis kept",
    "Each leaf still has a first axis, of length 1. A slice or a split keeps the axis, and an "
    "integer index removes it.",
)
def sliced(batch):
    return [take(batch, slice(i, i + 1)) for i in range(count(batch))]


@exercise.mistake("wrong axis", "You index the last axis. The records lie along the first.")
def last_axis(batch):
    return [take(batch, (..., i)) for i in range(count(batch))]


@exercise.mistake(
    "a struct of lists",
    "You return one tree with a list at each leaf. The list must be on the outside.",
)
def inside_out(batch):
    return jax.tree.map(list, batch)


@exercise.mistake(
    "top level only",
    "You go through the keys of one dict, but the tree may be nested. Let `jax.tree.map` find the "
    "leaves.",
)
def shallow(batch):
    return [{name: value[i] for name, value in batch.items()} for i in range(count(batch))]


@exercise.cases
def cases(rng):
    yield "4 records of two fields", ({"mass": rng.normal(size=4), "v": rng.normal(size=(4, 3))},)
    layer = {"w": rng.normal(size=(3, 3, 3)), "b": rng.normal(size=(3, 3))}
    yield "3 nested records", ({"id": np.arange(3), "layer": layer},)
