"""Top-p.

`probs` has shape `(vocab,)` and sums to 1. Some may be 0, and the others have no ties. Keep the
fewest likeliest tokens whose probabilities add up to at least `p`, where `0 < p <= 1`. Return
probabilities of shape `(vocab,)`, in the tokens' own order: 0 for the rest, and scaled to sum to 1.
It must work under `jax.jit`.
"""

import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "In the table, look at the running total *before* each token. When is the token needed?",
        "A token is kept if the likelier ones hold less than `p` between them. In sorted order, "
        "they hold the running total less the token's own probability.",
        "Work out the booleans in sorted order, and put them back with `.at[order].set(...)`. Zero "
        "the other probabilities, and divide by the sum of what is left.",
    ],
    explanation="A token is needed exactly when those ahead of it have not yet reached `p`. That "
    "keeps the one that crosses `p`, and always the first, since nothing is ahead of it. The "
    "decision is made in sorted order, so it must be sent back to the tokens' own places.",
)


@exercise.starter
def top_p_probs(probs, p):
    """The probabilities, shared among the fewest likeliest tokens that hold at least p."""
    raise NotImplementedError


@exercise.reference
def reference(probs, p):
    order = jnp.argsort(probs, descending=True)
    ahead = jnp.cumsum(probs[order]) - probs[order]
    keep = jnp.zeros(len(probs), bool).at[order].set(ahead < p)
    kept = jnp.where(keep, probs, 0)
    return kept / kept.sum()


def ahead(probs):
    return (probs[:, None] < probs) @ probs


def shared(probs, keep):
    return probs * keep / (probs * keep).sum()


@exercise.alternative
def without_sorting(probs, p):
    return shared(probs, ahead(probs) < p)


PROBS = np.array([6, 16, 1, 26, 3, 12, 0], np.float32) / 64  # sums of these are exact

dropped = exercise.mistake(
    "crossing token dropped",
    "You keep only the tokens whose running total is within `p`, so they hold less than `p`, and "
    "there may be none at all. The one that crosses `p` is needed too.",
    sign=lambda answer: (answer(jnp.array(PROBS), 0.8) > 0).sum() == 2,
)
dropped(lambda probs, p: shared(probs, ahead(probs) + probs <= p))
dropped(lambda probs, p: shared(probs, ahead(probs) + probs < p))


@exercise.mistake(
    "one token too many",
    "When the likeliest tokens hold exactly `p`, that is enough, and the next one is not needed.",
)
def inclusive(probs, p):
    return shared(probs, ahead(probs) <= p)


unsorted = exercise.mistake(
    "order not restored",
    "What you worked out in sorted order lands on the wrong tokens. Indexing with `order` sorts, "
    "and indexing with it again does not undo that.",
)
unsorted(lambda probs, p: reference(probs, p)[jnp.argsort(-probs)])
unsorted(lambda probs, p: reference(probs, p)[jnp.argsort(-probs)][jnp.argsort(-probs)])
unsorted(lambda probs, p: shared(probs, (ahead(probs) < p)[jnp.argsort(-probs)]))
unsorted(
    lambda probs, p: shared(probs, (ahead(probs) < p)[jnp.argsort(-probs)][jnp.argsort(-probs)])
)


@exercise.mistake("not sorted", "Your running total goes by token id. Start from the likeliest.")
def by_id(probs, p):
    return shared(probs, jnp.cumsum(probs) - probs < p)


@exercise.mistake(
    "sorted the wrong way",
    "You keep the least likely tokens. `jnp.argsort` puts the smallest first unless told "
    "otherwise.",
)
def rising(probs, p):
    return shared(probs, (probs[:, None] > probs) @ probs < p)


@exercise.mistake("not renormalised", "You keep the right tokens, but their sum is now below 1.")
def unscaled(probs, p):
    return probs * (ahead(probs) < p)


@exercise.cases
def cases(rng):
    yield "p = 0.8", (PROBS, 0.8)
    yield "another order, and p = 0.9", (np.roll(PROBS, 2), 0.9)
    yield "a p that the likeliest token holds alone", (PROBS, 0.1)
    yield "a p that two tokens hold exactly", (PROBS, 42 / 64)
    yield "p = 1", (PROBS, 1.0)
