"""Train one half.

Take one step of gradient descent, and return the whole new model. `loss_fn(model)` gives a scalar,
and needs a whole model. Each leaf where `mask` is `True` becomes `leaf - rate * gradient`. The
other leaves stay exactly as they are, and some of them may be integers.

Use your `split_by_mask`, and `jt.combine(one_half, other_half)`.
"""

import jax
import numpy as np

import jaxtutor as jt
from jaxtutor.course.catalog import earlier
from jaxtutor.course.exercise import Exercise

split_by_mask = earlier("split_by_mask")

exercise = Exercise(
    hints=[
        "There are four steps: split, differentiate, update, combine.",
        "Define an inner function of the chosen half alone, which returns "
        "`loss_fn(jt.combine(chosen, rest))`. Its gradient has the same gaps as `chosen`.",
        "Map `lambda leaf, grad: leaf - rate * grad` over `chosen` and that gradient. Then combine "
        "the result with `rest`.",
    ],
    explanation="`jax.grad` differentiates only its function's argument, so the buffers that the "
    "inner function closes over are constants, and may be of any dtype. The gradient has `None` "
    "wherever `chosen` does, so the two trees match in `jax.tree.map`. The last line puts the "
    "untouched buffers back.",
    jit=False,
)


@exercise.starter
def step_masked(model, mask, loss_fn, rate):
    """The model after one step of gradient descent on the leaves where mask is True."""
    raise NotImplementedError


@exercise.reference
def reference(model, mask, loss_fn, rate):
    chosen, rest = split_by_mask(model, mask)
    grads = jax.grad(lambda chosen: loss_fn(jt.combine(chosen, rest)))(chosen)
    chosen = jax.tree.map(lambda leaf, grad: leaf - rate * grad, chosen, grads)
    return jt.combine(chosen, rest)


@exercise.alternative
def by_masking_the_update(model, mask, loss_fn, rate):
    grads = jax.grad(loss_fn, allow_int=True)(model)
    return jax.tree.map(lambda x, g, flag: x - rate * g if flag else x, model, grads, mask)


trained = exercise.mistake(
    "buffers trained",
    "You differentiate the whole model, so a float buffer moves, and an integer one is an error. "
    "The function that you give to `jax.grad` should take only the chosen half.",
)


@trained
def everything(model, mask, loss_fn, rate):
    return jax.tree.map(lambda x, g: x - rate * g, model, jax.grad(loss_fn)(model))


@trained
def every_float(model, mask, loss_fn, rate):
    return reference(model, jax.tree.map(lambda x: x.dtype.kind == "f", model), loss_fn, rate)


@exercise.mistake(
    "whole model differentiated",
    "You update the right leaves, but ask for the gradient of all of them, and an integer has "
    "none. The function that you give to `jax.grad` should take only the chosen half.",
)
def masked_late(model, mask, loss_fn, rate):
    grads = jax.grad(loss_fn)(model)
    return jax.tree.map(lambda x, g, flag: x - rate * g if flag else x, model, grads, mask)


@exercise.mistake(
    "leaf lost", "You return only the half that you trained. Put the buffers back in."
)
def half(model, mask, loss_fn, rate):
    return split_by_mask(reference(model, mask, loss_fn, rate), mask)[0]


@exercise.mistake(
    "loss of half a model",
    "You give `loss_fn` a tree with `None` in it, which can't run. Combine the halves inside the "
    "function that you differentiate.",
)
def uncombined(model, mask, loss_fn, rate):
    return jax.grad(loss_fn)(split_by_mask(model, mask)[0])


@exercise.mistake(
    "nothing changed",
    "The model comes back as it was. Either you return the old leaves, or the function that you "
    "differentiate ignores its argument and reads `model`, so that its gradient is zero.",
)
def unchanged(model, mask, loss_fn, rate):
    return model


@exercise.mistake("uphill", "You add the gradient, which points toward a higher loss.")
def uphill(model, mask, loss_fn, rate):
    return reference(model, mask, loss_fn, -rate)


@exercise.rule("The step must also work under `jax.jit`, with the model as its argument.")
def compiles(answer):
    _, (model, *rest) = next(exercise.make_cases(np.random.default_rng(0)))
    return jax.eval_shape(lambda model: answer(model, *rest), model) is not None


def loss_fn(model):
    return ((model["weight"] - model["stats"]["mean"]) ** 2).sum() * model["stats"]["count"]


@exercise.cases
def cases(rng):
    mask = {"weight": True, "stats": {"mean": False, "count": False}}
    for kind, count, rate in [("float", np.array(2.0), 0.1), ("integer", np.array(3), 0.05)]:
        stats = {"mean": rng.normal(size=3), "count": count}
        model = {"weight": rng.normal(size=3), "stats": stats}
        yield f"a model whose count is of {kind} type", (model, mask, loss_fn, rate)
