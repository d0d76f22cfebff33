"""Measures how fast each solver trains the neural ODE of lesson 27, and its final loss.

    python benchmarks/ode_speed.py [--steps 5000] [--rounds 3]

A 2-32-2 tanh network is fitted to one path of a Van der Pol oscillator, with the lesson's worked
solutions and its four solvers. Each runs in two loops: a scan over the steps, as in the lesson, and
a Python loop that makes a call for each step. A round runs all eight in turn, and a rate is the
median over the rounds. A ratio is to odeint, at its default tolerance, in the same loop. It needs
diffrax.
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
from jax.experimental.ode import odeint

from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.course import catalog

Slope = Callable[[jax.Array, jax.Array], jax.Array]
scan_solve, path_loss, scan_descent = (
    catalog.find_exercise(name).answers["reference"]
    for name in ("scan_solve", "path_loss", "scan_descent")
)


class Flow(nn.Layer):
    """A neural ODE: a small network gives the slope, and a solver follows it."""

    hidden: nn.Linear
    out: nn.Linear
    push: fx.Ask
    solve: Callable[[Slope, jax.Array, jax.Array], jax.Array] = nn.static()

    def __call__(self, y0: jax.Array, ts: jax.Array) -> jax.Array:
        def slope(y: jax.Array, t: jax.Array) -> jax.Array:
            return self.out(jnp.tanh(self.hidden(y))) + self.push() * jnp.array([0.0, 1.0])

        return self.solve(slope, y0, ts)


def van_der_pol(y: jax.Array, t: jax.Array) -> jax.Array:
    """Returns the slope of the Van der Pol oscillator."""
    return jnp.stack([y[0] - y[0] ** 3 / 3 - y[1], y[0]])


def tsit5(slope: Slope, y0: jax.Array, ts: jax.Array) -> Any:
    """Solves an ODE with diffrax's Tsit5."""
    term, saved = diffrax.ODETerm(lambda t, y, _: slope(y, t)), diffrax.SaveAt(ts=ts)
    control = diffrax.PIDController(rtol=1e-4, atol=1e-6)
    return diffrax.diffeqsolve(
        term, diffrax.Tsit5(), ts[0], ts[-1], 0.1, y0, saveat=saved, stepsize_controller=control
    ).ys


def trainer(flow: Flow, steps: int, calls: int) -> Callable[[], tuple[float, float]]:
    """Compiles a function that trains the flow, and returns its steps a second and last loss."""
    ts = jnp.linspace(0, 5, 51)
    data = odeint(van_der_pol, jnp.array([1.0, 0.0]), ts)

    @jax.jit
    def train(flow: Flow) -> Any:
        return scan_descent(lambda model: path_loss(model, ts, data), flow, 1e-4, steps // calls)

    def run() -> tuple[float, float]:
        trained, start = flow, time.perf_counter()
        for _ in range(calls):
            trained, losses = train(trained)
        jax.block_until_ready((trained, losses))
        return steps / (time.perf_counter() - start), float(losses[-1])

    jax.block_until_ready(train(train(flow)[0]))  # a result as the input might compile again
    return run


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    first, second = jax.random.split(jax.random.key(0))
    parts = nn.Linear.init(2, 32, first), nn.Linear.init(32, 2, second), fx.Ask("push")
    solvers = {
        "odeint": odeint,
        "odeint, rtol 1e-4": functools.partial(odeint, rtol=1e-4, atol=1e-6),
        "scanned RK4": scan_solve,
        "diffrax Tsit5": tsit5,
    }
    sides = {
        (loop, name): trainer(Flow(*parts, solve), args.steps, calls)
        for loop, calls in {"scan": 1, "Python": args.steps}.items()
        for name, solve in solvers.items()
    }
    rounds = [{side: run() for side, run in sides.items()} for _ in range(args.rounds)]
    rates = {side: statistics.median(results[side][0] for results in rounds) for side in sides}
    print("| loop | solver | steps/s | final loss | ratio |\n|---|---|---|---|---|")
    for (loop, name), rate in rates.items():
        loss, ratio = rounds[-1][loop, name][1], rate / rates[loop, "odeint"]
        print(f"| {loop} | {name} | {rate:,.0f} | {loss:.4f} | {ratio:.1f} |")
