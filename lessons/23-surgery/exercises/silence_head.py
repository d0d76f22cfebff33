"""Silence one head.

Return a new `jt.Transformer` in which head number `head` of block number `block` adds nothing to
the residual stream, and all else is as it was. Both numbers are `int`s that count from 0. The
weight of each block's `attention.out` has the shape `(width, head, dim)`.

Use `jt.select`, but not `jt.ablate_heads` or its relatives.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxtutor as jt
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "There are two choices to make. The path chooses the block, and an index into the array "
        "chooses the head.",
        'Select `f"blocks.{block}.attention.out.weight"`, and `.apply` a function that returns '
        "that weight with one slice zeroed.",
        "The head is the middle axis, so keep all of the first: `weight.at[:, head].set(0)`.",
    ],
    explanation="`out` sums the heads' results, each through its own slice of the weight, so a "
    "zero slice removes one term and no other. The path holds the block's number, so the other "
    "blocks are shared with the original. The bias belongs to no head, and stays.",
    forbidden=[jt.ablate_heads, jt.ablate, jt.patch],
    jit=False,
    atol=1e-4,
)
TOKENS = np.array([3, 1, 4, 1, 5])


@exercise.starter
def silence_head(model, block, head):
    """The model without what that one head writes."""
    raise NotImplementedError


@exercise.reference
def reference(model, block, head):
    weight = jt.select(model, f"blocks.{block}.attention.out.weight")
    return weight.apply(lambda w: w.at[:, head].set(0))


def zeroed(model, path, index):
    return jt.select(model, f"blocks.{path}").apply(lambda array: array.at[index].set(0))


@exercise.alternative
def by_its_values(model, block, head):
    return zeroed(model, f"{block}.attention.qkv.*", (2, head))


wrong_axis = exercise.mistake(
    "wrong axis",
    "You zero a slice along `width` or `dim`, which takes a little from every head. Which of the "
    "three axes counts the heads?",
)
wrong_axis(lambda model, block, head: zeroed(model, f"{block}.attention.out.weight", head))
wrong_axis(lambda model, block, head: zeroed(model, f"{block}.attention.out.weight", (..., head)))


@exercise.mistake(
    "every layer",
    "You silence that head in every block. Heads with the same number in different blocks have "
    "nothing to do with each other.",
)
def everywhere(model, block, head):
    return zeroed(model, "*.attention.out.weight", np.s_[:, head])


@exercise.mistake("every head", "You zero the whole weight, and so silence all the block's heads.")
def whole_weight(model, block, head):
    return zeroed(model, f"{block}.attention.out.weight", ...)


@exercise.mistake(
    "edit dropped",
    "Your model is as it was. Both `.at[...].set` and `.apply` return something new, and change "
    "nothing in place. Return what they give you.",
)
def dropped(model, block, head):
    return model


@exercise.mistake(
    "bias left on",
    "You zero the head's weights in `qkv`, but that layer has a bias too, so its values are not "
    "zero and it still writes something.",
)
def without_weights(model, block, head):
    return zeroed(model, f"{block}.attention.qkv.weight", np.s_[:, head])


@exercise.mistake(
    "shared bias zeroed",
    "The head is silent, but you also zero the bias of `out`. That is added once, outside the sum, "
    "and belongs to no head.",
)
def without_bias(model, block, head):
    return zeroed(reference(model, block, head), f"{block}.attention.out.bias", ...)


@functools.cache
def tiny_model():
    """Its weights and biases are large, so that every head moves the logits."""
    config = jt.TransformerConfig(vocab=7, context=5, layers=2, heads=3, width=12)
    outline = jax.eval_shape(lambda: jt.Transformer.init(config, jax.random.key(0)))
    rng = np.random.default_rng(0)
    return jax.tree.map(
        lambda leaf: jnp.asarray(np.float32(rng.normal(0, 0.5, leaf.shape))), outline
    )


@exercise.cases
def cases(rng):
    for block, head in [(0, 2), (1, 0)]:
        yield f"the logits without head {head} of block {block}", (block, head)


run = jax.jit(lambda model: model(TOKENS))


@exercise.observe
def logits(answer, block, head):
    edited = answer(tiny_model(), block, head)
    return run(edited) if callable(edited) else edited
