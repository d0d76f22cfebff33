"""Start with no opinion.

In the explorer, change **one layer** of the model so that every logit is 0, which makes the loss
3.30. Leave all the other arrays as they are. Then copy the lines inside the explorer's `edit`
function into `start_unsure`, which takes a `Speller` and returns the edited one.

Without the explorer, `jt.select(model, path).parameters().apply(function)` returns a model with
`function` applied to every array at or below `path`.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Which layer's output is the logits? What must its arrays be, for any input to give 0?",
        "Undo your other edits with ↶. Click the row of the whole layer, so that its weight and "
        "its bias both change, and press **Zero**.",
        'Return `jt.select(model, "...").parameters().apply(jnp.zeros_like)`, with the name of the '
        "last layer filled in.",
    ],
    explanation="With a zero weight and a zero bias, the head gives 0 for any input, so all the "
    "symbols are equally likely. It can still learn, since its gradient depends on its inputs, "
    "which are still varied. Had you zeroed every layer, the gradient of every weight would be "
    "zero too, and only the last bias could ever move.",
    jit=False,
)


@exercise.starter
def start_unsure(model):
    """The model with one layer changed, so that every logit is 0."""
    raise NotImplementedError


@exercise.reference
def reference(model):
    return jt.select(model, "head").parameters().apply(jnp.zeros_like)


@exercise.alternative
def by_hand(model):
    return dataclasses.replace(model, head=jax.tree.map(lambda array: 0.0 * array, model.head))


class Speller(nn.Layer):
    """The lesson's model, but smaller."""

    table: jax.Array
    hidden: nn.Linear
    head: nn.Linear

    def __call__(self, windows):
        return self.head(jnp.tanh(self.hidden(self.table[windows].ravel())))


def tiny_model():
    shapes = [(5, 2), (4, 6), (4,), (5, 4), (5,)]
    rng = np.random.default_rng(0)
    table, *arrays = (jnp.asarray(rng.normal(size=shape)) for shape in shapes)
    return Speller(table, nn.Linear(*arrays[:2]), nn.Linear(*arrays[2:]))


def scaled(path, factor=0.0):
    return lambda model: jt.select(model, path).parameters().apply(lambda array: factor * array)


def changed(answer):
    """The layers that the answer changes."""
    model = tiny_model()
    return {change.path.split(".")[0] for change in jt.diff(model, answer(model))}


exercise.mistake(
    "edit dropped",
    "You return the model as it came in. An edit never changes a model: it returns a new one, and "
    "that is the one to keep.",
)(lambda model: model)

exercise.mistake(
    "argument ignored",
    "You return one particular model, such as `view.tree`. Edit the `model` that your function is "
    "given, so that the edit works on any Speller.",
    sign=lambda answer: answer(tiny_model()).table.shape != tiny_model().table.shape,
)(lambda model: dataclasses.replace(model, table=jnp.zeros((27, 8))))

exercise.mistake(
    "everything zeroed",
    "The loss is right, but this model can't learn. Each weight's gradient is a product with some "
    "other layer's numbers, and now all of those are 0. Change just one layer.",
)(scaled(""))

exercise.mistake(
    "more than one layer",
    "You change several layers. The explorer's code repeats all of your edits, so undo those that "
    "you only tried.",
    sign=lambda answer: len(changed(answer)) > 1,
)(lambda model: scaled("hidden")(reference(model)))

early = exercise.mistake(
    "wrong layer",
    "Whatever that part gives, the layers after it still add random biases of their own. Which "
    "layer has the last word?",
    sign=lambda answer: changed(answer) & {"table", "hidden"},
)
early(scaled("hidden"))
early(scaled("table"))

half = exercise.mistake(
    "half of the layer",
    "That is the right layer, but it has two arrays, and the other one still moves the logits.",
)
half(scaled("head.weight"))
half(scaled("head.bias"))

exercise.mistake(
    "layer removed",
    "Without that layer, the model no longer gives one logit for each symbol. Keep the layer, and "
    "change its numbers.",
)(lambda model: jt.select(model, "head").remove())

exercise.mistake(
    "small, but not zero",
    "That is the right layer, and small weights are a fine start in practice. Here, make the "
    "logits exactly 0.",
    sign=lambda answer: abs(answer(tiny_model()).head.weight).max() < 0.9 * LARGEST,
)(scaled("head", 0.1))

LARGEST = abs(tiny_model().head.weight).max()


@exercise.cases
def cases(rng):
    yield "a small Speller", (tiny_model(),)


@exercise.observe
def logits_and_other_layers(answer, model):
    edited = answer(model)
    if not isinstance(edited, nn.Layer):
        return edited
    return {
        "logits": edited(jnp.array([3, 1, 4])),
        "table": edited.table,
        "hidden": jax.tree.leaves(edited.hidden),
    }
