"""A recurrence in parallel.

`a` and `b` have shape `(steps,)`. Return every `h[t] = a[t] * h[t - 1] + b[t]`, also of shape
`(steps,)`. Before the first step `h` is 0, so `h[0]` is `b[0]`. Use `jax.lax.associative_scan`, and
no sequential loop. Some of `a` may be zero or negative.
"""

import re

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Repeat the example with letters. Apply `(a1, b1)` to `h`, and then `(a2, b2)` to the "
        "result. What multiplies `h`, and what is added?",
        "Multiply out `a2 * (a1 * h + b1) + b2`. Your `combine(earlier, later)` returns those two "
        "parts as a pair.",
        "Scan over the tuple `(a, b)`. At each `t` you get one step `(A, B)` that stands for all "
        "of the steps so far. What does it give for `h = 0`?",
    ],
    explanation="Two steps in a row give `a2 * (a1 * h + b1) + b2`, which is the single step "
    "`(a2 * a1, a2 * b1 + b2)`. Composing functions is associative, so the scan may group them in "
    "any way. Entry `t` is then the whole history as one step, and applied to 0 it leaves just its "
    "added part.",
    jit=False,  # every case is compiled
)


@exercise.starter
def parallel_recurrence(a, b):
    """Every h[t] = a[t] * h[t - 1] + b[t], starting from 0."""
    raise NotImplementedError


@exercise.reference
def reference(a, b):
    def combine(earlier, later):
        (a1, b1), (a2, b2) = earlier, later
        return a2 * a1, a2 * b1 + b2

    _, h = jax.lax.associative_scan(combine, (a, b))
    return h


@exercise.alternative
def with_matrices(a, b):
    steps = jnp.zeros((len(a), 2, 2)).at[:, 0, 0].set(a).at[:, 0, 1].set(b).at[:, 1, 1].set(1)
    return jax.lax.associative_scan(lambda earlier, later: later @ earlier, steps)[:, 0, 1]


@exercise.observe
def compiled(answer, a, b):
    return jax.jit(answer)(a, b)


@exercise.rule("The steps still run one after another. Use `jax.lax.associative_scan`.")
def is_parallel(answer):
    short, long = (str(jax.make_jaxpr(answer)(jnp.ones(n), jnp.ones(n))) for n in (8, 64))
    return not re.search(r"= (scan|while)\[", long) and long.count(" = ") < 4 * short.count(" = ")


def combining(combine, part=1):
    """An answer that combines steps with `combine(a1, b1, a2, b2)`."""
    return lambda a, b: jax.lax.associative_scan(lambda p, q: combine(*p, *q), (a, b))[part]


exercise.mistake(
    "operands reversed",
    "You apply the later step first. The first argument of `combine` is the earlier stretch. Try "
    "your formula on the lesson's example: `(2, 1)` and then `(3, 5)` must make `(6, 8)`.",
)(combining(lambda a1, b1, a2, b2: (a1 * a2, a1 * b2 + b1)))

not_associative = exercise.mistake(
    "combine is not associative",
    "Your added part is right, but the pair's multiplier must stand for *both* stretches. As it "
    "is, the result depends on how the steps are grouped, and goes wrong from the fourth on.",
)
not_associative(combining(lambda a1, b1, a2, b2: (a2, a2 * b1 + b2)))
not_associative(combining(lambda a1, b1, a2, b2: (a1, a2 * b1 + b2)))
not_associative(combining(lambda a1, b1, a2, b2: (a1 + a2, a2 * b1 + b2)))

wrong_multiplier = exercise.mistake(
    "added part not scaled",
    "What the earlier step adds must then be multiplied by the later step's `a`, and by that "
    "alone. Try your formula on the lesson's example.",
)
wrong_multiplier(combining(lambda a1, b1, a2, b2: (a1 * a2, b1 + b2)))
wrong_multiplier(combining(lambda a1, b1, a2, b2: (a1 * a2, a1 * b1 + b2)))

wrong_part = exercise.mistake(
    "wrong part returned",
    "The scan returns a pair: the multipliers, and the added parts. Which one is left when such a "
    "step is applied to 0?",
)
for part in (0, slice(None)):
    wrong_part(combining(lambda a1, b1, a2, b2: (a1 * a2, a2 * b1 + b2), part))


@exercise.mistake(
    "divided by the products",
    "Dividing by the running product of `a` works on paper, but fails once that product is 0, as "
    "it soon is in float32. Combining steps needs no division.",
)
def divided(a, b):
    return jnp.cumprod(a) * jnp.cumsum(b / jnp.cumprod(a))


@exercise.mistake(
    "a sequential loop",
    "The values are right, but each step waits for the one before. Combine pairs of steps with "
    "`jax.lax.associative_scan`.",
)
def sequential(a, b):
    return jax.lax.scan(lambda h, step: (step[0] * h + step[1],) * 2, 0.0, (a, b))[1]


@exercise.cases
def cases(rng):
    b = rng.normal(size=9)
    yield "9 steps", (rng.uniform(0.5, 1.5, size=9), b)
    yield "zero and negative multipliers", (np.array([2, -1, 0.5, 3, 0, -2, 1.5, 0.5, -1]), b)
