# %% [markdown]
"""
# 15 · Effects and handlers

**One layer, deep inside a model, needs a mask, a random key, or a memory. Must every layer above it
pass that along?**

No: the layer can *ask*, and something further out can answer. You will build that idea from plain
JAX, then use it to supply a mask, draw random numbers, keep a running mean, and make two layers
share one weight. The model stays a pure function throughout.

You need [02 · Random keys](02-random-keys.ipynb), `jax.tree.map` from
[03 · Pytrees](03-pytrees.ipynb), [05 · jit](05-jit.ipynb), and layers from
[13 · Models as pytrees](13-models-as-pytrees.ipynb). Allow 60 minutes.
"""

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn

jt.explain_errors()

# %% [markdown]
"""
## 1. The plumbing problem

Here is a sentence of three words, padded to five positions, with a vector for each position. A
**mask** holds 1 for a word and 0 for padding. One function, `share`, adds the average of the words
to every position. Only `share` reads the mask, but count the functions that mention it.
"""

# %%
x = jax.random.normal(jax.random.key(0), (5, 4))
mask = jnp.array([1, 1, 1, 0, 0])
linears = [nn.Linear.init(4, 4, key) for key in jax.random.split(jax.random.key(1), 2)]


def share(x, mask):
    return x + mask @ x / mask.sum()


def block(linear, x, mask):
    return jnp.tanh(share(linear(x), mask))


def network(linears, x, mask):
    for linear in linears:
        x = block(linear, x, mask)
    return x


by_hand = network(linears, x, mask)

# %% [markdown]
"""
All three. Add dropout, and all three take a key as well. Add a running mean, and all three must
also *return* something new. A global variable would spare us all that.

**Predict:** we change the global between two calls. Do the two lines differ?
"""

# %%
current_mask = mask
shortcut = jax.jit(lambda x: share(x, current_mask))
print(shortcut(x)[0])
current_mask = jnp.array([1, 0, 0, 0, 0])
print(shortcut(x)[0])

# %% [markdown]
"""
They don't: `jit` read the global once, while tracing. Whatever a function depends on has to come in
through its arguments.

But the model is itself an argument, and it is a tree that we can edit. So leave a **blank** in the
tree wherever a value is needed, and fill the blanks just before the call. For now, a blank is a
string that names what it wants. To JAX, a string is a leaf like any other:
"""

# %%
plan = [{"linear": linear, "mask": "mask"} for linear in linears]
print([type(leaf).__name__ for leaf in jax.tree.leaves(plan)])

# %% exercise="fill_blanks"

# %% [markdown]
"""
## 2. Ask and Provide

That is the whole idea. A blank is called a **request**, and whatever fills it is a **handler**. A
kind of request is an **effect**: something that a layer does besides turning input into output.

In jaxtutor a request is a field of a layer, which the layer *calls* to get the answer. A handler is
a layer that wraps another, its **body**, and answers the requests anywhere inside it. `fx.Ask`
requests a value by name, and `fx.Provide` handles it. Nothing between the two mentions the mask.
"""


# %%
class Share(nn.Layer):
    mask: fx.Ask

    def __call__(self, x):
        return share(x, jnp.asarray(self.mask()))


body = nn.Sequential(
    [nn.Sequential([linear, Share(fx.Ask("mask")), jnp.tanh]) for linear in linears]
)
model = fx.Provide(body, {"mask": mask})
print("Provide agrees with the plumbing:", jnp.allclose(model(x), by_hand))

if jt.passed("fill_blanks"):
    y = x
    for part in fill_blanks(plan, {"mask": mask}):
        y = block(part["linear"], y, part["mask"])
    print("and with your fill_blanks:", jnp.allclose(model(x), y))

jt.show(model, x)

# %% [markdown]
"""
Press **Open all**. The square is the handler, and a wire runs from it to each request that it will
answer. Since requests are fields, the explorer can draw this without running anything.

The next model was put together from two people's layers, and it doesn't run. A red `!` marks a
request that no handler answers. A request has a *path*, which is where it sits, and an Ask also has
a *name*, which is what it wants. `Provide` goes by the name.
"""

# %%
borrowed = nn.Sequential([linears[1], jnp.tanh, Share(fx.Ask("is_word"))])
layers = [linears[0], Share(fx.Ask("mask")), nn.Residual(borrowed), jnp.tanh, borrowed]
reader = fx.Provide(nn.Sequential(layers), {"mask": mask})

print(fx.wiring(reader))  # each request's path, and its handler's
view = jt.show(reader, x)
view

# %% exercise="provide_mask"

# %% [markdown]
"""
## 3. Random and Seed

An Ask gets the same answer every time. A request for randomness must not. Each call of an
`fx.Random` returns a new key, and its handler, `fx.Seed(body, key)`, derives them all from one.

**Predict:** this model draws twice, and we run it three times. Which numbers will be equal?
"""


# %%
class Dice(nn.Layer):
    rng: fx.Random

    def __call__(self):
        return jnp.stack([jax.random.uniform(self.rng()), jax.random.uniform(self.rng())])


for seed in [0, 0, 1]:
    print(f"Seed {seed}:", fx.Seed(Dice(fx.Random()), jax.random.key(seed))())

# %% [markdown]
"""
Within a call, every draw is new. But the same Seed repeats the same call exactly, because the model
is still a pure function. So a training loop makes a new `Seed`, with a new key, at every step.

The handler does only what you did by hand in lesson 02. It counts the requests, and folds the count
into its key:
"""

# %%
keys = [jax.random.fold_in(jax.random.key(0), count) for count in range(2)]
print("by hand:", jnp.stack([jax.random.uniform(key) for key in keys]))

# %% exercise="NoisyDropout"

# %% [markdown]
"""
## 4. Emit and Collect

Values can travel outward too. Call an `fx.Emit` with an array, and `fx.Collect` returns it beside
the result, in a dict from each request's path to a list of what it sent. No layer in between has to
return anything extra.

**Predict:** we watch the spread of the values after each `tanh`. Does it grow or shrink?
"""


# %%
class Spread(nn.Layer):
    report: fx.Emit

    def __call__(self, x):
        self.report(x.std())
        return x


watched = nn.Sequential([nn.Sequential([jnp.tanh, Spread(fx.Emit())]) for _ in range(4)])
y, log = fx.Collect(watched)(x)
for path, values in log.items():
    print(f"{path}: {values[0]:.2f}")

# %% [markdown]
"""
It shrinks, since `tanh` pulls every value toward zero. This is how `jt.capture` reads a model's
activations later in the course.

## 5. State and Stateful

Some layers have a memory. Arrays and layers never change, so in plain JAX "memory" means taking the
old value in, and handing the new one back:
"""


# %%
def peak_by_hand(peak, x):
    peak = jnp.maximum(peak, abs(x).max())
    return x / peak, peak


peak = jnp.zeros(())
for size in [2.0, 8.0, 4.0]:
    y, peak = peak_by_hand(peak, jnp.array([size]))
    print(f"in {size}, out {y[0]}, peak {peak}")

# %% [markdown]
"""
`fx.State(value)` is the request for that. During a call, the layer reads it with `.get()` and
writes it with `.set(new)`, keeping its shape and dtype. The handler, `fx.Stateful(body)`, returns a
pair: the result, and **a new body** that holds the new state. Outside a call, read it as `.value`.

**Predict:** the first call sees an 8. What does the second call make of a 4?
"""


# %%
class Peak(nn.Layer):
    """Divides by the largest size seen so far."""

    peak: fx.State

    def __call__(self, x):
        self.peak.set(jnp.maximum(self.peak.get(), abs(x).max()))
        return x / self.peak.get()


fresh = Peak(fx.State(jnp.zeros(())))
_, updated = fx.Stateful(fresh)(jnp.array([8.0]))
y, _ = fx.Stateful(fresh)(jnp.array([4.0]))
print(f"out {y[0]}; fresh holds {fresh.peak.value}, and updated holds {updated.peak.value}")

# %% [markdown]
r"""
It gives 1.0, where the plain version gave 0.5. We called `fresh` again, and `fresh` has never seen
anything. The memory of the 8 is in `updated`. Change the second call to use it, and the two agree.

A more useful memory is a **running mean**, as in batch normalisation. Each batch moves it a
fraction $r$ of the way toward that batch's own mean:

$$m_\text{new} = (1 - r)\, m_\text{old} + r\, \operatorname{mean}(\text{batch})$$
"""

# %% exercise="RunningMean"

# %% exercise="feed_batches"

# %% [markdown]
"""
Together they can follow a signal whose level jumps. **Predict:** what does the output do at the
jump, and afterwards?
"""

# %%
if jt.passed("RunningMean", "feed_batches"):
    level = jnp.where(jnp.arange(40) < 20, 2.0, 5.0)
    batches = level[:, None, None] + jax.random.normal(jax.random.key(0), (40, 16, 1))
    outputs, _ = feed_batches(RunningMean(fx.State(jnp.zeros(1)), rate=0.25), batches)

    plt.figure(figsize=(7, 2.6))
    plt.plot(batches.mean(axis=(1, 2)), label="input")
    plt.plot(outputs.mean(axis=(1, 2)), label="output")
    plt.axhline(0, color="grey", linewidth=0.5)
    plt.xlabel("batch")
    plt.ylabel("mean")
    plt.legend()
    plt.show()

# %% [markdown]
"""
It jumps too, then sinks back to zero as the memory catches up.

## 6. One weight in two places

An autoencoder squeezes a vector with a matrix, and often expands it again with the *same* matrix,
transposed. The two uses are **tied**. The obvious way is to put one array in two places.

**Predict:** after one step of gradient descent, do the two places still hold the same matrix?
"""

# %%
weight = jax.random.normal(jax.random.key(2), (4, 2)) / 2


def descend(model, loss):
    return jax.tree.map(lambda leaf, slope: leaf - 0.1 * slope, model, jax.grad(loss)(model))


def copied_loss(pair):
    return jnp.mean((jnp.tanh(x @ pair["down"]) @ pair["up"].T - x) ** 2)


pair = descend({"down": weight, "up": weight}, copied_loss)
print(f"largest difference: {abs(pair['down'] - pair['up']).max():.3f}")

# %% [markdown]
"""
They have drifted apart. A pytree has no notion of "the same object": two places are two leaves, and
each gets its own gradient. To tie a weight, store it **once**, in a `Provide`, and let both layers
ask for it. It is then one leaf, and its gradient is the sum over its uses.
"""


# %%
class Down(nn.Layer):
    weight: fx.Ask

    def __call__(self, x):
        return jnp.tanh(x @ self.weight())


class Up(nn.Layer):
    weight: fx.Ask

    def __call__(self, x):
        return x @ self.weight().T


down, up = Down(fx.Ask("weight")), Up(fx.Ask("weight"))
tied = fx.Provide(nn.Sequential([down, up]), {"weight": weight})
tied = descend(tied, lambda model: jnp.mean((model(x) - x) ** 2))

both_steps = weight + (pair["down"] - weight) + (pair["up"] - weight)
print("leaves:", len(jax.tree.leaves(tied)))
print("it took both steps:", jnp.allclose(tied.values["weight"], both_steps, atol=1e-3))

# %% [markdown]
"""
A handler is a layer, so it can go wherever a layer can, even inside another handler's body.

**Predict:** two handlers here provide the same name. Which of them answers each request?
"""

# %%
inside = fx.Provide(Share(fx.Ask("mask")), {"mask": current_mask})
nested = fx.Provide(nn.Sequential([Share(fx.Ask("mask")), inside]), {"mask": mask})
print(fx.wiring(nested))
jt.show(nested, x)

# %% [markdown]
"""
**The nearest handler wins.** `@Provide` is the one at the root, and `1@Provide` is the one at path
`1`. The inner one **shadows** the outer, as a local variable shadows a global, but only within its
own body. Pick the request `1.mask`, and the explorer hatches the handler that lost.
"""

# %% exercise="nested_ties"

# %% [markdown]
"""
## What you can do now

| a layer needs | its request | the handler | the call returns |
|---|---|---|---|
| a value from above | `fx.Ask(name)` | `fx.Provide(body, {name: value})` | `y` |
| a new key | `fx.Random()` | `fx.Seed(body, key)` | `y` |
| to report a value | `fx.Emit()` | `fx.Collect(body)` | `y, log` |
| a memory | `fx.State(value)` | `fx.Stateful(body)` | `y, new_body` |

- Find an unhandled request with the explorer or `fx.wiring`, and give it a handler.
- Keep a model's memory, by keeping the body that `Stateful` returns.
- Tie a weight by storing it once, and say which of two nested handlers will answer.

To read next: JAX's [Stateful computations](https://docs.jax.dev/en/latest/stateful-computations.html)
does the plumbing by hand. [Penzai](https://arxiv.org/abs/2408.00211) (Johnson, 2024) is a JAX
library that treats models as data in the same spirit.

Next is [16 · Effects under grad, vmap and scan](16-effects-and-transforms.ipynb).
"""

# %%
jt.progress()
