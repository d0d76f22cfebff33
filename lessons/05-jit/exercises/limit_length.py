"""Remove a Python branch.

Training often shortens a gradient that is too long. This does so, but it can't be compiled:

```python
def limit_length(v, limit):
    length = jnp.linalg.norm(v)
    if length > limit:
        return v * limit / length
    return v
```

Rewrite it to give the same results under `jax.jit`, with both arguments traced. `v` has shape
`(n,)`, and may be all zeros. `limit` is a positive scalar. The check applies `jax.jit` for you.
"""

import jax
import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "While tracing, nobody knows whether `length > limit`. The recording must hold both "
        "outcomes, and the choice between them.",
        "Compute the shortened vector whether or not it is needed. For a vector of zeros it is "
        "0 / 0, so keep it out of any further arithmetic. Which function picks between two arrays?",
        "`jnp.where(condition, if_true, if_false)` takes a single boolean too. Give it the "
        "condition of the `if`, and the two values that were returned.",
    ],
    explanation="The `if` chose between two factors, `limit / length` and 1. Dividing by the "
    "larger of `length` and `limit` gives both, and `jnp.maximum` is recorded like any other "
    "operation. It also never divides by zero. A `jnp.where` between the two vectors gives the "
    "same values.",
    jit=False,  # every case is compiled
)


@exercise.starter
def limit_length(v, limit):
    """v, scaled down to length `limit` if it is longer than that."""
    raise NotImplementedError


@exercise.reference
def reference(v, limit):
    length = jnp.linalg.norm(v)
    return v * limit / jnp.maximum(length, limit)


@exercise.alternative
def with_where(v, limit):
    length = jnp.sqrt(v @ v)
    return jnp.where(length > limit, v * limit / length, v)


def compiled(answer, v, limit):
    return jax.jit(answer)(v, limit)


exercise.observe(compiled)


def raises(answer, words):
    try:
        compiled(answer, jnp.ones(3), jnp.float32(1))
    except Exception as error:
        return words in str(error)
    return False


branch = exercise.mistake(
    "still a Python branch",
    "Something asks a tracer for a yes or a no. `if`, `a if c else b`, and Python's own `min` and "
    "`max` all do. Let a `jnp` function make the choice.",
    sign=lambda answer: raises(answer, "boolean conversion"),
)


@branch
def with_if(v, limit):
    length = jnp.linalg.norm(v)
    return v * limit / length if length > limit else v


branch(lambda v, limit: v * min(1, limit / jnp.linalg.norm(v)))

static = exercise.mistake(
    "data marked static",
    "A static argument must be a plain Python value, and each new value is compiled afresh. `v` "
    "and `limit` are data: leave them traced, and change how the choice is made.",
    sign=lambda answer: raises(answer, "Non-hashable"),
)
static(jax.jit(with_if, static_argnums=0))
static(jax.jit(with_if, static_argnames="limit"))


@exercise.mistake(
    "branches swapped",
    "You stretch the short vectors and leave the long ones. `jnp.where` takes its second argument "
    "where the condition is true.",
)
def swapped(v, limit):
    length = jnp.linalg.norm(v)
    return jnp.where(length > limit, v, v * limit / length)


@exercise.mistake(
    "always rescaled", "Every vector comes out with length `limit`. A short one must stay as it is."
)
def always(v, limit):
    return v * limit / jnp.linalg.norm(v)


@exercise.mistake(
    "each item clipped",
    "You limit the items one by one, which changes the vector's direction. Scale all of them by "
    "the same factor.",
)
def clipped(v, limit):
    return jnp.clip(v, -limit, limit)


@exercise.cases
def cases(rng):
    yield "a vector of length 13 and a limit of 2", (jnp.array([3.0, -4, 12]), jnp.float32(2))
    yield "a vector of length 3 and a limit of 5", (jnp.array([1.0, 2, -2]), jnp.float32(5))
    yield "a vector of zeros", (jnp.zeros(3), jnp.float32(1))
    yield "five small items and a limit of 0.5", (rng.uniform(0.3, 0.4, 5), jnp.float32(0.5))
