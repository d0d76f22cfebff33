# %% [markdown]
"""
# 05 · jit and tracing

**One line, `@jax.jit`, makes a function faster. So why does it also make `if` fail, `print` fall
silent, and random numbers stop being random?**

All three have one cause, and once you have seen it you can predict what `jit` will do. You will
rewrite code so that it compiles, make it compile only once, and repair two bugs that raise no
error.

You need `jnp.where` from [01 · Arrays](01-arrays.ipynb), keys from
[02 · Random keys](02-random-keys.ipynb), and one step of gradient descent from
[04 · Gradients](04-gradients.ipynb). Allow 55 minutes.
"""

# %%
import time

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxtutor as jt

jt.explain_errors()

# %% [markdown]
"""
## 1. Record once, run many times

Ordinarily JAX runs one operation at a time, and each one reads and writes a whole array.
`jax.jit(f)` returns a version of `f` that is **compiled**: a compiler, XLA, sees all of the
operations together, and can fuse them into one pass over memory.

JAX hands back a result before it has finished computing it, so a fair timing must wait, with
`block_until_ready()`. **Predict:** will every compiled call be faster?
"""


# %%
def soft_gate(x):
    return 0.5 * x * (1 + jnp.tanh(0.8 * (x + 0.04 * x**3)))


big = jnp.linspace(-3, 3, 1_000_000)
soft_gate(big).block_until_ready()  # single operations have a start-up cost of their own

plt.figure(figsize=(7, 2.6))
for name, function in {"plain": soft_gate, "jit": jax.jit(soft_gate)}.items():
    milliseconds = []
    for _ in range(8):
        start = time.perf_counter()
        function(big).block_until_ready()
        milliseconds.append(1000 * (time.perf_counter() - start))
    plt.semilogy(range(1, 9), milliseconds, "o-", label=name)
plt.xlabel("call")
plt.ylabel("milliseconds")
plt.legend()
plt.show()

# %% [markdown]
"""
The first compiled call is slow, because that is when the compiling happens. The rest reap the
reward. Let's spy on that first call. Writing `@jax.jit` above a `def` is short for
`f = jax.jit(f)`.

**Predict:** we call this three times. How often does it print "Python sees", and what does it see?
"""


# %%
@jax.jit
def double(x):
    print("Python sees", x)
    return 2 * x


for value in [1.0, 2.0, 3.0]:
    print("result:", double(value * jnp.ones(3)))

# %% [markdown]
"""
Once, and it sees no numbers. JAX called your function with a **tracer**, a stand-in that has a
shape and a dtype but no values, and recorded each JAX operation that was applied to it. That is
**tracing**. It compiled the recording, and on later calls **your Python did not run at all**.

The recording is called a **jaxpr**, and you can read it. `f32[3]` means three 32-bit floats.
"""

# %%
x = jnp.array([1.0, -2.0, 3.0])
jax.make_jaxpr(soft_gate)(x)

# %% [markdown]
"""
Each line is one operation, and Python's numbers have become constants. The explorer shows the same
recording. Its **Compiled** tab has the jaxpr, and the StableHLO text that XLA is given.
"""

# %%
jt.show(soft_gate, x)

# %% [markdown]
"""
## 2. A tracer can't answer questions

Python's `if` needs a yes or a no, right now. **Predict:** what does a tracer reply?
"""


# %%
def flip_if_negative(x):
    if x.sum() < 0:
        return -x
    return x


print("plain:", flip_if_negative(x))
try:
    jax.jit(flip_if_negative)(x)
except jax.errors.TracerBoolConversionError as error:
    print("jit:  ", str(error).splitlines()[0])

# %% [markdown]
"""
It can't reply, since one recording must serve every input of this shape. The same goes for `and`,
`or`, `min`, `max`, `float(x)`, `range(x)` and NumPy's functions: all of them want real values.

The cure is to put the choice *into* the recording. `jnp.where(condition, a, b)` computes both `a`
and `b`, and picks when the values arrive. `jnp.minimum` and `jnp.maximum` stand in for `min` and
`max`.
"""

# %%
flip = jax.jit(lambda x: jnp.where(x.sum() < 0, -x, x))
print(flip(x), flip(x - 4))

# %% [markdown]
"""
An `if` on a *shape* is fine, since shapes are known while tracing. So is an `if` on an argument
that you mark as **static**. It stays an ordinary Python value, and each new value gets a recording
of its own. **Predict:** how many times is this traced?
"""


# %%
def summarise(x, how):
    print("  tracing for", how)
    return x.sum() if how == "sum" else x.max()


compiled = jax.jit(summarise, static_argnames="how")
for how in ["sum", "max", "sum", "max"]:
    print(how, compiled(x, how))

# %% [markdown]
"""
Twice. That suits a setting with a few values. It is no cure for an `if` on data: a number that
keeps changing would be compiled for again and again, and an array can't be static at all.
"""

# %% exercise="limit_length"

# %% [markdown]
"""
## 3. Shapes can't depend on values

The compiler lays out all of its memory in advance. **Predict:** what shape does `x[x > 0]` have, if
all you know is that `x` is `f32[3]`?
"""

# %%
print("plain:", x[x > 0])
try:
    jax.jit(lambda x: x[x > 0])(x)
except jax.errors.NonConcreteBooleanIndexError as error:
    print("jit:  ", str(error).splitlines()[0])

# %% [markdown]
"""
Anything from `(0,)` to `(3,)`, so JAX refuses. Instead of removing items, keep the shape, and
replace the unwanted ones by something harmless. The array of booleans that says which items count
is a **mask**. Summing a mask counts its `True`s.

**Predict:** the last temperature below comes from a broken sensor. Which line finds the warmest of
the others?
"""

# %%
readings = jnp.array([-7.0, -3.0, 99.0])
keep = jnp.array([True, True, False])
print("replaced by 0:   ", jnp.where(keep, readings, 0).max())
print("replaced by -inf:", jnp.where(keep, readings, -jnp.inf).max())

# %% [markdown]
"""
The second. What is harmless depends on what comes next: minus infinity for a maximum, 0 for a sum,
and for a mean you must think a little further. A language model's loss uses a mask like this to
skip the positions that hold no text.
"""

# %% exercise="mean_of_kept"

# %% [markdown]
"""
## 4. What makes it trace again

JAX keeps each recording, filed under the function and its arguments' shapes, dtypes, tree structure
and static values. Anything new there means another trace, and another slow call. Since Python runs
only while tracing, a list can count the traces for us.

**Predict** which of these five calls are traced.
"""

# %%
traces = []


def total(x):
    traces.append(x.shape)
    return x.sum()


compiled = jax.jit(total)
for name, argument in {
    "three floats": jnp.ones(3),
    "three other floats": jnp.zeros(3),
    "four floats": jnp.ones(4),
    "three integers": jnp.arange(3),
    "three floats again": jnp.ones(3),
}.items():
    traces.clear()
    compiled(argument)
    print(f"{name:20}", "traced" if traces else "reused")

# %% [markdown]
"""
New values are free, and new shapes or dtypes are not. **Predict:** the shape never changes in the
next cell. How many traces?
"""

# %%
traces.clear()
for _ in range(5):
    jax.jit(lambda x: total(x) / 2)(x)
print(len(traces), "traces")

# %% [markdown]
"""
Five. Each time that Python passes a `lambda` or a `def` it makes a new function, which JAX has
never seen. So call `jax.jit` once, outside the loop. If a program of yours is oddly slow, run it
inside `with jax.log_compiles():` to have every compilation reported.

Real data, such as sentences, does come in many lengths. The remedy is to **pad** each one to a
common length, and pass a mask that marks the real items. NumPy is the better tool for this step,
since outside `jit` even `jnp.pad` compiles a little program for each new shape.
"""

# %%
short = np.array([7.0, 8.0, 9.0])
print(np.pad(short, (0, 2)))  # no zeros before, and two after
print(np.arange(5) < len(short))

# %% exercise="score_sequences"

# %% [markdown]
"""
## 5. Only arguments go in, and only results come out

So far JAX has either complained or been slow. The next mistakes give wrong numbers in silence.

**Predict:** we set the learning rate to zero between two calls. Does the second call move `w`?
"""

# %%
RATE = 0.1
LOSSES = []


@jax.jit
def impure_descent(w):
    """One step of gradient descent on the loss sum((w - 3) ** 2)."""
    LOSSES.append(jnp.sum((w - 3) ** 2))
    return w - RATE * 2 * (w - 3)


print("RATE = 0.1:", impure_descent(jnp.zeros(2)))
RATE = 0.0
print("RATE = 0.0:", impure_descent(jnp.zeros(2)))
print("new shape: ", impure_descent(jnp.zeros(3)))

# %% [markdown]
"""
It moves just as far. The global was read once, during tracing, and 0.1 went into the recording as a
constant. Worse, the new shape forced a new trace, which read the new value: the function now has
two learning rates. In a notebook this strikes whenever you change a setting in one cell and call a
function that was compiled in another. The same goes for a model's parameters, or an attribute of
`self`.

**Predict:** after those three calls, what is in `LOSSES`?
"""

# %%
print(LOSSES)
try:
    LOSSES[0] + 1
except jax.errors.UnexpectedTracerError as error:
    print(str(error).split(". ")[0])

# %% [markdown]
"""
Two items, one for each trace, and neither is a number. They are **leaked tracers**, and the error
comes only later, in whatever innocent line touches one. `with jax.checking_leaks():` raises it at
the guilty call instead.

`jit` is safe for **pure** functions: the result depends on the arguments alone, and returning it is
all that the function does. To look at a value in passing, use `jax.debug.print`, which is recorded
like any other operation, and so runs on every call:
"""


# %%
@jax.jit
def halve(x):
    jax.debug.print("halving {}", x)
    return x / 2


halve(halve(8.0))
jax.effects_barrier()  # waits until the printing is done

# %% exercise="pure_descent"

# %% [markdown]
"""
## 6. Randomness is an input too

NumPy's random generator is a global in disguise: each draw reads a hidden state, and changes it.

**Predict:** both walkers below take 200 random steps. What do their paths look like?
"""


# %%
def stumble(position):
    return position + np.random.normal(size=2)


np.random.seed(0)
_, axes = plt.subplots(1, 2, figsize=(7, 3), layout="constrained")
for ax, (name, step) in zip(axes, [("plain", stumble), ("jit", jax.jit(stumble))], strict=True):
    path = [jnp.zeros(2)]
    for _ in range(200):
        path.append(step(path[-1]))
    ax.plot(*np.array(path).T, ".-", markersize=3, linewidth=0.7)
    ax.set_title(name)
plt.show()

# %% [markdown]
"""
The compiled walker marches in a straight line. `np.random.normal` never touched a tracer, so
nothing objected. It ran once, and its two numbers became constants. Dropout written this way drops
the same units at every step, and the loss still falls, so you may never notice.

This is why JAX has keys. A key is an array, so it can be an argument, and a draw from it is an
operation that gets recorded. A key that is *made* inside the function from a fixed seed is no help,
since every call makes the same one.
"""

# %% exercise="add_jitter"

# %% [markdown]
"""
Now put your two pure functions into one compiled step. The loop changes the learning rate and the
noise at every call, and hands over a fresh key. **Predict:** how many traces?
"""

# %%
if jt.passed("pure_descent", "add_jitter"):
    traces.clear()

    @jax.jit
    def noisy_descent(key, w, rate):
        traces.append(w.shape)
        return pure_descent(add_jitter(key, w, 2 * rate), rate)

    w, history = jnp.zeros(2), []
    for count, key in enumerate(jax.random.split(jax.random.key(0), 150)):
        w, loss = noisy_descent(key, w, 0.2 * 0.98**count)
        history.append(loss)  # outside jit, so these are real numbers

    plt.figure(figsize=(7, 2.6))
    plt.semilogy(history)
    plt.title(f"150 calls, {len(traces)} trace")
    plt.xlabel("step")
    plt.ylabel("loss")
    plt.show()

# %% [markdown]
"""
One. Every training loop in this course has that form: a pure, compiled step, inside a plain Python
loop that holds the state and keeps the records.

## What you can do now

For any line in a compiled function, ask: does this happen while tracing, or while running?

| You see | because | so |
|---|---|---|
| an error at `if` | a tracer has no value | use `jnp.where`, or make a setting static |
| an error at `x[mask]` | shapes are fixed while tracing | keep the shape, and mask |
| every call is slow | a new shape, or a new function | pad, and call `jit` once |
| a changed global is ignored | it became a constant | pass it as an argument |
| a tracer in your list | the `append` ran while tracing | return the value |
| the same "random" numbers | `np.random` ran while tracing | pass a key |

When in doubt, call the function inside `with jax.disable_jit():`. If its results change by more
than rounding, suspect that it is not pure.

To read next: JAX's guide to
[just-in-time compilation](https://docs.jax.dev/en/latest/jit-compilation.html), and its
[list of errors](https://docs.jax.dev/en/latest/errors.html), each with its cure. Tracing also lets
JAX rewrite a function to work on a whole batch, in [06 · vmap](06-vmap.ipynb).
"""

# %%
jt.progress()
