"""A masked mean.

`values` holds floats and `keep` holds booleans, both of shape `(n,)`. Return the mean of the values
where `keep` is true, as a scalar, in a way that `jax.jit` can compile. At least one value is kept.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "A mean is a total divided by a count. Neither one needs a shorter array.",
        "Replace each unwanted value by one that adds nothing to the total. Then count only the "
        "kept ones.",
        "Sum `jnp.where(keep, values, 0)` for the total. The sum of the mask is the count.",
    ],
    explanation="Every array keeps the shape `(n,)`, whatever the mask holds, so one recording "
    "serves all masks. `where` turns each unwanted value into 0. Those zeros must "
    "not count as items, so the divisor is the number of `True`s, and not `n`.",
    jit=False,  # every case is compiled
)


@exercise.starter
def mean_of_kept(values, keep):
    """The mean of the values where keep is True."""
    raise NotImplementedError


@exercise.reference
def reference(values, keep):
    return jnp.where(keep, values, 0).sum() / keep.sum()


@exercise.alternative
def with_a_keyword(values, keep):
    return jnp.mean(values, where=keep)


@exercise.observe
def compiled(answer, values, keep):
    return jax.jit(answer)(values, keep)


@exercise.mistake(
    "boolean index",
    "The length of `values[keep]` depends on what the mask holds, which is unknown while tracing. "
    "Keep all `n` items, and make the unwanted ones harmless.",
)
def indexed(values, keep):
    return values[keep].mean()


full_length = exercise.mistake(
    "divided by the full length",
    "The unwanted values became zeros, but they still count as items, and pull the mean toward 0.",
)
full_length(lambda values, keep: jnp.where(keep, values, 0).mean())


@exercise.mistake(
    "zeros not counted",
    "You count the values that are not zero, but a kept value may be 0 too. Count from the mask.",
)
def counts_nonzero(values, keep):
    kept = jnp.where(keep, values, 0)
    return kept.sum() / (kept != 0).sum()


@exercise.mistake("a sum", "That is the total of the kept values. A mean divides it by a count.")
def summed(values, keep):
    return jnp.where(keep, values, 0).sum()


@exercise.mistake("mask inverted", "You average the values to leave out. `True` means keep.")
def inverted(values, keep):
    return jnp.mean(values, where=~keep)


@exercise.cases
def cases(rng):
    keep = np.array([True, False, True, True, False])
    yield "five values, of which three are kept", (np.array([2.0, 9, -1, 5, 7]), keep)
    yield "a kept value of 0", (np.array([0.0, 9, 4, 8, 7]), keep)
    yield "a single kept value", (rng.normal(size=5), np.arange(5) == 3)
    yield "three values, all kept", (rng.normal(size=3), np.ones(3, bool))
