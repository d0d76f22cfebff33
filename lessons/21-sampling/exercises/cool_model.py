"""Build a temperature into the weights.

In the explorer, pick a row and use **Scale…** so that the model's plain softmax gives what the
original gives at temperature **0.5**, for every input. The **Run** tab's **Predictions** show
before and after: the order should stay, and the favourite should gain. Then copy the lines of the
`edit` function, from under the tree or from `print(view.code)`, into `cool_model`.

Without the explorer: `jt.select(model, path).parameters().apply(function)` returns a model with
`function` applied to every array at or below `path`.
"""

import functools

import jax
import numpy as np

import jaxtutor as jt
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "At temperature 0.5, what are the logits multiplied by?",
        "The logits are linear in the last LayerNorm's output, and nothing else reads that output. "
        "Undo other edits first, since the code repeats them all.",
        "Pick the top-level `norm` row itself, so that both of its arrays are scaled, and use the "
        "factor 1 / T.",
    ],
    explanation="Dividing by 0.5 doubles the logits. They are a linear function of the last norm's "
    "output, and doubling both its scale and its bias doubles that. Anything earlier is undone by "
    "the norm, and the embedding table would change the input as well.",
    jit=False,
)


@exercise.starter
def cool_model(model):
    """A model whose logits are those of `model` at temperature 0.5."""
    raise NotImplementedError


@exercise.reference
def reference(model):
    return jt.select(model, "norm").parameters().apply(lambda w: 2 * w)


def scaled(*paths, factor=2):
    def answer(model):
        for path in paths:
            model = jt.select(model, path).parameters().apply(lambda w: factor * w)
        return model

    return answer


@exercise.alternative
def one_array_at_a_time(model):
    return scaled("norm.scale", "norm.bias")(model)


exercise.mistake(
    "edit dropped",
    "You return the model as it came in. An edit returns a new model, and that is the one to keep.",
)(scaled())

exercise.mistake(
    "multiplied by the temperature",
    "That is the right row, but your logits are halved, which is temperature 2. Logits are divided "
    "by the temperature.",
)(scaled("norm", factor=0.5))

half = exercise.mistake(
    "half of the norm",
    "You scale one of the norm's two arrays. Its output is a sum of two terms, and both must grow.",
    sign=lambda answer: changed(answer) in ({"norm.scale"}, {"norm.bias"}),
)
half(scaled("norm.scale"))
half(scaled("norm.bias"))

exercise.mistake(
    "shared table scaled",
    "The embedding table also makes the model's input, so every block now sees other vectors. Find "
    "weights that only the logits depend on.",
    sign=lambda answer: "embedding" in changed(answer),
)(scaled("embedding"))

exercise.mistake(
    "scaled too early",
    "You change weights that come before the last norm. That alters what the model computes, and "
    "the norm then removes any overall scale.",
    sign=lambda answer: any(path.startswith(("blocks.", "embed.")) for path in changed(answer)),
)(scaled("blocks.1.mlp.norm"))

exercise.mistake(
    "wrong factor",
    "That is the right row, but the factor is not 1 / 0.5. Scaling twice multiplies the factors, "
    "so undo your earlier tries.",
    sign=lambda answer: changed(answer) == {"norm.scale", "norm.bias"},
)(scaled("norm", factor=4))

exercise.mistake(
    "argument ignored",
    "You return one particular model, such as `view.tree`. Edit the `model` that your function is "
    "given.",
    sign=lambda answer: answer(tiny_model()).config != tiny_model().config,
)(lambda model: tiny_model(vocab=5))


def changed(answer):
    edited = answer(tiny_model())
    same_kind = edited.config == tiny_model().config
    return set(jt.diff(tiny_model(), edited).changed) if same_kind else set()


@functools.cache
def tiny_model(vocab=7):
    """All of its arrays are random, so that no bias is 0."""
    rng, config = np.random.default_rng(0), jt.TransformerConfig(vocab, 4, 2, 2, 8)
    shapes = jax.eval_shape(lambda: jt.Transformer.init(config, jax.random.key(0)))
    return jax.tree.map(lambda leaf: jax.device_put(0.5 * rng.normal(size=leaf.shape)), shapes)


@jax.jit
def forward(model):
    return model(np.array([3, 1, 4]))


@exercise.cases
def cases(rng):
    yield "the logits of a small test model", (tiny_model(),)


@exercise.observe
def logits(answer, model):
    edited = answer(model)
    if edited is not None and jax.tree_util.all_leaves([edited]):
        raise TypeError("Return the model with its weights edited.")
    return None if edited is None else forward(edited)
