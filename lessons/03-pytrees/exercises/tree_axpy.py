"""A step for a whole tree.

`a` is a number, and `x` and `y` are pytrees of arrays with the same structure and shapes. Return a
new tree of that structure, in which each leaf is `a` times the leaf of `x`, plus the leaf of `y`.
"""

import jax

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Write the formula for one pair of arrays first. Then have JAX apply it everywhere.",
        "`jax.tree.map` takes a function and both trees. `a` is not a tree of that structure, so "
        "don't pass it: your function can simply use it.",
        "Call `jax.tree.map(lambda x_leaf, y_leaf: ..., x, y)`, with the formula for the dots.",
    ],
    explanation="`jax.tree.map` pairs the leaves of `x` and `y` by their places, and puts each "
    "result at the same place in a new tree. The number `a` is the same for every leaf, so the "
    "small function takes it from the function around it.",
    jit=False,
)


@exercise.starter
def tree_axpy(a, x, y):
    """a * x + y, leaf by leaf."""
    raise NotImplementedError


@exercise.reference
def reference(a, x, y):
    return jax.tree.map(lambda x_leaf, y_leaf: a * x_leaf + y_leaf, x, y)


@exercise.alternative
def by_flattening(a, x, y):
    pairs = zip(jax.tree.leaves(x), jax.tree.leaves(y), strict=True)
    return jax.tree.unflatten(jax.tree.structure(y), [q + p * a for p, q in pairs])


@exercise.mistake(
    "top level only",
    "You go through one dict, and take each value for an array. A value may be another container, "
    "and the tree need not be a dict at all.",
)
def shallow(a, x, y):
    return {name: a * x[name] + y[name] for name in x}


@exercise.mistake("wrong tree scaled", "You multiply `y` by `a`. It is `x` that is scaled.")
def swapped(a, x, y):
    return reference(a, y, x)


@exercise.mistake(
    "structure lost",
    "Your numbers are right, but they come as a flat list. The result must be nested as `x` is.",
)
def flat(a, x, y):
    return jax.tree.leaves(reference(a, x, y))


on_containers = exercise.mistake(
    "arithmetic on containers",
    "Your formula meets a whole dict or list, and those know no arithmetic. Let `jax.tree.map` "
    "bring it the leaves. Pass `map` only the two trees, and not `a`.",
)
on_containers(lambda a, x, y: a * x + y)
on_containers(lambda a, x, y: jax.tree.map(lambda a, x, y: a * x + y, a, x, y))


@exercise.cases
def cases(rng):
    def layer():
        return {"weight": rng.normal(size=(3, 4)), "bias": rng.normal(size=4)}

    def model():
        return {"layers": [layer(), layer()], "head": (rng.normal(size=4), None)}

    yield "one layer, with a = 0.5", (0.5, layer(), layer())
    yield "nested layers and a None, with a = -2", (-2.0, model(), model())
    yield "a list of layers, with a = 3", (3.0, [layer(), layer()], [layer(), layer()])
