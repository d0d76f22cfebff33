"""A norm that can be trained through.

Return the norm of `x` over its last axis, the root of the sum of squares, as an array of shape
`x.shape[:-1]`. The values must be exact: 0 for a row of zeros, and the true length for any other
row, however short. The gradient must be 0 for a row of zeros, and the true one elsewhere.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Squaring and summing are harmless. Which step is dangerous, and at which input?",
        "Compute each row's sum of squares first. Make sure that `sqrt` never sees a 0, even in a "
        "row whose result you will throw away.",
        "Replace each zero sum by 1 with one `jnp.where`, take the root, and put the zeros back "
        "with a second.",
    ],
    explanation="The inner `where` hands `sqrt` a 1 in place of each 0, so its slope there is "
    "finite. The outer one restores the value 0 and sends back a slope of 0, and 0 times a finite "
    "number is 0. Every other row passes through both unchanged. A norm has no true slope at 0, "
    "where it comes to a point like a cone, so 0 is a choice: it leaves that row alone.",
    atol=1e-30,
)


@exercise.starter
def zero_safe_norm(x):
    """The length of each row of x, with a gradient of 0 for a row of zeros."""
    raise NotImplementedError


@exercise.reference
def reference(x):
    squares = jnp.sum(x**2, axis=-1)
    safe = jnp.where(squares > 0, squares, 1.0)
    return jnp.where(squares > 0, jnp.sqrt(safe), 0.0)


@exercise.alternative
def guarding_the_rows(x):
    is_zero = (x == 0).all(axis=-1)
    return jnp.linalg.norm(jnp.where(is_zero[..., None], 1.0, x), axis=-1) * ~is_zero


def squares(x):
    return jnp.sum(x**2, axis=-1)


def of_zeros(answer):
    return float(answer(jnp.zeros((3, 4)))[0])


unguarded = exercise.mistake(
    "single `where`, or none",
    "Your values are right, but `sqrt` still sees the 0, and its infinite slope makes the gradient "
    "`nan`. Choosing another result afterwards comes too late. Guard what goes *into* the root.",
)
unguarded(lambda x: jnp.where(squares(x) > 0, jnp.sqrt(squares(x)), 0.0))
unguarded(lambda x: jnp.linalg.norm(x, axis=-1))

eps = exercise.mistake(
    "eps changes the value",
    "The `nan` is gone, but a row of zeros no longer has length 0, and short rows come out too "
    "long. Don't add a small number or set a floor: treat the zero rows separately.",
    sign=lambda answer: 0 < of_zeros(answer) < 0.5,
)
eps(lambda x: jnp.sqrt(squares(x) + 1e-6))
eps(lambda x: jnp.sqrt(jnp.maximum(squares(x), 1e-12)))


@exercise.mistake(
    "stand-in returned",
    "The gradient is safe, but a row of zeros gets the length of your stand-in. The output needs "
    "its guard too.",
    sign=lambda answer: of_zeros(answer) >= 0.5,
)
def inner_only(x):
    return jnp.sqrt(jnp.where(squares(x) > 0, squares(x), 1.0))


@exercise.mistake(
    "short rows taken for zero",
    "Your test for zero has a threshold, so a short row loses its length and its gradient. Only an "
    "exact 0 is dangerous.",
    sign=lambda answer: answer(jnp.full((3, 4), 1e-8))[0] == 0,
)
def with_a_threshold(x):
    return jnp.where(squares(x) > 1e-6, reference(x), 0.0)


wrong_axis = exercise.mistake(
    "wrong axis",
    "You don't get one length for each row. Sum over the last axis, and let it disappear.",
    sign=lambda answer: np.shape(answer(jnp.ones((3, 4)))) != (3,),
)
wrong_axis(lambda x: reference(x.ravel()))
wrong_axis(lambda x: reference(x)[..., None])


@exercise.mistake(
    "Python `if` on an array",
    "`if` makes one choice for the whole array, but some rows may be zero and others not. "
    "`jnp.where` chooses row by row.",
)
def with_if(x):
    return 0.0 if squares(x) == 0 else jnp.sqrt(squares(x))


@exercise.cases
def cases(rng):
    rows = rng.normal(size=(3, 4))
    yield "three ordinary rows", (rows,)
    mixed = np.array([[3, 0, -4, 0], [0, 0, 0, 0], [1, -1, 2, -2.0]])
    yield "a row of zeros between two others", (mixed,)
    yield "very short rows", (rows * [[1e-3], [1e-5], [1e-8]],)
    yield "a single vector of zeros", (np.zeros(4),)


@exercise.observe
def value_and_gradient(answer, x):
    norms = answer(x)
    if norms is None:
        return None
    return {"norms": norms, "slopes of their sum": jax.grad(lambda x: jnp.sum(answer(x)))(x)}
