"""A gradient without calculus.

`x` has shape `(n,)`, and `f(x)` is a scalar. Return an estimate of the gradient of `f` at `x`, as
an array of shape `(n,)`. Use central differences, and none of JAX's derivatives. A Python loop over
the entries is fine.

Choose the step yourself, from the plot above. The check's inputs are of about size 1, and it wants
about three correct digits.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Entry `i` of the gradient takes two calls of `f`: one with `x[i]` a little higher, and "
        "one with it a little lower.",
        "`x.at[i].add(h)` is the first of those inputs. In the plot, find the step at which the "
        "central form's error is lowest.",
        "With `h = 0.01`, divide each difference by `2 * h`, and collect the `n` results with "
        "`jnp.array`.",
    ],
    explanation="Each entry is nudged alone, so each difference measures one slope. The two points "
    "are `2 * h` apart, and their symmetry cancels the curve's bend, leaving an error that shrinks "
    "as `h ** 2`. Rounding adds about `1e-7 / h`, and the two balance near `h = 0.01`.",
    forbidden=[jax.grad, jax.value_and_grad, jax.jvp, jax.vjp, jax.jacfwd, jax.jacrev],
    jit=False,
    rtol=2e-3,
    atol=2e-3,
)


@exercise.starter
def central_difference(f, x):
    """An estimate of the gradient of f at the vector x."""
    raise NotImplementedError


@exercise.reference
def reference(f, x):
    h = 0.01
    rises = [f(x.at[i].add(h)) - f(x.at[i].add(-h)) for i in range(len(x))]
    return jnp.array(rises) / (2 * h)


@exercise.alternative
def with_unit_vectors(f, x):
    return np.array([float(f(x + step) - f(x - step)) / 2e-3 for step in 1e-3 * jnp.eye(x.size)])


def bowl(x):
    """So steep that a one-sided difference is wrong at its bottom, however small the step."""
    return 10_000 * jnp.sum(x**2)


def waves(x):
    """The constant uses up digits, so that a tiny step can't pass by lucky rounding."""
    return 10 + jnp.sum(jnp.sin(2 * x))


def product(x):
    return x[0] * x[1] + jnp.exp(x[2])


def at_zero(answer, f):
    """The first slope at the origin, where the step itself is not rounded."""
    return float(answer(f, jnp.zeros(3))[0])


def stepping(h, back=1, span=2):
    def answer(f, x):
        rises = [f(x.at[i].add(h)) - f(x.at[i].add(-back * h)) for i in range(len(x))]
        return jnp.array(rises) / (span * h)

    return answer


def is_times_the_step(answer):
    """Then the slope of x at 0 is the step squared, and that of x cubed its square again."""
    line, cube = (at_zero(answer, f) for f in (lambda x: x[0], lambda x: x[0] ** 3))
    return 0 < line < 0.5 and np.isclose(cube, line**2, rtol=0.01, atol=0)


exercise.mistake(
    "multiplied by the step",
    "Your slopes are far too small. Python reads `rise / 2 * h` from left to right, so it halves "
    "the rise and then multiplies by `h`.",
    sign=is_times_the_step,
)(stepping(0.1, span=200))

one_sided = exercise.mistake(
    "one-sided",
    "You step to one side only, so the bend of the curve counts as slope. At the bottom of a bowl "
    "you find a slope where there is none.",
    sign=lambda answer: abs(at_zero(answer, bowl)) > 1e-6,
)
one_sided(stepping(1e-2, back=0, span=1))
one_sided(stepping(3e-4, back=0, span=1))

exercise.mistake(
    "divided by one step",
    "Your slopes are twice too large. How far apart are the two points at which you call `f`?",
    sign=lambda answer: abs(at_zero(answer, lambda x: x[0]) - 2) < 0.01,
)(stepping(1e-2, span=1))


@exercise.mistake(
    "all entries nudged at once",
    "Adding the step to the whole of `x` moves every entry, so you get the sum of all the slopes. "
    "Nudge one entry at a time.",
    sign=lambda answer: np.allclose(answer(jnp.sum, jnp.zeros(3)), 3, atol=0.01),
)
def together(f, x):
    return (f(x + 0.01) - f(x - 0.01)) / 0.02


def step_of(answer):
    """For x cubed at 0, a central difference gives the square of its step."""
    is_sound = abs(at_zero(answer, lambda x: x[0]) - 1) < 0.01
    return at_zero(answer, lambda x: x[0] ** 3) ** 0.5 if is_sound else np.nan


too_small = exercise.mistake(
    "step too small for float32",
    "Your formula is right, but the two values of `f` are so close that their difference is mostly "
    "rounding. Look for the bottom of the V in the plot.",
    sign=lambda answer: step_of(answer) < 5e-4,
)
too_small(stepping(1e-6))

exercise.mistake(
    "step too large",
    "Your formula is right, but the function bends within your step. Look for the bottom of the V "
    "in the plot.",
    sign=lambda answer: step_of(answer) > 0.03,
)(stepping(0.5))


@exercise.cases
def cases(rng):
    yield "x[0] * x[1] + exp(x[2])", (product, np.array([1.3, -0.7, 0.4]))
    yield "10 plus the sum of sin(2 * x)", (waves, np.array([0.1, -1.2, 0.9, 1.7, -0.4]))
    yield "the bottom of a steep bowl", (bowl, np.zeros(3))
