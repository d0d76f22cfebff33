# %% [markdown]
"""
# 11 · Nested forward and reverse mode

**The loss falls smoothly at one learning rate, and spikes at a slightly larger one. The Hessian
knows where that limit is, but it has billions of entries. How do you use it without building it?**

You differentiate a derivative. To see why that is safe, and what it costs, you will write forward
and reverse mode for plain Python numbers, and make them nest in any order. Then you will nest
JAX's own, and predict the learning rate at which a network's training breaks.

You need [03 · Pytrees](03-pytrees.ipynb), [04 · Gradients](04-gradients.ipynb),
[06 · vmap](06-vmap.ipynb), the loops of [07 · Control flow](07-control-flow.ipynb), and the product
of a matrix with a vector. Allow 60 minutes, and 15 more for the optional part of section 4.
"""

# %%
import itertools
import math  # noqa: F401
import operator  # noqa: F401

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse.linalg
from jax.flatten_util import ravel_pytree

import jaxtutor as jt

# We count operations. On a GPU, XLA's count may leave out matrix products, so we stay on the CPU.
jax.config.update("jax_platforms", "cpu")
jt.explain_errors()

# %% [markdown]
r"""
## 1. Carry the nudge along

A finite difference nudges the input by a small $h$, and suffers from rounding. So nudge it by a
symbol instead: an $\varepsilon$ so small that $\varepsilon^2 = 0$. A **dual number**
$a + \dot a\,\varepsilon$ has a value $a$ and a **tangent** $\dot a$. Multiply two of them:

$$(a + \dot a\,\varepsilon)(b + \dot b\,\varepsilon) = ab + (\dot a b + a \dot b)\,\varepsilon$$

The product rule has appeared by itself. Every smooth function behaves so:
$f(a + \dot a\,\varepsilon) = f(a) + f'(a)\,\dot a\,\varepsilon$. Give the input a tangent of 1, run
the program, and the output's tangent is the derivative. That is **forward mode**, and in JAX it is
`jax.jvp`. It takes a tuple of arguments and a tuple of their tangents.

**Predict:** the slope of $x^3$ at 2 is 12. What comes out if the input's tangent is 10?
"""

# %%
for tangent in [1.0, 10.0]:
    value, change = jax.jvp(lambda x: x * x * x, (2.0,), (tangent,))
    print(f"2 + {tangent:g}ε  ->  {value:g} + {change:g}ε")

# %% [markdown]
"""
Ten times as much. The output's tangent is always linear in the input's, however large that is.
Python lets a class define its own `+` and `*`, and that is enough to build this.
"""

# %% exercise="Dual"

# %% [markdown]
"""
Your class knows four operations, and nothing of loops. Here it differentiates a loop that finds a
square root by repeated averaging. JAX gets the very same function.
"""


# %%
def root_by_averaging(a):
    guess = a
    for _ in range(6):
        guess = 0.5 * (guess + a / guess)
    return guess


theirs = jax.jvp(root_by_averaging, (2.0,), (1.0,))
print("JAX:   {:.6f} with slope {:.6f}".format(*theirs))
if jt.passed("Dual"):
    yours = dual_parts(root_by_averaging(Dual(2.0, 1.0)))
    print("yours: {:.6f} with slope {:.6f}".format(*yours))
    np.testing.assert_allclose(yours, theirs, rtol=1e-5)

# %% [markdown]
r"""
## 2. Whose nudge is it?

A loss may have a derivative inside it: a penalty on a slope, a force from an energy, a step of
training. Here is a very small example, at $x = y = 1$:

$$\frac{d}{dx}\left(x \cdot \frac{d}{dy}(x + y)\right)$$

The inner derivative is 1, whatever $x$ is. So the bracket is $x$, and the answer is 1.
**Predict:** what do your dual numbers say?
"""


# %%
def puzzle(derivative):
    return derivative(lambda x: x * derivative(lambda y: x + y, 1.0), 1.0)


print("JAX:  ", puzzle(lambda f, x: jax.jvp(f, (x,), (1.0,))[1]))
if jt.passed("Dual"):
    print("yours:", puzzle(lambda f, x: f(Dual(x, 1.0)).tangent))

# %% [markdown]
r"""
They say 2, with no error. The outer call made $x = 1 + \varepsilon$, and the inner one made
$y = 1 + \varepsilon$. So $x + y = 2 + 2\varepsilon$, and the inner call took both nudges for its
own. This is **perturbation confusion**.

The cure is a different $\varepsilon$ for each call. Then $x + y = 2 + \varepsilon_1 +
\varepsilon_2$, and the inner call reads only what multiplies $\varepsilon_2$. In code, each call
draws a **tag**, and numbers wrap one another, with the newest call on the outside:

```python
x = Forward(1.0, 1.0, tag=1)
y = Forward(1.0, 1.0, tag=2)
x + y  # Forward(value=Forward(2.0, 1.0, tag=1), tangent=1.0, tag=2)
```

To call 2, all of `x` is a constant. JAX's tracers are such wrappers, and they nest in the same way.

The next exercise has the same design as JAX. Every operation goes through one function, `apply`,
which lets the newest call take charge. The calculus is in one table, `slopes`, which reverse mode
will use too.
"""

# %% exercise="Forward"

# %%
if jt.passed("Forward"):
    print("the puzzle:", puzzle(Forward.derivative))

# %% [markdown]
r"""
## 3. Backwards

Forward mode follows one nudge. A gradient needs a nudge for each input, so a million parameters
would take a million runs. **Reverse mode** asks the opposite question of each number in the
program: if this moved, how much would the *result* move? The answer is the number's **cotangent**.

It runs the program once, and records each operation on a **tape**. The result's cotangent is 1.
Then it walks back, and each number passes its cotangent to its parents, times the slope between
them. Here is the tape of $xy + x$, at $x = 2$ and $y = 3$:

| number | value | parents, with slopes |
|---|---|---|
| $x$ | 2 | |
| $y$ | 3 | |
| $p = xy$ | 6 | $x$ with 3, and $y$ with 2 |
| $r = p + x$ | 8 | $p$ with 1, and $x$ with 1 |

In JAX, `jax.vjp` does the recording. It returns the value, and a function that does the walk and
gives a tuple, with a cotangent for each argument. **Predict:** what reaches $x$?
"""

# %%
value, pull_back = jax.vjp(lambda x, y: x * y + x, 2.0, 3.0)
print("value {}, and the cotangents of x and y are {} and {}".format(value, *pull_back(1.0)))

# %% [markdown]
"""
It gets 1 straight from $r$, and 3 by way of $p$. `jax.grad` is just this: `vjp`, and then a
pull-back of 1. The price of reverse mode is memory, since the tape is kept until the walk is done.
"""

# %% exercise="tape_gradient"

# %% [markdown]
"""
The **Hessian** is the table of second derivatives: entry `[i, j]` says how the slope for input `i`
changes with input `j`. You have two modes, so there are four ways to nest them, and you wrote no
code for any of the four. The next cell tries them all, and you need only read what it prints.
**Predict:** which of them agree with `jax.hessian`?
"""


# %%
def ripple(xs, sin):
    x, y, z = xs
    return sin(x * y) * z + x * x * sin(z)


point = [0.5, 1.5, 2.0]
expected = jax.jit(jax.hessian(lambda xs: ripple(xs, jnp.sin)))(jnp.array(point))
print(np.array2string(np.array(expected), precision=3))

if jt.passed("Forward", "tape_gradient"):

    def forward_gradient(f, xs):
        def slope(i):
            return Forward.derivative(lambda x: f([*xs[:i], x, *xs[i + 1 :]]), xs[i])

        return [slope(i) for i in range(len(xs))]

    def your_ripple(xs):
        return ripple(xs, lambda x: apply("sin", x))

    def nested(outer, inner):
        return [outer(lambda xs, i=i: inner(your_ripple, xs)[i], point) for i in range(3)]

    modes = {"forward": forward_gradient, "reverse": tape_gradient}
    for first, second in itertools.product(modes, repeat=2):
        hessian = nested(modes[first], modes[second])
        np.testing.assert_allclose(hessian, expected, atol=1e-5)
        print(
            f"{first} over {second}: off by at most {abs(np.array(hessian) - expected).max():.0e}"
        )

# %% [markdown]
r"""
All four, to the rounding of JAX's float32. From here on we use JAX's modes, which do for whole
arrays what yours do for single numbers.

## 4. Columns or rows

A function from $n$ numbers to $m$ has an $m \times n$ table of slopes, its **Jacobian** $J$.
Neither mode builds it. Each multiplies it by a vector, and is named after that product:

| | takes a vector shaped like | gives | which, for a vector with a single 1, is |
|---|---|---|---|
| `jvp` | the input | $Jv$ | a column of $J$ |
| `vjp` | the output | $u^\top J$ | a row of $J$ |

`jax.jacfwd` builds all of $J$ from columns, with a pass for each input. `jax.jacrev` builds it from
rows, with a pass for each output. A loss has a single output, so training uses reverse mode.

### Optional: what the wrong mode costs

Nothing later needs this or the next exercise. The compiler can count the arithmetic in each mode,
in floating-point operations, or FLOPs.

**Predict:** which is cheaper for 500 inputs and 2 outputs? And for 2 inputs and 500 outputs?
"""


# %%
def flops(f, *args):
    return jax.jit(f).lower(*args).compile().cost_analysis()["flops"]


def two_layers(x, first, second):
    return second @ jnp.tanh(first @ x)


for n, m in [(500, 2), (2, 500)]:
    args = np.ones(n, "f"), np.ones((200, n), "f"), np.ones((m, 200), "f")
    forward, reverse = (flops(mode(two_layers), *args) for mode in [jax.jacfwd, jax.jacrev])
    print(f"{n:3} inputs, {m:3} outputs: jacfwd {forward:11,.0f}   jacrev {reverse:11,.0f}")

# %% [markdown]
"""
The wrong mode costs over a hundred times as much: it makes 500 passes where 2 would do.
"""

# %% exercise="cheap_jacobian"

# %% [markdown]
"""
## 5. The Hessian, one direction at a time

Here is a network that is worth some care. We train it by plain gradient descent, as in
[04 · Gradients](04-gradients.ipynb), but in a `scan`.
"""

# %%
rng = np.random.default_rng(0)
inputs = jnp.linspace(-3, 3, 32)[:, None]
targets = jnp.sin(1.5 * inputs)
network = [
    {"weight": jnp.asarray(rng.normal(size=(n, m)) / n**0.5), "bias": jnp.zeros(m)}
    for n, m in itertools.pairwise([1, 256, 256, 1])
]


def loss(network):
    x = inputs
    for layer in network[:-1]:
        x = jnp.tanh(x @ layer["weight"] + layer["bias"])
    return jnp.mean((x @ network[-1]["weight"] + network[-1]["bias"] - targets) ** 2)


@jax.jit
def descend(network, rate):
    def step(network, _):
        value, grads = jax.value_and_grad(loss)(network)
        return jax.tree.map(lambda p, g: p - rate * g, network, grads), value

    return jax.lax.scan(step, network, length=300)


trained, losses = descend(network, 0.005)
flat, unravel = ravel_pytree(trained)  # all the parameters as one vector, and the way back
print(f"loss {losses[0]:.3f} at first, and {losses[-1]:.3f} after 300 steps")
print(f"{flat.size:,} parameters, so the Hessian would take {4 * flat.size**2 / 1e9:.1f} GB")

# %% [markdown]
r"""
Don't call `jax.hessian` on that. But the Hessian $H$ is the Jacobian of the gradient, and a
Jacobian can be multiplied by a vector without being built. The **Hessian-vector product** $Hv$ says
how the gradient changes as the parameters move along $v$.
"""

# %% exercise="hessian_times"

# %% [markdown]
r"""
You can also nest the other way round. The slope along $v$, from `jvp`, is a scalar, and its
gradient is $Hv$ too. The compiler can count the arithmetic in each order.

**Predict:** $H$ has 66,561 columns. How many gradients' worth of arithmetic does $Hv$ take?
"""


# %%
def reverse_over_forward(f, params, v):
    return jax.grad(lambda params: jax.jvp(f, (params,), (v,))[1])(params)


ways = {"reverse over forward": reverse_over_forward}
if jt.passed("hessian_times"):
    ways["yours"] = hessian_times

direction = unravel(jnp.asarray(rng.normal(size=flat.size)))
one_gradient = jax.jit(jax.grad(loss)).lower(trained).compile().cost_analysis()["flops"]
products = []
for name, way in ways.items():
    compiled = jax.jit(way, static_argnums=0).lower(loss, trained, direction).compile()
    products.append(ravel_pytree(compiled(trained, direction))[0])
    print(f"{name:20} costs {compiled.cost_analysis()['flops'] / one_gradient:.1f} gradients")
    np.testing.assert_allclose(products[-1], products[0], atol=1e-2 * abs(products[0]).max())

# %% [markdown]
r"""
Fewer than three, in either order, and the results agree. The usual choice is forward over reverse,
since the outer, forward pass needs no tape of its own.

## 6. The rate at which training breaks

On the parabola $\frac{1}{2}\lambda\theta^2$, whose second derivative is $\lambda$, a step of
descent at rate $\eta$ multiplies $\theta$ by $1 - \eta\lambda$. That shrinks it only while

$$\eta < \frac{2}{\lambda}$$

Nearby, a loss is like one such parabola in each of many directions. These directions are the
Hessian's **eigenvectors**, which $H$ stretches without turning: $Hv = \lambda v$. The largest
**eigenvalue** $\lambda$ is called the **sharpness**, and it sets the limit for them all.

Products are enough to find it. **Predict:** this $H$ stretches one axis by 5 and the other by 2.
Where does a vector end up, if we keep multiplying it and rescaling it to length 1?
"""

# %%
matrix, v = np.diag([5.0, 2.0]), np.array([0.1, 1.0])
for turn in range(1, 8):
    v = matrix @ v / np.linalg.norm(matrix @ v)
    print(f"turn {turn}: v = [{v[0]:.3f} {v[1]:.3f}], and v · Hv = {v @ matrix @ v:.3f}")

# %% [markdown]
"""
On the axis that is stretched most, although it started near the other. This is **power iteration**.
It finds the eigenvalue that is largest in size, which near a minimum is a positive one.
"""

# %% exercise="sharpness"

# %% [markdown]
"""
Now for the network. SciPy's `eigsh` is the standard tool for this job. It too needs only products,
so we give it `reverse_over_forward`, which shares no code with your answers.
"""


# %%
@jax.jit
def flat_product(params, v):
    return ravel_pytree(reverse_over_forward(loss, params, unravel(v)))[0]


if jt.passed("sharpness"):
    implicit_hessian = scipy.sparse.linalg.LinearOperator(
        (flat.size, flat.size), lambda v: np.array(flat_product(trained, v)), dtype="float32"
    )
    (largest,), _ = scipy.sparse.linalg.eigsh(
        implicit_hessian, k=1, tol=1e-4, v0=np.array(ravel_pytree(direction)[0])
    )
    print(f"SciPy: sharpness {largest:.2f}")

    measure = jax.jit(lambda params, start: sharpness(loss, params, start, 30))
    yours = measure(trained, direction)
    print(f"yours: sharpness {yours:.2f}, so the limit on the rate is {2 / yours:.4f}")
    np.testing.assert_allclose(yours, largest, rtol=1e-2)

# %% [markdown]
"""
That is a prediction, made without trying a single rate. Let's test it, by training further at
rates on each side of your limit. **Predict:** will 10% make a visible difference?
"""

# %%
if jt.passed("sharpness"):
    plt.figure(figsize=(7, 3.2))
    for share in [0.5, 0.9, 1.1]:
        after, curve = descend(trained, share * 2 / yours)
        plt.semilogy(curve, label=f"{share} × the limit")
        print(
            f"{share} × the limit: the worst loss is {curve.max() / curve[0]:2.0f} × the first, "
            f"and the sharpness ends at {measure(after, direction):.0f}"
        )
        assert (curve.max() > 2 * curve[0]) == (share > 1)
    plt.xlabel("step")
    plt.ylabel("loss")
    plt.legend()
    plt.show()

# %% [markdown]
"""
Below your limit the loss only falls. Above it, all seems well for dozens of steps, while a wobble
along the sharpest direction grows by a fifth at each. Then the loss leaps some sixtyfold.

A parabola would never recover. A network can, as the spike throws it onto flatter ground, where the
same rate is safe. In the two smooth runs the sharpness *rose*. So the limit holds where you
measured it, and a rate that is safe now may spike later.

## What you can do now

| You want | use | which costs about |
|---|---|---|
| every output's slope along one direction | `jax.jvp` | one pass, and no tape |
| one output's slope for every input | `jax.vjp` or `jax.grad` | one pass back, and a tape |
| a tall Jacobian | `jax.jacfwd` | a pass for each input |
| a wide Jacobian | `jax.jacrev` | a pass for each output |
| the Hessian times a vector | `jax.jvp` of `jax.grad` | three gradients |
| the limit on the learning rate | power iteration | a few dozen such products |

Derivatives nest because each call follows only its own tag, and does its arithmetic with operations
that an outer call can trace.

To read next: JAX's
[Autodiff Cookbook](https://docs.jax.dev/en/latest/notebooks/autodiff_cookbook.html), and
[Gradient Descent on Neural Networks Typically Occurs at the Edge of
Stability](https://arxiv.org/abs/2103.00065) (Cohen and others, 2021).

Next is [12 · Custom and implicit derivatives](12-custom-derivatives.ipynb), where you add your own
entries to JAX's table of slopes.
"""

# %%
jt.progress()
