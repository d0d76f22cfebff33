"""Sample with the Gumbel-max trick.

The last axis of `logits` holds one logit for each option, and any axes before it are separate rows.
For each row, independently, pick an option with the probability that softmax gives it. Return the
chosen indices, as an array of integers with the shape `logits.shape[:-1]`.

Don't use `jax.random.categorical` or `jax.random.choice`. Don't loop over the rows either: the
check passes 100,000 at once.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "There are two steps: add noise, and find the winner of each row. Neither is a softmax.",
        "Every option of every row needs its own noise, so the noise has the shape of `logits`.",
        "Add `jax.random.gumbel(key, logits.shape)`, and take `jnp.argmax` over the last axis.",
    ],
    explanation="With independent Gumbel noise on each logit, an option comes out on top exactly "
    "as often as softmax says. One key is enough, since a single draw of the full shape gives "
    "independent numbers. `axis=-1` makes it work for one row, or for any batch of rows.",
    forbidden=[jax.random.categorical, jax.random.choice],
    jit=False,
    atol=0.009,
)
ROWS = 100_000
FAVOURITE = [0.0, 0.0, 2.5, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]


@exercise.starter
def gumbel_sample(key, logits):
    """For each row of logits, a random index that follows the row's softmax."""
    raise NotImplementedError


@exercise.reference
def reference(key, logits):
    noise = jax.random.gumbel(key, logits.shape)
    return jnp.argmax(logits + noise, axis=-1)


@exercise.alternative
def from_uniform_numbers(key, logits):
    noise = -jnp.log(-jnp.log(jax.random.uniform(key, logits.shape)))
    return (jax.nn.log_softmax(logits) + noise).argmax(-1)


def picks(answer, seed=1):
    """The choices among five equally likely options, in a batch with two axes."""
    return np.asarray(answer(jax.random.key(seed), jnp.zeros((6, 20, 5))))


def follows_the_key(answer):
    first, again, other = (picks(answer, seed) for seed in (1, 1, 2))
    return np.array_equal(first, again) and not np.array_equal(first, other)


exercise.rule("The same key must give the same picks, and another key new ones.")(follows_the_key)


@exercise.rule("Each row must be sampled from its own logits, however many axes come first.")
def takes_any_batch(answer):
    best = np.arange(120).reshape(6, 20) % 5
    logits = jnp.asarray(100.0 * np.eye(5)[best])
    key = jax.random.key(1)
    return np.array_equal(answer(key, logits), best) and np.array_equal(
        answer(key, logits[0, 3]), 3
    )


def varies_with_the_key(answer):
    return len({picks(answer, seed).tobytes() for seed in range(8)}) > 1


@exercise.mistake(
    "probabilities for logits",
    "You add the noise to probabilities. They all lie between 0 and 1, so the noise drowns them, "
    "and even a forbidden option can win. The trick works on the logits themselves.",
)
def after_softmax(key, logits):
    return reference(key, jax.nn.softmax(logits))


one_value = exercise.mistake(
    "one noise value shared",
    "The likeliest option always wins. Adding the same number to every logit of a row changes "
    "nothing, just like adding none: each option needs noise of its own.",
)
one_value(lambda key, logits: (logits + jax.random.gumbel(key)).argmax(-1))


@exercise.mistake(
    "rows share their noise",
    "Equal rows all get the same pick, because one row of noise is broadcast to all of them. Each "
    "row needs its own.",
    sign=lambda answer: (
        picks(answer).shape == (6, 20)
        and np.ptp(picks(answer)) == 0
        and varies_with_the_key(answer)
    ),
)
def one_row(key, logits):
    return (logits + jax.random.gumbel(key, logits.shape[-1:])).argmax(-1)


wrong_noise = exercise.mistake(
    "wrong noise",
    "The favourite wins too often. Only Gumbel noise gives the softmax's proportions, and it must "
    "be added, not subtracted: it is lopsided, so its sign matters.",
)
wrong_noise(lambda key, logits: (logits + jax.random.normal(key, logits.shape)).argmax(-1))
wrong_noise(lambda key, logits: (logits + jax.random.uniform(key, logits.shape)).argmax(-1))
wrong_noise(lambda key, logits: (logits - jax.random.gumbel(key, logits.shape)).argmax(-1))

wrong_axis = exercise.mistake(
    "wrong axis",
    "You don't get one pick for each row. With no axis, `argmax` searches the whole array. The "
    "options are always on the last axis, however many there are.",
    sign=lambda answer: picks(answer).shape in [(), (20, 5), (6, 5)],
)
for axis in [None, 0]:
    wrong_axis(lambda key, x, axis=axis: (x + jax.random.gumbel(key, x.shape)).argmax(axis))


@exercise.mistake(
    "value for index",
    "You return the largest noisy logit. What is wanted is which option it belongs to.",
    sign=lambda answer: picks(answer).dtype.kind == "f" and (picks(answer) % 1).any(),
)
def largest_value(key, logits):
    return (logits + jax.random.gumbel(key, logits.shape)).max(-1)


@exercise.mistake(
    "key argument ignored",
    "Your proportions are right, but the noise does not come from `key`.",
)
def own_seed(key, logits):
    return reference(jax.random.key(0), logits)


@exercise.cases
def cases(rng):
    for label, row in [
        ("one favourite among twelve", FAVOURITE),
        ("large logits, some forbidden", [100, 101, 100.5, 99, *[-np.inf] * 8]),
    ]:
        yield f"{ROWS:,} rows with {label}", (jax.random.key(0), np.array(row, "float32"))


@exercise.observe
def statistics(answer, key, row):
    chosen = answer(key, jnp.asarray(np.tile(row, (ROWS, 1))))
    if chosen is None:
        return None
    chosen = np.asarray(chosen)
    kind = "integers" if chosen.dtype.kind in "iu" else chosen.dtype.name
    return {
        "result": f"{kind} of shape {chosen.shape}",
        "share of each option": np.array([(chosen == token).mean() for token in range(len(row))]),
    }
