"""Batch a model.

`model(params, x)` works on one example only, as `network` does. `xs` holds a batch, with the
examples along its first axis. Return the model's outputs for all of them, also along the first
axis: `(batch, features)` in gives `(batch, outputs)` out. Every example uses the same `params`. Use
no Python loop.
"""

import jax
import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "As a loop, it would be `[model(params, x) for x in xs]`. Which argument changes from turn "
        "to turn, and which stays?",
        "`in_axes` has one entry for each of the model's two arguments. One `None` covers a whole "
        "pytree.",
        "`jax.vmap(model, in_axes=(..., ...))` returns a function. Call it with `params` and `xs`.",
    ],
    explanation="`None` hands the whole of `params` to every call, and 0 deals out the rows of "
    "`xs`. The model is traced once, on what looks like one example, so its sums and products "
    "can't mix examples. The recording has the same length for any size of batch.",
)


@exercise.starter
def predict_batch(model, params, xs):
    """model(params, x) for each x in xs, stacked along the first axis."""
    raise NotImplementedError


@exercise.reference
def reference(model, params, xs):
    return jax.vmap(model, in_axes=(None, 0))(params, xs)


@exercise.alternative
def with_a_closure(model, params, xs):
    return jax.jit(jax.vmap(lambda x: model(params, x)))(xs)


def tiny_model(params, x):
    return jnp.tanh(params["w"] @ (x - x.mean()) + params["b"])


def operations(answer, size):
    params = {"w": jnp.ones((2, 3)), "b": jnp.ones(2)}
    jaxpr = jax.make_jaxpr(lambda xs: answer(tiny_model, params, xs))(jnp.ones((size, 3)))
    return str(jaxpr).count(" = ")  # the text includes the jaxprs that are nested in it


def stays_small(answer):
    return operations(answer, 9) <= operations(answer, 5)


exercise.rule("The jaxpr grows with the batch. Let `jax.vmap` do the looping.")(stays_small)


mapped = exercise.mistake(
    "parameters mapped",
    "`vmap` deals out the rows of the parameters as if they were a batch. Every example needs all "
    "of them: say so in `in_axes`, whose entries follow the order of the arguments.",
)
mapped(lambda model, params, xs: jax.vmap(model)(params, xs))
mapped(lambda model, params, xs: jax.vmap(model, (0, None))(params, xs))


@exercise.mistake(
    "a Python loop",
    "Your loop is recorded turn by turn, so the jaxpr, and the time to compile it, grow with the "
    "batch. `jax.vmap` records the model once.",
    sign=lambda answer: not stays_small(answer),
)
def looped(model, params, xs):
    return jnp.stack([model(params, x) for x in xs])


@exercise.mistake(
    "not batched",
    "The model gets the whole batch as if it were one example. That either fails, or silently "
    "mixes the examples.",
)
def unbatched(model, params, xs):
    return model(params, xs)


wrong_axis = exercise.mistake(
    "wrong axis", "The examples lie along axis 0, both in `xs` and in the result."
)
wrong_axis(lambda model, params, xs: jax.vmap(model, (None, 1))(params, xs))
wrong_axis(lambda model, params, xs: jax.vmap(model, (None, 0), 1)(params, xs))


@exercise.cases
def cases(rng):
    for batch, features, outputs in [(5, 3, 2), (4, 4, 4)]:
        params = {"w": rng.normal(size=(outputs, features)), "b": rng.normal(size=outputs)}
        xs = rng.normal(size=(batch, features))
        yield f"{batch} examples of {features} features", (tiny_model, params, xs)
