"""A moving average with scan.

Return every moving average of `xs`, in an array of the same shape, `(steps,)` or
`(steps, features)`. `start` is the average before the first step, and has the shape of `xs[0]`. So
the first result is `decay * start + (1 - decay) * xs[0]`. Use no Python loop.
"""

import jax
import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "What must one turn hand to the next? And what do you want on record from each turn?",
        "Define `body(average, x)` inside your function, where it can see `decay`. It returns a "
        "pair, and here both parts are the new average.",
        "`jax.lax.scan(body, start, xs)` returns a pair too: the last carry, then all of the "
        "outputs. You want just one of them.",
    ],
    explanation="The average is all that a turn needs from the past, so it is the carry. We also "
    "want each one on record, so the body returns it a second time, as the output. `scan` stacks "
    "the outputs, and the last carry, which repeats the last of them, is dropped.",
)


@exercise.starter
def scan_average(xs, decay, start):
    """The moving average after each item of xs, in the shape of xs."""
    raise NotImplementedError


@exercise.reference
def reference(xs, decay, start):
    def body(average, x):
        average = decay * average + (1 - decay) * x
        return average, average

    _, averages = jax.lax.scan(body, start, xs)
    return averages


@exercise.alternative
def filling_an_array(xs, decay, start):
    def body(i, state):
        average, averages = state
        average += (1 - decay) * (xs[i] - average)
        return average, averages.at[i].set(average)

    return jax.lax.fori_loop(0, len(xs), body, (start, jnp.zeros_like(xs)))[1]


def operations(answer, steps):
    jaxpr = jax.make_jaxpr(lambda xs: answer(xs, 0.9, jnp.zeros(())))(jnp.ones(steps))
    return str(jaxpr).count(" = ")  # the text includes the jaxprs that are nested in it


def stays_small(answer):
    return operations(answer, 64) < 3 * operations(answer, 8)


exercise.rule("The jaxpr grows with every step. Let `jax.lax.scan` do the looping.")(stays_small)


def scanning(pair, part=1):
    """An answer whose body returns `pair(old average, new average, x)`."""

    def answer(xs, decay, start):
        def body(old, x):
            return pair(old, decay * old + (1 - decay) * x, x)

        return jax.lax.scan(body, start, xs)[part]

    return answer


swapped = exercise.mistake(
    "carry and output swapped",
    "In both pairs, the body's and the one that `scan` returns, the carry comes first and the "
    "output second. You want the outputs: the carry is only the last average.",
)
swapped(scanning(lambda old, new, x: (new, new), part=0))

exercise.mistake(
    "off by one",
    "Your results begin with `start`, and so lag by a step. Output the average from after the "
    "update.",
)(scanning(lambda old, new, x: (new, old)))

forgetful = exercise.mistake(
    "average not carried",
    "The next turn never gets the new average. The first item that the body returns is the carry.",
)
forgetful(scanning(lambda old, new, x: (old, new)))
forgetful(scanning(lambda old, new, x: (x, new)))

exercise.mistake(
    "both results returned", "`scan` returns the last carry and the outputs. Keep only the outputs."
)(scanning(lambda old, new, x: (new, new), part=slice(None)))

exercise.mistake(
    "body returns no pair",
    "The body must return two things, the carry and the output, even when they are the same.",
)(scanning(lambda old, new, x: new))


@exercise.mistake(
    "weights swapped",
    "`decay` multiplies the new item, where it should multiply the old average. Check the formula, "
    "and that the body takes the carry first.",
)
def weights_swapped(xs, decay, start):
    return reference(xs, 1 - decay, start)


ignored = exercise.mistake("start ignored", "The first carry must be `start`.")
ignored(lambda xs, decay, start: reference(xs, decay, jnp.zeros_like(start)))
ignored(lambda xs, decay, start: reference(xs, decay, xs[0]))
ignored(lambda xs, decay, start: reference(xs, decay, 0.0))


@exercise.mistake(
    "a Python loop",
    "Your loop is unrolled, so the jaxpr grows with every step. `jax.lax.scan` records its body "
    "once.",
    sign=lambda answer: not stays_small(answer),
)
def looped(xs, decay, start):
    averages = [start]
    for x in xs:
        averages.append(decay * averages[-1] + (1 - decay) * x)
    return jnp.stack(averages[1:])


@exercise.cases
def cases(rng):
    yield "6 steps and a decay of 0.8", (rng.normal(size=6), 0.8, jnp.float32(2))
    yield "5 steps of 3 features", (rng.normal(size=(5, 3)), 0.3, rng.normal(size=3))
