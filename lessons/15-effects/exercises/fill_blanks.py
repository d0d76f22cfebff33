"""Fill in the blanks.

`tree` is any pytree, and `values` is a dict from names to values. Return a new tree in which each
string leaf that is a name in `values` is replaced by its value. Leave every other leaf as it is,
**including strings that `values` doesn't know**: someone else may fill those later.
"""

import jax

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Write a function that deals with one leaf. Which JAX function applies it to every leaf?",
        "A leaf is replaced only if it is a string, and also a key of `values`. Test in that "
        "order, since an array can't be looked up in a dict.",
        "Give `jax.tree.map` a function that returns `values[leaf]` if `isinstance(leaf, str) and "
        "leaf in values`, and otherwise `leaf`.",
    ],
    explanation="`jax.tree.map` reaches a leaf at any depth and builds a new tree, so the original "
    "keeps its blanks for the next call. Blanks with other names pass through untouched. That lets "
    "several of these calls be nested, each one answering only what it knows.",
    jit=False,
)


@exercise.starter
def fill_blanks(tree, values):
    """The tree, with each string that is a key of `values` replaced by its value."""
    raise NotImplementedError


@exercise.reference
def reference(tree, values):
    def fill(leaf):
        is_ours = isinstance(leaf, str) and leaf in values
        return values[leaf] if is_ours else leaf

    return jax.tree.map(fill, tree)


@exercise.alternative
def flattened(tree, values):
    leaves, structure = jax.tree.flatten(tree)
    return structure.unflatten(
        [values.get(leaf, leaf) if type(leaf) is str else leaf for leaf in leaves]
    )


def on_strings(function, tree):
    return jax.tree.map(lambda leaf: function(leaf) if isinstance(leaf, str) else leaf, tree)


@exercise.mistake(
    "top level only",
    "You fill the blanks of the outermost dict, and miss those further in. A request can sit at "
    "any depth.",
)
def shallow(tree, values):
    return {
        key: values.get(value, value) if isinstance(value, str) else value
        for key, value in tree.items()
    }


unknown = exercise.mistake(
    "unknown name not left alone",
    "A blank that `values` doesn't name must stay as it is, for a handler further out.",
)
unknown(lambda tree, values: on_strings(lambda name: values[name], tree))
unknown(lambda tree, values: on_strings(values.get, tree))

looked_up = exercise.mistake(
    "array looked up",
    "You look for every leaf in `values`, but an array can't be a dict's key. First test whether "
    "the leaf is a string.",
)
looked_up(lambda tree, values: jax.tree.map(lambda leaf: values.get(leaf, leaf), tree))


@exercise.mistake(
    "result dropped",
    "You return the tree as it came in. `jax.tree.map` changes nothing: it returns a new tree.",
)
def dropped(tree, values):
    reference(tree, values)
    return tree


@exercise.cases
def cases(rng):
    weight, mask = rng.normal(size=(2, 3)), rng.normal(size=4)
    yield "a flat dict", ({"w": weight, "a": "mask"}, {"mask": mask})
    deep = {"blocks": [{"w": weight, "a": "mask"}, ("scale", "mask")]}
    yield "blanks further in", (deep, {"mask": mask, "scale": 0.5})
    yield "a name that is not in values", ({"a": "mask", "b": "scale"}, {"mask": mask, "c": 2.0})


@exercise.rule("Leave the `tree` that you are given as it was, so that it can be filled again.")
def keeps_the_original(answer):
    tree = {"a": "mask", "b": ["mask"]}
    answer(tree, {"mask": 1.0})
    return tree == {"a": "mask", "b": ["mask"]}
