# %% [markdown]
"""
# 02 · Random keys

**Ask JAX for a random number twice, and you get the same number twice. Why would anyone design it
that way?**

A language model needs chance three times: to choose its first weights, to drop activations while it
trains, and to pick each word that it writes. You will build all three, and learn to spot the one
mistake that spoils them without any error.

You need shapes, broadcasting, `jnp.where` and softmax from [01 · Arrays](01-arrays.ipynb).
Allow 45 minutes.
"""

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxtutor as jt

jt.explain_errors()

# %% [markdown]
"""
## 1. Chance is an argument

NumPy's generator has a hidden state, and every draw moves it on. Below, both runs use the same
seed, but the second also draws an example to look at.

**Predict:** do the two runs get the same weights?
"""

# %%
for look_first in [False, True]:
    np.random.seed(0)
    if look_first:
        example = np.random.normal()
    print("weights:", np.random.normal(size=3))

# %% [markdown]
"""
No. What you draw depends on every draw before it, anywhere in the program. JAX wants to reorder
your work and spread it over many devices, so "before" can't be allowed to matter.

So JAX has no hidden state. You make a **key** from a seed, and hand it to each random function,
along with the shape that you want. **Predict:** how will these two lines differ?
"""

# %%
key = jax.random.key(0)
print(jax.random.normal(key, (3,)))
print(jax.random.normal(key, (3,)))

# %% [markdown]
"""
They don't. `normal` is an ordinary function, like `sin`: the same input gives the same output, and
the key is not changed by being used. Any result can be had again from its key alone.

For new numbers you need new keys. `jax.random.split` turns one key into two, or into as many as
you ask for, and their draws are independent of each other.
"""

# %%
for child in jax.random.split(key, 3):
    print(jax.random.normal(child, (3,)))

# %% [markdown]
"""
Using a key twice is called **key reuse**. It is easy to see when two results are equal, but they
need not be. Each picture below plots one draw against another, and independent draws make a
shapeless cloud. `uniform` gives numbers from 0 to 1.

**Predict:** the middle picture uses one key for two *different* functions. Is that a cloud?
"""

# %%
left, right = jax.random.split(key)
pairs = {
    "one key, normal twice": (jax.random.normal(key, (500,)), jax.random.normal(key, (500,))),
    "one key, normal and uniform": (
        jax.random.normal(key, (500,)),
        jax.random.uniform(key, (500,)),
    ),
    "a key each": (jax.random.normal(left, (500,)), jax.random.uniform(right, (500,))),
}
_, axes = plt.subplots(1, 3, figsize=(9, 2.8), layout="constrained")
for ax, (title, (first, second)) in zip(axes, pairs.items(), strict=True):
    ax.scatter(first, second, s=5)
    ax.set(title=title, xlabel="first draw", ylabel="second draw")
plt.show()

# %% [markdown]
"""
It is a curve: know one draw, and you know the other. Both functions start from the same random
bits, and only bend them differently. Printed, either would look perfectly random. Hence the rule:

> **Use a key once.** Either draw from it or split it, and then never touch it again.

A function that is given a key owns it, and splits it if it needs several. A loop splits at every
turn, keeping one half for the future. Or it calls `fold_in`, which makes a new key from a key and a
number. That is the exception to the rule: you may fold many *different* numbers into one key.
"""

# %%
key = jax.random.key(1)
for step in range(3):
    key, subkey = jax.random.split(key)  # the old key is overwritten, so it can't be reused
    print(f"split,   step {step}: {jax.random.normal(subkey):6.3f}")

base = jax.random.key(2)
for step in range(3):
    print(f"fold_in, step {step}: {jax.random.normal(jax.random.fold_in(base, step)):6.3f}")

# %% [markdown]
"""
If you suspect reuse, JAX can watch for it. Older code makes its keys with `jax.random.PRNGKey`,
which gives a plain array of two integers. **Predict:** is reuse caught for both kinds of key?
"""

# %%
for make_key in [jax.random.key, jax.random.PRNGKey]:
    try:
        with jax.debug_key_reuse(True):
            key = make_key(0)
            jax.random.normal(key, (3,))
            jax.random.uniform(key, (3,))
        print(f"{make_key.__name__}: no complaint")
    except jax.errors.KeyReuseError as error:
        print(f"{make_key.__name__}: KeyReuseError: {str(error).splitlines()[0]}")

# %% [markdown]
"""
Only for `jax.random.key`, so that is the one to use. (The "jit-compiled function" in the message is
`uniform` itself.)

The checks in this lesson don't ask for particular numbers. They take many draws and measure them,
so any sound use of keys passes.
"""

# %% exercise="two_draws"

# %% [markdown]
"""
## 2. The first weights

A **layer** multiplies its input by a matrix of **weights**: `x @ w`. If `w` has the shape
`(fan_in, fan_out)`, it turns `fan_in` numbers into `fan_out` numbers. Weights start out random, so
that the outputs differ from each other and can learn different things. But how large should they
be?

We measure size by the **standard deviation**, or std: the typical distance from the mean. Its
square is the **variance**. `normal` has mean 0 and std 1, and multiplying a draw by `s` makes its
std `s`.

**Predict:** we send numbers of std 1 through 12 layers of width 256. With weights of std 1, how
large is what comes out?
"""


# %%
def sizes_by_layer(make_weights):
    """The std of a signal after each of 12 layers. `make_weights` turns a key into a matrix."""
    input_key, *layer_keys = jax.random.split(jax.random.key(0), 13)
    x = jax.random.normal(input_key, (256, 256))  # 256 examples, one in each row
    sizes = [x.std()]
    for layer_key in layer_keys:
        x = x @ make_weights(layer_key)
        sizes.append(x.std())
    return sizes


plt.figure(figsize=(7, 3))
for std in [1, 0.2, 0.0625, 0.01]:
    sizes = sizes_by_layer(lambda key, std=std: std * jax.random.normal(key, (256, 256)))
    plt.semilogy(sizes, marker=".", label=f"weights of std {std}")
plt.xlabel("layer")
plt.ylabel("std of the signal")
plt.legend()
plt.show()

# %% [markdown]
r"""
More than $10^{14}$. With std 0.01 the signal all but vanishes, and only 0.0625 holds it steady.

Each output is a sum of `fan_in` independent terms $x_i w_i$, and the variances of independent terms
add up. So

$$\operatorname{Var}(\text{output}) =
\text{fan\_in} \cdot \operatorname{Var}(w) \cdot \operatorname{Var}(x)$$

The signal keeps its size when $\text{fan\_in} \cdot \operatorname{Var}(w) = 1$. Check that against
the flat line before you go on: there `fan_in` is 256, and the *std* is 0.0625.
"""

# %% exercise="scaled_weights"

# %% [markdown]
"""
This is LeCun's initialisation, and JAX has a version of it. Once your answer passes, this cell
shows that both keep the signal near 1, through all 12 layers.
"""

# %%
if jt.passed("scaled_weights"):
    lecun = jax.nn.initializers.lecun_normal()
    print(f"yours: {sizes_by_layer(lambda key: scaled_weights(key, 256, 256))[-1]:.2f}")
    print(f"JAX's: {sizes_by_layer(lambda key: lecun(key, (256, 256)))[-1]:.2f}")

# %% [markdown]
"""
## 3. Dropout

A model can learn its training data by heart. **Dropout** makes that harder. At each training step
it sets a random share of a layer's outputs, its **activations**, to zero, so that the model can't
lean on any one of them. That share is the **rate**.

The tool is a biased coin. `jax.random.bernoulli(key, p, shape)` gives booleans, each of which is
True with probability `p`. Leave out the shape, and you get a single toss.
"""

# %%
key = jax.random.key(3)
_, axes = plt.subplots(1, 3, figsize=(9, 2), layout="constrained")
for ax, p, subkey in zip(axes, [0.1, 0.5, 0.9], jax.random.split(key, 3), strict=True):
    ax.imshow(jax.random.bernoulli(subkey, p, (12, 24)), cmap="Blues", vmin=0, vmax=1)
    ax.set(title=f"p = {p} (True is dark)", xticks=[], yticks=[])
plt.show()

# %% [markdown]
"""
In **evaluation**, when we test or use the model, we want its best answer, so nothing is dropped.
That leaves a catch. Suppose that the next layer adds up 1,000 activations, each of them 1.

**Predict:** what does it see in training, with a rate of 0.2? And in evaluation?
"""

# %%
activations = jnp.ones(1000)
for step, subkey in enumerate(jax.random.split(jax.random.key(4), 3)):
    survives = jax.random.bernoulli(subkey, 0.8, activations.shape)
    print(f"training step {step}: {(activations * survives).sum():.0f}")
print(f"evaluation:      {activations.sum():.0f}")

# %% [markdown]
r"""
About 800, and then 1,000. The model would be tested on larger numbers than it ever trained on. So
in training, dropout also multiplies the survivors by a factor $c$, chosen to keep each activation's
average as it was:

$$\underbrace{\text{rate} \cdot 0}_{\text{dropped}} +
\underbrace{(1 - \text{rate}) \cdot c\,x}_{\text{kept}} = x$$

Solve that for $c$, and you have all that you need.
"""

# %% exercise="drop_activations"

# %% [markdown]
"""
Key reuse has a second form, which no check of this function can see: the *caller* passes the same
key at every step. **Predict:** what does dropout do then?
"""

# %%
if jt.passed("drop_activations"):
    key = jax.random.key(5)
    schedules = {
        "the same key at every step": [key] * 20,
        "a new key at every step": jax.random.split(jax.random.key(6), 20),
    }
    _, axes = plt.subplots(1, 2, figsize=(9, 2.6), layout="constrained")
    for ax, (title, keys) in zip(axes, schedules.items(), strict=True):
        steps = [drop_activations(step_key, jnp.ones(40), 0.3, True) for step_key in keys]
        ax.imshow(jnp.stack(steps), cmap="Blues", vmin=0)
        ax.set(title=title, xlabel="activation (white is dropped)", ylabel="step", yticks=[0, 19])
    plt.show()

# %% [markdown]
"""
It drops the same activations every time, in white stripes. You are then training a smaller model
with no dropout at all, and in evaluation the parts that never learned anything join in.

## 4. Choosing a word

A language model gives a logit to each word that might come next, and softmax turns those into
probabilities. Always taking the likeliest word makes dull text that soon repeats itself. We want to
**sample**: to pick each word as often as its probability says.

Here is a tempting way: add noise to every logit, and see which is then the largest. `jnp.argmax`
gives the index of the largest item along an axis, and `jnp.bincount` counts how often each index
occurs.
"""

# %%
table = jnp.array([[0.1, 2.0, 0.3], [5.0, 1.0, 4.0], [0.0, 0.7, 0.2]])
winners = jnp.argmax(table, axis=-1)
print("largest in each row:", winners, " wins for each column:", jnp.bincount(winners, length=3))

# %% [markdown]
"""
The favourite will win most often, and the others sometimes. But will they win in just the right
proportions? Let's try three kinds of noise, 20,000 times each. The third is new, and lopsided.

**Predict:** does the familiar normal noise match the softmax?
"""

# %%
words = ["mat", "sofa", "roof", "floor", "moon"]
logits = jnp.array([2.0, 1.0, 0.0, 0.0, -1.0])
kinds = [jax.random.uniform, jax.random.normal, jax.random.gumbel]

_, axes = plt.subplots(2, 3, figsize=(9, 4.4), sharey="row", layout="constrained")
for column, subkey in enumerate(jax.random.split(jax.random.key(7), 3)):
    noise = kinds[column](subkey, (20_000, 5))
    shares = jnp.bincount(jnp.argmax(logits + noise, axis=-1), length=5) / 20_000
    axes[0, column].hist(noise[:, 0], bins=60, range=(-4, 6), density=True, color="tab:gray")
    axes[0, column].set_title(f"{kinds[column].__name__} noise")
    axes[1, column].bar(words, shares, label="share of wins")
    axes[1, column].plot(words, jax.nn.softmax(logits), "k_", markersize=28, label="softmax")
axes[1, 2].legend()
plt.show()

# %% [markdown]
r"""
Not quite: the favourite wins too often, and "moon" too seldom. Uniform noise is too narrow to let
any other word win. **Gumbel** noise, with its long tail to the right, matches exactly. This is the
**Gumbel-max trick**. If each $g_i$ is an independent Gumbel draw, then

$$P\big(\text{logit}_i + g_i \text{ is the largest}\big) = \operatorname{softmax}(\text{logits})_i$$

It works on the logits as they are, with no `exp` that could overflow. A logit of minus infinity
never wins, which is a handy way to forbid a word.
"""

# %% exercise="gumbel_sample"

# %% [markdown]
"""
`jax.random.categorical` is JAX's own sampler, and it uses the same trick. Here are both, with a key
each:
"""

# %%
if jt.passed("gumbel_sample"):
    many = jnp.tile(logits, (20_000, 1))
    your_key, their_key = jax.random.split(jax.random.key(8))
    rows = {
        "yours": jnp.bincount(gumbel_sample(your_key, many), length=5) / 20_000,
        "JAX's": jnp.bincount(jax.random.categorical(their_key, many), length=5) / 20_000,
        "softmax": jax.nn.softmax(logits),
    }
    print(" " * 8, *(f"{word:>6}" for word in words))
    for name, shares in rows.items():
        print(f"{name:8}", *(f"{share:6.2f}" for share in shares))

# %% [markdown]
"""
## What you can do now

| When you | remember |
|---|---|
| start a program | make one key, with `jax.random.key(seed)` |
| need several draws | split first, and use each key once |
| loop | split at every turn, or `fold_in` the step |
| suspect reuse | `with jax.debug_key_reuse(True):` |
| make weights | their *variance* is `1 / fan_in` |
| drop activations | scale up the survivors, and do nothing in evaluation |
| sample from logits | add Gumbel noise to each, and take the `argmax` |

To read next: JAX's guide to
[pseudorandom numbers](https://docs.jax.dev/en/latest/random-numbers.html), and
[Dropout](https://jmlr.org/papers/v15/srivastava14a.html) (Srivastava and others, 2014).

A model has many arrays of weights. [03 · Pytrees](03-pytrees.ipynb) shows how to handle them as
one.
"""

# %%
jt.progress()
