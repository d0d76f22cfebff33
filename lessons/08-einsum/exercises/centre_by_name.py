"""Reduce and broadcast by name.

`x` is a plain array with any number of axes, and the tuple `names` has a name for each of them.
Subtract from `x` its mean along the axis that is called `name`. Return a plain array with the shape
of `x`. For example, `centre_by_name(marks, ("student", "exam"), "exam")` has rows that sum to 0.
"""

import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "First turn the name into an axis number. No fixed number will work for every layout.",
        "`names.index(name)` is that number. The mean along it must still line up with `x`.",
        "Subtract `x.mean(axis=..., keepdims=True)` from `x`.",
    ],
    explanation="`names.index` finds the axis wherever the caller has put it. With "
    "`keepdims=True` the mean has size 1 there and keeps every other axis in place, so "
    "broadcasting repeats it along just the axis that was averaged.",
)


@exercise.starter
def centre_by_name(x, names, name):
    """x, less its mean along the axis that is called `name`."""
    raise NotImplementedError


@exercise.reference
def reference(x, names, name):
    return x - x.mean(axis=names.index(name), keepdims=True)


@exercise.alternative
def moved_to_the_front(x, names, name):
    front = jnp.moveaxis(x, names.index(name), 0)
    return jnp.moveaxis(front - front.mean(axis=0), 0, names.index(name))


positional = exercise.mistake(
    "positional axis",
    "You always average the same axis number, so your answer holds for one layout only. Where "
    "`name` stands in `names` can differ at every call.",
)
positional(lambda x, names, name: x - x.mean(axis=-1, keepdims=True))
positional(lambda x, names, name: x - x.mean(axis=1, keepdims=True))
positional(lambda x, names, name: x - x.mean(axis=0))

misaligned = exercise.mistake(
    "means misaligned",
    "You average the right axis, but the means don't line up with `x`, since broadcasting matches "
    "axes from the right. Leave an axis of size 1 where the averaged one was.",
)
misaligned(lambda x, names, name: x - x.mean(axis=names.index(name)))
misaligned(lambda x, names, name: x - x.mean(axis=names.index(name))[..., None])
misaligned(lambda x, names, name: x - x.mean(axis=names.index(name))[:, None])


@exercise.mistake(
    "one mean for everything",
    "You subtract the mean of the whole array. Each line along the named axis has its own mean.",
)
def overall(x, names, name):
    return x - x.mean()


@exercise.mistake("mean returned", "You return the means themselves. Subtract them from `x`.")
def means(x, names, name):
    return x.mean(axis=names.index(name), keepdims=True)


@exercise.cases
def cases(rng):
    for shape, names, name in [
        ((3, 3), ("student", "exam"), "exam"),
        ((3, 3), ("exam", "student"), "exam"),
        ((2, 5, 4), ("batch", "seq", "width"), "seq"),
        ((2, 5, 4), ("seq", "batch", "width"), "width"),
    ]:
        yield f"{name!r} among {names}", (rng.normal(size=shape), names, name)
