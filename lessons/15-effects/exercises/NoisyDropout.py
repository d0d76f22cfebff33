"""Dropout that asks for its keys.

Finish this layer. It adds Gaussian noise with standard deviation `std` to each value of `x`, and
then applies dropout: each value becomes 0 with probability `rate`, and the survivors are divided by
`1 - rate`. Return an array of the same shape as `x`.

Every value gets its own noise and its own coin, and the noise must be independent of the coins. All
randomness comes from `self.rng`. `jax.random.normal(key, shape)` draws standard noise, and
`jax.random.bernoulli(key, p, shape)` is true with probability `p`.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor import effects as fx
from jaxtutor import nn
from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "`self.rng` is the request, and `self.rng()` is a new key. How many draws do you make?",
        "Make two draws of shape `x.shape`, each with a key of its own: the noise, and the values "
        "to keep. A value is kept with probability `1 - self.rate`.",
        "With `noise` and `keep` drawn, return "
        "`jnp.where(keep, (x + self.std * noise) / (1 - self.rate), 0)`.",
    ],
    explanation="Each call of `self.rng()` is a new request, so the noise and the coins get "
    "different keys with no splitting in sight. The layer holds no key of its own. Whichever Seed "
    "is around it decides the draws, and gives other keys to every other layer.",
    forbidden=[nn.Dropout.__call__],
)


@exercise.starter
class NoisyDropout(nn.Layer):
    rng: fx.Random
    rate: float = nn.static()
    std: float = nn.static()

    def __call__(self, x):
        raise NotImplementedError


@exercise.reference
class Reference(nn.Layer):
    rng: fx.Random
    rate: float = nn.static()
    std: float = nn.static()

    def __call__(self, x):
        noisy = x + self.std * jax.random.normal(self.rng(), x.shape)
        keep = jax.random.bernoulli(self.rng(), 1 - self.rate, x.shape)
        return jnp.where(keep, noisy / (1 - self.rate), 0)


@exercise.alternative
class OneRequestSplit(Reference):
    def __call__(self, x):
        coins, noise = jax.random.split(self.rng())
        keep = jax.random.uniform(coins, x.shape) >= self.rate
        return keep * (x + jax.random.normal(noise, x.shape) * self.std) / (1 - self.rate)


def variant(keys=lambda rng: (rng(), rng()), keep=None, scale=None, noise=None, late=False):
    """The right layer, but for the parts that are given."""
    keep = keep or (lambda key, rate, shape: jax.random.bernoulli(key, 1 - rate, shape))

    class Variant(Reference):
        def __call__(self, x):
            first, second = keys(self.rng)
            added = self.std * (noise or jax.random.normal)(first, x.shape)
            kept = keep(second, self.rate, x.shape) * (scale or 1 / (1 - self.rate))
            return x * kept + added if late else (x + added) * kept

    return Variant


SHAPE, RATE, STD = (100, 200), 0.25, 0.5


def run(answer, std, seed=0):
    """The layer's output for an input of tens, which no noise brings near zero."""
    layer = answer(fx.Random(), rate=RATE, std=std)
    return np.asarray(fx.Seed(layer, jax.random.key(seed))(jnp.full(SHAPE, 10.0)))


def survivors_noise(answer):
    clean, noisy = run(answer, 0.0), run(answer, STD)
    if not clean.any() or not (noisy > 5).any():
        return np.zeros(1)
    return (noisy / clean.max() * 10 - 10)[noisy > 5]


def ever_drops(answer):
    return any(not run(answer, 0.0, seed).all() for seed in range(16))


def ignores_the_seed(answer):
    one, other = run(answer, STD, 1), run(answer, STD, 2)
    both = (one > 5) & (other > 5)
    return np.array_equal(one > 5, other > 5) or np.array_equal(one[both], other[both])


fixed = exercise.mistake(
    "fixed seed",
    "You make a key of your own, so every layer would draw the same numbers at every training "
    "step, whatever the Seed. Get each key from the request.",
    sign=lambda answer: 0 < (run(answer, 0.0) == 0).mean() < 1 and ignores_the_seed(answer),
)
fixed(variant(keys=lambda rng: jax.random.split(jax.random.key(0))))

reused = exercise.mistake(
    "one key for both draws",
    "The noise and the coins come from the same random bits, so the values that survive are those "
    "whose noise leans one way. A key is good for one draw, and you can ask as often as you like.",
)
reused(variant(keys=lambda rng: [rng()] * 2))

uncalled = exercise.mistake(
    "request not called",
    "`self.rng` is the request itself, and not a key. Call it to get one.",
)
uncalled(variant(keys=lambda rng: (rng, rng)))

swapped = exercise.mistake(
    "keep and drop swapped", "You keep a value with probability `rate`. That is the chance to drop."
)
swapped(variant(keep=jax.random.bernoulli))

unscaled = exercise.mistake(
    "no rescale", "The survivors are not scaled up, so dropout lowers the mean of the output."
)
unscaled(variant(scale=1.0))

late = exercise.mistake(
    "noise added last",
    "You add the noise after the dropout, so the dropped values are no longer 0.",
)
late(variant(late=True))

one_coin = exercise.mistake(
    "one coin for all values",
    "You keep everything or drop everything. Give the draw of the coins a shape.",
    sign=lambda answer: np.ptp(run(answer, 0.0)) == 0 and ever_drops(answer),
)
one_coin(variant(keep=lambda key, rate, shape: jax.random.bernoulli(key, 1 - rate)))

no_std = exercise.mistake(
    "std ignored",
    "Your layer adds noise even when `std` is 0. Scale the standard noise by it.",
    sign=lambda answer: (
        np.array_equal(run(answer, 0.0), run(answer, STD))
        and len(np.unique(run(answer, 0.0))) > 1000
    ),
)


@no_std
class StandardNoise(Reference):
    def __call__(self, x):
        return Reference(self.rng, self.rate, 1.0)(x)


one_noise = exercise.mistake(
    "one noise for all values",
    "You draw a single number and add it everywhere. Give `jax.random.normal` a shape.",
    sign=lambda answer: survivors_noise(answer).std() < 1e-3 < abs(survivors_noise(answer).mean()),
)
one_noise(variant(noise=lambda key, shape: jax.random.normal(key)))


@exercise.cases
def cases(rng):
    yield "an input of tens, with rate 0.25 and std 0", (np.full(SHAPE, 10.0), RATE)


@exercise.observe
def survivor(answer, x, rate):
    y = fx.Seed(answer(fx.Random(), rate=rate, std=0.0), jax.random.key(0))(x)
    return y if y is None else {"shape": jnp.array(y.shape), "value of a survivor": y.max()}


@exercise.rule("With rate 0.25, about a quarter of the values must be dropped.")
def drops_enough(answer):
    return abs((run(answer, 0.0) == 0).mean() - RATE) < 0.02


@exercise.rule("Each value needs a coin of its own. Yours drop whole rows or columns together.")
def own_coins(answer):
    dropped = run(answer, 0.0) == 0
    return dropped.any(axis=0).all() and dropped.any(axis=1).all()


@exercise.rule("A dropped value must be exactly 0, even with noise.")
def zeros_stay(answer):
    y = run(answer, STD)
    return (y[y < 5] == 0).all()


@exercise.rule("Different Seeds must give different noise and different coins.")
def follows_the_seed(answer):
    return not ignores_the_seed(answer)


@exercise.rule("The same Seed must give the same result. Draw with `jax.random`, and not NumPy.")
def repeats(answer):
    return np.array_equal(run(answer, STD), run(answer, STD))


@exercise.rule("Each value needs noise of its own.")
def own_noise(answer):
    return len(np.unique(survivors_noise(answer))) > 1000


@exercise.rule("The noise of the values that survive must average 0.")
def unbiased(answer):
    return abs(survivors_noise(answer).mean()) < 0.03


@exercise.rule("The noise must have standard deviation `std`, and be added before the division.")
def right_size(answer):
    return abs(survivors_noise(answer).std() - STD) < 0.03
