# %% [markdown]
"""
# 13 · Models as pytrees

**`jax.grad` differentiates functions of arrays. So how can it return the gradient of a whole neural
network, and what kind of thing is that gradient?**

In this course a model is one value: a pytree that you can call. You will build layers that way from
plain JAX, chain them into a network, train some of its arrays while the others stay fixed, and use
the explorer to hunt down the one bad array in a model that gives NaN.

You need [03 · Pytrees](03-pytrees.ipynb), [04 · Gradients](04-gradients.ipynb) and
[05 · jit](05-jit.ipynb). Allow 60 minutes.
"""

# %%
import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

import jaxtutor as jt
from jaxtutor import nn

jt.explain_errors()

# %% [markdown]
"""
## 1. A layer is arrays and a function

So far you have kept the parameters in a dict, and written a function that reads them. With dozens
of layers, keeping the two in step becomes a chore. A class holds both. `@dataclasses.dataclass`
writes its constructor, and a `__call__` method lets you call an instance like a function.

**Predict:** can `jax.grad` differentiate with respect to this object?
"""


# %%
@dataclasses.dataclass(frozen=True)
class Line:
    slope: jax.Array
    offset: jax.Array

    def __call__(self, x):
        return self.slope * x + self.offset


def squared_miss(model):
    return (model(3.0) - 10.0) ** 2


line = Line(slope=jnp.array(2.0), offset=jnp.array(1.0))
print("line(3.0) is", line(3.0))
try:
    jax.grad(squared_miss)(line)
except TypeError as error:
    print(str(error).splitlines()[0])

# %% [markdown]
"""
No. To JAX an unknown class is one opaque leaf, and that leaf is not an array. Registering the class
makes it a pytree node, whose fields are its children. JAX needs two functions: one takes a `Line`
apart, and one builds it again. You can hand them over afterwards, as here, or write them as methods
under `@jax.tree_util.register_pytree_node_class`, as in [03 · Pytrees](03-pytrees.ipynb).

We avoid the shortcut `register_dataclass`. With it, JAX takes two classes with the same fields for
one. So after you edit a class and run its cell again, `jax.jit` may still run the old code.

**Predict:** what type does the gradient have?
"""


# %%
def flatten_line(line):
    return (line.slope, line.offset), None  # the children, and no static data


def unflatten_line(static, children):
    return Line(*children)


if jax.tree_util.all_leaves([line]):  # registering twice is an error, and you may rerun this cell
    jax.tree_util.register_pytree_node(Line, flatten_line, unflatten_line)

slopes = jax.grad(squared_miss)(line)
print(f"{type(slopes).__name__}: slope {slopes.slope}, offset {slopes.offset}")

better = jax.tree.map(lambda value, slope: value - 0.05 * slope, line, slopes)
print(f"line(3.0) was {line(3.0)}, and after one step it is {better(3.0):.1f}")

# %% [markdown]
r"""
The gradient of a `Line` is a `Line`, with a derivative wherever the model has a parameter. So one
`jax.tree.map` takes a step of gradient descent, whatever the model is. The step makes a *new*
model. `frozen=True` forbids changing the old one, just as JAX does for arrays.

The workhorse of neural networks is a line with many inputs and many outputs, called a **linear** or
**dense** layer. Output $o$ is a weighted sum of all the inputs, plus a bias:

$$y_o = \sum_i W_{oi}\, x_i + b_o$$

We store $W$ with the shape `(out, in)`, so that each row makes one output. Some libraries choose
`(in, out)`, and with a square weight the mix-up raises no error.
"""

# %% exercise="Dense"

# %% [markdown]
"""
`nn.Linear` is the same layer. Its `init` method draws random weights, with a spread of
1 / √inputs so that the outputs are about as large as the inputs.
"""

# %%
linear = nn.Linear.init(3, 2, jax.random.key(0))  # 3 inputs and 2 outputs
print(linear, linear.weight.shape, linear.bias.shape)

if jt.passed("Dense"):
    yours = Dense(linear.weight, linear.bias)
    print("Yours agrees:", jnp.allclose(yours(jnp.ones(3)), linear(jnp.ones(3)), atol=1e-2))

# %% [markdown]
"""
## 2. Leaves and settings

Subclassing `nn.Layer` makes a frozen dataclass and registers it, so we will use it from here on.
Such a class is safe to edit: JAX never takes the new one for the old one.

Not every field should be a leaf, though. `jax.jit` turns each leaf into a tracer, and `jax.grad`
wants a derivative for each. **Predict:** which of these two layers can go through `jax.jit`?
"""


# %%
class Careless(nn.Layer):
    gain: jax.Array
    function: Callable

    def __call__(self, x):
        return self.gain * self.function(x)


class Careful(nn.Layer):
    gain: jax.Array
    function: Callable = nn.static()

    def __call__(self, x):
        return self.gain * self.function(x)


@jax.jit
def run(model, x):
    return model(x)


for layer in [Careless(2.0, jnp.tanh), Careful(2.0, jnp.tanh)]:
    print(f"{type(layer).__name__}, number of leaves: {len(jax.tree.leaves(layer))}")
    try:
        print("   ", run(layer, 1.0))
    except TypeError as error:
        print("   ", str(error).splitlines()[0])

# %% [markdown]
"""
Only `Careful`. `nn.static()` puts a field in the static data, and not among the children. That
makes it part of the tree's *structure*, like a dict's keys.

| | an ordinary field | a static field |
|---|---|---|
| holds | arrays, or layers and lists with arrays inside | functions, sizes, flags and names |
| under `jax.grad` | gets a gradient | is copied |
| under `jax.jit` | is traced, and a new value is free | is hashed, and a new value compiles again |

Notice too that `run` takes the model as an *argument*. A jitted function that read it from a global
would keep the weights that it saw first, however much you trained.

## 3. Layers of layers

A pytree of pytrees is a pytree, so a network is just a layer that holds other layers.

**Predict:** we pass numbers through three random linear layers, 1 → 16 → 16 → 1. How wiggly is the
curve? And with `tanh` between the layers?
"""

# %%
keys = jax.random.split(jax.random.key(3), 3)  # a key for each layer, or their weights would repeat
first, second, third = (
    nn.Linear.init(inputs, outputs, key)
    for inputs, outputs, key in zip([1, 16, 16], [16, 16, 1], keys, strict=True)
)

grid = jnp.linspace(-4, 4, 73)[:, None]  # [example, feature]
plt.figure(figsize=(6, 2.6))
plt.plot(grid, third(second(first(grid))), label="linear layers alone")
plt.plot(grid, third(jnp.tanh(second(jnp.tanh(first(grid))))), label="with tanh between them")
plt.xlabel("input")
plt.ylabel("output")
plt.legend()
plt.show()

# %% [markdown]
"""
A linear function of a linear function is still a straight line. Depth is worthless without a bend
between the layers, which is called an **activation function**. None follows the *last* layer, since
`tanh` there would trap every answer between -1 and 1.
"""

# %% exercise="Chain"

# %% [markdown]
"""
`nn.Sequential` is the general form: it runs a list in order, and the activations go in the list.
Given an input, the explorer shows the shape that comes out of each layer.
"""

# %%
net = nn.Sequential([first, jnp.tanh, second, jnp.tanh, third])

if jt.passed("Chain"):
    yours = Chain([first, second, third], jnp.tanh)
    print("Yours agrees:", jnp.allclose(yours(grid), net(grid), atol=1e-2))

jt.show(net, grid)

# %% [markdown]
"""
Every node has a **path**: the field names and list positions that lead to it, joined by dots.
A `Sequential`'s layers go by their positions alone, so what JAX prints as `.layers[2].weight` is
`2.weight` here. `jt.select` finds nodes by their paths, where `*` stands for any one step.
"""

# %%
print(jt.select(net, "*.weight").paths)
print(jt.select(net, "2.weight").get().shape)
print(jt.count_params(net), "parameters")

# %% [markdown]
"""
## 4. Arrays that must not be trained

Let's fit the temperature through a made-up year. The input runs up to 360, where `tanh` is flat, so
a first layer rescales it by the data's mean and standard deviation. Those two are arrays, and
belong to the model, but they are *measured* and not learned. Such arrays are called **buffers**.

**Predict:** what will `jax.grad` make of this model?
"""


# %%
class Standardise(nn.Layer):
    mean: jax.Array
    std: jax.Array
    count: jax.Array  # how many examples they were measured on

    def __call__(self, x):
        return (x - self.mean) / self.std


days = jnp.linspace(0, 360, 73)[:, None]
degrees = 1 - 3 * jnp.cos(2 * jnp.pi * (days - 20) / 365)
model = nn.Sequential([Standardise(days.mean(), days.std(), jnp.array(len(days))), net])


def weather_loss(model):
    return jnp.mean((model(days) - degrees) ** 2)


try:
    jax.grad(weather_loss)(model)
except TypeError as error:
    print(str(error).split(". ")[0])

# %% [markdown]
"""
It refuses, since `count` is an integer. Without `count` things would be worse: it would run, and
training would quietly move `mean` and `std`. Nor can they be static, as an array can't be hashed.

The way out is to **partition** the model into two trees of the same layout. Each leaf goes to one
of them, and leaves `None` in the other. JAX sees `None` as an empty subtree, so `jax.grad` and
`jax.tree.map` pass over it. A **mask**, which is a tree of booleans, says what goes where:
"""

# %%
mask = jax.tree.map(lambda leaf: True, model)
mask = jt.select(mask, "0.*").set(False)  # every field of layer 0

for path, flag in jax.tree.leaves_with_path(mask):
    print(f"{jax.tree_util.keystr(path):30} {flag}")

# %% exercise="split_by_mask"

# %% [markdown]
"""
To **combine** the halves, take whichever side is not `None`. For that, `is_leaf` must tell
`jax.tree.map` to stop at each `None` and hand it to us. jaxtutor has both operations, as
`.partition()` on a selection, and `jt.combine`.
"""


# %%
def join(one, other):
    return jax.tree.map(lambda a, b: b if a is None else a, one, other, is_leaf=lambda a: a is None)


weights, buffers = jt.select(model, "1").partition()
print(len(jax.tree.leaves(weights)), "weights and", len(jax.tree.leaves(buffers)), "buffers")
print("join:      ", jt.diff(join(weights, buffers), model))
print("jt.combine:", jt.diff(jt.combine(weights, buffers), model))

if jt.passed("split_by_mask"):
    print("your split:", jt.diff(split_by_mask(model, mask)[0], weights))

# %% [markdown]
"""
Half a model can't run. So to train one half, write a small function that takes only that half,
combines it with the other, and computes the loss. Differentiate *that* function, and the other half
is just a constant inside it.
"""

# %% exercise="step_masked"

# %% [markdown]
"""
Now train it, with your own parts. `jt.diff` lists what changed.

**Predict:** will any of its paths start with `0`?
"""

# %%
if jt.passed("step_masked"):
    step = jax.jit(lambda model: step_masked(model, mask, weather_loss, 0.03))
    trained = model
    for _ in range(500):
        trained = step(trained)

    print(jt.diff(model, trained))
    plt.figure(figsize=(6, 2.6))
    plt.plot(days, degrees, ".", color="grey", label="data")
    plt.plot(days, model(days), label="before")
    plt.plot(days, trained(days), label="after 500 steps")
    plt.xlabel("day of the year")
    plt.ylabel("°C")
    plt.legend()
    plt.show()

# %% [markdown]
"""
None does. The network in `1` has learned the seasons, and the buffers in `0` are as they were.

## 5. Find the bad leaf

Because a model is plain data, you can look at all of it. Here is a deeper one, built as a
transformer is: each block *adds* its result to what it was given. Then we damage one of its arrays,
as a bug in a checkpoint loader might.
"""


# %%
class Block(nn.Layer):
    up: nn.Linear
    down: nn.Linear

    def __call__(self, x):
        return x + self.down(jax.nn.relu(self.up(x)) ** 2)


class Tower(nn.Layer):
    blocks: nn.Sequential

    def __call__(self, x):
        return self.blocks(x)


blocks = [
    Block(nn.Linear.init(16, 16, one), nn.Linear.init(16, 16, other, std=0.05))
    for one, other in jax.random.split(jax.random.key(0), (6, 2))
]
healthy = Tower(nn.Sequential(blocks))
matrices = jt.select(healthy, "blocks.*.*.weight")
broken = matrices.nth(pow(39, 17, len(matrices))).apply(lambda w: 1e4 * w)  # no peeking

x = jax.random.normal(jax.random.key(1), (73, 16))
print("healthy:", healthy(x)[0, :4])
print("broken: ", broken(x)[0, :4])
print(jt.find_nan(broken, x))

# %% [markdown]
"""
`jt.find_nan` names the first layer whose output is not finite. That is where to *start* looking.
A float32 overflows to `inf` at about 3e38, and then `inf - inf` gives NaN. But numbers can grow for
a long time before they overflow, so the cause may lie well upstream of the symptom.

Trace it back in the explorer:

1. Open `blocks`. The six are built alike, so they fold into one row, which you can open too.
2. Click a block, and press **Show its output**. A healthy output has a `std` of about 1.
3. Click the other blocks, and find the first whose output is far too large.
4. Open that block, and compare the outputs of its layers. Then click the suspect's arrays.
"""

# %%
jt.show(broken, x)

# %% exercise="bad_leaf"

# %% [markdown]
"""
Without the explorer, the same hunt is a loop over paths. Set `peek` to `True` to run it.
"""

# %%
peek = False
if peek:
    arrays = jt.select(broken).parameters()
    for path, array in zip(arrays.paths, arrays.get(), strict=True):
        print(f"{path:22} largest value {abs(array).max():8.2f}")

# %% [markdown]
"""
## What you can do now

- Write a layer: a frozen dataclass that is registered as a pytree, and has a `__call__`.
- Keep arrays and sublayers in ordinary fields, and functions and sizes in static ones.
- Pass a whole model to `jax.grad` and `jax.jit`. Its gradient is a tree of the same type.
- Train part of a model: partition it, differentiate one half, and combine.
- Follow a NaN back from the layer where it appears to the array that caused it.

To read next: JAX's guide to [pytrees](https://docs.jax.dev/en/latest/pytrees.html), and
[Equinox](https://arxiv.org/abs/2111.00254) (Kidger and Garcia, 2021), a library that is built on
callable pytrees, partition and combine.

Next: [14 · Training with optax](14-optax.ipynb), where plain gradient descent gives way to Adam.
"""

# %%
jt.progress()
