r"""Mean squared error.

`predictions` has shape `(n, 1)` and `targets` has shape `(n,)`. Return one number, of shape `()`:

$$\frac{1}{n} \sum_i (\text{prediction}_i - \text{target}_i)^2$$
"""

import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Print the shape of your differences. There should be `n` of them.",
        "Give both arrays the same shape before you subtract: either `(n,)` or `(n, 1)`.",
        "Subtract `targets` from `predictions[:, 0]`. Then square with `** 2`, and take the mean.",
    ],
    explanation="`predictions[:, 0]` has shape `(n,)`, like the targets, so the subtraction pairs "
    "each prediction with its own target and nothing broadcasts. Squaring comes before the mean, "
    "so that errors of opposite sign can't cancel.",
)


@exercise.starter
def mean_squared_error(predictions, targets):
    """The mean squared difference between predictions (n, 1) and targets (n,)."""
    raise NotImplementedError


@exercise.reference
def reference(predictions, targets):
    return jnp.mean((predictions[:, 0] - targets) ** 2)


@exercise.alternative
def as_a_dot_product(predictions, targets):
    errors = predictions.reshape(-1) - targets
    return errors @ errors / len(errors)


square = exercise.mistake(
    "broadcast to a square",
    "`(n, 1)` minus `(n,)` is `(n, n)`, so you compare every prediction with every target. Even "
    "perfect predictions would get a loss above zero.",
)
square(lambda predictions, targets: jnp.mean((predictions - targets) ** 2))
square(lambda predictions, targets: jnp.sum((predictions - targets) ** 2))
square(lambda predictions, targets: jnp.sum((predictions - targets) ** 2) / len(targets))


@exercise.mistake(
    "only the first prediction",
    "You take row 0, which is one prediction, and compare it with every target. You want column 0.",
)
def first_row(predictions, targets):
    return jnp.mean((predictions[0] - targets) ** 2)


@exercise.mistake("^ for a power", "In Python `^` is exclusive or. A power is written `**`.")
def xor(predictions, targets):
    return jnp.mean((predictions[:, 0] - targets) ^ 2)


@exercise.mistake(
    "sum for mean",
    "Your result is `n` times too large. A loss that grows with the number of examples changes the "
    "size of every training step when the batch changes.",
)
def sums(predictions, targets):
    return jnp.sum((predictions[:, 0] - targets) ** 2)


@exercise.mistake(
    "an axis left over",
    "Your number is right, but it sits in an array of shape `(1,)`. You reduce only the first axis "
    "of a column, as Python's own `sum` does. A loss must have no axes left.",
)
def keeps_an_axis(predictions, targets):
    return jnp.mean((predictions - targets[:, None]) ** 2, axis=0)


@exercise.mistake(
    "squared too late",
    "You square the mean of the errors. Errors of opposite sign cancel in that mean, so a bad "
    "model could score zero.",
)
def squares_the_mean(predictions, targets):
    return jnp.mean(predictions[:, 0] - targets) ** 2


@exercise.cases
def cases(rng):
    for n in (5, 2, 8):
        yield f"{n} random examples", (rng.normal(size=(n, 1)), rng.normal(size=n))
    yield "perfect predictions", (jnp.arange(4.0)[:, None], jnp.arange(4.0))
