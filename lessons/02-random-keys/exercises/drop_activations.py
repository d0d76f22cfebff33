"""Dropout.

`x` is an array of any shape, `rate` is a number with `0 <= rate < 1`, and `training` is a Python
bool, so a plain `if` can test it. Return an array shaped like `x`.

In training, set each entry to 0 with probability `rate`, independently of the others, and scale the
survivors so that each entry's average is unchanged. Otherwise, return `x` as it is.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Deal with evaluation first. Then toss one coin for each entry of `x`: with what "
        "probability should it say 'keep'?",
        "At a rate of 0.2, four entries in five survive, so each must grow by 5 / 4. Write that "
        "factor in terms of `rate`.",
        "With `keep = jax.random.bernoulli(key, 1 - rate, x.shape)`, use `jnp.where` to choose "
        "between the scaled `x` and 0.",
    ],
    explanation="Each entry survives with probability `1 - rate`, and is then divided by that same "
    "number, so its average is still `x`. Since training has made up for the loss, evaluation has "
    "nothing to do. Passing `x.shape` is what gives every entry a coin of its own.",
    jit=False,
    atol=0.012,
)
ONES = np.ones((300, 400), "float32")


@exercise.starter
def drop_activations(key, x, rate, training):
    """In training, x with a share `rate` of it zeroed and the rest scaled up. Otherwise, x."""
    raise NotImplementedError


@exercise.reference
def reference(key, x, rate, training):
    if not training:
        return x
    keep = jax.random.bernoulli(key, 1 - rate, x.shape)
    return jnp.where(keep, x / (1 - rate), 0.0)


@exercise.alternative
def with_uniform_numbers(key, x, rate, training):
    rate = rate if training else 0.0
    return x * (jax.random.uniform(key, x.shape) >= rate) / (1 - rate)


def dropped(answer, seed=1, rate=0.25, training=True):
    return np.asarray(answer(jax.random.key(seed), jnp.asarray(ONES), rate, training)) == 0


def entry_by_entry(answer):
    zeros = dropped(answer)
    return (zeros != zeros[0]).any() and (zeros[:, 0] != zeros.T).any()


exercise.rule("Each entry needs a coin of its own, not each row or column.")(entry_by_entry)


@exercise.rule("The same key must drop the same entries, and another key different ones.")
def follows_the_key(answer):
    first, again, other = (dropped(answer, seed) for seed in (1, 1, 2))
    return (first == again).all() and (first != other).any()


@exercise.rule("Your result must have the shape of `x`, however many axes that has.")
def takes_any_shape(answer):
    return answer(jax.random.key(1), jnp.ones(40), 0.25, True).shape == (40,)


def wrongly(keep=lambda rate: 1 - rate, factor=lambda rate: 1 / (1 - rate), coins=jnp.shape):
    """Dropout with one of its parts replaced."""

    def answer(key, x, rate, training):
        kept = jax.random.bernoulli(key, keep(rate), coins(x))
        return jnp.where(kept, x * factor(rate), 0.0) if training else x

    return answer


exercise.mistake(
    "no rescale",
    "You drop the right share, but leave the survivors as they were. The next layer then sees "
    "smaller sums in training than in evaluation.",
)(wrongly(factor=lambda rate: 1.0))

exercise.mistake(
    "keep and drop swapped",
    "`rate` is the share that is dropped, but that is the share that you keep. `bernoulli` gives "
    "True with the probability that you pass: what does True mean in your code?",
    sign=lambda answer: abs(dropped(answer).mean() - 0.75) < 0.02,
)(wrongly(keep=lambda rate: rate))

exercise.mistake(
    "active in evaluation",
    "You drop entries even when `training` is False. A model in use should give its best answer, "
    "and the same one each time.",
    sign=lambda answer: dropped(answer, training=False).any(),
)(lambda key, x, rate, training: reference(key, x, rate, True))

exercise.mistake(
    "scaled in evaluation",
    "You change the size of `x` when `training` is False. Here training makes up for what it "
    "drops, so evaluation has nothing to do.",
    sign=lambda answer: (answer(jax.random.key(1), jnp.asarray(ONES), 0.25, False) != 1).all(),
)(lambda key, x, rate, training: reference(key, x, rate, True) if training else x / (1 - rate))

shared = exercise.mistake(
    "one coin for many entries",
    "Whole rows, whole columns or the whole array are dropped together, since your coins are "
    "broadcast. Ask for as many coins as `x` has entries.",
    sign=lambda answer: not entry_by_entry(answer),
)
shared(wrongly(coins=lambda x: ()))
shared(wrongly(coins=lambda x: x.shape[-1:]))


def has_wrong_factor(answer):
    result = np.asarray(answer(jax.random.key(1), jnp.asarray(ONES), 0.25, True))
    return abs((result == 0).mean() - 0.25) < 0.02 and abs(result.max() - 4 / 3) > 0.02


wrong_factor = exercise.mistake(
    "wrong factor",
    "You drop the right share, but the survivors' factor does not make up for it. If three "
    "quarters are kept, by how much must they grow?",
    sign=has_wrong_factor,
)
wrong_factor(wrongly(factor=lambda rate: 1 - rate))
wrong_factor(wrongly(factor=lambda rate: 1 + rate))
wrong_factor(wrongly(factor=lambda rate: 1 / jnp.asarray(rate)))

exercise.mistake(
    "key argument ignored",
    "Your coins don't come from `key`, so the caller can't choose new ones for each step, or get "
    "the same ones again.",
)(lambda key, x, rate, training: reference(jax.random.key(0), x, rate, training))


@exercise.cases
def cases(rng):
    x = rng.uniform(1, 2, ONES.shape) * rng.choice([-1, 1], ONES.shape)
    for rate, training in [(0.25, True), (0.6, True), (0.0, True), (0.25, False)]:
        label = f"a rate of {rate} in {'training' if training else 'evaluation'}"
        yield label, (jax.random.key(0), x, rate, training)


@exercise.observe
def statistics(answer, key, x, rate, training):
    result = answer(key, x, rate, training)
    if result is None:
        return None
    fits = np.shape(result) == x.shape
    factors = np.asarray(result) / np.asarray(x) if fits else np.zeros(1)
    survivors = factors[factors != 0] if factors.any() else np.zeros(1)
    return {
        "array shape": str(np.shape(result)),
        "share dropped": float((factors == 0).mean()),
        "survivors: largest factor": float(survivors.max()),
        "survivors: smallest factor": float(survivors.min()),
    }
