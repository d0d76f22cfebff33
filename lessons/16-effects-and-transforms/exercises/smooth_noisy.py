"""A key and a state, through scan.

Smooth a signal that is read by a noisy sensor. `xs` has shape `(steps, width)`, and the first
`level` has shape `(width,)`. At each step:

1. The reading is `x` plus `std` times standard normal noise, which is new for every step and every
   feature, and derived from `key`.
2. The level becomes `0.75 * level + 0.25 * reading`.

Use `jax.lax.scan`. Return a pair: the last level, and the level after each step, `(steps, width)`.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Two things must be different at each step: the level and the key. Which of scan's doors "
        "can each go through?",
        "Carry the pair `(key, level)`. Split the key in the step: use one half, and carry the "
        "other. The level is both carried and output.",
        "The step starts with `key, level = carry` and ends with `return (key, level), level`. "
        "Scan returns `(key, level), levels`, and you want the last two.",
    ],
    explanation="Everything that one step leaves for the next is in the carry: the new level, and "
    "the half of the key that is still unused. The level is also the output, so scan stacks it. "
    "Splitting all the keys beforehand, and passing them in `xs`, is just as good.",
)


@exercise.starter
def smooth_noisy(key, level, xs, std):
    """The last level, (width,), and the level after each step, (steps, width)."""
    raise NotImplementedError


@exercise.reference
def reference(key, level, xs, std):
    def step(carry, x):
        key, level = carry
        key, noise_key = jax.random.split(key)
        reading = x + std * jax.random.normal(noise_key, x.shape)
        level = 0.75 * level + 0.25 * reading
        return (key, level), level

    (_, last), levels = jax.lax.scan(step, (key, level), xs)
    return last, levels


def smooth(level, readings):
    return jax.lax.scan(lambda level, x: (0.75 * level + 0.25 * x,) * 2, level, readings)


@exercise.alternative
def noise_first(key, level, xs, std):
    return smooth(level, xs + std * jax.random.normal(key, xs.shape))


@exercise.mistake(
    "state reset at each step",
    "Every step starts from the first level. Either the step reads `level` from outside, or it "
    "returns the carry that it was given. The new level must travel in the carry.",
)
def reset(key, level, xs, std):
    levels = 0.75 * level + 0.25 * (xs + std * jax.random.normal(key, xs.shape))
    return levels[-1], levels


@exercise.mistake(
    "same key at each step",
    "Every step draws the same noise. The step is traced once, so a key from outside it never "
    "changes, and neither does one that is carried on unsplit.",
)
def same_key(key, level, xs, std):
    return smooth(level, xs + std * jax.random.normal(key, level.shape))


@exercise.mistake(
    "one noise for all features",
    "Each step draws a single number, and adds it to every feature. Give the draw a shape.",
)
def scalar_noise(key, level, xs, std):
    return smooth(level, xs + std * jax.random.normal(key, (len(xs), 1)))


@exercise.mistake("key ignored", "Your noise is the same whatever `key` is. Derive it from `key`.")
def fixed_key(key, level, xs, std):
    return noise_first(jax.random.key(0), level, xs, std)


@exercise.mistake(
    "old level output",
    "Your outputs are the levels before each step, so they begin with the first level.",
)
def one_late(key, level, xs, std):
    last, levels = noise_first(key, level, xs, std)
    return last, jnp.concatenate([level[None], levels[:-1]])


def leaks(answer):
    try:
        result = answer(jax.random.key(0), jnp.zeros(3), jnp.ones((5, 3)), 0.0)
    except jax.errors.UnexpectedTracerError:
        return True
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(result))


@exercise.mistake(
    "tracer leaked",
    "You keep a value from inside the step in a list or a variable outside it. That catches one "
    "tracer, and no numbers. Return it from the step instead.",
    sign=leaks,
)
def leaked(key, level, xs, std):
    levels = []

    def step(level, x):
        levels.append(0.75 * level + 0.25 * x)
        return levels[-1], None

    return jax.lax.scan(step, level, xs)[0], jnp.stack(levels)


@exercise.mistake(
    "whole carry returned",
    "The first thing that you return holds the key too. Take the level out of the last carry.",
)
def with_the_key(key, level, xs, std):
    last, levels = noise_first(key, level, xs, std)
    return (key, last), levels


LOOP = "Your values are right, but the traced program grows with the number of steps. Use scan."


@exercise.mistake("python loop", LOOP)
def looped(key, level, xs, std):
    levels = []
    for reading in xs + std * jax.random.normal(key, xs.shape):
        levels.append(level := 0.75 * level + 0.25 * reading)
    return level, jnp.stack(levels)


@exercise.cases
def cases(rng):
    noise.cache_clear()  # a function that the answer calls may have changed since the last check
    arguments = jax.random.key(0), rng.normal(size=3), rng.normal(size=(5, 3)), 0.0
    yield "5 steps of width 3, with std 0", arguments


@functools.cache
def noise(answer):
    """What was added, worked back from the levels: [seed, step, feature], for two seeds."""
    run = jax.jit(lambda key: answer(key, jnp.zeros(500), jnp.zeros((8, 500)), 0.5)[1])
    levels = np.pad([run(jax.random.key(seed)) for seed in (0, 1)], [(0, 0), (1, 0), (0, 0)])
    return (levels[:, 1:] - 0.75 * levels[:, :-1]) / 0.25


@exercise.rule("Each step needs new noise.")
def new_at_each_step(answer):
    drawn = noise(answer)[0]
    return (abs(drawn[1:] - drawn[:-1]).max(axis=1) > 1e-4).all()


@exercise.rule("Each feature needs noise of its own.")
def new_for_each_feature(answer):
    return noise(answer).std(axis=-1).max() > 1e-3


@exercise.rule("The noise must depend on `key`.")
def follows_the_key(answer):
    return not np.allclose(*noise(answer))


@exercise.rule("The noise of a reading must have mean 0 and standard deviation `std`.")
def right_size(answer):
    drawn = noise(answer)
    return abs(drawn.mean()) < 0.05 and abs(drawn.std() - 0.5) < 0.04


@exercise.rule(LOOP)
def is_scanned(answer):
    def size(steps):
        arguments = jax.random.key(0), jnp.zeros(3), jnp.zeros((steps, 3))
        return str(jax.make_jaxpr(lambda *given: answer(*given, 0.5))(*arguments)).count(" = ")

    return size(9) <= size(5)
