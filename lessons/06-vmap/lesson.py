# %% [markdown]
"""
# 06 · vmap and struct-of-arrays

**You have written a model for one example. How do you run it on a thousand examples, or train
twelve copies of it at once, without changing a line of it?**

`jax.vmap` adds an axis to any function. You will use it to batch a model, to fill a table of all
pairs, and to get a gradient for each example. At the end you will train a whole ensemble of
networks in one go, and see where they disagree.

You need [02 · Random keys](02-random-keys.ipynb), [03 · Pytrees](03-pytrees.ipynb),
[04 · Gradients](04-gradients.ipynb), and jaxprs from [05 · jit](05-jit.ipynb). Allow 60 minutes.
"""

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

import jaxtutor as jt

jt.explain_errors()

# %% [markdown]
"""
## 1. Write it for one

This function scales a vector so that it sums to 1. **Predict:** given a **batch**, with one vector
in each row, does it fail, work, or do something else?
"""


# %%
def shares(v):
    return v / v.sum()


batch = jnp.array([[1.0, 1.0, 2.0], [2.0, 6.0, 8.0]])
print(shares(batch))

# %% [markdown]
r"""
Something else: the whole table sums to 1, so each example has changed the other's result. We could
mend it with `axis=-1, keepdims=True`, and do the like in every function that we ever write. Or we
could loop over the rows, and stack the results.

`jax.vmap(f)` returns a function that means the same as that loop:

$$\operatorname{vmap}(f)(x)_i = f(x_i)$$
"""


# %%
def looped(batch):
    return jnp.stack([shares(row) for row in batch])


print(looped(batch), jax.vmap(shares)(batch), sep="\n\n")

# %% [markdown]
"""
They agree. **Predict:** as the batch grows, what happens to the number of operations in each one's
jaxpr?
"""

# %%
for size in [2, 10, 100]:
    rows = jnp.ones((size, 3))
    loop, mapped = (len(jax.make_jaxpr(f)(rows).eqns) for f in (looped, jax.vmap(shares)))
    print(f"{size:3} rows:  loop {loop:3} operations,  vmap {mapped}")
jax.make_jaxpr(jax.vmap(shares))(batch)

# %% [markdown]
"""
The loop is recorded turn by turn, and all of that must be compiled. But `vmap` has no loop in it.
It runs your function once, on a tracer that *looks like* a single row, and swaps each operation for
its batched form. It wrote the sum over axis 1 for you.

## 2. Say which arguments are batched

By default `vmap` maps over axis 0 of every argument. `in_axes` changes that, with one entry for
each argument: an axis to map over, or `None` for an argument that all of the calls share.

| `in_axes` | call number `i` gets |
|---|---|
| `(0, 0)`, the default | `f(a[i], b[i])` |
| `(0, None)` | `f(a[i], b)` |
| `(1, None)` | `f(a[:, i], b)` |

**Predict** the shape of each result.
"""

# %%
print(jax.vmap(jnp.dot)(batch, batch))
print(jax.vmap(jnp.dot, in_axes=(0, None))(batch, jnp.ones(3)))
print(jax.vmap(jnp.dot, in_axes=(1, None))(batch, jnp.ones(2)))

# %% [markdown]
"""
One number for each row, each row, and each column. The new axis comes first in the result, unless
you move it with `out_axes`.

An argument may be a pytree, and its entry in `in_axes` then applies to all of its leaves. Here is a
small network for one example: `x` is a vector, and so is the result. **Predict:** what goes wrong
if we forget `in_axes`?
"""


# %%
def init_network(key):
    first, second, third = jax.random.split(key, 3)
    return {
        "hidden": {"w": jax.random.normal(first, (16, 1)), "b": jax.random.normal(second, (16,))},
        "out": {"w": jax.random.normal(third, (1, 16)) / 4, "b": jnp.zeros(1)},
    }


def network(params, x):
    hidden = jnp.tanh(params["hidden"]["w"] @ x + params["hidden"]["b"])
    return params["out"]["w"] @ hidden + params["out"]["b"]


params = init_network(jax.random.key(0))
xs = jnp.linspace(-2, 2, 20)[:, None]  # 20 examples, of one feature each
print("one example:", network(params, xs[0]).shape)
try:
    jax.vmap(network)(params, xs)
except ValueError as error:
    print(str(error).splitlines()[0])

# %% [markdown]
"""
`vmap` tried to deal out the rows of the weights along with the examples, and found that their
numbers differ.
"""

# %% exercise="predict_batch"

# %% [markdown]
"""
## 3. One `vmap` for each loop

`jax.vmap(f)` is a function like any other, so it can be mapped again. First, a trap.

**Predict:** we want a multiplication table. Is this it?
"""

# %%
numbers = jnp.array([1, 2, 3])
print(jax.vmap(jnp.multiply)(numbers, 10 * numbers))

# %% [markdown]
"""
Only its diagonal. One `vmap` is one loop, and it walks along its arguments together, as `zip` does.
A table takes two loops, one inside the other. The inner one makes a single row, by holding one
argument still:
"""

# %%
one_row = jax.vmap(jnp.multiply, in_axes=(None, 0))
print(one_row(2, 10 * numbers))

# %% [markdown]
"""
The outer loop must then call `one_row` for each number, and hold the *other* argument still. Each
`vmap` puts its new axis in front, so the outermost one gives the first axis of the result.
"""

# %% exercise="all_pairs"

# %% [markdown]
"""
Let's measure every distance among 30 points, from three clusters of ten. By broadcasting, that
takes some care over axes. With your function, it takes the formula for one pair.
"""

# %%
if jt.passed("all_pairs"):
    centres = jnp.array([[0.0, 0.0], [3.0, 0.0], [0.0, 7.0]])
    points = centres.repeat(10, axis=0) + 0.5 * jax.random.normal(jax.random.key(0), (30, 2))
    distances = all_pairs(lambda a, b: jnp.linalg.norm(a - b), points, points)
    by_hand = jnp.linalg.norm(points[:, None] - points[None, :], axis=-1)
    print("agrees with broadcasting:", jnp.allclose(distances, by_hand, atol=1e-5))

    _, (left, right) = plt.subplots(1, 2, figsize=(7, 3), layout="constrained")
    left.scatter(*points.T, c=jnp.arange(30) // 10)
    left.set(title="points", aspect="equal")
    plt.colorbar(right.imshow(distances, cmap="Blues"))
    right.set(title="distances", xlabel="point", ylabel="point")
    plt.show()

# %% [markdown]
"""
## 4. A batch of records

In Python, many particles would be a list with one record for each: a **list of structs**.

**Predict:** does `vmap` map over this list?
"""


# %%
def energy(particle):
    return 0.5 * particle["mass"] * jnp.sum(particle["velocity"] ** 2)


particles = [
    {"mass": jnp.array(1.0), "velocity": jnp.array([3.0, 4.0])},
    {"mass": jnp.array(2.0), "velocity": jnp.array([0.0, 1.0])},
    {"mass": jnp.array(4.0), "velocity": jnp.array([1.0, 1.0])},
]
try:
    jax.vmap(energy)(particles)
except ValueError as error:
    print(str(error).splitlines()[0])

# %% [markdown]
"""
No. To JAX a list is part of the tree's structure, and `vmap` maps only over the axes of *leaves*.
It looked for axis 0 of the first mass, which has none.

So turn the data inside out, into a **struct of arrays**: one record, whose every leaf has gained a
first axis. Inside `energy`, it looks like a single particle again.
"""

# %%
swarm = {
    "mass": jnp.array([1.0, 2.0, 4.0]),
    "velocity": jnp.array([[3.0, 4.0], [0.0, 1.0], [1.0, 1.0]]),
}
print(jax.vmap(energy)(swarm))
jt.show({"list of structs": particles, "struct of arrays": swarm})

# %% [markdown]
"""
Open both in the explorer. A million particles would be two million tiny arrays in the first form,
and still just two arrays in the second.

Two tools make the conversion. `jax.tree.map(f, a, b, c)` calls `f` with the matching leaves of all
of the trees, and Python's `*` spreads a list into separate arguments, or gathers them up again.
Then there are two ways to join arrays. **Predict:** which of them adds an axis?
"""

# %%
print(jax.tree.map(lambda *leaves: f"{len(leaves)} of shape {leaves[0].shape}", *particles))

velocities = [particle["velocity"] for particle in particles]
print("stack:      ", jnp.stack(velocities).shape)
print("concatenate:", jnp.concatenate(velocities).shape)

# %% exercise="stack_records"

# %% [markdown]
"""
To go back, you need to know how many records there are. **Predict:** is that `len(swarm)`?
"""

# %%
print(len(swarm), [leaf.shape for leaf in jax.tree.leaves(swarm)])

# %% [markdown]
"""
No, that counts the dict's fields. The number of records is now the length of each leaf.
"""

# %% exercise="unstack_records"

# %% [markdown]
"""
## 5. A batch of models

Parameters are a record too, so a struct of arrays can hold many models. Several models that start
from different random weights, and learn the same task, are an **ensemble**. There is no need to
stack them by hand: when a mapped function returns a pytree, every leaf gets the new axis.

But take care with keys. **Predict:** will these three people roll different dice?
"""


# %%
def roll(key, bonus):
    return jax.random.randint(key, (5,), 1, 7) + bonus


print(jax.vmap(roll, in_axes=(None, 0))(jax.random.key(0), jnp.zeros(3, int)))

# %% [markdown]
"""
No. `vmap` means the same as a loop, and a loop that reuses a key repeats its draws. A batch needs a
batch of keys. `jax.random.split(key, n)` returns just that: an array of `n` keys, which can be
mapped over like any other.
"""

# %% exercise="init_ensemble"

# %%
if jt.passed("init_ensemble"):
    ensemble = init_ensemble(init_network, jax.random.key(0), 12)
    print(jax.tree.map(jnp.shape, ensemble))

# %% [markdown]
"""
## 6. A batch of gradients

`grad` and `vmap` both turn a function into a function, so they combine, and the order matters.
Here a line `w * x` is fitted to four points, of which the last is mislabelled.

**Predict** the shapes of the two results.
"""


# %%
def squared_error(w, x, y):
    return (w * x - y) ** 2


inputs, labels = jnp.array([1.0, 2.0, 3.0, 4.0]), jnp.array([2.0, 4.0, 6.0, -8.0])
each_error = jax.vmap(squared_error, in_axes=(None, 0, 0))
each_slope = jax.vmap(jax.grad(squared_error), in_axes=(None, 0, 0))
print("grad of the mean:", jax.grad(lambda w: each_error(w, inputs, labels).mean())(2.0))
print("vmap of grad:    ", each_slope(2.0, inputs, labels))

# %% [markdown]
"""
The first is the gradient that training uses. The second holds the **per-example gradients**, and
the first is their mean. They show what the mean hides: three examples are content, and one does all
of the pulling. That helps to find bad labels, and private training clips each one, to limit what a
model learns from any one person.

`grad` needs a function that returns a scalar, so it goes on the inside. An ensemble adds a second
loop, over its members, just as in your table of all pairs.
"""

# %% exercise="ensemble_gradients"

# %% [markdown]
"""
Now train twelve networks at once, on a sine wave between -2 and 2. Averaging your gradients over
axis 1, the examples, gives each member its own step.

**Predict:** where will the twelve agree, and where will they not?
"""

# %%
if jt.passed("predict_batch", "init_ensemble", "ensemble_gradients"):
    ys = jnp.sin(2 * xs)

    def example_loss(params, x, y):
        return jnp.sum((network(params, x) - y) ** 2)

    @jax.jit
    def train_step(ensemble):
        grads = ensemble_gradients(example_loss, ensemble, xs, ys)
        return jax.tree.map(lambda leaf, grad: leaf - 0.04 * grad.mean(axis=1), ensemble, grads)

    ensemble = init_ensemble(init_network, jax.random.key(0), 12)
    for _ in range(3000):
        ensemble = train_step(ensemble)

    grid = jnp.linspace(-6, 6, 200)[:, None]
    curves = jax.jit(jax.vmap(lambda member: predict_batch(network, member, grid)))(ensemble)
    plt.figure(figsize=(7, 3))
    plt.plot(grid, curves[:, :, 0].T, color="tab:blue", alpha=0.5)
    plt.plot(xs, ys, "k.", label="training data")
    plt.legend()
    plt.show()

# %% [markdown]
"""
They agree where there is data, and fan out where there is none. That spread is a useful warning,
though not a guarantee: none of them guesses that the wave goes on. And `network` is still the
function that you saw at the start, written for one model and one example.

## What you can do now

| To | write |
|---|---|
| batch a function | `jax.vmap(f)`, with `None` in `in_axes` for what is shared |
| get all pairs | one `vmap` inside another. The outer one gives the first axis. |
| batch records or models | a struct of arrays, with the batch on axis 0 of each leaf |
| batch random draws | one key for each, from `jax.random.split` |
| get each example's gradient | `vmap` outside, and `grad` inside |

If a `vmap` puzzles you, write the loop that it stands for, and compare. Remember too that it holds
the whole batch in memory at once.

To read next: JAX's guide to
[automatic vectorization](https://docs.jax.dev/en/latest/automatic-vectorization.html), and
[Deep Ensembles](https://arxiv.org/abs/1612.01474) (Lakshminarayanan and others, 2017).

`vmap` replaces loops whose turns are independent. For those in which each turn needs the last, go
on to [07 · Control flow](07-control-flow.ipynb). On the transformer route, you can skip ahead to
[08 · einsum](08-einsum.ipynb).
"""

# %%
jt.progress()
