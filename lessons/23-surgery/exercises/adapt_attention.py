"""Add adapters in the explorer.

In the explorer above, add LoRA of **rank 2** to the layer that makes the queries, keys and values,
in **both blocks**, and to nothing else. Any seed will do. The cell under the explorer should then
count 1,024 trainable parameters.

Copy the lines inside the explorer's `edit` function into `adapt_attention`, which takes a model and
returns the edited one. Without the explorer, call `jt.lora` yourself. Its `where` is one path, like
those printed above, or one pattern.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxtutor as jt
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Open `blocks`, then `0`, then `attention`. The row that you want is `qkv`. An edit of "
        "`attention` itself would reach every weight inside it.",
        "With `qkv` picked, press **Select in all 2 blocks**, then **Add LoRA…**. The form starts "
        "at rank 8, so change that before you press **Apply**.",
        "Return `jt.lora(model, pattern, rank=2, key=jax.random.key(0))`, where the pattern is the "
        "path of `qkv` with `*` for the block's number.",
    ],
    explanation="The `*` picks the same layer in each block, and stopping at `qkv` leaves `out` "
    "alone. Each adapter reads 64 inputs and writes 192 outputs through rank 2, which is 512 "
    "numbers a block. `jt.lora` freezes the rest, so those are all that training would change.",
    jit=False,
)


@exercise.starter
def adapt_attention(model):
    """The model with an adapter of rank 2 on the qkv layer of each block."""
    raise NotImplementedError


@exercise.reference
def reference(model):
    return jt.lora(model, "blocks.*.attention.qkv", rank=2, key=jax.random.key(0))


def adapting(*places, rank=2, freeze=True):
    def edit(model):
        for place in places:
            model = jt.lora(model, place, rank, key=jax.random.key(7), freeze=freeze)
        return model

    return edit


exercise.alternative(adapting("blocks.0.attention.qkv.weight", "blocks.1.attention.qkv.weight"))


@functools.cache
def tiny_model():
    config = jt.TransformerConfig(vocab=7, context=5, layers=2, heads=2, width=8)
    outline = jax.eval_shape(lambda: jt.Transformer.init(config, jax.random.key(0)))
    return jax.tree.map(lambda leaf: jnp.asarray(np.ones(leaf.shape, np.float32)), outline)


def ranks(answer):
    """The rank of each adapter, by the path of its layer."""
    added = jt.diff(tiny_model(), answer(tiny_model())).added
    return {
        path.replace("@LoRA", ""): len(change.after.down)
        for path, change in added.items()
        if "@LoRA" in path
    }


WANTED = {"blocks.0.attention.qkv", "blocks.1.attention.qkv"}

exercise.mistake(
    "edit dropped",
    "Your model has no adapters. An edit returns a new model, and that is the one to return.",
)(adapting())

too_many = exercise.mistake(
    "too many matches",
    "There are more adapters than the two on `qkv`. An edit of a row reaches every weight below "
    "it, and the explorer's code repeats all of your edits, so undo those that you only tried.",
    sign=lambda answer: set(ranks(answer)) > WANTED,
)
too_many(adapting("blocks.*.attention"))

exercise.mistake(
    "one block only",
    "Only one block has its adapter. Pick the twin too, or put `*` for the block's number.",
    sign=lambda answer: len(ranks(answer)) == 1 and set(ranks(answer)) < WANTED,
)(adapting("blocks.0.attention.qkv"))

exercise.mistake(
    "wrong layer",
    "You adapt another layer. The queries, keys and values come from one fused layer, just after "
    "the attention's norm.",
    sign=lambda answer: set(ranks(answer)) - WANTED,
)(adapting("blocks.*.attention.out"))

exercise.mistake(
    "wrong rank",
    "Those are the right layers, but not rank 2. The form starts at 8.",
    sign=lambda answer: set(ranks(answer).values()) - {2},
)(adapting("blocks.*.attention.qkv", rank=8))

exercise.mistake(
    "base not frozen",
    "The adapters are right, but the old weights would be trained too. Leave them frozen.",
)(adapting("blocks.*.attention.qkv", freeze=False))


@exercise.mistake(
    "argument ignored",
    "You return one particular model, such as `view.tree`. Edit the `model` that your function is "
    "given, so that the edit works on any model.",
    sign=lambda answer: answer(tiny_model()).config != tiny_model().config,
)
def another_model(model):
    config = jt.TransformerConfig(vocab=7, context=5, layers=2, heads=2, width=4)
    return reference(jt.Transformer.init(config, jax.random.key(0)))


@exercise.cases
def cases(rng):
    yield "a small test model", ()


@exercise.observe
def adapters(answer):
    if not callable(model := answer(tiny_model())):
        return model
    return {
        "rank of each adapter": ranks(lambda _: model),
        "trainable parameters": jt.count_params(model, trainable=True),
    }


@exercise.rule("You also change some weights. Leave out the other edits that you tried.")
def changes_nothing_else(answer):
    model = answer(tiny_model())
    return model is None or not jt.diff(tiny_model(), jt.merge_lora(model))
