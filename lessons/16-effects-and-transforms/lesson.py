# %% [markdown]
"""
# 16 · Effects under grad, vmap and scan

**`scan` runs your Python once for a thousand steps, and `vmap` runs it once for a whole batch. So
how can every step, and every example, get a random key of its own?**

You will thread a key and a state through `scan` by hand, and then let handlers do it. You will give
each example its own dropout, train a model that has state, read every layer of a scanned stack, and
write a handler of your own. One question decides it all: **is the handler inside the
transformation, or outside?**

You need [04 · Gradients](04-gradients.ipynb), [06 · vmap](06-vmap.ipynb),
[07 · Control flow](07-control-flow.ipynb) and [15 · Effects and handlers](15-effects.ipynb).
Allow 60 minutes.
"""

# %%
import math

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn


def plot_masks(outputs):
    """Draws {title: array[example, feature]}. A white cell was dropped."""
    _, axes = plt.subplots(1, len(outputs), figsize=(3.6 * len(outputs), 2), squeeze=False)
    for ax, (title, output) in zip(axes[0], outputs.items(), strict=True):
        ax.imshow(output != 0, cmap="Blues", vmin=0, vmax=1.4)
        ax.set(title=title, xlabel="feature", xticks=[])
    axes[0, 0].set_ylabel("example")
    plt.show()


jt.explain_errors()

# %% [markdown]
"""
## 1. Through scan, by hand

Recall that `jax.lax.scan(step, carry, xs)` calls `step(carry, x)` for each `x`. A step returns
`(new_carry, output)`, and scan returns the last carry and the stacked outputs.

Here is a home-made source of keys, which counts its uses in a Python list. It works in a Python
loop. **Predict:** in a scan of four steps, how many different numbers does it draw?
"""

# %%
uses = []


def next_key():
    uses.append(1)
    return jax.random.fold_in(jax.random.key(0), len(uses))


_, draws = jax.lax.scan(lambda carry, _: (carry, jax.random.uniform(next_key())), 0.0, length=4)
print(draws, "from", len(uses), "use")

# %% [markdown]
"""
One. Scan **traces** its step once, and repeats the recorded array operations. Anything else that
the Python did, such as appending to a list, is not repeated. Nor can a list bring values out:
"""

# %%
kept = []
jax.lax.scan(lambda total, x: (total + x, kept.append(total)), 0.0, jnp.ones(4))
try:
    print(kept[0] + 1)
except jax.errors.UnexpectedTracerError as error:
    print(type(error).__name__, str(error)[:33])

# %% [markdown]
"""
The list caught a tracer, a stand-in that means nothing once tracing is over. Scan has just three
doors. What changes from step to step goes in the **carry**, which can be a tuple. What is known for
each step beforehand goes in **`xs`**. What you want to keep leaves as an **output**.
"""

# %% exercise="smooth_noisy"

# %% [markdown]
"""
## 2. Through scan, with handlers

Here is the same smoother as a layer. Its scan carries nothing at all, and it looks just like the
home-made version that failed. **Predict:** will the noise differ between steps?
"""


# %%
class Smoother(nn.Layer):
    level: fx.State
    rng: fx.Random
    std: float

    def __call__(self, xs):
        def step(_, x):
            reading = x + self.std * jax.random.normal(self.rng(), x.shape)
            self.level.set(0.75 * self.level.get() + 0.25 * reading)
            return None, self.level.get()

        return jax.lax.scan(step, None, xs)[1]


key, start = jax.random.key(0), jnp.zeros(1)
signal = jnp.where(jnp.arange(60) < 30, 1.0, -1.0)[:, None]
noisy, clean = (
    fx.Stateful(fx.Seed(Smoother(fx.State(start), fx.Random(), std), key)) for std in [0.5, 0.0]
)

plt.figure(figsize=(7, 2.6))
plt.plot(signal, color="grey", linewidth=0.7, label="signal")
plt.plot(clean(signal)[0], label="std 0")
plt.plot(noisy(signal)[0], label="std 0.5")
plt.xlabel("step")
plt.legend()
plt.show()

if jt.passed("smooth_noisy"):
    _, yours = smooth_noisy(key, start, signal, 0.0)
    print(
        "With std 0, the handlers agree with yours:", jnp.allclose(clean(signal)[0], yours, 0, 1e-5)
    )

# %% [markdown]
"""
It does differ, and the level is remembered. Unlike `append`, a request *is* recorded in the trace.
The handler then rewrites each scan that holds a request, adding its own key or state to the carry.
In other words, it writes the code that you just wrote.

Press **Step through a run** below, then **Next**. Each turn of the scan makes four requests: a key,
a get, a set and a get. Watch the key change, and see each turn get the level that the last one set.
"""

# %%
jt.show(noisy, signal[:3])

# %% [markdown]
"""
## 3. vmap: one mask, or one each?

`jax.vmap` runs a function written for one example on a whole batch. Each example's run is called a
**lane**. `EachRow` is a layer that does this to another, so now there are two places for a `Seed`.

**Predict:** in which picture will every example lose the same features?
"""


# %%
class EachRow(nn.Layer):
    row: nn.Layer

    def __call__(self, xs):
        return jax.vmap(self.row)(xs)


ones, dropout = jnp.ones((8, 20)), nn.Dropout(0.3)  # a Dropout holds an fx.Random
plot_masks(
    {
        "Seed inside the vmap": EachRow(fx.Seed(dropout, key))(ones),
        "Seed outside the vmap": fx.Seed(EachRow(dropout), key)(ones),
    }
)

# %% [markdown]
"""
Inside, each lane runs the whole Seed from the same key, so all draw the same mask. Nothing fails,
and training is just a little worse: this bug can live for years. Outside, the handler sees a
request from eight lanes, and splits a key for each. The plain JAX way is to do that split yourself,
and map over the keys as well as the examples. Then a Seed inside is fine.

Why did we need `EachRow`? **Predict:** what happens with a bare `jax.vmap`?
"""

# %%
try:
    fx.Seed(jax.vmap(dropout), key)(ones)
except fx.Unhandled as error:
    print(str(error).splitlines()[0])

# %% [markdown]
"""
`jax.vmap(dropout)` is a function, and a handler can't see into a function. It finds requests by
walking the **fields** of the tree.

The next model has three Seeds, and a white column that betrays a shared mask.
"""

# %%
first, second, third = jax.random.split(key, 3)
light = nn.Dropout(0.15)
blocks = [fx.Seed(EachRow(light), first), EachRow(fx.Seed(light, second)), EachRow(light)]
striped = fx.Seed(nn.Sequential(blocks), third)

plot_masks({"striped": striped(ones)})
print(fx.wiring(striped))
view = jt.show(striped, ones)
view

# %% exercise="unshare_masks"

# %% [markdown]
"""
Fresh masks are useful after training too. Run a model many times with its dropout on, and the
spread of its answers is a rough measure of its doubt. That takes two vmaps, one inside the other.
"""

# %% exercise="dropout_samples"

# %% [markdown]
"""
What about State? **Predict:** eight lanes each write a new mean to one State. Which of them wins?
"""


# %%
class Centre(nn.Layer):
    """Subtracts a running mean."""

    mean: fx.State

    def __call__(self, x):
        self.mean.set(0.9 * self.mean.get() + 0.1 * x.mean())
        return x - self.mean.get()


centre = Centre(fx.State(jnp.zeros(())))
try:
    fx.Stateful(EachRow(centre))(ones)
except fx.Refused as error:
    print(str(error).splitlines()[0])

# %% [markdown]
"""
None. Steps of a scan have an order, but lanes don't, so the request is refused. Either give the
layer the whole batch, as batch normalisation does, or put the handler inside the vmap and get eight
separate states back.

## 4. grad: state is not a parameter

`jax.grad` needs a function that returns one number, but `Stateful` also returns the new model. So
call the handler inside the loss, and send the new model out as the extra result, with `has_aux`.

**Predict:** the running mean is not something to learn. Is its gradient zero?
"""

# %%
model = nn.Sequential([centre, nn.Linear.init(20, 1, key)])


def loss(model):
    prediction, updated = fx.Stateful(model)(ones)
    return jnp.mean((prediction - 3) ** 2), updated


grads, updated = jax.grad(loss, has_aux=True)(model)
print(f"new mean {updated[0].mean.value:.2f}, its gradient {grads[0].mean.value:.2f}")

# %% [markdown]
"""
It isn't. To `grad`, a leaf is a leaf, and the loss does depend on this one. Descend on it, and the
"mean" becomes a learned bias that no longer tracks the data. So a training step has two separate
updates: **parameters follow the gradient, and state follows the forward pass**.

A selection can tell them apart. `.parameters()` leaves State out, `.partition()` splits the model
into two trees with `None` in the gaps, and `jt.combine` joins two such trees again. Both
work on `updated` and `grads` too, since they are built like the model.
"""

# %%
params, state = jt.select(model, "").parameters().partition()  # "" is the whole model
print("params:", [leaf.shape for leaf in jax.tree.leaves(params)])
print("state: ", [leaf.shape for leaf in jax.tree.leaves(state)])
print(jt.diff(model, jt.combine(params, state)))

# %% exercise="stateful_step"

# %% [markdown]
"""
## 5. Scanning over layers

A Python loop over 96 layers makes JAX compile 96 copies of the same code. If the layers are built
alike, stack their weights and scan over them, and it compiles one. `nn.Stack.of` does the stacking.
Its field `each` is a single layer whose every array has gained a leading layer axis.
"""

# %%
layers = [
    nn.Sequential([nn.Linear.init(20, 20, key), jnp.tanh]) for key in jax.random.split(key, 6)
]
stack = nn.Stack.of(layers)
x = jax.random.normal(key, (8, 20))

print("one weight:", layers[0][0].weight.shape, " stacked:", stack.each[0].weight.shape)
print("same result:", jnp.allclose(stack(x), nn.Sequential(layers)(x), atol=1e-3))

# %% [markdown]
"""
The `xs` of a scan can be any pytree, and each step gets one slice of every leaf. A slice of `each`
is an ordinary layer, ready to call. But `stack(x)` returns only the end result, and we would like
to see what happens on the way.
"""

# %% exercise="layer_outputs"

# %% [markdown]
"""
An effect does this with no new scan. `jt.Tap` wraps a layer and Emits its output. We tap `each`,
and put the `Collect` outside the scan.

**Predict:** there is one Emit in the tree. What shape will it collect?
"""

# %%
_, log = fx.Collect(jt.select(stack, "each").apply(jt.Tap))(x)
[(path, [outputs])] = log.items()
print(path, outputs.shape)
print("spread after each layer:", *(f"{spread:.2f}" for spread in outputs.std(axis=(1, 2))))

if jt.passed("layer_outputs"):
    print("Collect agrees with yours:", jnp.allclose(outputs, layer_outputs(stack, x), atol=1e-3))

# %% [markdown]
"""
All six layers' outputs, stacked. The handler made the emitted value one more output of the scan.

## 6. A handler of your own

Nothing is special about the four effects that you know. Here is a fifth, with which any layer can
add a penalty to the loss. It has three parts:

1. The **request** calls `self.perform(*arrays)`. `in_vmap="each"` allows it inside a vmap, and
   `one_way=True` promises that what it sends never comes back into the model.
2. The **step** is like a scan's. It takes the handler's state, a description of the `call`, and the
   arrays. It returns the new state in an `fx.Reply`. It is traced, so it must be pure.
3. The **handler** names its request in `handles`. `self.thread(run, step, first_state)` calls `run`
   on a copy of the handler whose requests are wired up, and returns `(result, last_state, log)`.
"""


# %%
class Penalty(fx.Request):
    def __call__(self, amount):
        self.perform(amount, in_vmap="each", one_way=True)


class Penalised(nn.Wrapper, fx.Handler):  # a Wrapper has the field `body`
    handles = Penalty

    @staticmethod
    def step(total, call, amount):
        return fx.Reply(state=total + amount.sum())

    def __call__(self, x):
        y, total, _ = self.thread(lambda wired: wired.body(x), self.step, 0.0)
        return y, total


class Halve(nn.Layer):
    penalty: Penalty

    def __call__(self, x):
        self.penalty(x.mean())
        return x / 2


# %% [markdown]
"""
**Predict:** three `Halve` layers run in a scan, inside a vmap over eight rows of ones. What is the
total penalty?
"""

# %%
halving = Penalised(EachRow(nn.Stack.of([Halve(Penalty())] * 3)))
print("total:", halving(ones)[1])
jt.show(halving, ones)

# %% [markdown]
"""
It is 8 × (1 + ½ + ¼) = 14. We wrote nothing about scan or the explorer, and yet the new effect
works in one, and has its wire in the other.

Two more things, and you can write your own. First, inside a vmap the step runs **once for all
lanes**, which is why it sums `amount`. `call.lanes` is a tuple with the size of each vmap around
the request:
"""

# %%
for lanes in [(), (8,), (3, 8)]:
    print(f"call.lanes == {lanes} stands for {math.prod(lanes)}")

# %% [markdown]
"""
Second, a handler takes every request of its kind, unless it has a method `serves(self, request)`.
If that returns false, the request passes on to the handlers further out. This is how `Provide`
lets other names through.
"""

# %% exercise="CountTicks"

# %% [markdown]
"""
## What you can do now

With the handler **outside** the transformation, and the request inside:

| | scan | vmap |
|---|---|---|
| `Random` | a new key at each step | a key for each lane |
| `State` | carried from step to step | refused, if the lanes write to one State |
| `Emit` | stacked along the steps | stacked along the lanes |

With the handler **inside**, it starts afresh in each step or lane, from whatever you give it there.

- Thread keys and state through a scan, by hand or with handlers.
- Spot a mask that examples share, and find the Seed that causes it.
- Update parameters by their gradient, and state by the forward pass.
- Define an effect: a request, a pure step, and a handler.

To read next: JAX's [Sharp Bits](https://docs.jax.dev/en/latest/notebooks/Common_Gotchas_in_JAX.html)
on pure functions, and [Dropout as a Bayesian Approximation](https://arxiv.org/abs/1506.02142) (Gal
and Ghahramani, 2015), the source of sampling with dropout on.

Next is [17 · Tokens](17-tokens.ipynb), where the transformer begins.
"""

# %%
jt.progress()
