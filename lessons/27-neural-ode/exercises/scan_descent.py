"""The whole training run as one loop.

Take `steps` steps of plain gradient descent on `loss(params)`, where `params` is any pytree. Return
the last `params`, and an array of the loss **before** each step. The jaxpr must not grow with
`steps`.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "The carry is `params`, and each step's output is its loss.",
        "There is nothing to scan over, so give `jax.lax.scan` a `length=`. Its body still takes "
        "two arguments.",
        "In the body, call `jax.value_and_grad(loss)`, and subtract `rate` times each gradient "
        "with `jax.tree.map`. The scan's own result is the pair to return.",
    ],
    explanation="Under `jax.jit`, Python now makes one call for the whole run. The losses stay on "
    "the device until the end, and `value_and_grad` gives each for free.",
)


@exercise.starter
def scan_descent(loss, params, rate, steps):
    """(the trained params, losses[steps])"""
    raise NotImplementedError


@exercise.reference
def reference(loss, params, rate, steps):
    def step(params, _):
        value, grads = jax.value_and_grad(loss)(params)
        return jax.tree.map(lambda param, grad: param - rate * grad, params, grads), value

    return jax.lax.scan(step, params, length=steps)


def moved(params, grads, rate):
    return jax.tree.map(lambda param, grad: param - rate * grad, params, grads)


@exercise.alternative
@functools.partial(jax.jit, static_argnums=(0, 3))
def variant(loss, params, rate, steps, stale=False, late=False):
    def step(index, carry):
        old, losses = carry
        where = jax.tree.map(functools.partial(jnp.where, stale), params, old)
        new = moved(old, jax.grad(loss)(where), rate)
        return new, losses.at[index].set(jnp.where(late, loss(new), loss(old)))

    return jax.lax.fori_loop(0, steps, step, (params, jnp.zeros(steps)))


def ends_at(answer, value):
    """Descent on x² from 1, at a rate of 0.5, reaches 0 in one step and stays there."""
    return np.allclose(answer(lambda x: x**2, jnp.array(1.0), 0.5, 2)[0], value)


exercise.mistake("uphill", "Your loss rises. The gradient points uphill, so subtract it.")(
    lambda loss, params, rate, steps: variant(loss, params, -rate, steps)
)
exercise.mistake(
    "stale gradient",
    "Every step uses the gradient at the first `params`. Inside the body, use the carry.",
    sign=lambda answer: ends_at(answer, -1.0),
)(functools.partial(variant, stale=True))
exercise.mistake(
    "loss after the step",
    "You record the loss after each update, which costs a second solve. The one before comes free "
    "with the gradient.",
)(functools.partial(variant, late=True))


@exercise.mistake(
    "loop unrolled",
    "A Python loop makes a call for each step, or under `jax.jit` a copy of the step for each. "
    "`jax.lax.scan` records its body once.",
    sign=lambda answer: not stays_small(answer),
)
def looped(loss, params, rate, steps):
    losses = []
    for _ in range(steps):
        value, grads = jax.value_and_grad(loss)(params)
        params, losses = moved(params, grads, rate), [*losses, value]
    return params, jnp.stack(losses)


def bowl(params):
    return jnp.sum((params["w"] - params["b"]) ** 2) + params["b"] ** 2


@exercise.cases
def cases(rng):
    for rate in (0.1, 0.03):
        params = {"w": rng.uniform(1, 3, 3), "b": np.array(-1.0)}
        yield f"4 steps at a rate of {rate}", (params, rate, 4)


@exercise.observe
def trained(answer, params, rate, steps):
    return answer(bowl, params, rate, steps)


@exercise.rule("The jaxpr should be the same size for any number of steps.")
def stays_small(answer):
    def lines(steps):
        params = {"w": np.ones(3), "b": np.ones(())}
        return str(jax.make_jaxpr(lambda start: answer(bowl, start, 0.1, steps))(params)).count(
            " = "
        )

    return lines(2) == lines(4)
