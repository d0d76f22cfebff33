"""Rebuild a tree from PyTorch's leaves.

`leaves` is the list that PyTorch's `tree_leaves` made from some tree, with each tensor as a NumPy
array. `like` has the layout of that tree, which is made of dicts, lists, tuples and deques.
Anything else in `like` stands for one leaf.

Return the tree for JAX: each array as a JAX array in its own place, each `None` still `None`, and
each deque as a list, so that JAX can see inside it.
"""

import collections
import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "`jax.tree.unflatten` and `jax.tree.map` follow JAX's rules. Walk `like` yourself, by "
        "PyTorch's.",
        "Make `remaining = iter(leaves)` once. A recursive function then rebuilds each container "
        "from its children, in the order that Python gives them, and calls `next` at each leaf.",
        "There are four branches: a dict, a tuple, a list or `collections.deque`, and anything "
        "else. The last takes `next(remaining)` even for `None`, and converts it unless it is "
        "`None`.",
    ],
    explanation="A list of leaves means something only under the rules that made it, so the walk "
    "follows PyTorch's: dicts in the order of insertion, deques opened, and a place for each "
    "`None`. Once every array is under its key, JAX may sort the keys as it likes.",
    jit=False,
)


@exercise.starter
def from_torch_leaves(like, leaves):
    """A tree of JAX arrays with the layout of `like`, from leaves in PyTorch's order."""
    raise NotImplementedError


@exercise.reference
def reference(like, leaves):
    remaining = iter(leaves)

    def build(node):
        if isinstance(node, dict):
            return {key: build(child) for key, child in node.items()}
        if isinstance(node, tuple):
            return tuple(build(child) for child in node)
        if isinstance(node, list | collections.deque):
            return [build(child) for child in node]
        leaf = next(remaining)
        return None if leaf is None else jnp.asarray(leaf)

    return build(like)


@exercise.alternative
def variant(like, leaves, fault=None):
    queue = [leaf for leaf in leaves if leaf is not None or fault == "none"]
    opened = (list, tuple) if fault == "closed" else (list, tuple, collections.deque)

    def fill(node):
        if isinstance(node, dict):
            return {key: fill(node[key]) for key in (sorted(node) if fault == "sorted" else node)}
        if isinstance(node, opened):
            kind = type(node) if isinstance(node, tuple) or fault == "kept" else list
            return (list if fault == "lists" else kind)(map(fill, node))
        leaf = None if node is None else queue.pop(0)
        return leaf if leaf is None or fault == "numpy" else jnp.array(leaf)

    return fill(like)


def mistake(name, why, *faults, sign=None):
    named = exercise.mistake(name, why, sign)
    for fault in faults:
        named(functools.partial(variant, fault=fault))
    return named


def arrays(count):
    return [np.full(2, number, np.float32) for number in range(1, count + 1)]


mistake(
    "registries assumed shared",
    "PyTorch's registry knows the deque, and JAX's does not. Its items each have a place in the "
    "list, and JAX will see them only in a container that it knows.",
    "closed",
    "kept",
)
mistake(
    "dict order",
    "You fill a dict by its sorted keys, as JAX's own functions do. PyTorch listed them in the "
    "order of insertion, so arrays land under each other's names.",
    "sorted",
    sign=lambda answer: answer({"b": 0, "a": 0}, arrays(2))["a"][0] == 1,
)(lambda like, leaves: jax.tree.unflatten(jax.tree.structure(like), leaves))
mistake(
    "None takes no place",
    "You pass over a `None` without using up a leaf. To PyTorch it is a leaf like any other, so "
    "all that follows is one place out.",
    "none",
)
mistake(
    "tuple made a list",
    "Only a deque should change its type. To JAX, a tuple and a list are different structures.",
    "lists",
)
mistake(
    "still NumPy",
    "Everything is in its place, but the leaves are NumPy's arrays and not JAX's.",
    "numpy",
)


def samples():
    """They are made here, since passing a dict through `jax.tree.map` would sort it."""
    a, b, c, d = arrays(4)
    return {
        "layer": ({"weight": 0, "bias": 0}, [a, b]),
        "gap": ([0, None, (0, 0)], [a, None, b, c]),
        "deque": ([collections.deque([0, 0]), 0], [a, b, c]),
        "mixed": (
            {"up": {"weight": 0, "bias": None}, "past": collections.deque([(0, 0)]), "down": 0},
            [a, None, b, c, d],
        ),
    }


@exercise.cases
def cases(rng):
    for name, (like, _) in samples().items():
        yield f"`like = {like}`, with arrays of 1s, 2s and so on", (name,)


@exercise.observe
def rebuilt(answer, sample):
    tree = answer(*samples()[sample])
    leaves = {
        jax.tree_util.keystr(path, simple=True, separator="."): (
            leaf if isinstance(leaf, jax.Array | np.ndarray) else type(leaf).__name__
        )
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
    return None if tree is None else {"layout": str(jax.tree.structure(tree))} | leaves


@exercise.rule("The leaves should be JAX arrays.")
def converts(answer):
    return all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(answer([0, 0], arrays(2))))
