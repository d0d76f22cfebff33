"""Freeze the buffers in the explorer.

In the explorer on the right, freeze the arrays that PyTorch does not count as parameters, and no
others. Then copy the lines inside its `edit` function into `freeze_buffers`, which takes a
`Locator` and returns the edited one.

Without the explorer, write such lines yourself. `jt.freeze(model, path)` returns a new model, and a
path looks like `"head.bias"`.
"""

import functools

import jax.numpy as jnp
import numpy as np

import jaxtutor as jt
from jaxtutor.course.catalog import earlier
from jaxtutor.course.exercise import Exercise

Conv, BatchNorm, Affine, Locator = (
    earlier("port_locator", name) for name in ("Conv", "BatchNorm", "Affine", "Locator")
)

exercise = Exercise(
    hints=[
        "Which of the arrays were measured on data, and not learned by gradient descent?",
        "Open `norm`. Two of its four arrays came from names that start with `running_`. Pick "
        "one, Ctrl-click or ⌘-click the other, and press **Freeze**.",
        'One line is `model = jt.freeze(model, "norm.mean")`. Write another for the variance, and '
        "return `model`.",
    ],
    explanation="The mean and the variance describe data, so no gradient should move them. The "
    "norm's scale and bias are learned, and stay trainable. Freezing stops the gradient and keeps "
    "the values, so the model's output is as it was.",
    jit=False,
)
BUFFERS = {"norm.mean", "norm.var"}


@exercise.starter
def freeze_buffers(model):
    """The model with its running statistics frozen."""
    raise NotImplementedError


@exercise.reference
def reference(model):
    model = jt.freeze(model, "norm.mean")
    return jt.freeze(model, "norm.var")


@exercise.alternative
def by_thawing(model):
    return jt.unfreeze(jt.unfreeze(jt.freeze(model, "norm"), "norm.scale"), "norm.bias")


@functools.cache
def tiny_model(value=2.0):
    def full(*shape):
        return jnp.asarray(np.full(shape, value, np.float32))

    norm = BatchNorm(full(2), full(2), full(2), full(2))
    linear = Affine(full(2, 3), full(3)), Affine(full(3, 6), full(6))
    return Locator(Conv(full(3, 3, 1, 2), full(2)), norm, *linear)


def frozen(model):
    mask = jt.trainable(model)
    return {path for path in jt.select(model).parameters().paths if not jt.select(mask, path).get()}


def freezing(*paths):
    return lambda model: functools.reduce(jt.freeze, paths, model)


trained = exercise.mistake(
    "buffers trained",
    "A running statistic can still be trained. There are two, and each edit returns a new model, "
    "which is the one to keep.",
    sign=lambda answer: frozen(answer(tiny_model())) < BUFFERS,
)
trained(freezing())
trained(freezing("norm.mean"))

exercise.mistake(
    "parameters frozen too",
    "You also freeze arrays that PyTorch trains. An edit of a layer's row reaches all of its "
    "arrays, and the norm's scale and bias are parameters.",
    sign=lambda answer: frozen(answer(tiny_model())) - BUFFERS,
)(freezing("norm"))


@exercise.mistake(
    "values changed",
    "The result has other values than the model that your function was given. Edit `model`, not "
    "`view.tree`, and leave out any other edits that you tried.",
    sign=lambda answer: not keeps_the_values(answer),
)
def another_model(model):
    return reference(tiny_model(3.0))


@exercise.cases
def cases(rng):
    yield "a small test model", ()


@exercise.observe
def frozen_arrays(answer):
    model = answer(tiny_model())
    return {"frozen": ", ".join(sorted(frozen(model))) or "nothing"} if callable(model) else model


@exercise.rule("Freezing should leave every value as it was.")
def keeps_the_values(answer):
    model = answer(tiny_model())
    return model is None or not jt.diff(tiny_model(), jt.unfreeze(model))
