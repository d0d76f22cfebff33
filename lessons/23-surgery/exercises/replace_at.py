"""Replace one node.

`tree` is made of nested dicts, and `keys` is a list of the keys that lead from its root to one
node, such as `["mlp", "w"]`. There is at least one key. Return a new tree with `value` in that
node's place. The original must stay as it is, and every branch that is not on the way to the change
must be shared with it, not copied.

Use plain Python, without `jt.select`.
"""

import copy

import jax

import jaxtutor as jt
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Start with a single key: that is the one-level replacement shown above.",
        "With more keys, you still replace one item of the outer dict, the one at `keys[0]`. Its "
        "new value is the same problem on a smaller tree.",
        "Recurse. With no keys left, return `value`. Otherwise return a new dict whose item at "
        "`keys[0]` is `replace_at(tree[keys[0]], keys[1:], value)`.",
    ],
    explanation="Each level of the recursion makes one new dict, so only the nodes on the path are "
    "copied. `**tree` carries the other items over as the very same objects. Nothing is assigned "
    "to, so the original can't change, and the cost depends on the path and not on the model.",
    forbidden=[jt.select],
    jit=False,
)


@exercise.starter
def replace_at(tree, keys, value):
    """A new tree with `value` at `keys`, which shares everything else with `tree`."""
    raise NotImplementedError


@exercise.reference
def reference(tree, keys, value):
    if not keys:
        return value
    first, *rest = keys
    return {**tree, first: reference(tree[first], rest, value)}


@exercise.alternative
def with_a_loop(tree, keys, value):
    root = node = tree.copy()
    for key in keys[:-1]:
        node[key] = node[key].copy()
        node = node[key]
    node[keys[-1]] = value
    return root


def in_place(tree, keys, value):
    node = tree
    for key in keys[:-1]:
        node = node[key]
    node[keys[-1]] = value
    return tree


def sample():
    blocks = {str(i): {"w": i + 0.25, "b": i + 0.5} for i in (0, 1, 10)}
    return {"blocks": blocks, "norm": {"w": 7.0}}


def leaves_the_original(answer):
    tree = sample()
    answer(tree, ["blocks", "1", "w"], -1.0)
    return tree == sample()


mutated = exercise.mistake(
    "original mutated",
    "The tree that you were given has changed. Every dict on the way to the node must be a new "
    "one, and not only the outermost.",
    sign=lambda answer: not leaves_the_original(answer),
)
mutated(in_place)
mutated(lambda tree, keys, value: in_place(dict(tree), keys, value))

copied = exercise.mistake(
    "everything copied",
    "Your result is right and the original is safe, but you copy branches that did not change. "
    "With a deep copy of GPT-2, that would be 500 MB for each edit.",
)
copied(lambda tree, keys, value: in_place(copy.deepcopy(tree), keys, value))


@exercise.mistake(
    "too many matches",
    "You replace other nodes as well, whose keys or paths look similar. Follow the keys one by one "
    "from the root, and they lead to just one node.",
    sign=lambda answer: jax.tree.leaves(answer(sample(), ["blocks", "1", "w"], -1.0)).count(-1) > 1,
)
def by_last_key(tree, keys, value):
    if not isinstance(tree, dict):
        return tree
    return {
        k: value if k == keys[-1] else by_last_key(child, keys, value) for k, child in tree.items()
    }


@exercise.mistake(
    "siblings lost",
    "Your tree holds only the path to the new value. Each new dict needs the other items too.",
)
def path_alone(tree, keys, value):
    return {keys[0]: path_alone(tree[keys[0]], keys[1:], value)} if keys else value


@exercise.mistake(
    "branch returned",
    "You return the innermost dict. Each dict above it must be rebuilt too, up to the root.",
)
def innermost(tree, keys, value):
    return innermost(tree[keys[0]], keys[1:], value) if keys[1:] else {**tree, keys[0]: value}


@exercise.cases
def cases(rng):
    yield "a leaf three keys deep", (sample(), ["blocks", "1", "w"], -1.0)
    yield "a whole branch", (sample(), ["blocks", "0"], {"w": -1.0})
    yield "a single key", (sample(), ["norm"], -1.0)


exercise.rule("The tree that you were given has changed.")(leaves_the_original)


@exercise.rule("Branches that did not change should be the same objects as in the original.")
def shares_the_rest(answer):
    tree = sample()
    new = answer(tree, ["blocks", "1", "w"], -1.0)
    return new.get("norm") is tree["norm"] and new["blocks"].get("0") is tree["blocks"]["0"]
