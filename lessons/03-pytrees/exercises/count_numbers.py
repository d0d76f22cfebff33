"""Count the parameters.

`tree` is any pytree whose leaves are arrays. Return how many numbers they hold in all, as an
integer. Don't use `jt.count_params`.
"""

import math

import jax
import numpy as np

import jaxtutor as jt
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "You need no recursion. JAX can hand you all of the arrays in one flat list.",
        "Go over `jax.tree.leaves(tree)`. A `(3, 4)` leaf counts for 12.",
        "Add up `leaf.size` for every leaf, with Python's `sum`.",
    ],
    explanation="`jax.tree.leaves` finds every array, however deep it lies, and skips each `None`. "
    "`size` is the product of an array's shape, so it is right for any number of axes, even none.",
    forbidden=[jt.count_params],
    jit=False,
)


@exercise.starter
def count_numbers(tree):
    """How many numbers the tree's arrays hold."""
    raise NotImplementedError


@exercise.reference
def reference(tree):
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


@exercise.alternative
def by_reducing(tree):
    return jax.tree.reduce(lambda total, leaf: total + math.prod(leaf.shape), tree, 0)


@exercise.mistake(
    "leaves counted",
    "You count the arrays. Each of them holds many numbers, and those are the parameters.",
)
def arrays(tree):
    return len(jax.tree.leaves(tree))


@exercise.mistake(
    "`len` for size",
    "`len` gives the size of an array's first axis only, so a `(3, 4)` matrix counts for 3.",
)
def first_axes(tree):
    return sum(len(leaf) for leaf in jax.tree.leaves(tree))


@exercise.mistake("axes added", "A `(3, 4)` matrix holds 3 times 4 numbers, not 3 plus 4.")
def added(tree):
    return sum(sum(leaf.shape) for leaf in jax.tree.leaves(tree))


@exercise.mistake(
    "top level only",
    "You treat the tree as one dict of arrays. It may be a list, or hold more containers, to any "
    "depth. Let JAX find the leaves.",
)
def shallow(tree):
    return sum(leaf.size for leaf in tree.values())


@exercise.cases
def cases(rng):
    layer = {"weight": np.ones((3, 4)), "bias": np.ones(4)}
    yield "one layer", (layer,)
    yield "nested layers and a None", ({"layers": [layer, layer], "head": (np.ones(4), None)},)
    yield "a list with three axes and a scalar", ([np.ones((2, 3, 4)), np.array(0.5)],)


@exercise.observe
def count(answer, tree):
    total = answer(tree)
    # `np.prod` of an empty shape is a float, and makes a right count one too.
    is_number = isinstance(total, int | float | np.number | jax.Array) and np.ndim(total) == 0
    return int(total) if is_number else total
