"""A solver with a gradient.

Return the same `x` as `newton_root` does, without the count, in a way that `jax.grad` can
differentiate. Once `abs(f(x)) <= tol`, the guess must not change again. `max_steps` is a Python
integer, and the jaxpr must not grow with it.
"""

import itertools

import jax
import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Follow the form of `shrink_bounded`: a fixed number of turns, of which the later ones do "
        "nothing.",
        "The carry is just the guess. In each turn, compute the Newton step whether or not you "
        "need it, and then choose between the new guess and the old.",
        "Choose with `jnp.where(jnp.abs(f(x)) > tol, ..., x)`, and run it with "
        "`jax.lax.scan(turn, x0, None, length=max_steps)`. A turn's output may be `None`.",
    ],
    explanation="The cap has become the length of the `scan`, so `grad` knows how much to store. "
    "The other half of the old condition has moved into a `where`. A guess that is good enough "
    "stays good enough, so no flag is needed, and the idle turns pass on both the value and its "
    "gradient unchanged.",
    jit=False,  # the rules compile it, once it is known to stop
)


@exercise.starter
def bounded_root(f, x0, tol, max_steps):
    """The x that newton_root finds, by a loop that jax.grad can differentiate."""
    raise NotImplementedError


@exercise.reference
def reference(f, x0, tol, max_steps):
    def turn(x, _):
        better = x - f(x) / jax.grad(f)(x)
        return jnp.where(jnp.abs(f(x)) > tol, better, x), None

    x, _ = jax.lax.scan(turn, x0, None, length=max_steps)
    return x


@exercise.alternative
def with_cond(f, x0, tol, max_steps):
    def turn(_, x):
        return jax.lax.cond(abs(f(x)) <= tol, lambda: x, lambda: x - f(x) / jax.grad(f)(x))

    return jax.lax.fori_loop(0, max_steps, turn, x0)


def with_a_brake(answer, f, x0, tol, max_steps):
    """Runs the loop as plain Python, where it can be stopped. A compiled one would hang."""
    calls = itertools.count()

    def counted(x):
        if next(calls) > 120:
            raise RuntimeError("the loop does not stop, so the check stopped it.")
        return f(x)

    with jax.disable_jit():
        return answer(counted, x0, tol, max_steps)


exercise.observe(with_a_brake)


def parabola(x):
    return x * x - 2


def square_root(answer, max_steps=8):
    return lambda a: answer(lambda x: x * x - a, jnp.float32(1), 1e-4, max_steps)


@exercise.rule("The gradient is wrong. For the root of x² - a, it should be 1 / (2 √a).")
def has_a_gradient(answer):
    with_a_brake(answer, lambda x: x * x - 4, jnp.float32(1), 1e-4, 8)
    return abs(jax.jit(jax.grad(square_root(answer)))(4.0) - 0.25) < 1e-3


def stays_small(answer):
    few, many = (str(jax.make_jaxpr(square_root(answer, n))(4.0)).count(" = ") for n in (3, 6))
    return many <= few


exercise.rule("The jaxpr grows with `max_steps`. Let `jax.lax.scan` do the looping.")(stays_small)


def fails_with(words):
    def sign(answer):
        try:
            jax.eval_shape(jax.grad(square_root(answer)), 4.0)
        except Exception as error:
            return words in str(error)
        return False

    return sign


@exercise.rule("`grad` can't go back through a loop of unknown length.")
def has_a_known_length(answer):
    return not fails_with("Reverse-mode")(answer)


def step(f, x):
    return x - f(x) / jax.grad(f)(x)


def turning(choose):
    """An answer whose every turn gives `choose(f, x, tol)`."""
    return lambda f, x0, tol, n: jax.lax.fori_loop(0, n, lambda _, x: choose(f, x, tol), x0)


@exercise.mistake(
    "still a while_loop",
    "The values are right, but `grad` can't go back through a loop of unknown length, even one "
    "with a cap. Run a fixed number of turns.",
    sign=fails_with("Reverse-mode"),
)
def with_while(f, x0, tol, max_steps):
    return jax.lax.while_loop(
        lambda state: (abs(f(state[0])) > tol) & (state[1] < max_steps),
        lambda state: (step(f, state[0]), state[1] + 1),
        (x0, 0),
    )[0]


exercise.mistake(
    "updates after convergence",
    "Every turn takes a step, even once the guess is within `tol`. That may be nearer to the root, "
    "but it is not where the `while_loop` stops. Make those turns do nothing.",
)(turning(lambda f, x, tol: step(f, x)))

exercise.mistake(
    "branches swapped",
    "You keep a bad guess, and move a good one. `jnp.where` takes its second argument where the "
    "condition is true.",
)(turning(lambda f, x, tol: jnp.where(abs(f(x)) > tol, x, step(f, x))))

exercise.mistake(
    "stops a step early",
    "You test the new guess, and so refuse the very step that would be good enough. Test the guess "
    "that the turn starts with.",
)(turning(lambda f, x, tol: jnp.where(abs(f(step(f, x))) > tol, step(f, x), x)))

exercise.mistake(
    "no absolute value", "You stop as soon as `f(x)` is negative, however far it is from 0."
)(turning(lambda f, x, tol: jnp.where(f(x) > tol, step(f, x), x)))

exercise.mistake(
    "a Python condition",
    "Under `jit`, and inside a `scan`, Python's `if` and `while` ask a tracer for its value. "
    "Choose between the old guess and the new with `jnp.where`.",
    sign=fails_with("boolean conversion"),
)(turning(lambda f, x, tol: step(f, x) if abs(f(x)) > tol else x))


@exercise.mistake(
    "a Python loop",
    "That has a gradient, but it is unrolled, so the jaxpr grows with `max_steps`. Move the body "
    "into a `scan`.",
    sign=lambda answer: not stays_small(answer),
)
def unrolled(f, x0, tol, max_steps):
    for _ in range(max_steps):
        x0 = jnp.where(abs(f(x0)) > tol, step(f, x0), x0)
    return x0


@exercise.cases
def cases(rng):
    yield "x² - 2 from 9, with a tolerance of 0.5", (parabola, jnp.float32(9), 0.5, 8)
    yield "x² - 2 from -0.5, where f is negative", (parabola, jnp.float32(-0.5), 0.5, 6)
    yield "x² - 2 from 50, with a cap of 3", (parabola, jnp.float32(50), 1e-3, 3)
    yield "a start that is good enough", (parabola, jnp.float32(1.5), 0.5, 4)
