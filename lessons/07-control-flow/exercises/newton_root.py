"""Newton's method with while_loop.

`f` takes a scalar and returns a scalar. Start at the float `x0`, and take Newton steps for as long
as `abs(f(x)) > tol`, but never more than `max_steps` of them. Return the pair `(x, steps)`: the
last guess, and the number of steps taken, which is 0 if `x0` is already good enough. It must work
under `jax.jit`, with `x0` traced.

The check stops a loop that runs away, so run it before you call your function yourself.
"""

import itertools

import jax
import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Follow the form of `steps_to_one`. The state is the guess and a counter.",
        "The condition says when to *keep going*: the guess is still too far off, and there are "
        "steps left. Join the two with `&`, each in its own brackets.",
        "The body returns `(x - f(x) / jax.grad(f)(x), steps + 1)`. Start from `(x0, 0)`, and the "
        "final state is your result.",
    ],
    explanation="The state holds all that changes: the guess and the count. The condition is "
    "tested before each step, so a good start takes none, and either a small `f(x)` or the cap "
    "ends the loop. Newton's method can cycle for ever, and `steps` lets the caller see that it "
    "hit the cap.",
    jit=False,  # a rule compiles it, once it is known to stop
)


@exercise.starter
def newton_root(f, x0, tol, max_steps):
    """(x, steps), where abs(f(x)) <= tol unless the steps ran out."""
    raise NotImplementedError


@exercise.reference
def reference(f, x0, tol, max_steps):
    def keep_going(state):
        x, steps = state
        return (jnp.abs(f(x)) > tol) & (steps < max_steps)

    def body(state):
        x, steps = state
        return x - f(x) / jax.grad(f)(x), steps + 1

    return jax.lax.while_loop(keep_going, body, (x0, 0))


@exercise.alternative
def counting_down(f, x0, tol, max_steps):
    def body(state):
        value, slope = jax.value_and_grad(f)(state["x"])
        return {"x": state["x"] - value / slope, "left": state["left"] - 1}

    def keep_going(state):
        return jnp.logical_and(state["left"] > 0, abs(f(state["x"])) > tol)

    state = jax.lax.while_loop(keep_going, body, {"x": x0, "left": max_steps})
    return state["x"], max_steps - state["left"]


def with_a_brake(answer, f, x0, tol, max_steps):
    """Runs the loop as plain Python, where it can be stopped. A compiled one would hang."""
    calls = itertools.count()

    def counted(x):
        if next(calls) > 120:
            raise RuntimeError("the loop does not stop, so the check stopped it.")
        return f(x)

    with jax.disable_jit():
        result = answer(counted, x0, tol, max_steps)
    return jax.tree.map(jnp.float32, result)


exercise.observe(with_a_brake)


def parabola(x):
    return x * x - 2


def cubic(x):
    return x * x * x - 2 * x + 2  # Newton's method goes 0, 1, 0, 1, ... for ever


@exercise.rule("Under `jax.jit`, the result is not the same as without it.")
def compiles(answer):
    plain = with_a_brake(answer, parabola, jnp.float32(9), 1e-3, 12)
    compiled = jax.jit(lambda x0: answer(parabola, x0, 1e-3, 12))(jnp.float32(9))
    return all(map(jnp.allclose, jax.tree.leaves(plain), jax.tree.leaves(compiled)))


def going_while(condition):
    """An answer that goes on while `condition(f(x), tol, steps, max_steps)`."""

    def answer(f, x0, tol, max_steps):
        return jax.lax.while_loop(
            lambda state: condition(f(state[0]), tol, state[1], max_steps),
            lambda state: (state[0] - f(state[0]) / jax.grad(f)(state[0]), state[1] + 1),
            (x0, 0),
        )

    return answer


inverted = exercise.mistake(
    "condition inverted",
    "Your condition says when to stop, so a bad guess takes no steps at all. `while_loop` wants to "
    "know whether to keep going.",
)
inverted(going_while(lambda y, tol, n, cap: (abs(y) <= tol) & (n < cap)))
inverted(going_while(lambda y, tol, n, cap: (abs(y) <= tol) | (n >= cap)))

exercise.mistake(
    "no iteration cap",
    "Your loop goes on past `max_steps`, and where Newton's method cycles it would never end. The "
    "condition must look at the count too.",
)(going_while(lambda y, tol, n, cap: abs(y) > tol))

exercise.mistake(
    "either condition is enough",
    "You keep going while the guess is bad *or* steps remain. Both must hold.",
)(going_while(lambda y, tol, n, cap: (abs(y) > tol) | (n < cap)))

exercise.mistake(
    "no absolute value",
    "You stop as soon as `f(x)` is negative, however far it is from 0.",
)(going_while(lambda y, tol, n, cap: (y > tol) & (n < cap)))

exercise.mistake(
    "one step too many",
    "At the cap you take `max_steps + 1` steps. The count starts at 0, and is tested first.",
)(going_while(lambda y, tol, n, cap: (abs(y) > tol) & (n <= cap)))

exercise.mistake(
    "tolerance ignored", "You always take `max_steps` steps. Stop once the guess is good enough."
)(going_while(lambda y, tol, n, cap: n < cap))


def asks_a_tracer(answer):
    try:
        jax.eval_shape(lambda x0: answer(parabola, x0, 1e-3, 12), jnp.float32(9))
    except jax.errors.TracerBoolConversionError:
        return True
    return False


exercise.rule("It asks a tracer for its value.")(lambda answer: not asks_a_tracer(answer))


@exercise.mistake(
    "a Python condition",
    "Under `jit`, Python's `while`, `if` and `and` all ask a tracer for "
    "its value. Use `jax.lax.while_loop`, and join conditions with `&`.",
    sign=asks_a_tracer,
)
def in_python(f, x0, tol, max_steps):
    x, steps = x0, 0
    while abs(f(x)) > tol and steps < max_steps:
        x, steps = x - f(x) / jax.grad(f)(x), steps + 1
    return x, steps


@exercise.cases
def cases(rng):
    yield "x² - 2 from 9", (parabola, jnp.float32(9), 1e-3, 12)
    yield "x² - 2 from -0.5, where f is negative", (parabola, jnp.float32(-0.5), 0.1, 12)
    yield "x² - 2 from 50, with a cap of 3", (parabola, jnp.float32(50), 1e-3, 3)
    yield "a start that is good enough", (parabola, jnp.float32(1.5), 0.5, 4)
    yield "x³ - 2x + 2 from 0, where the method cycles", (cubic, jnp.float32(0), 1e-3, 5)
