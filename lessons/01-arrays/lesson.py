# %% [markdown]
"""
# 01 · Arrays

**JAX looks just like NumPy. So why does ordinary code give wrong numbers without a word of
complaint?**

Everything in a model is an array. This lesson shows five places where arrays surprise people, and
four of them raise no error at all. By the end you will be able to spot each one, and will have
written four pieces of a real transformer: a cache update, a loss, a softmax and a lookup.

You need Python and a little NumPy. [00 · Tour](00-tour.ipynb) shows how exercises, hints and
solutions work. Allow 35 minutes.

Write your answers with `jnp` alone. Each check also compiles your function, as training would, and
JAX can compile only its own operations.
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
## Shapes and axes

An array is a grid of numbers of one type, its **dtype**. Its **shape** gives the size of each
**axis**. `jax.numpy`, always imported as `jnp`, has nearly all of NumPy's functions.
"""

# %%
x = jnp.arange(12.0).reshape(3, 4)
print(x)
print("shape:", x.shape, " dtype:", x.dtype)
print("row 1:", x[1], " column 1:", x[:, 1])

# %% [markdown]
"""
Functions such as `sum`, `mean` and `max` **reduce**: the axis that you name is the one that
disappears. `axis=-1` is the last axis, however many there are. With no axis, they all disappear.

**Predict** the three shapes before you run this.
"""

# %%
print(x.sum(axis=0).shape)
print(x.sum(axis=-1).shape)
print(x.sum(axis=-1, keepdims=True).shape)

# %% [markdown]
"""
`keepdims=True` leaves the reduced axis in place, with size 1. You will soon see why that helps.

## 1. An array never changes

In NumPy you would write `x[0, 0] = 99`. In JAX:
"""

# %%
try:
    x[0, 0] = 99
except TypeError as error:
    print(str(error).splitlines()[0])

# %% [markdown]
"""
JAX differentiates and compiles your functions, and can do so safely because a value, once made,
stays as it is. So you describe an update, and get a **new** array back. `.at[...]` takes an index
or a slice, and offers `.set`, `.add`, `.multiply` and more.

**Predict:** what does `x` hold after this cell?
"""

# %%
y = x.at[:, 0].add(100)
print(y, x, sep="\n\n")

# %% [markdown]
"""
`x` is untouched. This sounds wasteful, but in compiled code JAX updates in place whenever nothing
needs the old array. A transformer that is writing text does this for every token, to add a row to
its memory.
"""

# %% exercise="set_row"

# %% [markdown]
"""
## 2. Broadcasting stretches more than you meant

When two shapes differ, JAX **broadcasts**. It lines the shapes up from the right, and stretches any
axis that is missing or has size 1:

| left | right | result |
|---|---|---|
| `(3, 4)` | `(4,)` | `(3, 4)`: the same four numbers meet each row |
| `(3, 4)` | `(3, 1)` | `(3, 4)`: one number for each row |
| `(3, 4)` | `(3,)` | an error: 4 meets 3 |

The second line is what `keepdims` is for. Here each row loses its own mean:
"""

# %%
x - x.mean(axis=-1, keepdims=True)

# %% [markdown]
"""
A model with one output often returns a column, of shape `(n, 1)`, while its targets are a flat
`(n,)`. Below, every prediction is perfect.

**Predict:** what is `predictions - targets`?
"""

# %%
targets = jnp.array([1.0, 2.0, 3.0, 4.0])
predictions = jnp.array([[1.0], [2.0], [3.0], [4.0]])
predictions - targets

# %% [markdown]
"""
You wanted four zeros. You got every prediction minus *every* target, because `(4, 1)` and `(4,)`
both stretch to `(4, 4)`. Average that into a loss and the evidence is gone. The model still trains,
and learns to predict the mean of the targets whatever its input.

The cure is to make the shapes agree yourself. `a[:, 0]` drops an axis, and `a[:, None]` adds one.
"""

# %%
print(predictions[:, 0].shape, targets[:, None].shape)

# %% exercise="mean_squared_error"

# %% [markdown]
r"""
## 3. Floats run out

A model scores its options with any real numbers, called **logits**. **Softmax** turns them into
probabilities: `exp` makes each one positive, and dividing by the total makes them sum to 1.

$$\operatorname{softmax}(x)_i = \frac{e^{x_i}}{\sum_j e^{x_j}}$$

Adding the same number $c$ to every logit should change nothing, because $e^{x_i + c} = e^c e^{x_i}$
and the $e^c$ cancels. **Predict:** will the three lines below agree?
"""

# %%
logits = jnp.array([1.0, 2.0, 3.0])
for c in [0, 100, -200]:
    weights = jnp.exp(logits + c)
    print(f"c = {c:4}:  exp {weights}  softmax {weights / weights.sum()}")

# %% [markdown]
"""
The largest float32 is about 3.4e38. Beyond it `exp` gives `inf`, and far below zero it gives
exactly 0. Both `inf / inf` and `0 / 0` are `nan`, "not a number", which spreads to everything that
it touches. Here is how narrow the safe range is:
"""

# %%
shifts = jnp.arange(-150.0, 150.0)
weights = jnp.exp(logits + shifts[:, None])  # (3,) and (300, 1) broadcast to (300, 3)
chance = weights[:, 2] / weights.sum(axis=-1)

plt.figure(figsize=(7, 2.4))
plt.plot(shifts, chance, linewidth=3, label="probability of the third option")
plt.fill_between(shifts, 1, where=jnp.isnan(chance), color="tab:red", alpha=0.2, label="nan")
plt.xlabel("c, added to every logit")
plt.legend(loc="lower center")
plt.show()

# %% [markdown]
"""
The spike at its left edge is worse: a wrong number, with no `nan` to warn you. This is no rare
corner: GPT-2's logits are often below -100. But the fact that broke our code also mends it. We may
add any `c` that we like, so we can choose one that moves the logits to safety. If the largest logit
is 0, nothing can overflow, and the total is at least 1.
"""

# %% exercise="softmax"

# %% [markdown]
"""
JAX has this one built in, as `jax.nn.softmax`. Here are both, on logits that broke our first try:
"""

# %%
print("JAX's:", jax.nn.softmax(logits + 100))
if jt.passed("softmax"):
    print("yours:", softmax(logits + 100))

# %% [markdown]
"""
## 4. No index is out of range

Index an array with an array of integers, and you get one item for each. That is how a transformer
finds the vector for each of its tokens.
"""

# %%
table = jnp.array([10.0, 20.0, 30.0, 40.0])
table[jnp.array([[2, 0], [3, 3]])]

# %% [markdown]
"""
**Predict:** the table has four items. What happens here?
"""

# %%
table[jnp.array([4, 1000, -2])]

# %% [markdown]
"""
No `IndexError`. Code on an accelerator can't stop to raise one, so JAX **clamps** an index that is
too large to the last item. A negative index counts from the end, as in Python. So a bad token id,
or a -1 that you meant as "missing", quietly reads a real row.

To be safe, say what you want for such ids. Comparisons give arrays of booleans, `&` and `|` combine
them, and `jnp.where(condition, a, b)` picks from `a` or `b`, item by item. Python's `if`, `and` and
`or` can't do that. Keep the brackets, since `|` binds more tightly than `<`.
"""

# %%
jnp.where((table < 15) | (table > 35), 0.0, table)

# %% exercise="lookup"

# %% [markdown]
"""
## 5. The dtype is not always the one you asked for

NumPy's floats have 64 bits. JAX's have 32, since that is what accelerators are fast at, and those
hold about seven digits. Below are two clock readings, in seconds, taken half a minute apart.

**Predict:** what does each library say is the time between them?
"""

# %%
times = np.array([1_700_000_000.0, 1_700_000_030.0])
for array in [times, jnp.array(times), jnp.array(times, dtype="float64")]:
    print(array.dtype, array[1] - array[0])

# %% [markdown]
"""
JAX rounded both readings to the same float32, without a word. Even when you ask for float64 by
name, you get a warning and float32. So subtract a large offset while your data is still in NumPy.
If you really need 64 bits, run `jax.config.update("jax_enable_x64", True)` before you make any
array. Leave it off in this course.

An update keeps an array's dtype, too. **Predict:** what is the first item of each result?
"""

# %%
counts = jnp.array([0, 0, 0])
print(counts.dtype, counts.at[0].set(1.7))
print("float32", counts.astype(float).at[0].set(1.7))

# %% [markdown]
"""
With no decimal point in it, `counts` is an array of integers, so 1.7 was cut down to 1. JAX warns,
and carries on. Write `0.0`, or convert with `.astype(float)`. When a number looks wrong, print the
`.dtype` as well as the `.shape`. `jt.show` gives both, with a picture of the values, and flags any
`nan`. Here it is on the curve from part 3, and on our integers. Click a row to see inside it.
"""

# %%
jt.show({"chance": chance, "counts": counts})

# %% [markdown]
"""
## What you can do now

| When you | remember |
|---|---|
| update an array | `.at[...]` returns a new one, so keep the result |
| combine two shapes | `(n, 1)` with `(n,)` makes `(n, n)` |
| reduce, then combine | `axis=-1, keepdims=True` |
| call `exp` | first move the largest value to 0 |
| index with data | JAX clamps and wraps, and never raises |
| bring in data, or update it | floats become float32, and an integer array stays one |

One habit catches most of these: test with axes that all have different sizes, and with extreme
values. The checks in this lesson did just that.

To read next: JAX's own list of
[sharp bits](https://docs.jax.dev/en/latest/notebooks/Common_Gotchas_in_JAX.html), and NumPy's
[rules of broadcasting](https://numpy.org/doc/stable/user/basics.broadcasting.html). Your softmax
goes to work in [18 · Attention](18-attention.ipynb).

Next is [02 · Random keys](02-random-keys.ipynb), where you fill arrays with random numbers.
"""

# %%
jt.progress()
