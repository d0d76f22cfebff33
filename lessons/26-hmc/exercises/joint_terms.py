"""The terms of the joint density, on one shard.

`position["shared"]` holds $\\theta$ for the two designs, and `position["local"]` the log rates of
this shard's rows. `rows` holds this shard's `"design"` (0 or 1), `"count"` and `"real"`. Return a
dict of log densities that is shaped like `position`:

- `"shared"`: the prior of each $\\theta$, which is `jax.scipy.stats.logistic.logpdf`;
- `"local"`: for a real row, your `visitor_log_density` with its design's $\\theta$. For a row of
  padding, $-u^2/2$.
"""

import re

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course import catalog
from jaxtutor.course.exercise import Exercise

visitor_log_density = catalog.earlier("visitor_log_density")

exercise = Exercise(
    hints=[
        "There are two choices to make for every row: which θ it uses, and whether it is real. "
        "Neither may change a shape.",
        "`jnp.where` makes both. Read everything from `position` and `rows`, and sum nothing.",
        '`log_scale = jnp.where(rows["design"] == 1, theta[1], theta[0])`. Then choose between '
        'the visitor\'s density and `-u**2 / 2` by `rows["real"]`.',
    ],
    explanation="Each row picks its θ, and then picks between its density and the stand-in for "
    "padding. The stand-in does not hold θ, so padding adds nothing to θ's gradient. The prior "
    "stays apart from the rows' terms, because it is the same on every shard and they are not.",
    atol=1e-3,
)


@exercise.starter
def joint_terms(position, rows):
    """{"shared": the prior of each theta, "local": a log density for each row}."""
    raise NotImplementedError


@exercise.reference
def reference(position, rows):
    theta, u = position["shared"], position["local"]
    log_scale = jnp.where(rows["design"] == 1, theta[1], theta[0])
    visitors = visitor_log_density(u, log_scale, rows["count"])
    return {
        "shared": jax.scipy.stats.logistic.logpdf(theta),
        "local": jnp.where(rows["real"], visitors, -(u**2) / 2),
    }


@exercise.alternative
def by_index(position, rows):
    theta, u, real = position["shared"], position["local"], rows["real"]
    visitors = visitor_log_density(u, theta[rows["design"]], rows["count"])
    prior = theta - 2 * jax.nn.softplus(theta)
    return {"shared": prior, "local": real * visitors - 0.5 * ~real * u * u}


def shard(rng, real):
    """Six rows, of which the first `real` hold data."""
    keep = np.arange(6) < real
    position = {"shared": rng.uniform([0.5, 1.5], [1, 2]), "local": rng.uniform(2, 3, 6)}
    count = rng.integers(1, 30, 6).astype(np.float32)
    count[1] = 0  # a real visitor may view nothing
    return position, {"design": np.arange(6) % 2 * keep, "count": count * keep, "real": keep}


def changing(**columns):
    """The right answer, given other columns."""
    return lambda position, rows: reference(
        position, rows | {name: make(rows) for name, make in columns.items()}
    )


def ignores_rows(answer):
    position, rows = jax.tree.map(jnp.asarray, shard(np.random.default_rng(0), 4))
    try:
        one, other = (answer(position, rows | {"count": rows["count"] + extra}) for extra in (0, 1))
    except (TypeError, ValueError) as error:  # the lesson's whole table does not fit six rows
        return re.search(r"\(\d{6},", str(error)) is not None
    return (one["local"] == other["local"]).all()


exercise.mistake(
    "data closed over",
    "Your counts do not come from the argument `rows`. An array from outside the function is not "
    "cut into shards, and `jax.jit` keeps the first one that it sees.",
    sign=ignores_rows,
)(changing(count=lambda rows: jnp.arange(6.0)))

exercise.mistake(
    "padding counted",
    "Every row of padding is taken for a visitor who viewed nothing, which drags θ down.",
)(changing(real=lambda rows: True))

exercise.mistake(
    "real zeros masked",
    "You take every count of 0 for padding, but a real visitor may view nothing. Ask the mask.",
)(changing(real=lambda rows: rows["count"] > 0))


@exercise.mistake(
    "padding left free",
    "A log density of 0 leaves θ alone, but nothing then holds the padding's own parameters. They "
    "wander until `exp` overflows. Give them the density that the task names.",
)
def zeroed(position, rows):
    terms = reference(position, rows)
    return terms | {"local": jnp.where(rows["real"], terms["local"], 0)}


designs = exercise.mistake(
    "designs mixed up", "A row of design 0 must use the first θ, and a row of design 1 the second."
)
designs(changing(design=lambda rows: 1 - rows["design"]))
designs(changing(design=lambda rows: 0))


@exercise.cases
def cases(rng):
    yield "a shard that ends in two rows of padding", shard(rng, 4)
    yield "a shard with no padding", shard(rng, 6)


@exercise.observe
def change(answer, position, rows):
    if (terms := answer(position, rows)) is None:
        return None
    at_zero = answer(jax.tree.map(jnp.zeros_like, position), rows)
    return {"terms, less their values at position 0": jax.tree.map(jnp.subtract, terms, at_zero)}
