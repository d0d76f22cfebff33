"""Keep an edit as code.

In the explorer above, ablate **head 2 of block 1**, and no other. Then copy the lines inside its
`edit` function into `break_head`, which takes a model and returns the edited one. With no live
explorer, write the edit yourself: `jt.ablate_heads(model, [(block, head)])`.
"""

import functools
import itertools

import jax
import jax.numpy as jnp

import jaxtutor as jt
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Click block `1`, then the button `2`. Heads that you ablated earlier are still off: their "
        "rows are yellow.",
        "The code at the bottom of the explorer lists (block, head) pairs. You want just one.",
        "Return `jt.ablate_heads(model, [(block, head)])`, with the two numbers filled in.",
    ],
    explanation="`jt.ablate_heads` takes (block, head) pairs, both counted from 0, and returns a "
    "new model in which those heads give zeros. The model that went in is unchanged, so you can "
    "compare the two. As a function, the edit can be repeated on any model.",
    jit=False,
)
TOKENS = jnp.arange(13)  # the lesson's shapes, which need compiling only once
HEADS = set(itertools.product(range(3), range(4)))


@exercise.starter
def break_head(model):
    """The model with head 2 of block 1 ablated."""
    raise NotImplementedError


@exercise.reference
def reference(model):
    return jt.ablate_heads(model, [(1, 2)])


@exercise.alternative
def by_its_weights(model):
    return jt.select(model, "blocks.1.attention.out.weight").apply(lambda w: w.at[:, 2].set(0))


@exercise.mistake(
    "edit dropped",
    "You return the model as it came in. An edit never changes a model: it returns a new one, and "
    "that is the one to keep.",
)
def dropped(model):
    jt.ablate_heads(model, [(1, 2)])
    return model


@exercise.mistake(
    "block and head swapped",
    "You ablate head 1 of block 2. In each pair the block comes first.",
)
def swapped(model):
    return jt.ablate_heads(model, [(2, 1)])


wrong_block = exercise.mistake(
    "wrong block",
    "You ablate a head of another block. Blocks and heads both count from 0.",
)
wrong_head = exercise.mistake(
    "wrong head",
    "That is the right block, but another head. Heads count from 0, so head 2 is the third.",
)
for pair in sorted(HEADS - {(1, 2), (2, 1)}):
    (wrong_head if pair[0] == 1 else wrong_block)(functools.partial(jt.ablate_heads, heads=[pair]))


def silences_several(answer):
    _, outputs = jt.capture(answer(tiny_model()), "blocks.*.attention.heads")(TOKENS)
    return sum((output == 0).all(axis=(0, 2)).sum() for output in outputs.values()) > 1


@exercise.mistake(
    "more than one head",
    "Several heads are off. The explorer's code repeats all of your edits, so bring back the heads "
    "that you tried earlier.",
    sign=silences_several,
)
def several(model):
    return jt.ablate_heads(model, [(0, 0), (1, 2)])


@exercise.mistake(
    "argument ignored",
    "You return one particular model, such as `trained` or `view.tree`. Edit the `model` that your "
    "function is given, so that the edit works on any model.",
    sign=lambda answer: answer(tiny_model()).config != tiny_model().config,
)
def another_model(model):
    return jt.Transformer.init(jt.TransformerConfig(96, 32, 2, 4, 64), jax.random.key(0))


@functools.cache
def tiny_model():
    """Its weights are large, so that every head moves the logits."""
    model = jt.Transformer.init(jt.TransformerConfig(96, 32, 3, 4, 64), jax.random.key(0))
    return jt.select(model, "blocks.*.attention.*.weight").apply(lambda weight: 8 * weight)


@exercise.cases
def cases(rng):
    yield "the logits of a small test model", (tiny_model(),)


@exercise.observe
def logits(answer, model):
    edited = answer(model)
    return edited(TOKENS) if callable(edited) else edited
