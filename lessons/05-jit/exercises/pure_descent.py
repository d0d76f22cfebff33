"""Repair an impure function.

Rewrite `impure_descent` as a pure function. It takes `w`, of shape `(n,)`, and a scalar `rate`, and
returns the pair `(new_w, loss)`. The loss is that of the `w` that came in, as it was in `LOSSES`.
Under `jax.jit`, a new rate must take effect, and nothing may be left behind.
"""

import jax
import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "`impure_descent` uses two names from outside itself. One carries something in, and the "
        "other carries something out.",
        "What came in through `RATE` is now an argument. What went out through `LOSSES` is now "
        "part of the result.",
        "Keep the loss in a local variable, and append it to nothing. Take the step with `rate`, "
        "and return the new `w`, a comma, and the loss.",
    ],
    explanation="As an argument, `rate` is a tracer, so the recording has a slot for it and not a "
    "constant. As a result, the loss is computed on every call, and arrives as a real array. The "
    "caller can then append it to a list, outside `jit`.",
    jit=False,  # every case is compiled
)


@exercise.starter
def pure_descent(w, rate):
    """(w after one step of descent on sum((w - 3) ** 2), the loss before that step)."""
    raise NotImplementedError


@exercise.reference
def reference(w, rate):
    loss = jnp.sum((w - 3) ** 2)
    return w - rate * 2 * (w - 3), loss


@exercise.alternative
@jax.jit
def with_autodiff(w, rate):
    loss, slope = jax.value_and_grad(lambda w: (w - 3) @ (w - 3))(w)
    return w - rate * slope, loss


def compiled(answer, w, rate):
    return jax.jit(answer)(w, rate)


exercise.observe(compiled)


def leaks_nothing(answer):
    try:
        with jax.checking_leaks():
            jax.eval_shape(lambda w, rate: answer(w, rate), jnp.ones(3), 0.5)
    except Exception as error:
        if "Leaked" not in str(error):
            raise
        return False
    return True


exercise.rule("A tracer outlives the call. Store nothing outside the function.")(leaks_nothing)


def ignores_rate(answer):
    slow, fast = (compiled(answer, jnp.ones(3), jnp.float32(rate)) for rate in (0.1, 0.4))
    return all(map(jnp.array_equal, jax.tree.leaves(slow), jax.tree.leaves(fast)))


RATE = 0.1
LOSSES = []


@exercise.mistake(
    "stale global",
    "Your step is the same whatever `rate` is. A global such as `RATE` is read once, while "
    "tracing, and stays in the recording as a constant. Use the argument.",
    sign=lambda answer: compiled(answer, jnp.ones(3), 0.1) is not None and ignores_rate(answer),
)
def stale(w, rate):
    return reference(w, RATE)


@exercise.mistake(
    "leaked tracer",
    "You still store a value outside the function, as `LOSSES.append` does. Under `jit` that "
    "happens only while tracing, and what it stores is a tracer. Just return the loss.",
    sign=lambda answer: not leaks_nothing(answer),
)
def leaks(w, rate):
    LOSSES[:] = [jnp.sum((w - 3) ** 2)]
    return w - rate * 2 * (w - 3), LOSSES[-1]


@exercise.mistake("loss not returned", "The result is the only way out, so it must hold the loss.")
def only_w(w, rate):
    return reference(w, rate)[0]


@exercise.mistake("pair reversed", "The new `w` comes first, and the loss second.")
def reversed_pair(w, rate):
    return reference(w, rate)[::-1]


@exercise.mistake(
    "loss after the step", "That is the loss of the new `w`. Measure it before you move."
)
def afterwards(w, rate):
    w = w - rate * 2 * (w - 3)
    return w, jnp.sum((w - 3) ** 2)


@exercise.cases
def cases(rng):
    w = rng.normal(size=3)
    yield "a rate of 0.25", (w, jnp.float32(0.25))
    yield "a second call, with a rate of 0.05", (w, jnp.float32(0.05))
    yield "five weights and a rate of 0.4", (rng.normal(size=5), jnp.float32(0.4))
