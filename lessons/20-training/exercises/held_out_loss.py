"""An honest score.

`model` has dropout, and `data` is a `jt.TextData`. Return the model's mean loss over every scored
target of `data.held_out(size, context)`, with dropout off, as a Python float. Use your
`window_loss`, not `jt.evaluate`. There are many batches, so `jax.jit(window_loss)` will save time.
"""

import jax
import numpy as np

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.course.catalog import earlier
from jaxtutor.course.exercise import Exercise

window_loss = earlier("window_loss")

exercise = Exercise(
    hints=[
        "Section 2 shows how to turn dropout off, and section 3 how to combine unequal pieces.",
        "Loop over the batches with two running totals: the summed loss, and the scored targets.",
        'A batch\'s summed loss is its mean times `batch["scored"].sum()`. Pass '
        "`jt.inference(model)` to the loss, and divide one total by the other at the end.",
    ],
    explanation="Dropout is noise that helps training, so a score taken with it on is both too "
    "high and random. Each batch's mean is turned back into a sum, so that every target counts "
    "once however the text was cut. That makes the result comparable with the bigram's.",
    forbidden=[jt.evaluate],
    jit=False,
)


@exercise.starter
def held_out_loss(model, data, size, context):
    """The mean loss over all of the held-out text, with dropout off."""
    raise NotImplementedError


@exercise.reference
def reference(model, data, size, context):
    model, loss = jt.inference(model), jax.jit(window_loss)
    total, targets = 0.0, 0
    for batch in data.held_out(size, context):
        count = int(batch["scored"].sum())
        total += count * float(loss(model, batch))
        targets += count
    return total / targets


def average(model, batches, weigh=lambda batch: batch["scored"].sum()):
    batches = list(batches)
    losses = [jax.jit(window_loss)(model, batch) for batch in batches]
    return np.average(losses, weights=[weigh(batch) for batch in batches])


@exercise.alternative
def with_numpy(model, data, size, context):
    return average(jt.inference(model), data.held_out(size, context))


def scores_the_training_text(answer):
    model, data = example()
    other = jt.TextData(data.train[::-1], data.validation, data.tokenizer)
    return answer(model, data, 2, 5) != answer(model, other, 2, 5)


@exercise.mistake(
    "evaluated on training text",
    "Your score depends on the text that the model trains on, which it may have learned by heart. "
    "`data.batch` draws from that part.",
    sign=scores_the_training_text,
)
def on_training_text(model, data, size, context):
    return average(jt.inference(model), [data.batch(np.random.default_rng(0), size, context)])


def feels_dropout(answer):
    model, data = example()
    return answer(model, data, 2, 5) != answer(jt.inference(model), data, 2, 5)


dropout_on = exercise.mistake(
    "dropout on",
    "The model still has its dropout. With no key that is an error, and with one it makes the "
    "score noisy and too high. Turning it off gives a new model, which is the one to score.",
    sign=feels_dropout,
)
dropout_on(lambda model, data, *sizes: average(model, data.held_out(*sizes)))


@dropout_on
def seeded(model, data, *sizes):
    return average(fx.Seed(model, jax.random.key(0)), data.held_out(*sizes))


@exercise.mistake(
    "mean of means",
    "Every batch has the same weight, but the last has fewer scored targets than the others.",
)
def unweighted(model, data, *sizes):
    return average(jt.inference(model), data.held_out(*sizes), weigh=lambda batch: 1)


one = exercise.mistake(
    "one batch only",
    "Your score is that of a single batch. Is the `return` inside the loop, or the total replaced?",
)
one(lambda model, data, *sizes: average(jt.inference(model), [*data.held_out(*sizes)][:1]))
one(lambda model, data, *sizes: average(jt.inference(model), [*data.held_out(*sizes)][-1:]))


@exercise.mistake(
    "means divided by the targets",
    "You add up the batches' means and divide by the number of targets. Each mean has already been "
    "divided by its own count.",
)
def divided_twice(model, data, *sizes):
    batches = list(data.held_out(*sizes))
    return unweighted(model, data, *sizes) * len(batches) / (len(data.validation) - 1)


class Bigram(nn.Layer):
    table: jax.Array
    dropout: nn.Dropout

    def __call__(self, tokens):
        return self.dropout(self.table[tokens])


def example():
    rng = np.random.default_rng(0)
    data = jt.TextData.from_text("".join(rng.choice(list("abcdefg"), 230)))
    table = jax.device_put(3 * rng.normal(size=(7, 7)).astype(np.float32))
    return Bigram(table, nn.Dropout(0.5)), data


@exercise.cases
def cases(rng):
    yield "a small model, and batches that score 10, 10 and 2 targets", (2, 5)
    yield "the same text in batches that score 12 and 10 targets", (3, 4)


@exercise.observe
def score(answer, size, context):
    result = answer(*example(), size, context)
    return float(result) if getattr(result, "shape", None) == () else result
