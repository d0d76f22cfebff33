"""Sharpen its guesses.

Doubling every logit makes the likely tokens likelier still. In the explorer above, pick a row and
use **Scale…** so that **every logit is exactly twice what it was**. An edit reaches all the arrays
at or below the picked row, so think about what each contributes. An `nn.Linear` computes
`x @ weight.T + bias`.

Then press **Copy code**, and put the lines inside its `edit` function into `sharpen_bigram`, which
takes a model and returns the edited one. Without the explorer, use
`jt.select(model, path).parameters().apply(function)`, where `path` leads to an array or a layer.
"""

import jax
import jax.numpy as jnp

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "The logits are `embedding[token] @ weight.T + bias`. That is a sum of two terms, and both "
        "must double.",
        "Doubling both factors of a product makes it four times as large. Which one row holds just "
        "one of the factors, and the bias too?",
        "Pick `unembed`, press **Scale…**, set the factor to 2 and press **Apply**. Undo any "
        "earlier edits with ↶ first.",
    ],
    explanation="The logits are a product plus a bias. Scaling all of `unembed` doubles one factor "
    "of the product and the bias, and so the whole sum. After the softmax, each probability is in "
    "proportion to the square of what it was, which is sampling at a temperature of 0.5.",
    jit=False,
)
TOKENS = jnp.array([3, 1, 4])


class NeuralBigram(nn.Layer):
    """Built like the lesson's."""

    embedding: jax.Array
    unembed: nn.Linear

    def __call__(self, tokens):
        return self.unembed(self.embedding[tokens])


@exercise.starter
def sharpen_bigram(model):
    """The model, edited so that every logit is doubled."""
    raise NotImplementedError


@exercise.reference
def reference(model):
    return jt.select(model, "unembed").parameters().apply(lambda w: 2 * w)


def scaling(*paths, by=2):
    def edit(model):
        for path in paths:
            model = jt.select(model, path).apply(lambda array: by * array)
        return model

    return edit


exercise.alternative(scaling("embedding", "unembed.bias"))

exercise.mistake(
    "nothing changed",
    "You return the model as it came in. An edit returns a new model, and that is the one to keep.",
)(scaling())

exercise.mistake(
    "bias left out",
    "You double the product, but the bias that is added to it stays as it was.",
)(scaling("unembed.weight"))

exercise.mistake(
    "layer multiplied",
    "`apply` gives your function whatever is selected, and here that is a whole layer. Select the "
    "arrays in it first, with `.parameters()`.",
)(scaling("unembed"))

exercise.mistake(
    "only the bias", "You double the bias, but not the part that depends on the token."
)(scaling("unembed.bias"))

twice = exercise.mistake(
    "doubled twice",
    "Part of each logit is now four times as large. The embedding and the weight are multiplied "
    "together, so their factors multiply too, and so do those of an edit that you repeat.",
)
twice(scaling("embedding", "unembed.weight", "unembed.bias"))
twice(scaling("embedding", "unembed.weight"))
twice(scaling("unembed.*", by=4))

exercise.mistake(
    "halved", "That is the right row, but a factor of 0.5 flattens the guesses. Change the factor."
)(scaling("unembed.*", by=0.5))


@exercise.mistake(
    "argument ignored",
    "You return one particular model, such as `view.tree`. Edit the `model` that your function is "
    "given, so that the edit works on any model.",
    sign=lambda answer: answer(blank(5))(TOKENS).shape != (3, 5),
)
def another_model(model):
    return blank(6)


def blank(vocab):
    return NeuralBigram(jnp.zeros((vocab, 2)), nn.Linear(jnp.zeros((vocab, 2)), jnp.zeros(vocab)))


@exercise.cases
def cases(rng):
    embedding, weight = rng.normal(size=(2, 5, 2))
    model = NeuralBigram(embedding, nn.Linear(weight, rng.normal(size=5)))
    yield "the logits of a small test model", (model,)


@exercise.observe
def logits(answer, model):
    edited = answer(model)
    return edited(TOKENS) if callable(edited) else edited
