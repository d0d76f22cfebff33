"""Cross-entropy without the padding.

`logits` has shape `(batch, seq, classes)`. `targets` holds the right class at each place, as
integers of shape `(batch, seq)`. `real` is a boolean array of that shape too, with at least one
`True`. Return a scalar: the average loss over all the real targets, each of which counts equally.
Use `jax.nn`, but not optax. It must work under `jax.jit`, so you can't index with `real`.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "First get one loss for each place, of shape `(batch, seq)`. Then average the real ones.",
        "Take `jax.nn.log_softmax` of the logits, pick out each target's entry as in the cell "
        "above, and negate it.",
        "Zero the padding's losses with `jnp.where(real, losses, 0)`, sum, and divide by "
        "`real.sum()`.",
    ],
    explanation="`log_softmax` gives every class's log probability without forming a probability "
    "that could round to 0, and `take_along_axis` picks the target's. The padding is left out of "
    "both the total and the count, so adding more of it changes nothing. `jnp.where` does that "
    "with fixed shapes, which `jax.jit` needs.",
    forbidden=[optax.softmax_cross_entropy_with_integer_labels, optax.softmax_cross_entropy],
)


@exercise.starter
def masked_cross_entropy(logits, targets, real):
    """The mean of -log p(target), over the places where `real` is True."""
    raise NotImplementedError


@exercise.reference
def reference(logits, targets, real):
    log_probs = jax.nn.log_softmax(logits, axis=-1)
    losses = -jnp.take_along_axis(log_probs, targets[..., None], axis=-1)[..., 0]
    return jnp.where(real, losses, 0).sum() / real.sum()


@exercise.alternative
def by_one_hot(logits, targets, real):
    right = (logits * jax.nn.one_hot(targets, logits.shape[-1])).sum(axis=-1)
    return (jax.nn.logsumexp(logits, axis=-1) - right).mean(where=real)


def picked(table, targets):
    return jnp.take_along_axis(table, targets[..., None], axis=-1)[..., 0]


def losses(logits, targets):
    return -picked(jax.nn.log_softmax(logits), targets)


def average(values, real):
    return jnp.where(real, values, 0).sum() / real.sum()


@exercise.mistake(
    "softmax twice",
    "You take `log_softmax` of probabilities. It has a softmax inside it, and a second one "
    "flattens every guess, so that the loss can never come near 0.",
)
def twice(logits, targets, real):
    return reference(jax.nn.softmax(logits), targets, real)


padding = exercise.mistake(
    "padding counted",
    "The padding is in your total, or in your count. It must be in neither, or the loss would "
    "depend on how much of it there is.",
)
padding(lambda logits, targets, real: losses(logits, targets).mean())
padding(lambda logits, targets, real: (losses(logits, targets) * real).mean())
padding(lambda logits, targets, real: losses(logits, targets).sum() / real.sum())

unstable = exercise.mistake(
    "log of softmax",
    "A very small probability rounds to 0 before you take its logarithm. Adding a little to it "
    "only caps the loss. Go from logits to log probabilities in one step.",
    sign=lambda answer: is_right_on(answer, 0) and not is_right_on(answer, 1),
)
unstable(lambda x, targets, real: average(-jnp.log(picked(jax.nn.softmax(x), targets)), real))
unstable(lambda x, t, real: average(-jnp.log(picked(jax.nn.softmax(x), t) + 1e-9), real))


def is_right_on(answer, case):
    _, arrays = list(exercise.make_cases(np.random.default_rng(0)))[case]
    arrays = jax.tree.map(jnp.asarray, arrays)
    return jnp.allclose(answer(*arrays), reference(*arrays), rtol=1e-4)


@exercise.mistake(
    "sign", "You return the mean log probability, which is negative. The loss is minus that."
)
def negated(logits, targets, real):
    return -reference(logits, targets, real)


@exercise.mistake("sum for mean", "You add the losses up. Divide by the number of real targets.")
def total(logits, targets, real):
    return reference(logits, targets, real) * real.sum()


@exercise.mistake(
    "mean of means",
    "You average each row, and then the rows, so a target in a short word counts for more. Take "
    "one average over all the real targets.",
)
def by_rows(logits, targets, real):
    return ((losses(logits, targets) * real).sum(axis=1) / real.sum(axis=1)).mean()


@exercise.mistake(
    "mask broadcast",
    "Your losses still have a last axis of size 1, so they don't line up with `real`. Drop it.",
)
def with_extra_axis(logits, targets, real):
    return (losses(logits, targets)[..., None] * real).sum() / real.sum()


@exercise.mistake(
    "softmax over the wrong axis",
    "It is the classes' probabilities that must sum to 1, and they are the last axis.",
)
def wrong_axis(logits, targets, real):
    return average(-picked(jax.nn.log_softmax(logits, axis=1), targets), real)


@exercise.mistake(
    "logits not normalised",
    "You use the target's raw logit. A logit means nothing until it is compared with the others.",
)
def raw(logits, targets, real):
    return average(-picked(logits, targets), real)


@exercise.cases
def cases(rng):
    real = np.array([[True, True, True, False], [False, True, False, False]])
    for label, scale in [("ordinary logits", 1), ("very large logits", 200)]:
        yield label, (scale * rng.normal(size=(2, 4, 5)), rng.integers(5, size=(2, 4)), real)
