# %% [markdown]
"""
# 27 · Neural ODE

**My neural ODE is tiny, yet it trains slowly, and more slowly still on a GPU. Where does the time
go?**

In 2020 [a JAX user reported](https://github.com/jax-ml/jax/issues/5006) 17 training steps a second
on a GPU, and over 800 on a CPU, for a small network and the solver `odeint`. You will fit the same
oscillator, find out what the solver spends its time on, and write one of your own. The aim is **at
least 5 times the speed of `odeint`, at the same loss**, by a measurement that you can defend.

You need [03 · Pytrees](03-pytrees.ipynb), [04 · Gradients](04-gradients.ipynb),
[05 · jit](05-jit.ipynb), [06 · vmap](06-vmap.ipynb), and `scan` from
[07 · Control flow](07-control-flow.ipynb). One comparison uses diffrax, if it is installed. Allow
60 minutes, and 10 more for the optional section 6.
"""

# %%
import functools
import time

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax.experimental.ode import odeint

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn

# At 17 steps a second, one training run would take five minutes. So we stay on the CPU.
jax.config.update("jax_default_device", "cpu")
jt.explain_errors()

# %% [markdown]
r"""
## 1. Following the arrows

An ordinary differential equation (ODE) gives the slope at every state: a **vector field**. A
**solver** follows those slopes from a starting point. Our data come from the Van der Pol
oscillator,

$$x' = x - x^3/3 - y, \qquad y' = x,$$

started at $(1, 0)$ and recorded every 0.1 until $t = 5$. In code, the state `y` holds both numbers.

The simplest solver, Euler's, takes the slope where it stands and follows it for a whole step.
**Predict:** on a curved path, which way will it drift?
"""


# %%
def van_der_pol(y, t):
    return jnp.stack([y[..., 0] - y[..., 0] ** 3 / 3 - y[..., 1], y[..., 0]], axis=-1)


def plot_paths(ax, field, paths):
    """Draws a field's arrows, and {label: states[time, 2]}."""
    points = np.stack(np.meshgrid(*[np.linspace(-3, 3, 13)] * 2), axis=-1)
    ax.quiver(*points.T, *np.asarray(field(jnp.asarray(points), 0.0)).T, color="0.75", angles="xy")
    for (label, path), style in zip(paths.items(), [".", "-", "--"], strict=False):
        ax.plot(*np.asarray(path).T, style, label=label)
    ax.set(xlabel="x", ylabel="y", xlim=(-4, 4), ylim=(-4, 4), aspect="equal")
    ax.legend(loc="lower right")


y0, ts = jnp.array([1.0, 0.0]), jnp.linspace(0, 5, 51)
data = odeint(van_der_pol, y0, ts)

euler = [y0]
for t in np.asarray(ts[:-1]):
    euler.append(euler[-1] + 0.1 * van_der_pol(euler[-1], t))
plot_paths(plt.figure(figsize=(4, 4)).gca(), van_der_pol, {"data": data, "Euler": euler})
plt.show()

# %% [markdown]
r"""
Outwards: it leaves every bend along the tangent. The classic **Runge-Kutta** method, RK4, tries
four slopes before it commits to a step of length $h$:

$$\begin{aligned}
k_1 &= f(y,\; t) & k_2 &= f(y + \tfrac h2 k_1,\; t + \tfrac h2) \\
k_3 &= f(y + \tfrac h2 k_2,\; t + \tfrac h2) & k_4 &= f(y + h k_3,\; t + h)
\end{aligned}$$

$$y_\text{next} = y + \tfrac h6 \,(k_1 + 2 k_2 + 2 k_3 + k_4)$$
"""

# %% exercise="rk4_step"

# %% exercise="scan_solve"

# %% [markdown]
"""
A fixed step comes with no warning when it is too long, so test it: halve it, and see how much the
answer moves. **Predict:** by what factor will each halving cut the error?
"""

# %%
if jt.passed("rk4_step", "scan_solve"):
    for count in [10, 20, 40]:
        path = scan_solve(van_der_pol, y0, jnp.linspace(0, 5, count + 1))
        print(f"step {5 / count:.3f}: error {abs(path[:: count // 10] - data[::5]).max():.5f}")
    np.testing.assert_allclose(scan_solve(van_der_pol, y0, ts), data, atol=1e-4)

# %% [markdown]
"""
By about 20 here. As the steps shrink the factor tends to 16, or 2 to the fourth power: the 4 in
RK4. At our step of 0.1 your solver agrees with `odeint` to within 0.0001.

## 2. A field with weights

Now forget the equation. A **neural ODE** puts a network in its place, and trains it until the
solved path meets the data. We build it from two ideas in jaxtutor:

- A **layer** is a class whose fields are its parts. It is a pytree, so `jax.grad` of a layer is a
  layer of gradients. `nn.static()` marks a field that is a setting and holds no arrays.
- An **Ask** is a field that the layer calls to get a value from outside. The answer comes from a
  **handler** around the model, `fx.Provide(model, {name: value})`. Nothing between the two has to
  pass it along.

That suits an ODE. An outside force belongs to the experiment and not to the weights, and each
solver has its own way to pass extra arguments. Our field asks for `"push"`, which it adds to the
slope of the second coordinate. [15 · Effects and handlers](15-effects.ipynb) has more, but this is
all that you need here.
"""


# %%
class Field(nn.Layer):
    hidden: nn.Linear
    out: nn.Linear
    push: fx.Ask

    def __call__(self, y, t):
        return self.out(jnp.tanh(self.hidden(y))) + self.push() * jnp.array([0.0, 1.0])


class Flow(nn.Layer):
    field: Field
    solve: object = nn.static()

    def __call__(self, y0, ts):
        return self.solve(self.field, y0, ts)


first, second = jax.random.split(jax.random.key(0))
field = Field(nn.Linear.init(2, 32, first), nn.Linear.init(32, 2, second), fx.Ask("push"))
view = jt.show(Flow(field, odeint))
view

# %% exercise="without_push"

# %% [markdown]
r"""
The loss is the squared distance between the solved path and the data, added up over time, with a
small penalty $\lambda$ on the weights. $\Delta t$ is the time between two observations. `jax.grad`
differentiates it straight through the solver.

$$\text{loss} = \Delta t \sum_i \lVert y(t_i) - \text{observed}_i \rVert^2 + \lambda \sum w^2$$
"""

# %% exercise="path_loss"

# %% [markdown]
"""
## 3. Where the time goes

The network has 162 weights, so one call of it is a few hundred multiplications. What matters is how
many calls there are, since each must wait for the one before. `odeint` is **adaptive**: it
estimates its own error, and takes the longest steps that it can. Your RK4 always makes 4 × 50
calls.

`jax.debug.callback` runs each time that compiled code reaches it, so it can count them.
**Predict:** which solver makes fewer calls for the path? And for its gradient?
"""


# %%
def count_calls(solve, transform):
    calls = []

    def total(field):
        def counted(y, t):
            jax.debug.callback(calls.append, t)
            return fx.Provide(field, {"push": 0.0})(y, t)

        return 0.1 * jnp.sum((solve(counted, y0, ts) - data) ** 2)

    jax.block_until_ready(jax.jit(transform(total))(field))
    jax.effects_barrier()
    return len(calls)


if jt.passed("rk4_step", "scan_solve"):
    for name, solve in {"odeint": odeint, "your RK4": scan_solve}.items():
        counts = [count_calls(solve, transform) for transform in (lambda f: f, jax.grad)]
        print("{:9} path: {:4} calls   path and gradient: {:5} calls".format(name, *counts))

# %% [markdown]
"""
`odeint` wins on the path, and loses badly on the gradient. Your scan keeps the values of its 200
calls, and goes back through each once. `odeint` keeps only the 51 results. It finds the gradient by
solving a second ODE backwards, the **adjoint**, whose state includes a number for every weight, and
it starts that solve afresh at each observation. This saves memory, of which we have plenty.

It also explains the report. A GPU runs a program as a series of **kernels**, and each launch has a
fixed cost, however little it computes. Every turn of a loop launches its kernels again, and an
adaptive loop must also find out whether to go on. Spread a seventeenth of a second over the count
above, and a few tens of microseconds a call account for all of it. Thousands of cores are no help
with 162 weights and one call at a time.

A CPU has its own fixed cost, in each call from Python to compiled code. With steps this small it
matters, so put the training loop inside the compiled program too.
"""

# %% exercise="scan_descent"

# %% [markdown]
"""
## 4. An honest race

It is easy to time JAX wrongly. **Predict:** here are three timings of the same function. Which is
the cost of its work?
"""

# %%
spin = jax.jit(lambda x: jnp.tanh(x @ x) @ x)
x = jnp.ones((500, 500)).block_until_ready()
for label, wait in [("first call", True), ("later, and waited for", True), ("later", False)]:
    start = time.perf_counter()
    result = spin(x).block_until_ready() if wait else spin(x)
    print(f"{label:22}{1000 * (time.perf_counter() - start):7.1f} ms")
    result.block_until_ready()

# %% [markdown]
"""
The second. The first call also compiles. And JAX can return as soon as the work is queued, so the
third line may time next to nothing.
"""

# %% exercise="honest_seconds"

# %% [markdown]
"""
A good stopwatch is half of a fair race. The other half:

- **The same job.** Every solver starts from the same weights, and takes 5,000 steps at a rate of
  1e-4 in your `scan_descent`. A speed counts only if the loss at the end is the same.
- **The rival at its best.** By default `odeint` aims for an error of 1.4e-8, which is finer than
  float32 can hold. So it also runs with a tolerance of 1e-4.
- **Compiling is reported**, though apart. For one short run, it may be most of the wait.

Close other busy programs first. **Predict:** is the tolerance the whole story?
"""

# %%
STEPS, results = 5000, {}
ready = jt.passed(
    "rk4_step", "scan_solve", "without_push", "path_loss", "scan_descent", "honest_seconds"
)


def measure(loss, flow, steps):
    """Trains, and returns (steps a second, seconds to compile, the trained flow, its last loss)."""
    part, start = steps // 4, time.perf_counter()
    train = jax.jit(lambda flow: scan_descent(loss, flow, 1e-4, part)).lower(flow).compile()
    compiling, losses = time.perf_counter() - start, None

    def go_on():  # a quarter of the steps: once to warm up, and three times on the clock
        nonlocal flow, losses
        flow, losses = train(flow)
        return flow, losses

    speed = part / honest_seconds(go_on, 3)
    return speed, compiling, flow, float(losses[-1])


def race(name, solve):
    results[name] = measure(lambda flow: path_loss(flow, ts, data), Flow(field, solve), STEPS)
    speed, compiling, _, loss = results[name]
    baseline, _, _, its_loss = results["odeint"]
    print(f"{name:14}{speed:8,.0f} steps/s {speed / baseline:5.1f} × odeint", end="")
    print(f"   loss {loss:.4f}   compiled in {compiling:.1f} s")
    np.testing.assert_allclose(loss, its_loss, rtol=0.01)


if ready:
    race("odeint", odeint)
    race("odeint, 1e-4", functools.partial(odeint, rtol=1e-4, atol=1e-6))
    race("your RK4", scan_solve)
    ratio = results["your RK4"][0] / results["odeint"][0]
    print(f"\nAt equal loss, yours runs at {ratio:.1f} times the speed of odeint. The aim was 5.")

    plt.figure(figsize=(7, 2.6))
    dots = plt.plot(ts, data, ".", color="0.5")
    lines = plt.plot(ts, without_push(results["your RK4"][2])(y0, ts))
    plt.legend([dots[0], *lines], ["data", "fitted x", "fitted y"])
    plt.xlabel("t")
    plt.show()

# %% [markdown]
"""
The losses agree to within 1%, so the speeds can be compared. A looser tolerance means fewer calls,
but it leaves the 50 fresh starts of the adjoint. If your ratio is under 5, run the cell again on a
quiet machine.

Is it adapting that is slow, then? [diffrax](https://docs.kidger.site/diffrax/) is the usual library
for differential equations in JAX. Its Tsit5 solver is adaptive, but by default it differentiates
the steps that it took, as your scan does. The Ask needs no change.
"""

# %%
if ready and jt.installed("diffrax"):
    import diffrax

    def tsit5(f, y0, ts):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, args: f(y, t)),
            diffrax.Tsit5(),
            t0=ts[0],
            t1=ts[-1],
            dt0=0.1,
            y0=y0,
            saveat=diffrax.SaveAt(ts=ts),
            stepsize_controller=diffrax.PIDController(rtol=1e-4, atol=1e-6),
        ).ys

    race("diffrax Tsit5", tsit5)

# %% [markdown]
"""
It should come out well ahead of `odeint` at the same tolerance. So you need not give up error
control to be fast. For real work, and above all for a **stiff** equation, whose fast parts force a
fixed step to be tiny, use the library.

## 5. Batching changes the balance

So far a step has been mostly overhead: loops and bookkeeping around very little arithmetic. Now we
fit 64 paths at once, which is 64 times the arithmetic.

We **stack** the states into one array of shape `(64, 2)`, and solve that as one system.
**Predict:** does your lead over `odeint` grow or shrink?
"""

# %%
if ready:
    starts = jax.random.uniform(jax.random.key(1), (64, 2), minval=-2.5, maxval=2.5)
    paths = jax.jit(scan_solve, static_argnums=0)(van_der_pol, starts, ts)  # (time, batch, 2)

    entrants = {"your RK4": scan_solve, "odeint": odeint}
    batched = {
        name: measure(lambda flow: path_loss(flow, ts, paths), Flow(field, solve), steps=20)
        for name, solve in entrants.items()
    }
    print(f"{'paths a second':14}{'one at a time':>16}{'64 at a time':>16}")
    for name, (speed, *_) in batched.items():
        print(f"{name:14}{results[name][0]:16,.0f}{64 * speed:16,.0f}")
    print(f"{'your lead':14}{ratio:16.1f}{batched['your RK4'][0] / batched['odeint'][0]:16.1f}")
    np.testing.assert_allclose(batched["your RK4"][3], batched["odeint"][3], rtol=0.01)

    even = 64 * batched["odeint"][0] / 17
    print(f"\nIn 1/17 s, stacked odeint on this CPU gets through about {even:,.0f} paths.")

# %% [markdown]
"""
It should shrink. All the paths share one loop and one adjoint of the weights, so `odeint` spreads
its overhead, and your scan had less overhead to spread. A `vmap` of `odeint` would not do this:
each path would carry its own adjoint of all 162 weights, and the loop would turn until the slowest
path was done.

Batching is also what a GPU needs. A stacked batch makes each kernel larger, without adding kernels
to a call. If the reported GPU could keep its 17 steps a second as the batch grew, it would overtake
your CPU at about the batch in the last line. That is an estimate: nothing here was measured on a
GPU. To measure yours, delete the `jax_default_device` line, restart the kernel, and lower `STEPS`.

## 6. Optional: what did it learn?

One path shows the field only along that path. So we train another model on the start of all 64
paths, up to `t = 1`. Short paths allow a much higher rate. Then we put both models to a test that
neither has seen: a long run, with a push. Only the handler changes. A push of more than 1 stops the
true oscillator from swinging. **Predict:** will either model know?
"""

# %%
if ready:
    broad, _ = scan_descent(
        lambda flow: path_loss(flow, ts[:11], paths[:11]), Flow(field, scan_solve), 0.03, 3000
    )
    models = {"from 1 path": results["your RK4"][2], "from 64 paths": broad}
    long = jnp.linspace(0, 20, 201)

    @jax.jit
    def pushed(flow, push):
        return fx.Provide(flow, {"push": push})(y0, long)

    _, axes = plt.subplots(1, 2, figsize=(9, 4.5))
    for ax, push in zip(axes, [0.0, 1.5], strict=True):

        def true_field(y, t, push=push):
            return van_der_pol(y, t) + jnp.array([0, push])

        truth = scan_solve(true_field, y0, long)
        found = {name: pushed(flow, push) for name, flow in models.items()}
        plot_paths(ax, true_field, {"truth": truth} | found)
        ax.set_title(f"push {push}")
        gaps = {
            name: jnp.linalg.norm(points - truth, axis=-1).mean() for name, points in found.items()
        }
        print(
            f"push {push}, mean distance:", *(f"  {gap:.2f} {name}" for name, gap in gaps.items())
        )
        assert gaps["from 64 paths"] < gaps["from 1 path"]
    plt.show()

# %% [markdown]
"""
The model that saw 64 paths finds the cycle, and under the push it comes to rest close to where the
real oscillator does, though it was trained with no push at all. The other fits its one path, and
goes astray beyond it. A low loss vouches for a field only where the data have been.

## What you can do now

- Write a fixed-step solver as a scan, and test it by halving the step.
- Train a layer through any solver, and answer its Ask from outside the solve.
- Explain a slow program by counting the calls that must wait for each other, on a CPU or a GPU.
- Time JAX fairly: warm up, wait, take the median, tune the rival, and compare at equal loss.
- Batch by stacking, and measure again at the size that you will really use.

To read next: [Neural Ordinary Differential Equations](https://arxiv.org/abs/1806.07366) (Chen and
others, 2018), and [On Neural Differential Equations](https://arxiv.org/abs/2202.02435) (Kidger,
2022), which compares the ways to take the gradient.

Next is [28 · From PyTorch](28-from-pytorch.ipynb), which ports a model and proves the port.
"""

# %%
jt.progress()
