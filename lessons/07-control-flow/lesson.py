# %% [markdown]
"""
# 07 · Control flow

**A simulation takes ten thousand steps, and a solver takes as many as it needs. How do you compile
a loop that is that long, or whose length nobody knows?**

JAX has loops and branches of its own, which go into the recording whole. You will smooth a signal
with `scan`, solve equations with `while_loop`, differentiate through a solver, and run a loop that
looks strictly sequential in parallel.

You need [04 · Gradients](04-gradients.ipynb), tracing from [05 · jit](05-jit.ipynb), and a little
of [06 · vmap](06-vmap.ipynb). Allow 60 minutes.
"""

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

import jaxtutor as jt

jt.explain_errors()

# %% [markdown]
"""
## 1. `scan`: a loop with a memory

A savings account earns 10% a year, and takes a deposit at the end of each. Every balance depends on
the one before, so `vmap` is no help.

**Predict:** a Python `for` does work under `jit`. What does its recording look like?
"""


# %%
def balances_by_loop(deposits):
    balance, history = 0.0, []
    for deposit in deposits:
        balance = 1.1 * balance + deposit
        history.append(balance)
    return jnp.stack(history)


deposits = jnp.array([100.0, 0.0, 0.0, 50.0])
print(balances_by_loop(deposits))
for years in [4, 40, 400]:
    print(
        years, "years:", len(jax.make_jaxpr(balances_by_loop)(jnp.ones(years)).eqns), "operations"
    )

# %% [markdown]
"""
The loop is **unrolled**: Python runs it while tracing, and each turn is recorded separately. That
is fine for four turns. For thousands, compiling can take minutes.

`jax.lax.scan` traces the loop's body once. It means just this:

```python
def scan(body, carry, xs):
    outputs = []
    for x in xs:
        carry, output = body(carry, x)
        outputs.append(output)
    return carry, jnp.stack(outputs)
```

The **carry** is what one turn hands to the next. The **output** is what it adds to the record. They
need not be alike: here we carry the balance, and output each year's interest.

**Predict:** what are the shapes of the two results, and how much interest does the first year earn?
"""


# %%
def one_year(balance, deposit):
    interest = 0.1 * balance
    return balance + interest + deposit, interest


final, interest = jax.lax.scan(one_year, 0.0, deposits)
print("final balance:", final, "  interest:", interest)
jax.make_jaxpr(lambda deposits: jax.lax.scan(one_year, 0.0, deposits))(jnp.ones(400))

# %% [markdown]
"""
You get the last carry, which matches the loop's last balance, and *all* of the outputs. The first
year earns nothing, since the body sees the carry from before its own deposit. And 400 years are now
a single `scan`, with the body written inside it once.

The carry, the inputs and the outputs may each be a pytree. With no inputs, pass `None` and a
`length`. With nothing to record, return `None` as the output. The body may also use any value from
the function around it.

One recording must serve every turn, and that sets one rule. **Predict:** why does this fail?
"""

# %%
try:
    jax.lax.scan(lambda seen, x: (jnp.append(seen, x), None), jnp.zeros(1), deposits)
except TypeError as error:
    print(str(error).splitlines()[0])

# %% [markdown]
r"""
The carry must keep its structure, shape and dtype. Anything that grows belongs in the outputs.

Your turn. An **exponential moving average** smooths a noisy signal by keeping most of its old
value, and mixing in a little of each new one. Optimisers such as Adam do this to gradients.

$$m_t = \text{decay} \cdot m_{t-1} + (1 - \text{decay}) \cdot x_t$$
"""

# %% exercise="scan_average"

# %% [markdown]
"""
**Predict:** what does a decay close to 1 gain, and what does it cost? One `vmap` tries three.
"""

# %%
if jt.passed("scan_average"):
    truth = jnp.where(jnp.arange(400) < 150, 0.0, 2.0)
    signal = truth + 0.5 * jax.random.normal(jax.random.key(0), (400,))
    decays = jnp.array([0.5, 0.9, 0.99])
    smooth = jax.vmap(lambda decay: scan_average(signal, decay, jnp.zeros(())))(decays)

    plt.figure(figsize=(7, 2.8))
    plt.plot(signal, ".", color="lightgray")
    plt.plot(smooth.T, label=[f"decay {decay:.2f}" for decay in decays])
    plt.xlabel("step")
    plt.legend()
    plt.show()

# %% [markdown]
"""
It gains smoothness, and is slow to notice a change.

## 2. `cond`: run only one branch

`jnp.where` computes both of its options. When they are costly, use
`jax.lax.cond(condition, if_true, if_false, x)`, which takes two functions and calls one on `x`.
They must return the same shapes and dtypes. (`jax.lax.switch` picks from a list, by an index.)

**Predict:** Python's `print` shows what is traced, and `jax.debug.print` what is run. Which lines
appear?
"""


# %%
def halve(n):
    print("tracing halve")
    jax.debug.print("running halve on {}", n)
    return n // 2


def triple(n):
    print("tracing triple")
    jax.debug.print("running triple on {}", n)
    return 3 * n + 1


result = jax.jit(lambda n: jax.lax.cond(n % 2 == 0, halve, triple, n))(6)
jax.effects_barrier()  # waits until the printing is done
print("result:", result)

# %% [markdown]
"""
Both are traced, and one is run. But if the condition differs across a `vmap`, the examples can't go
separate ways, so `cond` runs both and selects, just as `where` does. For cheap branches, stay with
`where`.

## 3. `while_loop`: until it is done

Keep halving the even numbers, and tripling the odd ones and adding 1. Every start that anyone has
tried reaches 1, but there is no telling how soon. That calls for `jax.lax.while_loop`, which means:

```python
def while_loop(keep_going, body, state):
    while keep_going(state):
        state = body(state)
    return state
```

The state follows the same rule as a carry, and there are no outputs. To count the steps, put a
counter in the state. **Predict:** which takes longer, 27 or 28? And what about 0?
"""


# %%
@jax.jit
def steps_to_one(start):
    def keep_going(state):
        n, steps = state
        return (n != 1) & (steps < 500)  # not `and`, which would ask a tracer for its value

    def body(state):
        n, steps = state
        return jnp.where(n % 2 == 0, n // 2, 3 * n + 1), steps + 1

    _, steps = jax.lax.while_loop(keep_going, body, (start, 0))
    return steps


for start in [27, 28, 0]:
    print(f"from {start:2}: {steps_to_one(start)} steps")

# %% [markdown]
r"""
Half of 0 is 0, so only the **cap** of 500 ended that loop. Always have one. A compiled loop that
never ends may ignore the notebook's stop button, and leave you to restart the kernel.

A more useful loop of unknown length is **Newton's method**, which finds a **root**, an $x$ at which
$f(x) = 0$. It follows the tangent at the current guess down to zero, and guesses again there:

$$x \leftarrow x - \frac{f(x)}{f'(x)}$$

`jax.grad(f)` is $f'$. Here are three steps toward $\sqrt{2}$, the root of $x^2 - 2$:
"""


# %%
def parabola(x):
    return x**2 - 2


grid = jnp.linspace(1, 4.2, 100)
plt.figure(figsize=(7, 2.8))
plt.plot(grid, parabola(grid), color="black", label="f")
plt.axhline(0, color="gray", linewidth=0.5)
guess = 4.0
for step in range(1, 4):
    better = guess - parabola(guess) / jax.grad(parabola)(guess)
    label = f"step {step}: to {better:.3f}"
    plt.plot([guess, guess, better], [0, parabola(guess), 0], ".--", label=label)
    guess = better
plt.legend()
plt.show()

# %% exercise="newton_root"

# %% [markdown]
"""
## 4. A loop that you can differentiate

A solver inside a model needs a gradient. **Predict:** this loop only halves a number until it is at
most 1. Can `grad` handle it?
"""


# %%
def shrink(x):
    return jax.lax.while_loop(lambda x: x > 1, lambda x: x / 2, x)


print("value:", shrink(5.0))
try:
    jax.grad(shrink)(5.0)
except ValueError as error:
    print(str(error).split(". ")[0])

# %% [markdown]
"""
No. `grad` walks backward through the computation, so it must store values from every turn. With an
unknown number of turns, it can't know how much memory to set aside.

A `scan` has a known length. So always run up to the cap, and let the turns after the finish **do
nothing**. It is the padding and masking of [05 · jit](05-jit.ipynb), applied to time.

**Predict:** 5 needs three halvings, and we run eight turns. What is the gradient?
"""


# %%
def shrink_bounded(x):
    def turn(x, _):
        x = jnp.where(x > 1, x / 2, x)
        return x, x

    return jax.lax.scan(turn, x, None, length=8)


print("turns:   ", shrink_bounded(5.0)[1])
print("gradient:", jax.grad(lambda x: shrink_bounded(x)[0])(5.0))

# %% [markdown]
"""
One eighth: three halvings, and five turns that pass the value on unchanged. The price is that you
always pay for all eight.

When you need no outputs, `jax.lax.fori_loop(0, n, body, state)` is shorter. Its `body(i, state)`
returns the next state. If `n` is a Python integer it becomes a `scan`, and has a gradient.
"""

# %% exercise="bounded_root"

# %% [markdown]
r"""
Your solver now gives a square root, as the root of $x^2 - a$. Nobody has told it that the slope of
$\sqrt{a}$ is $1 / (2\sqrt{a})$. Let's see whether `grad` finds that out, through the loop.
"""

# %%
if jt.passed("bounded_root"):

    def square_root(a):
        return bounded_root(lambda x: x**2 - a, jnp.float32(1), 1e-5, 12)

    a = jnp.array([2.0, 4.0, 25.0])
    roots, slopes = jax.jit(jax.vmap(jax.value_and_grad(square_root)))(a)
    with jnp.printoptions(precision=4):
        print("your roots: ", roots, "  exact:", jnp.sqrt(a))
        print("your slopes:", slopes, "  exact:", 0.5 / jnp.sqrt(a))

# %% [markdown]
"""
## 5. A loop in parallel

A `scan` takes its turns one after another, while an accelerator wants to do thousands of things at
once. Must a running total be so slow? In one round, let every item add the one before it. In the
next, add the item two back, and then four back.

**Predict:** how many rounds do 16 items need?
"""

# %%
totals = [1] * 16
for reach in [1, 2, 4, 8]:
    totals = [total + (totals[i - reach] if i >= reach else 0) for i, total in enumerate(totals)]
    print(f"reach {reach}:", *(f"{total:2}" for total in totals))

# %% [markdown]
r"""
Four, and a million would need twenty. Within a round no sum waits for another. This works because
addition is **associative**: $(p + q) + r = p + (q + r)$, so we may group the items as we please.

`jax.lax.associative_scan(combine, xs)` does the like for any associative function.
`combine(earlier, later)` gets the summaries of two neighbouring stretches, and returns the summary
of both. It is called on whole arrays of them at once, so write it with item-by-item operations.

**Predict:** which of these match an ordinary left-to-right loop?
"""

# %%
xs = jnp.array([3.0, 1.0, 4.0, 1.0, 5.0, 9.0])
for name, combine in {"add": jnp.add, "maximum": jnp.maximum, "subtract": jnp.subtract}.items():
    in_order = [xs[0]]
    for x in xs[1:]:
        in_order.append(combine(in_order[-1], x))
    print(f"{name:9} loop {jnp.stack(in_order)}   parallel {jax.lax.associative_scan(combine, xs)}")

# %% [markdown]
r"""
Subtraction is not associative, and JAX does not check. You just get wrong numbers.

Our savings account, and your moving average, are both **linear recurrences**:

$$h_t = a_t \, h_{t-1} + b_t$$

That does not look associative. The trick is to combine the *steps*, and not the values. A step is a
pair $(a, b)$, which means "multiply by $a$, then add $b$". Two steps in a row are again a step of
that kind. Take $(2, 1)$ and then $(3, 5)$:

$$h \;\mapsto\; 2h + 1 \;\mapsto\; 3\,(2h + 1) + 5 = 6h + 8$$

Together they are the step $(6, 8)$. Doing one thing after another is always associative, though
the order matters: $(3, 5)$ and then $(2, 1)$ make $(6, 11)$.

To scan over pairs, pass a tuple of arrays. Then `earlier` and `later` are tuples too, and so is the
result. Here are a running minimum and a running maximum together:
"""


# %%
def widen(earlier, later):
    (low_1, high_1), (low_2, high_2) = earlier, later
    return jnp.minimum(low_1, low_2), jnp.maximum(high_1, high_2)


print(*jax.lax.associative_scan(widen, (xs, xs)), sep="\n")

# %% exercise="parallel_recurrence"

# %% [markdown]
"""
Your moving average is the case in which every `a` is the decay. Do your two versions agree?
"""

# %%
if jt.passed("scan_average", "parallel_recurrence"):
    signal = jax.random.normal(jax.random.key(0), (400,))
    one_by_one = scan_average(signal, 0.9, jnp.zeros(()))
    in_parallel = jax.jit(parallel_recurrence)(jnp.full(400, 0.9), 0.1 * signal)
    print("they agree:", jnp.allclose(one_by_one, in_parallel, atol=1e-5))

# %% [markdown]
"""
The parallel form does more arithmetic in all, so on a CPU the plain `scan` is often faster. On an
accelerator, this is what lets state-space models such as S5 and Mamba train on long sequences.

## What you can do now

| You need | use | `grad` works |
|---|---|---|
| a few turns | Python's `for`, which is unrolled | yes |
| many turns, of known number | `scan` or `fori_loop` | yes |
| to stop when done | `while_loop`, with a cap | no |
| to stop when done, with a gradient | `scan` up to the cap, with idle turns | yes |
| one of two costly branches | `cond` | yes |
| a long associative recurrence | `associative_scan` | yes |

To debug any of these, call it inside `with jax.disable_jit():`. `scan`, `while_loop` and `cond`
then run as plain Python, where `print` shows real values.

To read next: JAX's guide to [control flow](https://docs.jax.dev/en/latest/control-flow.html), and
[Simplified State Space Layers](https://arxiv.org/abs/2208.04933) (Smith and others, 2023), a model
built on your last exercise. Next comes [08 · einsum](08-einsum.ipynb).
"""

# %%
jt.progress()
