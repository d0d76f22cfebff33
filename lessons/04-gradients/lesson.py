# %% [markdown]
"""
# 04 · Gradients

**A model has a million knobs, and one number that says how wrong it is. How does it know which way
to turn each knob?**

It asks for the gradient, and JAX can work that out for a function that you wrote a moment ago. You
will take gradients of whole pytrees, check them independently, mend a `nan` that hides behind a
correct value, and train your first neural network.

You need [01 · Arrays](01-arrays.ipynb), [02 · Random keys](02-random-keys.ipynb) and
[03 · Pytrees](03-pytrees.ipynb). Of calculus you need only the idea of a slope. Allow 50 minutes.
"""

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

import jaxtutor as jt

jt.explain_errors()

# %% [markdown]
r"""
## 1. A function in, a function out

The **derivative** $f'(x)$ is the slope of $f$ at $x$. It says what a small nudge $h$ will do:

$$f(x + h) \approx f(x) + h\,f'(x)$$

`jax.grad(f)` does not give a number. It gives a new *function*, which you call just as you would
call `f`, and which returns the slope there.
"""


# %%
def wave(x):
    return jnp.sin(x) + x**2 / 10


slope_of_wave = jax.grad(wave)

grid = jnp.linspace(-4, 4, 200)
plt.figure(figsize=(7, 2.8))
plt.plot(grid, wave(grid), color="tab:gray")
for point in [-3.0, -1.3, 0.5]:
    slope, nudges = slope_of_wave(point), jnp.array([-0.6, 0, 0.6])
    line = wave(point) + nudges * slope
    plt.plot(point + nudges, line, "-o", markevery=[1], label=f"slope {slope:.2f} at {point}")
plt.legend()
plt.show()

# %% [markdown]
"""
JAX knows the derivative of each basic operation, such as `sin` and `+`. It runs your function,
notes each operation, and then works backwards from the result, multiplying their slopes together.
That is the **chain rule**, and this way of applying it is called **backpropagation**.

**Predict:** two of these three calls fail. Which?
"""

# %%
for argument in [2.0, 2, jnp.array([1.0, 2.0])]:
    try:
        print(f"at {argument}: {slope_of_wave(argument):.3f}")
    except TypeError as error:
        print(f"at {argument}: TypeError: {str(error).split('. ')[0]}")

# %% [markdown]
"""
The input must be a float, since an integer can't be nudged a little. And the *output* must be a
single number, a **scalar**. The input may be as large as you like.

## 2. The gradient of a model

A **loss** is a scalar that says how wrong a model is. Its **gradient** holds one slope for each
parameter. Here the model is a straight line, and the data lie on `y = 2x + 1`.

**Predict:** `params` is a dict. What kind of thing will its gradient be?
"""

# %%
x = jnp.linspace(-1, 1, 40)
y = 2 * x + 1


def line_loss(params, x, y):
    predictions = params["weight"] * x + params["bias"]
    return jnp.mean((predictions - y) ** 2)


params = {"weight": jnp.array(0.0), "bias": jnp.array(3.0)}
jax.grad(line_loss)(params, x, y)

# %% [markdown]
"""
A dict with the same keys. **A gradient is a pytree of the same structure and shapes as the input.**
The bias's slope is positive: raising it would raise the loss, so it should go down. The weight's is
negative, so it should go up.

`grad` differentiates with respect to the *first* argument, and holds the others fixed. `argnums`
chooses another, counting from 0. It raises no error to choose the wrong one: you just get the
slopes of something else, here the 40 inputs.
"""

# %%
jax.grad(line_loss, argnums=1)(params, x, y).shape

# %% [markdown]
"""
You usually want the loss too. JAX computes it on the way, so `jax.value_and_grad` gives you both
for the price of one. It takes the same options as `grad`.
"""

# %%
loss, grads = jax.value_and_grad(line_loss)(params, x, y)
print(f"loss {loss:.2f}, slope for the bias {grads['bias']:.2f}")

# %% [markdown]
"""
And often you want something from inside the function, such as its predictions. Then have it return
a pair, `(loss, aux)`, and pass `has_aux=True`. The **auxiliary** value may be any pytree. It is
handed back, and not differentiated.

**Predict:** how are the loss, the aux and the gradient packed in the second result?
"""


# %%
def square_with_report(x):
    return x**2, {"input": x}


for transform in [jax.grad, jax.value_and_grad]:
    result = transform(square_with_report, has_aux=True)(3.0)
    print(f"{transform.__name__:15}", jax.tree.map(float, result))

# %% [markdown]
"""
Not as three in a row. `value_and_grad` always returns a pair: whatever your function returns, and
then the gradient. Plain `grad` puts the gradient first and the aux second.
"""

# %% exercise="loss_grads_aux"

# %% [markdown]
r"""
## 3. A second opinion

How would you know if a gradient were wrong? Nudge the input and watch. That is a **finite
difference**, and it comes in two forms:

$$\text{one-sided: } \frac{f(x + h) - f(x)}{h} \qquad\qquad
\text{central: } \frac{f(x + h) - f(x - h)}{2h}$$

In mathematics, both get better as the step $h$ shrinks. We can test that on $e^x$, whose slope at 1
is exactly $e$. **Predict:** which step from $10^{-8}$ to 1 is the most accurate?
"""

# %%
steps = jnp.logspace(-8, 0, 200)
estimates = {
    "one-sided": (jnp.exp(1 + steps) - jnp.exp(1.0)) / steps,
    "central": (jnp.exp(1 + steps) - jnp.exp(1 - steps)) / (2 * steps),
}
plt.figure(figsize=(7, 3))
for name, estimate in estimates.items():
    plt.loglog(steps, abs(estimate - jnp.e), ".", label=name)
plt.xlabel("step h")
plt.ylabel("error in the slope")
plt.legend()
plt.show()

# %% [markdown]
"""
Not the smallest. On the right, the step is so long that the curve bends within it. The central form
suffers less, because the bends on its two sides cancel. On the left, float32 runs out. It keeps
about seven digits, so the two values are nearly or exactly the same number, and their difference is
mostly rounding. The best step is at the bottom of the V. A lone dot far below the left arm is only
lucky rounding, which another function won't repeat.

For a function of a vector, nudge one entry at a time, and leave the others as they are. Each nudge
gives one entry of the gradient. `.at` makes such a copy:
"""

# %%
jnp.array([1.0, 2.0, 3.0]).at[1].add(0.5)

# %% exercise="central_difference"

# %% [markdown]
"""
Now you can audit JAX. The two share no code, so their agreement means something.
"""

# %%
if jt.passed("central_difference"):

    def surprise(logits):
        return -jnp.log(jax.nn.softmax(logits)[0])

    logits = jnp.array([1.0, 2.0, -0.5])
    print("yours:", *(f"{slope:7.3f}" for slope in central_difference(surprise, logits)))
    print("JAX's:", *(f"{slope:7.3f}" for slope in jax.grad(surprise)(logits)))

# %% [markdown]
"""
So why not train this way? Yours runs the function twice *for each parameter*. Backpropagation gets
all of the slopes for the cost of about three runs, however many there are.

## 4. A right value with a `nan` slope

The square root has no value below 0, and is infinitely steep at 0. So we guard it with `where`.

**Predict:** the guarded function is flat to the left of 0. What is its slope at -1?
"""


# %%
def guarded_root(x):
    return jnp.where(x > 0, jnp.sqrt(x), 0.0)


for point in [4.0, 0.0, -1.0]:
    value, slope = jax.value_and_grad(guarded_root)(point)
    print(f"at {point:4}: value {value}, slope {slope}")

# %% [markdown]
r"""
Every value is right, and two slopes are `nan`. `where` is not `if`: both of its branches are
computed, and then one is chosen. On the way back, `where` sends a slope of 0 into the branch that
it did not choose, and the chain rule multiplies that by the slope of `sqrt`:

$$0 \cdot \frac{1}{2\sqrt{x}} \quad\text{is}\quad 0 \cdot \infty \text{ at } 0,
\quad\text{and}\quad 0 \cdot \text{nan} \text{ at } {-1}$$

Both are `nan`. The root may be hidden, too. A vector's norm is the root of its sum of squares, and
vectors of zeros are common: a new bias, a row of padding, the gap between two equal points.

**Predict:** only the second row here is zero. What happens to the gradient of the *shared* scale?
"""

# %%
rows = jnp.array([[3.0, 4.0], [0.0, 0.0]])


def total_length(scale):
    return jnp.linalg.norm(scale * rows, axis=-1).sum()


print("value {}, slope {}".format(*jax.value_and_grad(total_length)(1.0)))

# %% [markdown]
"""
One row has spoiled it. After one training step that parameter is `nan`, and after two, so is most
of the model. No error is raised, unless you ask for one with `jax.debug_nans`, which stops at the
first operation that makes a `nan`:
"""

# %%
try:
    with jax.debug_nans(True):
        jax.grad(guarded_root)(0.0)
except FloatingPointError as error:
    print("FloatingPointError:", str(error).splitlines()[0])

# %% [markdown]
r"""
It blames `mul`: the multiplication by 0 on the way back. (Any line before that is JAX saying that
it will rerun the work slowly, to find the operation.)

The cure is to guard the *input* as well as the output, so that the dangerous function never sees a
dangerous number. This is the **double `where`**. Here it is on $p \log p$, which by convention is 0
when $p$ is 0:
"""


# %%
def guarded_once(p):
    return jnp.where(p > 0, p * jnp.log(p), 0.0)


def guarded_twice(p):
    safe = jnp.where(p > 0, p, 1.0)  # any harmless number will do, as its result is thrown away
    return jnp.where(p > 0, safe * jnp.log(safe), 0.0)


for function in [guarded_once, guarded_twice]:
    value, slope = jax.value_and_grad(function)(0.0)
    print(f"{function.__name__:14} at 0: value {value}, slope {slope}")

# %% [markdown]
"""
You will also see a small number added under the root, as in `jnp.sqrt(x + 1e-6)`. That removes the
`nan`, but changes the function: at 0 it gives 0.001. The double `where` changes no value.
"""

# %% exercise="zero_safe_norm"

# %% [markdown]
r"""
## 5. Downhill

The gradient points uphill. So to lower the loss $L$, move every parameter $\theta$ a little way
against it, and repeat. That is **gradient descent**:

$$\theta \leftarrow \theta - \eta\,\frac{\partial L}{\partial \theta}$$

The **learning rate** $\eta$ sets the size of the step. When each step uses a random sample of the
data, this is called *stochastic* gradient descent, or SGD.

Here it is on the loss $\theta^2$, from $\theta = 1$. **Predict:** does a larger rate always get to
the bottom sooner?
"""

# %%
_, axes = plt.subplots(1, 3, figsize=(9, 2.6), sharey=True, layout="constrained")
for ax, rate in zip(axes, [0.05, 0.3, 1.05], strict=True):
    path = [1.0]
    for _ in range(6):
        path.append(path[-1] - rate * jax.grad(jnp.square)(path[-1]))
    ax.plot(grid / 2, (grid / 2) ** 2, color="tab:gray")
    ax.plot(path, [theta**2 for theta in path], "o-", color="tab:red")
    ax.set(title=f"rate {rate}: ends at loss {path[-1] ** 2:.2f}", xlabel="θ")
plt.show()

# %% [markdown]
"""
No. Too small a rate crawls, and too large a rate jumps over the valley and lands higher each time.
A slope only describes the ground nearby.

A model's parameters and their gradient are two pytrees of the same structure, and you know from the
last lesson how to combine those, leaf by leaf.
"""

# %% exercise="descent_step"

# %% [markdown]
"""
That is all that training needs. Here is a **neural network**: two layers, with `tanh` between them
so that it can bend. It starts from random weights, and the explorer shows the gradient of its loss,
with an array of slopes for each array of parameters.
"""

# %%
inputs = jnp.linspace(-3, 3, 40)[:, None]
targets = jnp.sin(1.5 * inputs)

keys = jax.random.split(jax.random.key(0))
network = [
    {"weight": jax.random.normal(keys[0], (1, 16)), "bias": jnp.zeros(16)},
    {"weight": jax.random.normal(keys[1], (16, 1)) / 16**0.5, "bias": jnp.zeros(1)},
]


def predict(network, inputs):
    first, second = network
    hidden = jnp.tanh(inputs @ first["weight"] + first["bias"])
    return hidden @ second["weight"] + second["bias"]


def network_loss(network):
    return jnp.mean((predict(network, inputs) - targets) ** 2)  # both are (40, 1)


jt.show(jax.grad(network_loss)(network))

# %% [markdown]
"""
Now your step trains it. Each step's result is the next step's input.
"""

# %%
if jt.passed("descent_step"):
    _, (fit, curve) = plt.subplots(1, 2, figsize=(9, 3), layout="constrained")
    fit.plot(inputs, targets, "k.", label="data")
    trained, losses = network, []
    for step in range(401):
        if step in (0, 40, 400):
            fit.plot(inputs, predict(trained, inputs), label=f"after {step} steps")
        trained, loss = descent_step(network_loss, trained, 0.05)
        losses.append(loss)
    fit.set_ylim(-1.2, 1.9)
    fit.legend(loc="upper center", ncols=2, fontsize="small")
    curve.semilogy(losses)
    curve.set(xlabel="step", ylabel="loss")
    plt.show()

# %% [markdown]
"""
## What you can do now

| When you | remember |
|---|---|
| take a gradient | floats go in, one scalar comes out, and the result is shaped like the input |
| want more back | `value_and_grad(f, has_aux=True)` gives `((loss, aux), grads)` |
| doubt a gradient | check it with a central difference, and not too small a step |
| use `sqrt`, `log` or a norm | test the *gradient* at 0, and guard the input too |
| train | subtract a little of the gradient from every leaf, and keep the result |

To read next: JAX's guide to
[automatic differentiation](https://docs.jax.dev/en/latest/automatic-differentiation.html), and
[Automatic differentiation in machine learning: a survey](https://arxiv.org/abs/1502.05767) (Baydin
and others, 2018).

That training loop spent nearly all of its time in Python, working out the same gradient afresh at
every step. [05 · jit](05-jit.ipynb) has JAX do that just once.
"""

# %%
jt.progress()
