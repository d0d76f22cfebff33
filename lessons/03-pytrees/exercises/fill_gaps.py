"""Fill the gaps in a saved model.

`saved` and `fresh` are two versions of one model. `fresh` has an array in every place. `saved` is
nested in the same way, but has `None` in place of some arrays, and its dicts may have been written
in another order.

Return the complete model: the array from `saved` wherever there is one, and otherwise the array
from `fresh`.
"""

import jax
import numpy as np

import jaxtutor as jt
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "This is a `map` over two trees. But as JAX sees them, their structures differ: where "
        "`fresh` has a leaf, `saved` has an empty node.",
        "Use `is_leaf` to make `None` count as a leaf. Test for it with `is None`, not with `or`.",
        "Map a function of `(old, new)` over `saved` and `fresh`, in that order, with "
        "`is_leaf=lambda node: node is None`.",
    ],
    explanation="`is_leaf` turns each `None` into a leaf, so the two structures match and the "
    "function gets to see the gaps. `map` pairs the leaves by their keys, so the order in which a "
    "dict was written does not matter. Libraries use this trick to split a model into trained and "
    "frozen parts, and to join them again.",
    forbidden=[jt.combine],
    jit=False,
)


@exercise.starter
def fill_gaps(saved, fresh):
    """`saved`, with each None replaced by the array at the same place in `fresh`."""
    raise NotImplementedError


@exercise.reference
def reference(saved, fresh):
    def choose(old, new):
        return new if old is None else old

    return jax.tree.map(choose, saved, fresh, is_leaf=lambda node: node is None)


@exercise.alternative
def fresh_decides(saved, fresh):
    return jax.tree.map(lambda new, old: old if old is not None else new, fresh, saved)


def is_none(node):
    return node is None


skipped = exercise.mistake(
    "`None` is no leaf",
    "To JAX, a `None` is an empty node. So it is missing from the list of leaves, and `map` finds "
    "that `saved` and `fresh` have different structures. Tell JAX to treat it as a leaf.",
)
skipped(lambda saved, fresh: jax.tree.map(lambda a, b: b if a is None else a, saved, fresh))


@skipped
def by_lists(saved, fresh):
    pairs = zip(jax.tree.leaves(saved), jax.tree.leaves(fresh), strict=False)
    leaves = [new if old is None else old for old, new in pairs]
    return jax.tree.unflatten(jax.tree.structure(fresh), leaves)


def pairs_by_position(answer):
    result = answer(
        {"scale": np.ones(1), "bias": None}, {"bias": np.zeros(1), "scale": -np.ones(1)}
    )
    return result["bias"][0] != 0


@exercise.mistake(
    "paired by position",
    "You pair the values of two dicts in the order in which they were written, so a scale can end "
    "up as a bias. Pair them by key, as `jax.tree.map` does.",
    sign=pairs_by_position,
)
def in_written_order(saved, fresh):
    pairs = zip(saved.items(), fresh.values(), strict=True)
    return {name: new if old is None else old for (name, old), new in pairs}


@exercise.mistake(
    "top level only",
    "You fill the gaps of the outermost dict only. A gap may lie at any depth.",
)
def shallow(saved, fresh):
    return {name: fresh[name] if saved[name] is None else saved[name] for name in saved}


@exercise.mistake(
    "array used as a condition",
    "`or` and a bare `if` ask whether an array is true, which has no answer when it holds several "
    "numbers. The question is whether the leaf `is None`.",
)
def with_or(saved, fresh):
    return jax.tree.map(lambda old, new: old or new, saved, fresh, is_leaf=is_none)


@exercise.mistake(
    "saved arrays lost",
    "Every array comes from `fresh`. Check which of your function's two arguments gets which tree.",
)
def all_fresh(saved, fresh):
    return fresh


@exercise.cases
def cases(rng):
    def layer():
        return {"scale": rng.normal(size=4), "bias": rng.normal(size=4)}

    yield "a layer with no saved bias", ({**layer(), "bias": None}, layer())
    saved = {"layers": [{**layer(), "scale": None}, layer()], "head": (None, np.zeros(4))}
    fresh = {"layers": [layer(), layer()], "head": (rng.normal(size=4), rng.normal(size=4))}
    yield "nested layers with two gaps", (saved, fresh)


@exercise.observe
def with_keys_reversed(answer, saved, fresh):
    # The cases have been through `jax.tree.map`, which leaves every dict in sorted order.
    return answer(dict(reversed(saved.items())), fresh)
