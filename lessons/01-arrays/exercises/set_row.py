"""Update a row.

Return an array like `x`, of shape `(rows, columns)`, in which row `i` is replaced by `row`.
"""

import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "You can't change `x`. You can ask for a new array that differs from it in one place.",
        "Whatever index would read the row also goes inside `.at[...]`.",
        "Follow `x.at[i]` with the method that replaces values, and return its result.",
    ],
    explanation="`x.at[i]` names the row, and `.set(row)` returns a new array that has `row` "
    "there. `x` itself never changes, so the result is what you must return. In compiled code JAX "
    "skips the copy when nothing needs the old array.",
)


@exercise.starter
def set_row(x, i, row):
    """A copy of x in which row i is `row`."""
    raise NotImplementedError


@exercise.reference
def reference(x, i, row):
    return x.at[i].set(row)


@exercise.alternative
def by_joining(x, i, row):
    return jnp.concatenate([x[:i], row[None], x[i + 1 :]])


assignment = exercise.mistake(
    "item assignment",
    "Assigning to an index changes an array in place, and a JAX array never changes, not even a "
    "copy. Describe the update with a method call, and get a new array back.",
)


@assignment
def assigns(x, i, row):
    x[i] = row
    return x


@assignment
def assigns_through_at(x, i, row):
    x.at[i] = row
    return x


@exercise.mistake(
    "result dropped",
    "You return `x` as it came in. `.at` does not change `x`: it returns the updated array, which "
    "is lost unless you keep it.",
)
def drops(x, i, row):
    x.at[i].set(row)
    return x


@exercise.mistake(
    "added, not replaced", "The old row is still there, with the new one added to it."
)
def adds(x, i, row):
    return x.at[i].add(row)


@exercise.mistake("a column", "You replace a column. Rows are the first axis, columns the second.")
def column(x, i, row):
    return x.at[:, i].set(row)


@exercise.cases
def cases(rng):
    for shape, i in [((3, 5), 1), ((4, 4), 0), ((6, 2), 5)]:
        yield f"row {i} of shape {shape}", (rng.normal(size=shape), i, rng.normal(size=shape[1]))
