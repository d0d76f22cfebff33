"""Two independent draws.

Return a pair `(a, b)` of arrays, each of the given `shape` and drawn by `jax.random.normal`. They
must be independent of each other, and all of their randomness must come from `key`.
"""

import jax
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "You are given one key and need two draws, but each key may be used only once.",
        "`jax.random.split(key)` gives two new keys. After that, `key` itself is spent.",
        "Unpack the split as `first, second = ...`, and give each to one call of `normal`.",
    ],
    explanation="The key is used exactly once, by `split`, and each new key is used exactly once, "
    "by `normal`. So the draws are independent, yet the same `key` always brings back the same "
    "pair. One draw of shape `(2, *shape)`, cut in half, would be just as sound.",
    jit=False,
    atol=0.04,
)
SHAPE = (200, 300)


@exercise.starter
def two_draws(key, shape):
    """Two independent arrays of standard normal numbers."""
    raise NotImplementedError


@exercise.reference
def reference(key, shape):
    first, second = jax.random.split(key)
    return jax.random.normal(first, shape), jax.random.normal(second, shape)


@exercise.alternative
def by_folding(key, shape):
    return [jax.random.normal(jax.random.fold_in(key, number), shape) for number in range(2)]


def draws(answer, seed):
    return np.asarray(answer(jax.random.key(seed), SHAPE))


def follows_the_key(answer):
    return (draws(answer, 1) != draws(answer, 2)).any(axis=(1, 2)).all()


def repeats(answer):
    return np.array_equal(draws(answer, 1), draws(answer, 1))


def uses_keys_once(answer):
    try:
        with jax.debug_key_reuse(True):
            answer(jax.random.key(1), SHAPE)
    except jax.errors.KeyReuseError:
        return False
    return True


exercise.rule("Another key must change both draws.")(follows_the_key)
exercise.rule("The same key must give the same pair again.")(repeats)
exercise.rule("`jax.debug_key_reuse` finds a key that you use twice.")(uses_keys_once)


@exercise.mistake(
    "key reused",
    "Your two arrays are the same. A key does not move on when it is used, so two draws from one "
    "key give the same numbers.",
)
def same_key(key, shape):
    return jax.random.normal(key, shape), jax.random.normal(key, shape)


ignored = exercise.mistake(
    "key argument ignored",
    "At least one of your draws stays the same whatever key you are given. Don't make keys from "
    "seeds of your own, or take them from other cells: derive them from `key`.",
)
ignored(lambda key, shape: reference(jax.random.key(0), shape))
ignored(
    lambda key, shape: [jax.random.normal(one_key, shape) for one_key in (key, jax.random.key(77))]
)


@exercise.mistake(
    "key both drawn from and split",
    "Your numbers look fine, but one key is used twice. Splitting a key counts as using it, and "
    "JAX promises independence only if each key is used once.",
)
def draws_then_splits(key, shape):
    first = jax.random.normal(key, shape)
    return first, jax.random.normal(jax.random.split(key)[1], shape)


@exercise.mistake(
    "hidden state",
    "The same key gives different numbers each time, so they come from somewhere else, such as "
    "`np.random`. Draw with `jax.random`.",
    sign=lambda answer: not repeats(answer),
)
def from_numpy(key, shape):
    return tuple(np.random.default_rng().normal(size=(2, *shape)))


@exercise.cases
def cases(rng):
    for shape in [SHAPE, (60_000,)]:
        yield f"the shape {shape}", (jax.random.key(0), shape)


@exercise.observe
def statistics(answer, key, shape):
    pair = answer(key, shape)
    if pair is None:
        return None
    if len(pair) != 2:
        raise TypeError(f"a pair of arrays is expected, but the result has length {len(pair)}.")
    a, b = map(np.asarray, pair)
    fit = a.shape == b.shape == shape
    return {
        "array shapes": f"{a.shape} and {b.shape}",
        "correlation": float(np.corrcoef(a.ravel(), b.ravel())[0, 1]) if fit else 0.0,
        "means": np.array([a.mean(), b.mean()]),
        "stds": np.array([a.std(), b.std()]),
    }
