"""Turn it back into a bigram.

In the explorer above, edit the model so that the logits at a position depend on **that position's
token alone**: not on other tokens, and not on where it stands. Keep everything else, including the
MLPs. Pick a row, and use **Remove** on a layer or **Zero** on an array. To test your edits, run two
prompts of different lengths that end in the same letter: the next tokens should be the same.

Then press **Copy code**, and put the lines inside its `edit` function into `back_to_bigram`, which
takes a model and returns the edited one. Without the explorer, use the printed paths with
`jt.select(model, path).remove()` and `jt.select(model, path).apply(jnp.zeros_like)`.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxtutor as jt
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "One kind of layer brings in other tokens, and one array tells a token where it stands.",
        "Section 4 showed which half of a block moves information, and there are two blocks. Then "
        "open `embed`.",
        "Remove `blocks.0.attention` and `blocks.1.attention`. Zero `embed.position_table`.",
    ],
    explanation="Attention is the only layer that reads other positions, and the position table is "
    "the only input besides the token. The norms, the MLPs and the unembedding all treat each "
    "position alone and alike. Removing a layer leaves the stream flowing past it, so what remains "
    "is still a model: a function from one token to the logits of the next.",
    jit=False,
    atol=1e-4,
)
TOKENS = np.array([3, 1, 4, 1, 5])


@exercise.starter
def back_to_bigram(model):
    """The model, edited so that each prediction depends on the current token alone."""
    raise NotImplementedError


@exercise.reference
def reference(model):
    model = jt.select(model, "blocks.*.attention").remove()
    return jt.select(model, "embed.position_table").apply(jnp.zeros_like)


def removed(model, path):
    return jt.select(model, path).remove()


def zeroed(model, path="embed.position_table"):
    return jt.select(model, path).apply(jnp.zeros_like)


@exercise.alternative
def by_its_weights(model):
    return zeroed(zeroed(model, "blocks.*.attention.out.weight"))


def logits_of(answer, tokens):
    return np.asarray(answer(tiny_model())(np.array(tokens)))


def reads_other_tokens(answer):
    one, other = (logits_of(answer, [first, 1, 4, 1, 5])[1:] for first in (3, 9))
    return not np.allclose(one, other, atol=1e-4)


def knows_its_place(answer):
    return np.ptp(logits_of(answer, [1] * 5), axis=0).max() > 1e-3


@exercise.mistake(
    "nothing changed",
    "You return the model as it came in. An edit returns a new model, and that is the one to keep.",
)
def dropped(model):
    reference(model)
    return model


@exercise.mistake(
    "argument ignored",
    "You return one particular model, such as `ours` or `view.tree`. Edit the `model` that your "
    "function is given, so that the edit works on any model.",
    sign=lambda answer: answer(tiny_model()).config != tiny_model().config,
)
def another_model(model):
    return tiny_model(layers=1)


still_reads = exercise.mistake(
    "other tokens still get through",
    "Changing the first token still changes later logits. Which layers move information between "
    "positions? Every block has one.",
    sign=reads_other_tokens,
)
still_reads(zeroed)
still_reads(lambda model: zeroed(removed(model, "blocks.0.attention")))

exercise.mistake(
    "position still gets through",
    "No position reads another now, but the same token still gets different logits in different "
    "places. What is added to its vector on the way in?",
    sign=knows_its_place,
)(lambda model: removed(model, "blocks.*.attention"))

too_much = exercise.mistake(
    "too much changed",
    "Neither other tokens nor the position get through, but you also changed a part that treats "
    "each token alone. Keep the embedding, the MLPs and the last norm. ↶ undoes an edit.",
    sign=lambda answer: logits_of(answer, TOKENS).shape == (5, 11),
)
too_much(lambda model: removed(reference(model), "blocks.*.mlp"))
too_much(lambda model: zeroed(model, "embedding"))


@functools.cache
def tiny_model(layers=2):
    """Its weights are large, so that every part moves the logits."""
    config = jt.TransformerConfig(11, 8, layers, 4, 16, bias=("norm", "mlp"))
    shapes = jax.eval_shape(lambda: jt.Transformer.init(config, jax.random.key(0)))
    rng = np.random.default_rng(0)
    return jax.tree.map(
        lambda leaf: jnp.asarray(rng.normal(size=leaf.shape) / 2, leaf.dtype), shapes
    )


@exercise.cases
def cases(rng):
    yield "the logits of a small test model", (tiny_model(),)


@exercise.observe
def logits(answer, model):
    edited = answer(model)
    return edited(TOKENS) if callable(edited) else edited
