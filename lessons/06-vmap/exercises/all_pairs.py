"""A table of all pairs.

`distance(x, y)` takes two vectors and returns a scalar. `xs` has shape `(n, dim)`, and `ys` has
shape `(m, dim)`. Return the table of shape `(n, m)` whose entry `[i, j]` is
`distance(xs[i], ys[j])`, with no Python loop. Don't assume that the distance is the same both ways.
"""

import jax
import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "As loops, it would be `[[distance(x, y) for y in ys] for x in xs]`. Each `for` becomes "
        "one `vmap`.",
        "Start with the inner one: a function that takes one `x` and all of `ys`, and returns a "
        "row of length `m`.",
        "That row is `jax.vmap(distance, in_axes=(None, 0))`. Map it again, this time over the "
        "first argument, with the second one shared.",
    ],
    explanation="The inner `vmap` holds one `x` still and runs over `ys`, which makes a row. The "
    "outer one runs that over `xs`, and gives each call the whole of `ys`. Its axis goes in front, "
    "so the rows of the table belong to `xs`.",
)


@exercise.starter
def all_pairs(distance, xs, ys):
    """The (n, m) table of distance(xs[i], ys[j])."""
    raise NotImplementedError


@exercise.reference
def reference(distance, xs, ys):
    one_row = jax.vmap(distance, in_axes=(None, 0))
    return jax.vmap(one_row, in_axes=(0, None))(xs, ys)


@exercise.alternative
def column_by_column(distance, xs, ys):
    return jax.vmap(lambda y: jax.vmap(lambda x: distance(x, y))(xs), out_axes=1)(ys)


def uphill(x, y):
    """Climbing costs more than descending, so the order of the arguments shows."""
    return jnp.sum(jnp.maximum(2 * (y - x), x - y))


def operations(answer, n, m):
    jaxpr = jax.make_jaxpr(lambda *a: answer(uphill, *a))(jnp.ones((n, 2)), jnp.ones((m, 2)))
    return str(jaxpr).count(" = ")  # the text includes the jaxprs that are nested in it


def stays_small(answer):
    return operations(answer, 5, 6) <= operations(answer, 3, 4)


exercise.rule("The jaxpr grows with the number of points. Let `jax.vmap` do both loops.")(
    stays_small
)


@exercise.mistake(
    "transposed",
    "Your rows belong to `ys`. The outermost `vmap` gives the first axis, so it is the one that "
    "must run over `xs`.",
)
def transposed(distance, xs, ys):
    return reference(distance, xs, ys).T


@exercise.mistake(
    "diagonal only",
    "A `vmap` over both arguments pairs `xs[i]` with `ys[i]` alone, as `zip` does. You need two, "
    "each of which holds one argument still.",
)
def diagonal(distance, xs, ys):
    return jax.vmap(distance)(xs, ys)


@exercise.mistake(
    "arguments swapped",
    "You compute `distance(y, x)`, and this distance differs in the two directions.",
)
def swapped(distance, xs, ys):
    return reference(lambda x, y: distance(y, x), xs, ys)


unmapped = exercise.mistake(
    "too few vmaps",
    "`distance` is given a whole batch where it expects one vector, and sums over all of it. Each "
    "axis of the table needs a `vmap` of its own.",
)
unmapped(lambda distance, xs, ys: jax.vmap(distance, (0, None))(xs, ys))
unmapped(lambda distance, xs, ys: jax.vmap(distance, (None, 0))(xs, ys))
unmapped(lambda distance, xs, ys: distance(xs[:, None], ys[None, :]))


@exercise.mistake(
    "a Python loop",
    "Your loop is recorded turn by turn, so the jaxpr grows with the number of points. Use a "
    "`vmap` for each of the two loops.",
    sign=lambda answer: not stays_small(answer),
)
def looped(distance, xs, ys):
    return jnp.stack([jax.vmap(distance, (None, 0))(x, ys) for x in xs])


@exercise.cases
def cases(rng):
    for n, m, dim in [(3, 5, 2), (4, 4, 4)]:
        points = rng.normal(size=(n, dim)), rng.normal(size=(m, dim))
        yield f"{n} and {m} points of dim {dim}", (uphill, *points)
