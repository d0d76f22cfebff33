"""A lookup that admits what is missing.

`table` has shape `(n,)`, and `ids` is an array of integers of any shape. Return an array shaped
like `ids`. It holds the table's item for each id from `0` to `n - 1`, and the number `fill` for
every other id, **negative ones included**.
"""

import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Reading with a bad id does no harm, as long as you throw that value away afterwards.",
        "Build a boolean array that is true where an id is valid. It takes two comparisons.",
        "With `valid = (ids >= 0) & (ids < len(table))`, one call to `jnp.where` finishes the job.",
    ],
    explanation="`table[ids]` never fails: a bad id just reads some real item. `valid` is true "
    "where an id passes both tests, and `jnp.where` keeps the item there and takes `fill` "
    "elsewhere. No Python `if` looks at a value, so the function also compiles.",
)


@exercise.starter
def lookup(table, ids, fill):
    """table[id] for each id that is in range, and `fill` for the others."""
    raise NotImplementedError


@exercise.reference
def reference(table, ids, fill):
    valid = (ids >= 0) & (ids < len(table))
    return jnp.where(valid, table[ids], fill)


@exercise.alternative
def with_a_mode(table, ids, fill):
    return table.at[ids].get(mode="fill", fill_value=fill, wrap_negative_indices=False)


clamping = exercise.mistake(
    "relies on clamping",
    "An id past the end gives you the table's last item. JAX does that in place of raising an "
    "error, and the result looks like real data. If you do test the ids, your test lets these "
    "through: look at its `&` or `|`.",
)
clamping(lambda table, ids, fill: table[ids])
clamping(lambda table, ids, fill: jnp.where(ids >= 0, table[ids], fill))
clamping(lambda table, ids, fill: table[jnp.clip(ids, 0, len(table) - 1)])

wraps = exercise.mistake(
    "negative index wraps",
    "Large ids are handled, but -1 still reads the last item, as it does in a Python list. Here a "
    "negative id means that the item is missing.",
)
wraps(lambda table, ids, fill: jnp.where(ids < len(table), table[ids], fill))
wraps(lambda table, ids, fill: table.at[ids].get(mode="fill", fill_value=fill))

off_by_one = exercise.mistake(
    "off by one",
    "One edge of your range is wrong. In a table of `n` items, 0 and `n - 1` are valid ids, and "
    "`n` is not.",
)
off_by_one(lambda table, ids, fill: jnp.where((ids >= 0) & (ids <= len(table)), table[ids], fill))
off_by_one(lambda table, ids, fill: jnp.where((ids > 0) & (ids < len(table)), table[ids], fill))


@exercise.mistake(
    "Python logic on an array",
    "Python wants a single True or False here, but you have one for each id. That comes from "
    "`and`, `or`, `if`, a chain such as `0 <= ids < n`, or comparisons by `&` with no brackets.",
)
def chained(table, ids, fill):
    return jnp.where(0 <= ids < len(table), table[ids], fill)


@exercise.mistake(
    "branches swapped",
    "Valid ids get `fill`, and the others get items. `jnp.where` takes the value for True first.",
)
def swapped(table, ids, fill):
    return jnp.where((ids >= 0) & (ids < len(table)), fill, table[ids])


@exercise.cases
def cases(rng):
    table = rng.normal(size=5)
    for ids, fill in [
        ([[4, 0, 2], [1, 1, 3]], 0.0),
        ([4, 5, 1000], -7.0),
        ([0, -1, -5, -9], 0.5),
    ]:
        yield f"a table of 5, ids {ids} and fill {fill}", (table, jnp.array(ids), fill)
