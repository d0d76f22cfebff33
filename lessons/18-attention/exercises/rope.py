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
        "The speeds are `10000 ** (-jnp.arange(0, dim, 2) / dim)`. Chain the two updates: "
        "`x.at[:, 0::2].set(new_a).at[:, 1::2].set(new_b)`.",
    ],
    explanation="A column of positions times a row of speeds gives an angle for every pair in "
    "every row. The even columns are the points' `a` and the odd ones their `b`, so one formula "
    "turns them all. Both updates read the old `a` and `b`, and write back to the columns that "
    "they came from.",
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


def speeds(x):
    return 10000 ** (-jnp.arange(0, x.shape[1], 2) / x.shape[1])


def turned(x, angles):
    points = (x[:, 0::2] + 1j * x[:, 1::2]) * jnp.exp(1j * angles)
    return jnp.stack([points.real, points.imag], axis=-1).reshape(x.shape)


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
    return turned(x, positions[:, None] * speeds(x) ** 0.5)


@exercise.mistake(
    "speeds fall too fast",
    "Your exponent has the factor of 2 twice. `jnp.arange(0, dim, 2)` is already `2i`.",
)
def double_exponent(x, positions):
    return turned(x, positions[:, None] * speeds(x) ** 2)


@exercise.mistake(
    "speeds rise", "Your exponent lacks its minus sign, so later pairs turn faster, not slower."
)
def positive_exponent(x, positions):
    return turned(x, positions[:, None] / speeds(x))


@exercise.mistake(
    "first member overwritten",
    "Your first members are right, but you compute the second from the new `a`. Both formulas need "
    "the old one.",
)
def overwritten(x, positions):
    angles, new = positions[:, None] * speeds(x), reference(x, positions)
    return new.at[:, 1::2].set(new[:, 0::2] * jnp.sin(angles) + x[:, 1::2] * jnp.cos(angles))


lost = exercise.mistake(
    "an update lost",
    "Some columns come back as they went in. Each `.at[...].set` returns a new array, and the "
    "second update must start from the result of the first.",
)
lost(lambda x, positions: x)
lost(lambda x, positions: x.at[:, 1::2].set(reference(x, positions)[:, 1::2]))


@exercise.cases
def cases(rng):
    for positions, dim in [([0, 1, 2, 3, 4], 8), ([7, 8, 20], 4), ([3, 4, 5], 6), ([9, 2], 2)]:
        x = rng.normal(size=(len(positions), dim))
        yield f"positions {positions} with dim {dim}", (x, jnp.array(positions))
