"""Cut the circuit.

Stop the copying **without touching the induction head**, by ablating its partner and no other head.
Find the partner's pattern. Then, in the **Structure** tab, click its block (under `blocks`, in the
row `0 … 3`) and press its number in the inspector. Copy the lines inside the `edit` function, which
appears at the bottom, into `cut_circuit`.

By hand, the edit is `jt.ablate_heads(model, [(block, head)])`. Return the edited model.
"""

import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp

import jaxtutor as jt
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "The partner is the previous-token head. What does it draw, if every row looks one step "
        "back?",
        "Look for a sharp line just under the diagonal, in a block before the induction head's. "
        "Blocks run down the grid, and heads across.",
        "It is in block 0. In the printed list, it is the head that looks about 1 step back.",
    ],
    explanation="Head 2 of block 0 puts all of its weight one step back, and writes the letter "
    "that it finds there into the stream. The induction head makes its keys from those notes, so "
    "without them it can't tell where to look. A head can be essential and yet write nothing that "
    "the logits read.",
    jit=False,
)
TOKENS = jnp.arange(16)
PARTNER, INDUCTION = (0, 2), (2, 1)


@exercise.starter
def cut_circuit(model):
    """The model with the induction head's partner ablated."""
    raise NotImplementedError


@exercise.reference
def reference(model):
    return jt.ablate_heads(model, [(0, 2)])


@exercise.alternative
def by_its_weights(model):
    return jt.select(model, "blocks.0.attention.out.weight").apply(lambda w: w.at[:, 2].set(0))


def without(*heads):
    return functools.partial(jt.ablate_heads, heads=heads)


def silenced(answer):
    _, outputs = jt.capture(answer(small_model()), "blocks.*.attention.heads")(TOKENS)
    heads = itertools.product(range(4), range(4))
    silent = jax.device_get([(output == 0).all(axis=(0, 2)) for output in outputs.values()])
    return [(block, head) for block, head in heads if silent[block][head]]


exercise.mistake(
    "edit dropped",
    "You return the model as it came in. An edit returns a new model, and that is the one to keep.",
)(lambda model: model)

exercise.mistake(
    "argument ignored",
    "You return one particular model, such as `view.tree` or an edit of `tiny`. Edit the `model` "
    "that your function is given.",
    sign=lambda answer: answer(small_model()).config != small_model().config,
)(lambda model: jt.Transformer.init(dataclasses.replace(model.config, eps=1e-5), jax.random.key(1)))

exercise.mistake(
    "the induction head itself",
    "That stops the copying, but it is the head with the long-range stripe. You want the one that "
    "writes the notes which it reads.",
)(without(INDUCTION))

exercise.mistake(
    "block and head swapped",
    "In each pair the block comes first. In the grid, blocks run down and heads run across.",
)(without(PARTNER[::-1]))

exercise.mistake(
    "more than one head",
    "Several heads are off. The explorer's code repeats all of your edits, so press the numbers "
    "of the others again to bring them back.",
    sign=lambda answer: len(silenced(answer)) > 1,
)(without(PARTNER, INDUCTION))

exercise.mistake(
    "too late in the model",
    "A head reads only what earlier blocks wrote, so the partner comes before block 2.",
    sign=lambda answer: silenced(answer)[0][0] >= 2,
)(without((3, 0)))

exercise.mistake(
    "a bystander",
    "The model copies just as well without that head. The partner looks one step back from every "
    "position. Blocks and heads both count from 0.",
    sign=lambda answer: silenced(answer)[0] != PARTNER,
)(without((0, 1)))


@functools.cache
def small_model():
    """It has the lesson's shapes, which are compiled already. Its `eps` tells the two apart."""
    config = jt.TransformerConfig(26, 32, 4, 4, 128, hidden=16, eps=1e-6)
    return jt.Transformer.init(config, jax.random.key(0))


@exercise.cases
def cases(rng):
    yield "the logits of a test model with the same 16 heads", (small_model(),)


@exercise.observe
def logits(answer, model):
    edited = answer(model)
    return edited(TOKENS) if callable(edited) else edited
