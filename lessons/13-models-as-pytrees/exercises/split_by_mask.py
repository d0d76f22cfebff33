"""Partition a tree.

`tree` is any pytree, and `mask` has the same structure, with a Python `True` or `False` for each
leaf. Return a pair `(chosen, rest)` of trees with the layout of `tree`. `chosen` has the leaves
where the mask is `True`, and `None` in place of the others. `rest` is the other way round.

So `{"a": 1, "b": 2}` with the mask `{"a": True, "b": False}` gives
`({"a": 1, "b": None}, {"a": None, "b": 2})`.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "`jax.tree.map` can walk two trees side by side, and keeps their layout.",
        "Make one call for each half. Its function takes a leaf and that leaf's flag.",
        "For `chosen`, map `lambda leaf, flag: leaf if flag else None` over `tree` and `mask`.",
    ],
    explanation="`jax.tree.map` pairs each leaf with its flag and rebuilds the same containers, so "
    "this works on dicts and layers alike. The flags are Python booleans, so an ordinary `if` is "
    "fine, even under `jax.jit`. The two conditions are opposites, so no leaf is lost.",
    jit=False,
)


@exercise.starter
def split_by_mask(tree, mask):
    """(chosen, rest): two trees laid out like `tree`, with None in the gaps."""
    raise NotImplementedError


@exercise.reference
def reference(tree, mask):
    chosen = jax.tree.map(lambda leaf, flag: leaf if flag else None, tree, mask)
    rest = jax.tree.map(lambda leaf, flag: None if flag else leaf, tree, mask)
    return chosen, rest


@exercise.alternative
def by_flattening(tree, mask):
    leaves, structure = jax.tree.flatten(tree)
    pairs = list(zip(leaves, jax.tree.leaves(mask), strict=True))
    return [
        structure.unflatten([leaf if flag == side else None for leaf, flag in pairs])
        for side in (True, False)
    ]


@exercise.mistake("halves swapped", "The leaves that are marked `True` belong in the first tree.")
def swapped(tree, mask):
    return reference(tree, mask)[::-1]


@exercise.mistake(
    "leaf lost",
    "Both of your trees hold the same leaves, so the others are in neither, and the model could "
    "never be put together again. The two conditions must be opposites.",
)
def lost(tree, mask):
    return reference(tree, mask)[0], reference(tree, mask)[0]


@exercise.mistake(
    "leaf in both halves",
    "Your second tree is the whole of the original. Each leaf belongs to just one half. If you "
    "negate a flag, use `not`: `~True` is -2, which counts as true.",
)
def doubled(tree, mask):
    return reference(tree, mask)[0], tree


@exercise.mistake(
    "zeros in the gaps",
    "A zero is still a leaf, so it would get a gradient and be trained. Only `None` leaves a gap.",
    sign=lambda answer: len(jax.tree.leaves(answer({"a": jnp.ones(3)}, {"a": True}))) == 2,
)
def zeroed(tree, mask):
    return (
        jax.tree.map(lambda leaf, flag: leaf * flag, tree, mask),
        jax.tree.map(lambda leaf, flag: leaf * (not flag), tree, mask),
    )


@exercise.mistake(
    "a tree of pairs",
    "You return one tree with a pair at each leaf. For a pair of trees, map twice.",
)
def pairs(tree, mask):
    return jax.tree.map(lambda leaf, flag: (leaf, None) if flag else (None, leaf), tree, mask)


@exercise.mistake(
    "top level only",
    "You loop over the outermost container yourself, but trees nest, and need not be dicts. Let "
    "`jax.tree.map` do the walking.",
)
def shallow(tree, mask):
    return (
        {key: value if mask[key] else None for key, value in tree.items()},
        {key: None if mask[key] else value for key, value in tree.items()},
    )


@exercise.cases
def cases(rng):
    tree = {"w": rng.normal(size=3), "stats": {"count": np.array(7), "gain": rng.normal(size=3)}}
    yield "a nested dict", (tree, {"w": True, "stats": {"count": False, "gain": True}})
    layer = nn.Linear(rng.normal(size=(2, 3)), rng.normal(size=2))
    yield "a Linear layer", (layer, nn.Linear(False, True))
