"""A training step.

`loss_fn(model, batch)` gives a scalar, `optimizer` is from optax, and `state` is its state.
Take one step, and return `(model, state, loss)`: the new model, the new state, and the loss from
*before* the step. `jax.value_and_grad` gives a loss and its gradient in one pass. Don't jit the
function yourself, since the next cell does.
"""

import jax
import jax.numpy as jnp
import optax

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "It takes three lines: the gradient, `optimizer.update`, and `optax.apply_updates`. The "
        "model is the `params`.",
        "Start with `loss, grads = jax.value_and_grad(loss_fn)(model, batch)`. The optimiser's "
        "`update` returns two things, and you need both.",
        "`updates, state = optimizer.update(grads, state, model)`. Then return the result of "
        "`optax.apply_updates`, with that state and the loss.",
    ],
    explanation="The step is a pure function from the old model and state to the new ones, so "
    "`jax.jit` can compile all of it. `update` is given the model because some optimisers, such as "
    "AdamW, read the weights. The updates already point downhill, so they are added.",
)


@exercise.starter
def optax_step(model, state, batch, loss_fn, optimizer):
    """One step of training. Returns (model, state, loss)."""
    raise NotImplementedError


@exercise.reference
def reference(model, state, batch, loss_fn, optimizer):
    loss, grads = jax.value_and_grad(loss_fn)(model, batch)
    updates, state = optimizer.update(grads, state, model)
    return optax.apply_updates(model, updates), state, loss


@exercise.alternative
def in_two_passes(model, state, batch, loss_fn, optimizer):
    updates, state = optimizer.update(jax.grad(loss_fn)(model, batch), state, params=model)
    return jax.tree.map(jnp.add, model, updates), state, loss_fn(model, batch)


dropped = exercise.mistake(
    "optimiser state dropped",
    "The optimiser's memory is lost, so every step acts like the first. Pass `update` the state "
    "that you were given, and return the one that it gives back.",
)


@dropped
def old_state(model, state, *rest):
    model, _, loss = reference(model, state, *rest)
    return model, state, loss


@dropped
def fresh_state(model, state, batch, loss_fn, optimizer):
    return reference(model, optimizer.init(model), batch, loss_fn, optimizer)


@exercise.mistake(
    "updates subtracted",
    "You go uphill. Unlike a gradient, an optax update already has its minus sign and its rate.",
)
def subtracted(model, *rest):
    new, state, loss = reference(model, *rest)
    return jax.tree.map(lambda old, new: old - (new - old), model, new), state, loss


@exercise.mistake(
    "gradients applied",
    "You add the raw gradients to the model. It is the optimiser's updates that should be added.",
)
def raw(model, state, batch, loss_fn, optimizer):
    _, state, loss = reference(model, state, batch, loss_fn, optimizer)
    return optax.apply_updates(model, jax.grad(loss_fn)(model, batch)), state, loss


@exercise.mistake(
    "old model returned",
    "`apply_updates` changes nothing in place. It returns a new model, which is the one to keep.",
)
def unchanged(model, *rest):
    return model, *reference(model, *rest)[1:]


@exercise.mistake(
    "parameters not passed",
    "Plain Adam gets by without them, but an optimiser with weight decay must read the weights. "
    "`update` takes them as its third argument.",
)
def without_params(model, state, batch, loss_fn, optimizer):
    loss, grads = jax.value_and_grad(loss_fn)(model, batch)
    updates, state = optimizer.update(grads, state)
    return optax.apply_updates(model, updates), state, loss


@exercise.mistake(
    "loss after the step",
    "You run the new model for its loss, which costs a second pass. Return the loss that came "
    "with the gradient.",
)
def late_loss(model, state, batch, loss_fn, optimizer):
    model, state, _ = reference(model, state, batch, loss_fn, optimizer)
    return model, state, loss_fn(model, batch)


@exercise.mistake(
    "results in another order",
    "Return the model first, then the state, then the loss.",
    sign=lambda answer: is_misordered(answer),
)
def loss_first(*arguments):
    model, state, loss = reference(*arguments)
    return loss, model, state


def is_misordered(answer):
    model, optimizer = {"weight": jnp.ones(3), "bias": jnp.ones(3)}, optax.adam(0.1)
    first, _, last = answer(model, optimizer.init(model), jnp.ones(3), loss_fn, optimizer)
    return not (isinstance(first, dict) and isinstance(last, jax.Array))


def loss_fn(model, batch):
    return ((model["weight"] * batch + model["bias"]) ** 2).sum()


@exercise.cases
def cases(rng):
    model, earlier_grads = (
        {name: jnp.asarray(rng.normal(size=3)) for name in ("weight", "bias")} for _ in range(2)
    )
    for name, optimizer in [
        ("Adam", optax.adam(0.1)),
        ("AdamW", optax.adamw(0.2, weight_decay=0.5)),
    ]:
        _, state = optimizer.update(earlier_grads, optimizer.init(model), model)
        yield f"the second step of {name}", (model, state, rng.normal(size=3), loss_fn, optimizer)


@exercise.observe
def named_parts(answer, model, state, batch, loss_fn, optimizer):
    result = answer(model, state, batch, loss_fn, optimizer)
    is_triple = isinstance(result, tuple | list) and len(result) == 3
    return dict(zip(["model", "state", "loss"], result, strict=True)) if is_triple else result
