"""Choose leaves by name.

Return a tree with the same structure as `tree`, and a Python bool for each leaf. It is True where
the **last part** of the leaf's path is exactly `name`, and False elsewhere. So `"bias"` picks
`mlp.bias`, but not `position_bias` or `bias.weight`. No key holds a dot, and you may use
`path_text` from above.
"""

import jax
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "`jax.tree.map_with_path` keeps the structure for you. Your function gets a path and a "
        "leaf, and needs only the path.",
        "Turn the path into text, and cut that into its parts. Only one of the parts matters.",
        'Compare `path_text(path).split(".")[-1]` with `name`, using `==`.',
    ],
    explanation="`map_with_path` puts each answer where its leaf was, so the mask has the tree's "
    "structure. Comparing a whole part with `==` can't be fooled by a longer name. Going through "
    "`keystr` treats dict keys, list indices and the fields of classes alike.",
    jit=False,
)


@exercise.starter
def mask_by_name(tree, name):
    """The same structure, with True for each leaf that is called `name`."""
    raise NotImplementedError


@exercise.reference
def reference(tree, name):
    def is_chosen(path, leaf):
        parts = jax.tree_util.keystr(path, simple=True, separator=".").split(".")
        return parts[-1] == name

    return jax.tree.map_with_path(is_chosen, tree)


@exercise.alternative
def from_the_last_key(tree, name):
    pairs, structure = jax.tree.flatten_with_path(tree)
    lasts = [jax.tree_util.keystr(path[-1:], simple=True) for path, _ in pairs]
    return jax.tree.unflatten(structure, [last == name for last in lasts])


def testing(test):
    """The answer that asks `test(text, name)` about each path."""

    def answer(tree, name):
        def of_leaf(path, leaf):
            return test(jax.tree_util.keystr(path, simple=True, separator="."), name)

        return jax.tree.map_with_path(of_leaf, tree)

    return answer


substring = exercise.mistake(
    "substring matches too much",
    "You also pick leaves whose path merely contains the name, such as `position_bias` or "
    "`bias_scale`. Compare a whole part of the path.",
)
substring(testing(lambda text, name: name in text))
substring(testing(lambda text, name: text.endswith(name)))
substring(testing(lambda text, name: name in text.split(".")[-1]))

exercise.mistake(
    "any part matches",
    "You pick `bias.weight` too. That leaf is called `weight`: only the last part is its name.",
)(testing(lambda text, name: name in text.split(".")))

exercise.mistake(
    "top-level leaf missed",
    "A leaf at the top of the tree has no dot before its name, and your test needs one.",
)(testing(lambda text, name: text.endswith(f".{name}")))

exercise.mistake(
    "whole path compared",
    "You pick a leaf only if its whole path is the name, so `mlp.bias` is missed.",
)(testing(lambda text, name: text == name))

changed = exercise.mistake(
    "structure changed",
    "A mask must be nested just as the tree is, with a bool for every leaf, so that `map` can walk "
    "the two together. A flat list won't do, and nor will a `None`, which is no leaf.",
    sign=lambda answer: (
        (mask := answer(tree := {"a": {"b": np.ones(1), "c": np.ones(1)}}, "b")) is not None
        and jax.tree.structure(mask) != jax.tree.structure(tree)
    ),
)
changed(lambda tree, name: jax.tree.leaves(reference(tree, name)))
changed(testing(lambda text, name: text.split(".")[-1] == name or None))


@exercise.mistake(
    "every step taken for a dict key",
    "Only a step into a dict has a `.key`. A step into a list, or into a class, does not. `keystr` "
    "can write any of them.",
)
def by_attribute(tree, name):
    return jax.tree.map_with_path(lambda path, leaf: path[-1].key == name, tree)


@exercise.mistake(
    "nothing matches",
    "Your mask is False everywhere. A step of a path is an object, and never equals a string. "
    "Print the text that you compare, and look for stray brackets or quotes too.",
)
def step_for_text(tree, name):
    return jax.tree.map_with_path(lambda path, leaf: path[-1] == name, tree)


@exercise.cases
def cases(rng):
    one = np.ones(4)
    layer = {"weight": one, "bias": one}
    yield "two layers, and the name 'weight'", ({"layers": [layer, layer]}, "weight")
    tricky = {"mlp": layer, "position_bias": one, "bias_scale": one, "bias": {"weight": one}}
    yield "names that resemble 'bias'", (tricky, "bias")
    yield "a top-level 'bias', a tuple and a None", ({"bias": one, "rest": (one, None)}, "bias")
