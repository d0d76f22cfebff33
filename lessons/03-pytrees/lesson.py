# %% [markdown]
"""
# 03 · Pytrees

**GPT-2 keeps its weights in 148 arrays, and training changes every one of them at every step. How
can that take one line of code?**

JAX's answer is to treat any nest of lists, tuples and dicts as a single value, a **pytree**. You
will count, update, measure and mask a whole model at once, meet three traps that raise no error,
and teach JAX to look inside a class of your own.

You need [01 · Arrays](01-arrays.ipynb), and the keys and layers of
[02 · Random keys](02-random-keys.ipynb). Allow 55 minutes.
"""

# %%
import dataclasses
import math

import jax
import jax.numpy as jnp

import jaxtutor as jt

jt.explain_errors()

# %% [markdown]
"""
## 1. Leaves and structure

Here are the **parameters** of a small model: the numbers that training may change. Each layer
computes `x @ weight + bias`, and the last has no bias.

The cell ends by opening them in the explorer. Press **Open all**, then click a `weight` to see its
values.
"""

# %%
keys = jax.random.split(jax.random.key(0), 3)
params = {
    "layers": [
        {"weight": jax.random.normal(keys[0], (4, 8)) / 4**0.5, "bias": jnp.zeros(8)},
        {"weight": jax.random.normal(keys[1], (8, 8)) / 8**0.5, "bias": jnp.zeros(8)},
    ],
    "head": {"weight": jax.random.normal(keys[2], (8, 2)) / 8**0.5, "bias": None},
}
jt.show(params)

# %% [markdown]
"""
Lists, tuples and dicts are the tree's **nodes**, and JAX looks inside them. Whatever it does not
look inside is a **leaf**: an array, a number, a string. `jax.tree.flatten` takes a tree apart, into
a plain list of leaves and a **structure** that records where they were.

**Predict:** how many leaves does `params` have, and which comes first?
"""

# %%
leaves, structure = jax.tree.flatten(params)
print(len(leaves), "leaves:", [leaf.shape for leaf in leaves])
print(structure)

# %% [markdown]
"""
Each `*` is the place of a leaf, and there are two surprises.

- **Five leaves, not six.** `None` is no leaf. It is a node with nothing in it, like `[]`.
- **The head comes first**, though we wrote it last, and each bias comes before its weight. JAX
  visits a dict in the order of its *sorted keys*, so that equal dicts flatten alike.

`jax.tree.unflatten` puts leaves back, in that same order. Below, we save a layer's values in a list
and load them again. **Predict:** what is the scale afterwards?
"""

# %%
norm = {"scale": jnp.ones(3), "bias": jnp.zeros(3)}

saved = list(norm.values())
print("with values():", jax.tree.unflatten(jax.tree.structure(norm), saved))

saved = jax.tree.leaves(norm)
print("with leaves():", jax.tree.unflatten(jax.tree.structure(norm), saved))

# %% [markdown]
"""
With `values()`, the scale is zero: it has changed places with the bias. Their shapes agree, so
nothing will ever complain. Never mix Python's order with JAX's.

`jax.tree.leaves` gives the list alone, which is all that you need for a total over the tree. An
array's `size` is how many numbers it holds.
"""

# %%
weight = params["head"]["weight"]
print("shape:", weight.shape, " size:", weight.size, " len:", len(weight))

# %% exercise="count_numbers"

# %% [markdown]
"""
`jt.count_params` does this job in later lessons. Both should agree with the explorer above.
"""

# %%
if jt.passed("count_numbers"):
    print("yours:", count_numbers(params), " ours:", jt.count_params(params))

# %% [markdown]
"""
## 2. One function, every leaf

Let's double the parameters of the two layers. **Predict:** what does `2 * layers` do?
"""

# %%
layers = params["layers"]
print(len(layers), "layers become", len(2 * layers))

# %% [markdown]
"""
It repeats the list. A pytree is still made of ordinary Python containers, and they know no
arithmetic. `jax.tree.map(f, tree)` does what we meant. It flattens the tree, calls `f` on each
leaf, and builds a new tree of the same structure from the results. The old tree is not changed.
"""

# %%
doubled = jax.tree.map(lambda leaf: 2 * leaf, params)
jax.tree.map(lambda leaf: leaf.shape, doubled)

# %% [markdown]
"""
Mapping a tree to its shapes, as there, is a quick way to see what it holds. Notice that the `None`
is still in place, and that our function was never called on it.

Give `map` several trees, and `f` gets one leaf from each, all from the same place. The structures
must match, though the order in which you wrote a dict does not matter.
"""

# %%
prices = {"tea": 3, "cakes": [4, 5]}
print(jax.tree.map(lambda price, n: price * n, prices, {"cakes": [1, 10], "tea": 2}))

try:
    jax.tree.map(lambda price, n: price * n, prices, {"cakes": [1], "tea": 2})
except ValueError as error:
    print("ValueError:", str(error).splitlines()[0])

# %% [markdown]
"""
That is the line that trains GPT-2. One tree holds the parameters, another holds a direction in
which to move each of them, and a step adds a small multiple of the second to the first. In
numerical libraries this operation is called **axpy**, for "a times x plus y".
"""

# %% exercise="tree_axpy"

# %% [markdown]
"""
`jt.diff` compares two trees. Here we move only the head, so look for the one leaf that is marked as
changed.
"""

# %%
if jt.passed("tree_axpy"):
    direction = jax.tree.map(jnp.zeros_like, params)
    direction["head"]["weight"] = jnp.ones((8, 2))
    display(jt.show(jt.diff(params, tree_axpy(0.1, direction, params))))

# %% [markdown]
r"""
How long was that step? Think of all the numbers in a tree as one long vector $v$. Its length, or
**norm**, comes from Pythagoras:

$$\lVert v \rVert = \sqrt{\sum_i v_i^2}$$

Training watches this number, to catch a step that is dangerously large. `jnp.linalg.norm` gives it
for one array. **Predict:** if we cut the vector `[3, 4]` into two leaves, do their norms add up to
the norm of the whole?
"""

# %%
pieces = [jnp.array([3.0]), jnp.array([4.0])]
print("the whole:", jnp.linalg.norm(jnp.concatenate(pieces)))
print("the pieces, added:", sum(jnp.linalg.norm(piece) for piece in pieces))

# %% [markdown]
"""
No: 3 and 4 are the sides of the triangle, and 5 is the way across. Squares add up from leaf to
leaf. Lengths don't.
"""

# %% exercise="tree_norm"

# %% [markdown]
"""
## 3. Saying what a leaf is

Skipping `None` suits a layer that has no bias. But suppose that we want to give it one.

**Predict:** what is the bias after this cell?
"""


# %%
def zeros_if_missing(leaf):
    return jnp.zeros(2) if leaf is None else leaf


print(jax.tree.map(zeros_if_missing, params["head"])["bias"])

# %% [markdown]
"""
Still `None`, and no error. `map` calls the function on leaves, so the function never saw it.

You can overrule JAX with `is_leaf`. It is a test that is put to every node, and where it says True,
JAX stops and treats that node as a leaf. Here is the same cure for another trap. A shape is a
tuple, so `map` goes inside it, and makes an array for each *number*:
"""

# %%
shapes = {"weight": (2, 3)}
print(jax.tree.map(jnp.zeros, shapes))
print(jax.tree.map(jnp.zeros, shapes, is_leaf=lambda node: isinstance(node, tuple)))

# %% [markdown]
"""
With several trees, **the first one decides** where the leaves are, and `is_leaf` is asked about
that one. The others hand over whatever they have in those places.
"""

# %% exercise="fill_gaps"

# %% [markdown]
"""
## 4. Leaves have addresses

Often only some leaves should be touched: shrink the weights but not the biases, or train only the
head. A leaf's **path** is the series of keys and indices that leads to it.
`jax.tree.map_with_path` is like `map`, but calls `f(path, leaf)`, and `keystr` writes a path as
text.
"""


# %%
def path_text(path):
    return jax.tree_util.keystr(path, simple=True, separator=".")


jax.tree.map_with_path(lambda path, leaf: path_text(path), params)

# %% [markdown]
"""
The explorer and the rest of this course name leaves in the same way, as in `layers.0.bias`.

Text invites a shortcut. **Predict:** we want the leaves that are called `bias`. Which of these
paths does each test pick?
"""

# %%
paths = ["mlp.bias", "mlp.weight", "position_bias", "bias.weight"]
print("in:      ", [path for path in paths if "bias" in path])
print("endswith:", [path for path in paths if path.endswith("bias")])
print("the parts of one path:", paths[0].split("."))

# %% [markdown]
"""
Both pick too much, and a model that is trained with the wrong choice just comes out a little worse.
Compare whole parts of a path, never pieces of its text.

Such a choice is kept as a **mask**: a tree of the same structure, with True or False for each leaf.
Since it has the same structure, `map` can walk it alongside the parameters.
"""

# %% exercise="mask_by_name"

# %%
if jt.passed("mask_by_name"):
    mask = mask_by_name(params, "weight")
    shrunk = jax.tree.map(lambda leaf, chosen: 0.5 * leaf if chosen else leaf, params, mask)
    print(mask)
    print("ours picks:", jt.select(params, "**.weight").paths)

# %% [markdown]
"""
## 5. A node of your own

A dict holds a layer's arrays, but not what to do with them. A class holds both. This one has an
array, a setting, and a `__call__` method, so that it can be called like a function.

**Predict:** what are its leaves?
"""


# %%
class Shift:
    def __init__(self, offset, negate):
        self.offset, self.negate = offset, negate

    def __call__(self, x):
        return x - self.offset if self.negate else x + self.offset


print([type(leaf).__name__ for leaf in jax.tree.leaves(Shift(jnp.ones(3), negate=True))])

# %% [markdown]
"""
The whole object is one leaf. JAX does not look inside a class that it does not know, so the offset
would never be counted or trained. To **register** the class, we tell JAX how to take it apart, into
two piles:

| pile | what goes in it | what JAX does with it |
|---|---|---|
| **children** | arrays, or trees of them | looks inside, maps over them, trains them |
| **static data** | settings: strings, flags, sizes | keeps it in the structure, untouched |

JAX compares static data with `==` to decide whether two structures match, so it must never hold an
array.
"""


# %%
@jax.tree_util.register_pytree_node_class
class Shift:
    def __init__(self, offset, negate):
        self.offset, self.negate = offset, negate

    def __call__(self, x):
        return x - self.offset if self.negate else x + self.offset

    def tree_flatten(self):
        return (self.offset,), self.negate  # a tuple of children, then the static data

    @classmethod
    def tree_unflatten(cls, static, children):  # here the static data comes first
        (offset,) = children
        return cls(offset, static)  # cls is the class itself, so this makes a new Shift


shift = Shift(jnp.ones(3), negate=True)
print(jax.tree.structure(shift))
print(jax.tree.map(lambda leaf: 10 * leaf, shift)(jnp.zeros(3)))

# %% [markdown]
"""
`map` took the layer apart, scaled its offset, and built a new layer that still subtracts. JAX takes
your word that the two methods undo each other: the children come back in the order that you gave.
"""

# %% exercise="Projection"

# %% [markdown]
"""
The children of `Shift` have only numbers in their paths. To give them names, pair each child with a
key. Here `@dataclasses.dataclass` writes `__init__` for us. Any kind of node nests in any other, so
all that you wrote in this lesson now works on models made of classes.
"""


# %%
@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass
class Gain:
    scale: jax.Array
    power: int

    def tree_flatten_with_keys(self):
        key = jax.tree_util.GetAttrKey("scale")
        return [(key, self.scale)], self.power

    @classmethod
    def tree_unflatten(cls, static, children):
        (scale,) = children
        return cls(scale, static)

    def __call__(self, x):
        return self.scale * x**self.power


model = [Gain(jnp.ones(3), power=2), Gain(jnp.full(3, 2.0), power=1)]
if jt.passed("count_numbers", "tree_norm", "mask_by_name"):
    print("numbers:", count_numbers(model))
    print(f"norm: {tree_norm(model):.3f}, and the root of 3 + 12 is {math.sqrt(15):.3f}")
    print("mask:", mask_by_name(model, "scale"))
jt.show(model)

# %% [markdown]
"""
In other people's code you will meet a shortcut, `register_dataclass`, which writes both methods for
you. It has a trap.

**Predict:** these two classes have the same field, and do different things. Does JAX say that their
structures are equal?
"""


# %%
@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Add:
    amount: float

    def __call__(self, x):
        return x + self.amount


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Multiply:
    amount: float

    def __call__(self, x):
        return x * self.amount


print("equal structures:", jax.tree.structure(Add(3.0)) == jax.tree.structure(Multiply(3.0)))

# %% [markdown]
"""
It does, in JAX 0.10 to 0.12. With `register_dataclass`, JAX compares the fields and not the class.

This matters in a notebook. When you edit a class and run its cell again, you make a second class
with the same fields. `jax.jit`, which you will meet in [05 · jit](05-jit.ipynb), looks up its
compiled code by the structure. So it may run the code of the **old** class, and raise no error. We
redefined a class 100 times on JAX 0.10, and `jax.jit` ran old code 18 times.

The two ways that we used before keep classes apart, so use those for a class that you may edit. If
you must edit a class that uses `register_dataclass`, call `jax.clear_caches()` after each edit.

## What you can do now

| When you | remember |
|---|---|
| want a total | go over `jax.tree.leaves` |
| want a new tree | `jax.tree.map`, over one tree or several of the same structure |
| flatten a dict | its leaves come in the order of its sorted keys |
| have a `None` | it is no leaf, unless `is_leaf` says so |
| choose leaves | compare whole parts of their paths |
| register a class | arrays are children, and settings are static |
| edit a registered class | with `register_dataclass`, JAX may take it for the old one |

Every model in this course is a pytree, built as `Gain` is.
[13 · Models as pytrees](13-models-as-pytrees.ipynb) takes that further.

To read next: JAX's guide to [pytrees](https://docs.jax.dev/en/latest/pytrees.html), and
[Equinox](https://arxiv.org/abs/2111.00254) (Kidger and Garcia, 2021), a library built on this idea.

You can now move a whole model in any direction. [04 · Gradients](04-gradients.ipynb) finds the
right one.
"""

# %%
jt.progress()
