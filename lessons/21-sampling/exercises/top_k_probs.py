"""Temperature and top-k.

`logits` has shape `(vocab,)`, with no ties. `temperature` is above 0, and `k` is a Python int from
1 to `vocab`. Apply the temperature, keep the `k` likeliest tokens, and return **probabilities** of
shape `(vocab,)`, in the tokens' own order. They sum to 1, and are 0 for all the other tokens.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Find the smallest logit that is still kept. Every token can be compared with it.",
        "It is the last of the values from `jax.lax.top_k(logits, k)`, and it is itself kept.",
        "Use `jnp.where` to keep `logits / temperature` where the logit is at least that large, "
        "with `-jnp.inf` elsewhere. Then take the softmax.",
    ],
    explanation="The k-th largest logit is a threshold, and comparing with it leaves every token "
    "in its place. Minus infinity becomes exactly 0 in the softmax, which also makes the rest sum "
    "to 1. Temperature never changes the order, so it may come before the cut or after it.",
)


@exercise.starter
def top_k_probs(logits, temperature, k):
    """The probabilities at this temperature, shared among the k likeliest tokens."""
    raise NotImplementedError


@exercise.reference
def reference(logits, temperature, k):
    largest, _ = jax.lax.top_k(logits, k)
    return jax.nn.softmax(jnp.where(logits >= largest[-1], logits / temperature, -jnp.inf))


@exercise.alternative
def by_scattering(logits, temperature, k):
    best = jnp.argsort(-logits)[:k]
    return jnp.zeros_like(logits).at[best].set(jax.nn.softmax(logits[best] / temperature))


def kept(logits, k):
    return (logits[:, None] < logits).sum(axis=1) < k


def cut(logits, k, fill=-jnp.inf):
    return jnp.where(kept(logits, k), logits, fill)


def keeps(answer, k):
    return (answer(jnp.arange(7.0), 1.0, k) > 0).sum()


@exercise.mistake(
    "multiplied by the temperature",
    "Your low temperatures flatten the probabilities, and they should sharpen them.",
)
def multiplied(logits, temperature, k):
    return reference(logits, 1 / temperature, k)


unheated = exercise.mistake(
    "temperature has no effect",
    "It must divide the logits before the softmax. Dividing the probabilities is undone when they "
    "are made to sum to 1.",
)
unheated(lambda logits, temperature, k: reference(logits, 1.0, k))

off_by_one = exercise.mistake(
    "k off by one",
    "You keep one token too many or too few. The k-th largest is at index k - 1, and is kept.",
    sign=lambda answer: keeps(answer, 3) in (2, 4),
)
off_by_one(lambda logits, temperature, k: jax.nn.softmax(cut(logits / temperature, k - 1)))
off_by_one(lambda logits, temperature, k: jax.nn.softmax(cut(logits / temperature, k + 1)))


@exercise.mistake("logits set to 0", "A logit of 0 is an ordinary score, and still gets a chance.")
def zeroed(logits, temperature, k):
    return jax.nn.softmax(cut(logits / temperature, k, 0))


@exercise.mistake(
    "not renormalised",
    "You keep the right tokens, but the others took their share first, so the sum is below 1.",
)
def too_late(logits, temperature, k):
    return jax.nn.softmax(logits / temperature) * kept(logits, k)


@exercise.mistake("logits returned", "These are the right logits. Now make them probabilities.")
def no_softmax(logits, temperature, k):
    return cut(logits / temperature, k)


@exercise.mistake(
    "only k values returned",
    "Your result no longer says which token is which. Give every token a probability, in its "
    "place.",
)
def short(logits, temperature, k):
    return jax.nn.softmax(jax.lax.top_k(logits, k)[0] / temperature)


@exercise.cases
def cases(rng):
    logits = np.array([0.3, 2.0, -1.0, 1.2, -0.4, 1.6, 0.8])
    yield "k = 3 at temperature 0.5", (logits, 0.5, 3)
    yield "negative logits, and k = 3 at temperature 2", (-logits - 2, 2.0, 3)
    yield "k = 1", (logits, 1.0, 1)
    yield "k = 7, the whole vocabulary", (logits, 1.5, 7)
    yield "a temperature of 0.01", (logits, 0.01, 3)
