r"""Rotary positions.

`x` has shape `(seq, dim)`, where `dim` is even. `positions` has shape `(seq,)`, and need not start
at 0. Pair $i$ is the **neighbouring** columns $(2i, 2i + 1)$. Turn each pair of each row by
$\theta = \text{position} \cdot 10000^{-2i/\text{dim}}$, and return the results in the same columns.

Two tools: the slice `0::2` takes every other item, and `.at[...]` accepts slices too.
"""

import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "First build all the angles, of shape `(seq, dim // 2)`: a column of positions times a row "
        "of speeds.",
        "`a = x[:, 0::2]` and `b = x[:, 1::2]` have the same shape as the angles, so the formula "
        "in `turn` applies to them as it stands.",
        "The speeds are `10000 ** (-jnp.arange(0, dim, 2) / dim)`. Put the new `a` back with "
        "`x.at[:, 0::2].set(...)`, and the new `b` likewise.",
    ],
    atol=1e-4,
)


@exercise.starter
def rope(x, positions):
    """Turns each pair of neighbouring columns by its angle: (seq, dim), (seq,) -> (seq, dim)."""
    raise NotImplementedError


@exercise.reference
def reference(x, positions):
    dim = x.shape[-1]
    angles = positions[:, None] * 10000 ** (-jnp.arange(0, dim, 2) / dim)
    a, b, cos, sin = x[:, 0::2], x[:, 1::2], jnp.cos(angles), jnp.sin(angles)
    return x.at[:, 0::2].set(a * cos - b * sin).at[:, 1::2].set(a * sin + b * cos)


@exercise.alternative
def with_complex_numbers(x, positions):
    speeds = jnp.exp(-jnp.log(10000.0) * jnp.linspace(0, 1, x.shape[1] // 2, endpoint=False))
    turned = (x[:, 0::2] + 1j * x[:, 1::2]) * jnp.exp(1j * jnp.outer(positions, speeds))
    return jnp.stack([turned.real, turned.imag], axis=-1).reshape(x.shape)


def to_halves(x):
    return jnp.hstack([x[:, 0::2], x[:, 1::2]])


def to_neighbours(x):
    return jnp.stack(jnp.split(x, 2, axis=1), axis=-1).reshape(x.shape)


@exercise.mistake(
    "pairs from the two halves",
    "You pair column `i` with column `i + dim // 2`. Some checkpoints do use that convention, but "
    "weights trained with one give nonsense with the other. This exercise pairs neighbours.",
)
def halves(x, positions):
    return to_halves(reference(to_neighbours(x), positions))


@exercise.mistake(
    "pairs not put back",
    "Your numbers are right, but all the first members come before all the second ones. Each must "
    "return to the column that it came from.",
)
def concatenated(x, positions):
    return to_halves(reference(x, positions))


@exercise.mistake(
    "turned the wrong way",
    "You turn clockwise, so a key two steps back would look two steps ahead to trained weights. "
    "Check which `sin` has the minus sign.",
)
def clockwise(x, positions):
    return reference(x, -positions)


@exercise.mistake(
    "positions ignored",
    "You count the rows from 0. A model that is writing text turns one new row at a time, and "
    "needs the position that it is given.",
)
def from_zero(x, positions):
    return reference(x, jnp.arange(len(x)))


@exercise.mistake(
    "speeds fall too slowly",
    "Your exponent is `-i / dim`. There are only `dim // 2` pairs, so it takes a factor of 2 to "
    "reach the slowest speeds.",
)
def half_exponent(x, positions):
    return reference(jnp.hstack([x, x]), positions)[:, : x.shape[1]]


@exercise.cases
def cases(rng):
    for positions, dim in [([0, 1, 2, 3, 4], 8), ([7, 8, 20], 4), ([3, 4, 5], 6), ([9, 2], 2)]:
        x = rng.normal(size=(len(positions), dim))
        yield f"positions {positions} with dim {dim}", (x, jnp.array(positions))
