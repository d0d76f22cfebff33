"""A training step with state.

`model` holds parameters and State, and has no handler. The loss is the mean of the squared
differences between its output for `x` and the targets `y`, which have the same shape.

Return the model after one step, again with no handler. Each parameter moves by `-rate` times its
gradient. Each State holds just what that same forward pass left in it.
"""

import jax
import jax.numpy as jnp

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "The result has two sources. Its parameters come from a descent step, and its state from "
        "the model that `Stateful` returned.",
        "Partition the model, and write the loss as a function of `params` alone, combining them "
        "with `state` inside it. Return the updated model as the aux.",
        "Partition the updated model too, and keep its second half. `jt.combine` that with "
        "`jax.tree.map(lambda p, g: p - rate * g, params, grads)`.",
    ],
    explanation="The loss takes only the parameters, so the state gets no gradient to follow. The "
    "new state leaves the loss as its aux, from the same forward pass that the gradient used. The "
    "two halves are updated apart and then joined. `jt.train` does this for you.",
)


@exercise.starter
def stateful_step(model, x, y, rate):
    """The model with its parameters one step downhill, and its state updated."""
    raise NotImplementedError


@exercise.reference
def reference(model, x, y, rate):
    params, state = jt.select(model, "").parameters().partition()

    def loss(params):
        prediction, updated = fx.Stateful(jt.combine(params, state))(x)
        return jnp.mean((prediction - y) ** 2), updated

    grads, updated = jax.grad(loss, has_aux=True)(params)
    _, new_state = jt.select(updated, "").parameters().partition()
    return jt.combine(jax.tree.map(lambda p, g: p - rate * g, params, grads), new_state)


def slopes(model, x, y):
    """The gradient of every leaf, and the model after the forward pass."""

    def loss(model):
        prediction, updated = fx.Stateful(model)(x)
        return jnp.square(prediction - y).mean(), updated

    return jax.grad(loss, has_aux=True)(model)


def descend(model, grads, rate):
    return jax.tree.map(lambda leaf, slope: leaf - rate * slope, model, grads)


def without_state(grads):
    return jt.select(grads, fx.State).at("value").apply(jnp.zeros_like)


@exercise.alternative
def by_zeroing(model, x, y, rate):
    grads, updated = slopes(model, x, y)
    return descend(updated, without_state(grads), rate)


differentiated = exercise.mistake(
    "state differentiated",
    "Your parameters are right, but the State has taken a step down its gradient too. It should "
    "hold only what the forward pass set.",
)


@differentiated
def updated_and_descended(model, x, y, rate):
    grads, updated = slopes(model, x, y)
    return descend(updated, grads, rate)


@differentiated
def only_descended(model, x, y, rate):
    return descend(model, slopes(model, x, y)[0], rate)


@exercise.mistake(
    "new state dropped",
    "Your parameters are right, but the State still holds its old value. The new one is in the "
    "model that `Stateful` returned.",
)
def old_state(model, x, y, rate):
    return descend(model, without_state(slopes(model, x, y)[0]), rate)


@exercise.mistake(
    "parameters unchanged",
    "You return the model as the forward pass left it. That has the new state, but the old "
    "parameters.",
)
def no_descent(model, x, y, rate):
    return fx.Stateful(model)(x)[1]


@exercise.mistake(
    "state from a second pass",
    "You run the model again after moving its parameters. Keep the state from the pass that gave "
    "the gradient.",
)
def twice(model, x, y, rate):
    return fx.Stateful(old_state(model, x, y, rate))(x)[1]


@exercise.mistake("uphill", "You add the gradient, which raises the loss.")
def uphill(model, x, y, rate):
    return by_zeroing(model, x, y, -rate)


@exercise.mistake("sum for mean", "Your steps are too long: the loss is a mean, and not a sum.")
def summed(model, x, y, rate):
    return by_zeroing(model, x, y, rate * y.size)


class Centre(nn.Layer):
    mean: fx.State

    def __call__(self, x):
        self.mean.set(0.75 * self.mean.get() + 0.25 * x.mean(axis=0))
        return x - self.mean.get()


@exercise.cases
def cases(rng):
    def linear(inputs, outputs):
        return nn.Linear(rng.normal(size=(outputs, inputs)), rng.normal(size=outputs))

    for rate in [0.1, 0.5]:
        model = nn.Sequential([linear(3, 4), Centre(fx.State(rng.normal(size=4))), linear(4, 2)])
        arguments = model, rng.normal(size=(5, 3)), rng.normal(size=(5, 2)), rate
        yield f"a running mean between two Linear layers, with rate {rate}", arguments
