"""One step of gradient descent.

`params` is any pytree of arrays, and `loss_fn(params)` is a scalar. Take one step with the learning
rate `rate`. Return the pair `(new_params, loss)`, where `loss` is the loss **before** the step.
"""

import jax
import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "There are two parts: get the loss and its gradient, then update every leaf.",
        "The gradient has the structure of `params`, so `jax.tree.map` can walk the two together.",
        "After `jax.value_and_grad`, map `param - rate * grad` over the two trees, and return the "
        "tree that `map` gives you.",
    ],
    explanation="`value_and_grad` gives the loss at the old parameters, and a gradient of the same "
    "structure. `map` subtracts a little of each slope from its own parameter, and builds a new "
    "tree. Nothing here knows what the model is, so the same step trains a line or a transformer.",
    jit=False,
)


@exercise.starter
def descent_step(loss_fn, params, rate):
    """(the parameters after one step downhill, the loss before it)."""
    raise NotImplementedError


@exercise.reference
def reference(loss_fn, params, rate):
    loss, grads = jax.value_and_grad(loss_fn)(params)
    new_params = jax.tree.map(lambda param, grad: param - rate * grad, params, grads)
    return new_params, loss


@exercise.alternative
def in_two_passes(loss_fn, params, rate):
    updates = jax.tree.map(lambda grad: -rate * grad, jax.grad(loss_fn)(params))
    return jax.tree.map(jnp.add, params, updates), float(loss_fn(params))


@exercise.mistake(
    "wrong sign",
    "You step along the gradient, which points uphill, so the loss would grow.",
)
def uphill(loss_fn, params, rate):
    return reference(loss_fn, params, -rate)


@exercise.mistake(
    "old parameters returned",
    "The parameters come back unchanged. `jax.tree.map` never alters a tree, and nor does `-=` on "
    "a loop's variable. Return the new tree.",
)
def unchanged(loss_fn, params, rate):
    return params, loss_fn(params)


@exercise.mistake("rate ignored", "You subtract the whole gradient, whatever the learning rate.")
def whole_gradient(loss_fn, params, rate):
    return reference(loss_fn, params, 1.0)


@exercise.mistake(
    "trees swapped",
    "You subtract a little of each parameter from its gradient. `map` hands your function the "
    "leaves in the order that you list the trees.",
)
def swapped(loss_fn, params, rate):
    loss, grads = jax.value_and_grad(loss_fn)(params)
    return jax.tree.map(lambda param, grad: param - rate * grad, grads, params), loss


@exercise.mistake(
    "loss after the step",
    "Your step is right, but you report the new parameters' loss. That costs another run, while "
    "the old loss comes free with the gradient.",
)
def new_loss(loss_fn, params, rate):
    new_params, _ = reference(loss_fn, params, rate)
    return new_params, loss_fn(new_params)


@exercise.mistake("pair reversed", "You return the loss first. The parameters come first.")
def loss_first(loss_fn, params, rate):
    return reference(loss_fn, params, rate)[::-1]


@exercise.mistake(
    "top level only",
    "You treat `params` as one dict of arrays. It may be any pytree, such as a list of layers.",
)
def shallow(loss_fn, params, rate):
    loss, grads = jax.value_and_grad(loss_fn)(params)
    return {name: param - rate * grads[name] for name, param in params.items()}, loss


@exercise.mistake(
    "arithmetic on a whole tree",
    "A dict or a list can't be multiplied by a rate or subtracted. Do the arithmetic on each leaf.",
)
def whole_tree(loss_fn, params, rate):
    loss, grads = jax.value_and_grad(loss_fn)(params)
    return params - rate * grads, loss


def layer_loss(layer):
    return jnp.sum(jnp.sin(layer["weight"] * layer["bias"]))


def model_loss(layers):
    return layer_loss(layers[0]) * layer_loss(layers[1])


@exercise.cases
def cases(rng):
    def layer():
        return {"weight": rng.normal(size=(3, 4)), "bias": rng.normal(size=4)}

    yield "one layer, at a rate of 0.1", (layer_loss, layer(), 0.1)
    yield "a list of layers, at a rate of 0.03", (model_loss, [layer(), layer()], 0.03)
