"""The length of a tree.

`tree` is any pytree of arrays. Return the norm of all of its numbers, taken together as one vector.
The result is a scalar: an array of shape `()`.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "The formula has one square root, at the very end. What can you add up across the leaves?",
        "Reduce each leaf to one number: the sum of its squares.",
        "Add `jnp.sum(leaf**2)` over `jax.tree.leaves(tree)`, and take `jnp.sqrt` of the total.",
    ],
    explanation="A sum of squares does not care how the numbers are grouped, so each leaf can be "
    "reduced by itself and the results added. The root is taken once, of the total. This is the "
    "'global norm' by which training limits the size of a step.",
    forbidden=[optax.tree_utils.tree_norm],
    jit=False,
)


@exercise.starter
def tree_norm(tree):
    """The length of all of the tree's numbers, as one vector."""
    raise NotImplementedError


@exercise.reference
def reference(tree):
    return jnp.sqrt(sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(tree)))


@exercise.alternative
def as_one_vector(tree):
    return jnp.linalg.norm(jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)]))


@exercise.mistake(
    "sum of norms",
    "You add up the leaves' lengths. That makes the result depend on how the numbers are cut into "
    "leaves: `[3]` and `[4]` give you 7, where the norm is 5.",
)
def lengths_added(tree):
    return sum(jnp.linalg.norm(leaf) for leaf in jax.tree.leaves(tree))


@exercise.mistake("no root", "You return the sum of squares, which is the norm squared.")
def squared(tree):
    return reference(tree) ** 2


@exercise.mistake(
    "summed before squaring",
    "You square each leaf's total, so its positive and negative entries cancel. Square every "
    "entry first.",
)
def totals_squared(tree):
    return jnp.sqrt(sum(leaf.sum() ** 2 for leaf in jax.tree.leaves(tree)))


@exercise.mistake(
    "a norm for each leaf",
    "You return a tree of norms, since `map` keeps the structure. One number is wanted.",
)
def each(tree):
    return jax.tree.map(jnp.linalg.norm, tree)


@exercise.mistake(
    "top level only",
    "You treat the tree as one dict of arrays. It may be a list, or hold more containers.",
)
def shallow(tree):
    return jnp.sqrt(sum((leaf**2).sum() for leaf in tree.values()))


@exercise.mistake(
    "leaves joined unflattened",
    "The leaves have different shapes, so they can't be joined as they are. Flatten each first.",
)
def joined(tree):
    return jnp.linalg.norm(jnp.concatenate(jax.tree.leaves(tree)))


@exercise.cases
def cases(rng):
    layer = {"weight": rng.normal(size=(3, 4)), "bias": rng.normal(size=4)}
    yield "one layer", (layer,)
    yield "nested layers and a None", ({"layers": [layer], "head": (rng.normal(size=4), None)},)
    yield "a list with a scalar", ([rng.normal(size=(3, 4)), np.array(-2.0)],)
