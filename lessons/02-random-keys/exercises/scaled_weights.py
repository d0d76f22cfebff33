"""Weights that keep a signal's size.

Return a matrix of shape `(fan_in, fan_out)`, for use as `x @ w`. Draw its entries from a normal
distribution, using `key`. Their mean is 0, and their size is such that the layer's output has the
same variance as its input. Don't use `jax.nn.initializers`.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Start from `jax.random.normal`, whose std is 1, and multiply by the std that you want.",
        "The variance should be `1 / fan_in`. How is a std related to a variance?",
        "Divide a normal draw of shape `(fan_in, fan_out)` by the square root of `fan_in`.",
    ],
    explanation="Each output adds up `fan_in` independent terms, which multiplies the variance by "
    "`fan_in`. Weights of variance `1 / fan_in` cancel that. Scaling a draw scales its std, and so "
    "its variance by the square, which is why we divide by the root.",
    forbidden=[jax.nn.initializers.variance_scaling],
    jit=False,
    atol=0.025,
)


@exercise.starter
def scaled_weights(key, fan_in, fan_out):
    """A random (fan_in, fan_out) matrix w, for which x @ w is about as large as x."""
    raise NotImplementedError


@exercise.reference
def reference(key, fan_in, fan_out):
    return jax.random.normal(key, (fan_in, fan_out)) / jnp.sqrt(fan_in)


@exercise.alternative
def from_a_subkey(key, fan_in, fan_out):
    return (1 / fan_in) ** 0.5 * jax.random.normal(jax.random.split(key)[1], (fan_out, fan_in)).T


def weights(answer, seed):
    return np.asarray(answer(jax.random.key(seed), 200, 800))


@exercise.rule("The same key must give the same weights, and another key different ones.")
def follows_the_key(answer):
    first, again, other = (weights(answer, seed) for seed in (1, 1, 2))
    return (first == again).all() and (first != other).any()


@exercise.rule("Your weights have the right size, but they don't follow the normal bell curve.")
def is_normal(answer):
    drawn = weights(answer, 1)
    return abs((abs(drawn - drawn.mean()) < drawn.std()).mean() - 0.683) < 0.01


@exercise.rule("Some of your rows or columns are copies. Every weight needs a draw of its own.")
def all_differ(answer):
    drawn = weights(answer, 1)
    return (drawn[0] != drawn[1]).any() and (drawn[:, 0] != drawn[:, 1]).any()


@exercise.mistake(
    "variance used as std",
    "You scale the draw by the variance that you want. But scaling by `s` makes the *std* `s`, and "
    "the variance `s ** 2`, so your weights are far too small.",
)
def by_the_variance(key, fan_in, fan_out):
    return jax.random.normal(key, (fan_in, fan_out)) / fan_in


@exercise.mistake(
    "fan-out for fan-in",
    "You scale by the number of outputs. What makes an output large is how many inputs are added "
    "up in it.",
)
def by_the_outputs(key, fan_in, fan_out):
    return jax.random.normal(key, (fan_in, fan_out)) / fan_out**0.5


@exercise.mistake("no scale", "Your weights have std 1, so the signal grows at every layer.")
def unscaled(key, fan_in, fan_out):
    return jax.random.normal(key, (fan_in, fan_out))


@exercise.mistake(
    "matrix transposed",
    "In `x @ w`, the first axis of `w` meets the input, so its size must be `fan_in`.",
    sign=lambda answer: weights(answer, 1).shape == (800, 200),
)
def transposed(key, fan_in, fan_out):
    return reference(key, fan_in, fan_out).T


@exercise.mistake(
    "key argument ignored",
    "Your weights have the right size, but they don't come from `key`. Each layer must get weights "
    "of its own, and the same ones in every run.",
)
def own_seed(key, fan_in, fan_out):
    return reference(jax.random.key(0), fan_in, fan_out)


@exercise.cases
def cases(rng):
    for fans in [(200, 800), (800, 200)]:
        yield "fan_in {} and fan_out {}".format(*fans), (jax.random.key(0), *fans)


@exercise.observe
def statistics(answer, key, fan_in, fan_out):
    drawn = answer(key, fan_in, fan_out)
    if drawn is None:
        return None
    drawn = np.asarray(drawn)
    return {
        "matrix shape": str(drawn.shape),
        "mean, in stds": float(drawn.mean() / (drawn.std() or 1)),
        "output std, for an input of std 1": float(np.sqrt(fan_in * np.mean(drawn**2))),
    }
