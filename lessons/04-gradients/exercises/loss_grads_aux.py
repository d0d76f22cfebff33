"""The loss, its gradient, and something more.

`loss_fn(x, y, params)` returns a pair `(loss, aux)`. Mind the order of its arguments: it is not
that of `line_loss`. Return the tuple `(loss, grads, aux)`, where `grads` is the gradient of the
loss with respect to `params`. Call `loss_fn` only once, since a real one is expensive.
"""

import jax
import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "One JAX function gives you all three. It needs two options here.",
        "`params` is argument number 2, counting from 0, and `loss_fn` returns more than the loss.",
        "Unpack `(loss, aux), grads = ...` from `jax.value_and_grad` with `argnums` and `has_aux`, "
        "called on `x, y, params`. Then put the three in the order that is asked for.",
    ],
    explanation="`argnums=2` picks `params`, and `has_aux=True` says that only the first half of "
    "the result is to be differentiated. `value_and_grad` returns the function's own result beside "
    "the gradient, which is why the brackets nest. All three come from one run of `loss_fn`.",
    jit=False,
)


@exercise.starter
def loss_grads_aux(loss_fn, x, y, params):
    """(loss, grads, aux), where loss_fn(x, y, params) returns (loss, aux)."""
    raise NotImplementedError


@exercise.reference
def reference(loss_fn, x, y, params):
    (loss, aux), grads = jax.value_and_grad(loss_fn, argnums=2, has_aux=True)(x, y, params)
    return loss, grads, aux


@exercise.alternative
def with_a_closure(loss_fn, x, y, params):
    result, grads = jax.value_and_grad(lambda p: loss_fn(x, y, p), has_aux=True)(params)
    return result[0], grads, result[1]


def line(x, y, params):
    predictions = params["weight"] * x + params["bias"]
    return jnp.mean((predictions - y) ** 2), predictions


def curve(x, y, params):
    errors = params[0] * x**2 + params[1] - y
    return jnp.mean(errors**2), {"worst": jnp.max(errors)}


@exercise.rule("You run `loss_fn` more than once. One run can give all three results.")
def runs_once(answer):
    calls = []

    def counted(x, y, params):
        calls.append(None)
        return line(x, y, params)

    answer(counted, jnp.ones(5), jnp.ones(5), {"weight": jnp.array(1.0), "bias": jnp.array(1.0)})
    return len(calls) == 1


def with_options(**options):
    def answer(loss_fn, x, y, params):
        (loss, aux), grads = jax.value_and_grad(loss_fn, **options)(x, y, params)
        return loss, grads, aux

    return answer


wrong_argument = exercise.mistake(
    "wrong `argnums`",
    "Your gradient is shaped like the data, so it is with respect to `x` or `y`. JAX takes the "
    "first argument unless told otherwise, and counts from 0.",
)
wrong_argument(with_options(has_aux=True))
wrong_argument(with_options(has_aux=True, argnums=1))

exercise.mistake(
    "no `has_aux`",
    "JAX takes the whole pair for the loss, and a pair is not a scalar. Tell it that the second "
    "half is only along for the ride.",
)(with_options(argnums=2))

packed = exercise.mistake(
    "packed wrongly",
    "JAX gives you `((loss, aux), grads)`, which is a pair. Take that apart, and return the three "
    "in the order `(loss, grads, aux)`.",
)


@packed
def as_it_comes(loss_fn, x, y, params):
    return jax.value_and_grad(loss_fn, argnums=2, has_aux=True)(x, y, params)


@packed
def aux_second(loss_fn, x, y, params):
    (loss, aux), grads = as_it_comes(loss_fn, x, y, params)
    return loss, aux, grads


@packed
def three_in_a_row(loss_fn, x, y, params):
    loss, aux, grads = as_it_comes(loss_fn, x, y, params)
    return loss, grads, aux


@exercise.mistake(
    "arguments reordered",
    "You pass `params` first, but `loss_fn` takes it last. The function that JAX returns takes the "
    "same arguments as `loss_fn`, in the same order.",
)
def params_first(loss_fn, x, y, params):
    (loss, aux), grads = jax.value_and_grad(loss_fn, has_aux=True)(params, x, y)
    return loss, grads, aux


@exercise.cases
def cases(rng):
    x, y = rng.normal(size=(2, 5))
    a, b = jnp.array(0.5), jnp.array(-1.0)
    yield "a line, with its predictions as aux", (line, x, y, {"weight": a, "bias": b})
    yield "a curve, with a dict as aux", (curve, x, y, [a, b])
