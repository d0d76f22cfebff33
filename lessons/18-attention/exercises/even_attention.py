"""Take away the choice.

In the explorer above, make every head of **block 0** spread its weight evenly over the positions
that it may see. The heads must still pass on the average of their values, and block 1 must stay as
it is. **Zero** sets a row's parameters to 0, and pressing it on the right row is enough.

Then copy the lines inside the `edit` function, at the bottom of the explorer, into
`even_attention`, and return the edited model. By hand, **Zero** is
`jt.select(model, path).parameters().apply(jnp.zeros_like)`.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp

import jaxtutor as jt
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Softmax gives equal weights to equal scores. What makes every score the same?",
        "A score is a query's dot product with a key. The values play no part in it.",
        "Open `blocks.0.attention.qkv`. Zero one of the two layers that the scores are made from.",
    ],
    explanation="With every query at zero, every score is zero, and softmax shares the weight "
    "equally among the keys that the mask allows. Zeroing the keys does the same. Queries and keys "
    "decide only where a head looks, while the values and `out` decide what it brings back, so "
    "that half still works.",
    jit=False,
)
TOKENS = jnp.arange(14)


@exercise.starter
def even_attention(model):
    """The model in which block 0 takes a plain average of the past."""
    raise NotImplementedError


@exercise.reference
def reference(model):
    return jt.select(model, "blocks.0.attention.qkv.query").parameters().apply(jnp.zeros_like)


@exercise.alternative
def by_the_keys(model):
    return jt.select(model, "blocks.0.attention.qkv.key.weight").apply(lambda weight: 0 * weight)


def zeroing(path):
    return lambda model: jt.select(model, path).parameters().apply(jnp.zeros_like)


exercise.mistake(
    "edit dropped",
    "You return the model as it came in. An edit returns a new model, and that is the one to keep.",
)(lambda model: model)

exercise.mistake(
    "argument ignored",
    "You return one particular model, such as `view.tree`. Edit the `model` that your function is "
    "given.",
    sign=lambda answer: answer(small_model()).config != small_model().config,
)(lambda model: jt.Transformer.init(dataclasses.replace(model.config, eps=1e-5), jax.random.key(1)))

silenced = exercise.mistake(
    "heads silenced",
    "Block 0's attention now adds nothing at all. Its values and `out` carry what the heads bring "
    "back, so they must stay, and so must the `norm` that feeds them. Undo, and change only where "
    "the heads look.",
)
silenced(zeroing("blocks.0.attention.qkv.value"))
silenced(zeroing("blocks.0.attention.qkv"))
silenced(zeroing("blocks.0"))

no_parameters = exercise.mistake(
    "nothing there to zero",
    "That row has no parameters: its values are computed afresh on every run. Zero works on "
    "weights, so find the weights that those values are computed from.",
)
no_parameters(zeroing("blocks.0.attention.scores"))
no_parameters(zeroing("blocks.0.attention.queries"))
no_parameters(zeroing("blocks.0.attention.keys"))
no_parameters(zeroing("blocks.0.attention.pattern"))

wrong_block = exercise.mistake(
    "block 1 changed",
    "That is the right kind of edit, but it reaches block 1. Blocks count from 0, and the "
    "explorer's code repeats all of your edits, so undo any that you were only trying.",
)
wrong_block(zeroing("blocks.1.attention.qkv.query"))
wrong_block(zeroing("blocks.*.attention.qkv.query"))


@functools.cache
def small_model():
    """It has the lesson's shapes, which are compiled already. Its `eps` tells the two apart."""
    config = jt.TransformerConfig(96, 32, 2, 4, 64, bias=False, eps=1e-6, kv_heads=4)
    model = jt.Transformer.init(config, jax.random.key(0))
    # Large weights keep the heads far from even.
    return jt.select(model, "blocks.*.attention.**.weight").apply(lambda weight: 8 * weight)


@exercise.cases
def cases(rng):
    yield "the logits of a small test model", (small_model(),)


@exercise.observe
def logits(answer, model):
    edited = answer(model)
    return edited(TOKENS) if callable(edited) else edited
