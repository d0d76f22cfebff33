"""Many masks for many examples.

`model` takes **one** example, of shape `(width,)`, and returns `(out,)`. It holds dropout, and has
no Seed. `xs` is `(batch, width)`, and `n` is a Python int. Run the model `n` times on each example,
and return the results as `(n, batch, out)`.

All `n * batch` runs need different masks, derived from `key`. Use `jax.vmap` or `EachRow`, and no
Python loop. `jax.random.split(key, shape)` takes a tuple too, and gives an array of keys.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Either put one Seed outside both vmaps, or give a Seed inside them a different key in "
        "each lane.",
        "For the second way, make keys of shape `(n, batch)`, and write `run(key, x)` for one "
        "example. The inner vmap maps both arguments. The outer one maps only the keys.",
        "`run` returns `fx.Seed(model, key)(x)`. Then call "
        "`jax.vmap(jax.vmap(run), in_axes=(0, None))` on the keys and `xs`.",
    ],
    explanation="The Seed is inside both vmaps, so it starts afresh in each lane, and each lane "
    "must bring its own key. The other way needs no splitting: repeat `xs` to `(n, batch, width)`, "
    "and give it to `fx.Seed(EachRow(EachRow(model)), key)`.",
)


@exercise.starter
def dropout_samples(model, key, xs, n):
    """n outputs for each example, each with its own mask: (n, batch, out)."""
    raise NotImplementedError


@exercise.reference
def reference(model, key, xs, n):
    def run(key, x):
        return fx.Seed(model, key)(x)

    keys = jax.random.split(key, (n, len(xs)))
    return jax.vmap(jax.vmap(run), in_axes=(0, None))(keys, xs)


class EachRow(nn.Layer):
    row: nn.Layer

    def __call__(self, xs):
        return jax.vmap(self.row)(xs)


def repeated(xs, n):
    return jnp.broadcast_to(xs, (n, *xs.shape))


@exercise.alternative
def seed_outside(model, key, xs, n):
    return fx.Seed(EachRow(EachRow(model)), key)(repeated(xs, n))


shared = exercise.mistake(
    "examples share a mask",
    "Your Seed is inside the vmap over the examples, with the same key in every lane. Move it "
    "outside, or give each lane a key.",
)
shared(lambda model, key, xs, n: EachRow(EachRow(fx.Seed(model, key)))(repeated(xs, n)))


@shared
def a_key_a_sample(model, key, xs, n):
    return jax.vmap(lambda key: jax.vmap(fx.Seed(model, key))(xs))(jax.random.split(key, n))


@exercise.mistake(
    "samples share a mask",
    "The examples differ, but all `n` runs of one example are the same, so their spread is 0. The "
    "outer vmap needs different keys too.",
)
def same_samples(model, key, xs, n):
    return repeated(fx.Seed(EachRow(model), key)(xs), n)


@exercise.mistake("key ignored", "Your masks are the same whatever `key` is. Derive them from it.")
def fixed_key(model, key, xs, n):
    return seed_outside(model, jax.random.key(0), xs, n)


def is_unhandled(answer):
    try:
        masks(answer)
    except fx.Unhandled:
        return True
    return False


@exercise.mistake(
    "request out of sight",
    "No Seed can see the model's requests. A handler looks through fields, so its body must be the "
    "model or a layer that holds it, and not a function such as `jax.vmap(model)`.",
    sign=is_unhandled,
)
def hidden(model, key, xs, n):
    return fx.Seed(jax.vmap(jax.vmap(model)), key)(repeated(xs, n))


@exercise.mistake("axes swapped", "The samples' axis comes first, and the examples' second.")
def swapped(model, key, xs, n):
    return seed_outside(model, key, xs, n).swapaxes(0, 1)


@exercise.mistake(
    "model given a batch",
    "You call the model on many examples at once. It is written for one, so it mixes them up.",
)
def unmapped(model, key, xs, n):
    return fx.Seed(model, key)(repeated(xs, n))


LOOP = "Your values are right, but the traced program grows with the number of runs. Use vmap."


@exercise.mistake("python loop", LOOP)
def looped(model, key, xs, n):
    return jnp.stack([fx.Seed(EachRow(model), one_key)(xs) for one_key in jax.random.split(key, n)])


def shares(x):
    """Each feature's share of its example's total, which is wrong for a whole batch."""
    return x / x.sum()


@exercise.cases
def cases(rng):
    arguments = nn.Sequential([shares]), jax.random.key(0), rng.uniform(1, 2, size=(4, 64)), 3
    yield "3 samples of 4 examples, from a model whose dropout is off", arguments


def masks(answer, seed=0):
    return np.asarray(answer(nn.Dropout(0.5), jax.random.key(seed), jnp.ones((4, 64)), 3)) != 0


def distinct(rows):
    return len(np.unique(rows, axis=0)) == len(rows)


@exercise.rule("Each example needs a mask of its own, with the dropout still on.")
def examples_differ(answer):
    return distinct(masks(answer)[0])


@exercise.rule("Each sample needs a mask of its own.")
def samples_differ(answer):
    return distinct(masks(answer)[:, 0])


@exercise.rule("Two of the runs share a mask. Every pair of sample and example needs its own key.")
def all_differ(answer):
    return distinct(masks(answer).reshape(-1, 64))


@exercise.rule("The masks must depend on `key`, and on nothing else.")
def follows_the_key(answer):
    drawn = masks(answer)
    return np.array_equal(drawn, masks(answer)) and not np.array_equal(drawn, masks(answer, 1))


@exercise.rule(LOOP)
def is_mapped(answer):
    model = nn.Sequential([nn.Dropout(0.5), jax.lax.tanh])

    def size(n):
        traced = jax.make_jaxpr(lambda key, xs: answer(model, key, xs, n))
        return str(traced(jax.random.key(0), jnp.ones((n + 1, 64)))).count("tanh")

    return size(5) <= size(3)
