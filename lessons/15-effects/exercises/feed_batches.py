"""Keep the memory.

`model` holds State requests and has no handler yet. `batches` has shape `(steps, batch, width)`.
Run the model on each batch in turn, so that each call remembers those before it. Return a pair: the
outputs, stacked along a new first axis, and the model after the last batch, again with no handler.
A Python loop is fine.
"""

import jax
import jax.numpy as jnp

from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "`fx.Stateful(model)(batch)` returns two things. Which of them has the memory?",
        "The second is the new body, without the handler. Wrap that one for the next batch.",
        "In the loop, write `output, model = fx.Stateful(model)(batch)` and append the output to "
        "a list. Afterwards, `jnp.stack` the list.",
    ],
    explanation="Each call returns a new model, and giving it the name `model` again is what "
    "carries the memory forward. This is the same loop as with `peak_by_hand`. But it works for "
    "any number of states, at any depth, without knowing where they are.",
)


@exercise.starter
def feed_batches(model, batches):
    """The stacked outputs, and the model as it is after the last batch."""
    raise NotImplementedError


@exercise.reference
def reference(model, batches):
    outputs = []
    for batch in batches:
        output, model = fx.Stateful(model)(batch)
        outputs.append(output)
    return jnp.stack(outputs), model


@exercise.alternative
def scanned(model, batches):
    return jax.lax.scan(lambda model, batch: fx.Stateful(model)(batch)[::-1], model, batches)[::-1]


forgetful = exercise.mistake(
    "updated body dropped",
    "Every batch goes to the model that you started with, so none of them remembers the one "
    "before. Each call returns the model to use for the next.",
)


@forgetful
def all_fresh(model, batches):
    return jnp.stack([fx.Stateful(model)(batch)[0] for batch in batches]), model


@forgetful
def last_kept(model, batches):
    return all_fresh(model, batches)[0], fx.Stateful(model)(batches[-1])[1]


@exercise.mistake(
    "old state returned",
    "Your outputs are right, but you return the model that you were given. It never changes.",
)
def old_model(model, batches):
    return reference(model, batches)[0], model


@exercise.mistake(
    "no handler",
    "A call is made with no Stateful around the model. The body that a Stateful returns comes "
    "without its handler, so every call needs one.",
)
def unhandled(model, batches):
    return jnp.stack([model(batch) for batch in batches]), model


@exercise.mistake(
    "outputs joined",
    "You join the outputs along their batch axis. Stack them along a new one.",
)
def joined(model, batches):
    outputs, model = reference(model, batches)
    return jnp.concatenate(outputs), model


@exercise.mistake("outputs not stacked", "Your outputs are still a list. Make one array of them.")
def listed(model, batches):
    outputs, model = reference(model, batches)
    return list(outputs), model


@exercise.mistake("pair swapped", "Return the outputs first, and the model second.")
def swapped(model, batches):
    return reference(model, batches)[::-1]


class Total(nn.Layer):
    total: fx.State

    def __call__(self, x):
        self.total.set(self.total.get() + x.mean(axis=0))
        return x - self.total.get()


@exercise.cases
def cases(rng):
    for steps in [4, 2]:
        model = nn.Sequential([Total(fx.State(rng.normal(size=3))) for _ in range(2)])
        yield f"two stateful layers and {steps} batches", (model, rng.normal(size=(steps, 5, 3)))
