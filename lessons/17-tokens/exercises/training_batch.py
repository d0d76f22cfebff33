"""Draw a batch.

`ids` is a whole text, as a one-dimensional integer array. `ids[:split]` is for training, and the
rest is held out. Use `key` to draw `size` windows, each from a random start of its own.

Return `inputs, targets`, two integer arrays of shape `(size, context)`. A row of `inputs` is
`context` tokens in a row, and each target is the token that follows its input. Every window that
fits in the training part, **targets included**, should be equally likely, and no other may occur.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Try it on paper with `split=5` and `context=3`. Which starts keep the last target at "
        "index 4 or lower?",
        "Draw `size` starts. A column of starts plus a row of offsets, `jnp.arange(context)`, "
        "broadcasts to a `(size, context)` array of indices.",
        "The last safe start is `split - context - 1`, so `high` is `split - context`. The inputs "
        "are `ids[indices]`, and the targets are one index further on.",
    ],
    explanation="A window from `start` has its last target at `start + context`, which must be "
    "below `split`. `randint` leaves out its upper bound, so `split - context` allows exactly the "
    "safe starts. Broadcasting builds all the indices at once, and adding 1 to them gives the "
    "targets.",
    jit=False,
)


@exercise.starter
def training_batch(key, ids, split, size, context):
    """(inputs, targets) from random places in ids[:split]. Each is (size, context)."""
    raise NotImplementedError


@exercise.reference
def reference(key, ids, split, size, context):
    starts = jax.random.randint(key, (size,), 0, split - context)
    indices = starts[:, None] + jnp.arange(context)
    return ids[indices], ids[indices + 1]


@exercise.alternative
def from_all_windows(key, ids, split, size, context):
    windows = np.lib.stride_tricks.sliding_window_view(np.asarray(ids[:split]), context + 1)
    chosen = windows[np.asarray(jax.random.choice(key, len(windows), (size,)))]
    return chosen[:, :-1], chosen[:, 1:]


# No id occurs twice, so each tells where it came from.
IDS = 100 + np.random.default_rng(0).permutation(16).astype(np.int32)
PLACE = {int(token): place for place, token in enumerate(IDS)}
SPLIT, SIZE, CONTEXT = 7, 96, 4
SAFE = SPLIT - CONTEXT


def places(answer, seed=0):
    """Where in the text each input and each target came from, or -1."""
    batch = answer(jax.random.key(seed), jnp.asarray(IDS), SPLIT, SIZE, CONTEXT)
    return [
        np.vectorize(lambda token: PLACE.get(int(token), -1))(np.asarray(part)) for part in batch
    ]


def holds_tokens(answer):
    return np.min(places(answer)) >= 0


def rows_are_windows(answer):
    return (np.diff(places(answer)[0]) == 1).all()


def targets_differ(answer):
    return not np.array_equal(*places(answer))


def never_stalls(answer):
    return not holds_tokens(answer) or np.diff(places(answer)[1]).all()


def targets_follow(answer):
    inputs, targets = places(answer)
    return (targets == inputs + 1).all()


def stays_in_training(answer):
    return np.max(places(answer)) < SPLIT


def rows_differ(answer):
    return np.ptp(places(answer)[0], axis=0).any()


def draws_evenly(answer):
    starts = np.array([places(answer, seed)[0][:, 0] for seed in range(6)])
    shares = np.array([(starts == start).mean() for start in range(SAFE)])
    return (abs(shares - 1 / SAFE) < 0.09).all()


def follows_the_key(answer):
    one, again, other = (places(answer, seed)[0] for seed in (0, 0, 1))
    return (one == again).all() and (one != other).any()


RULES = {
    holds_tokens: "Your batch holds numbers that are not in `ids`.",
    rows_are_windows: "The tokens in a row of inputs should follow one another in the text.",
    targets_differ: "Your targets are the same as your inputs.",
    never_stalls: "A row of your targets repeats a token, though the text does not.",
    targets_follow: "Each target should be the token that follows its input in the text.",
    stays_in_training: "Held-out tokens get into your batch.",
    rows_differ: "Each row should have a random start of its own.",
    draws_evenly: "Every window that fits should be about equally likely.",
    follows_the_key: "The same key should give the same batch, and another key another batch.",
}
for test, complaint in RULES.items():
    exercise.rule(complaint)(test)


def variant(high=lambda ids, split, context: split - context, low=0, shift=1, cut=False, rows=None):
    """The right answer, with one step replaced."""

    def answer(key, ids, split, size, context):
        starts = jax.random.randint(key, (rows or size, 1), low, high(ids, split, context))
        indices = jnp.broadcast_to(starts + jnp.arange(context), (size, context))
        ids = ids[:split] if cut else ids
        return ids[indices], ids[indices + shift]

    return answer


exercise.mistake(
    "targets not shifted",
    "Your targets equal your inputs, so a model would learn to copy the token that it can already "
    "see. Each target is the token after its input.",
    sign=lambda answer: holds_tokens(answer) and not targets_differ(answer),
)(variant(shift=0))


def is_misshifted(answer):
    inputs, targets = places(answer)
    return holds_tokens(answer) and not np.isin(targets - inputs, [0, 1]).all()


misshifted = exercise.mistake(
    "targets from the wrong place",
    "Your targets are not the inputs moved along by one. Both must come from the same starts, with "
    "the targets one index later.",
    sign=is_misshifted,
)
misshifted(lambda *args: reference(*args)[::-1])

past_the_end = exercise.mistake(
    "window past the end",
    "Some of your windows run off the end of the array, where JAX repeats the last token. A window "
    "takes `context + 1` tokens, so its start must leave room for all of them.",
    sign=lambda answer: not never_stalls(answer),
)
past_the_end(variant(high=lambda ids, split, context: split, cut=True))
past_the_end(variant(high=lambda ids, split, context: split - context + 1, cut=True))

leak = exercise.mistake(
    "validation leak",
    "Held-out tokens get into your batch, so the held-out loss would flatter the model. The last "
    "target of the last window must still lie before `split`.",
    sign=lambda answer: not stays_in_training(answer),
)
leak(variant(high=lambda ids, split, context: len(ids) - context))
leak(variant(high=lambda ids, split, context: split - context + 1))

exercise.mistake(
    "one start for all rows",
    "All your rows are the same window. Draw `size` starts in one call: the same key gives the "
    "same number however often you use it.",
    sign=lambda answer: holds_tokens(answer) and not rows_differ(answer),
)(variant(rows=1))

exercise.mistake(
    "key ignored",
    "Your batch does not follow from `key`. Draw the starts from that key, and not from a fixed "
    "one or from NumPy.",
    sign=lambda answer: holds_tokens(answer) and not follows_the_key(answer),
)(lambda key, *args: reference(jax.random.key(0), *args))

exercise.mistake(
    "indices for tokens", "You return places in the text. Use them to look up the tokens in `ids`."
)(lambda key, ids, *sizes: reference(key, jnp.arange(len(ids)), *sizes))

uneven = exercise.mistake(
    "windows drawn unevenly",
    "Your windows are safe, but one never occurs, or occurs too often. Check both ends of your "
    "range of starts. `randint` leaves out its upper bound, and `dynamic_slice` silently moves a "
    "start that is too late.",
)
uneven(variant(high=lambda ids, split, context: split - context - 1))
uneven(variant(low=1))


@uneven
def clamped(key, ids, split, size, context):
    starts = jax.random.randint(key, (size, 1), 0, split - context + 1)
    indices = jnp.minimum(starts, split - context - 1) + jnp.arange(context)
    return ids[indices], ids[indices + 1]


@exercise.cases
def cases(rng):
    for size, context in [(SIZE, CONTEXT), (2, 3)]:
        arguments = jax.random.key(0), IDS, SPLIT, size, context
        yield f"{size} windows with a context of {context}", arguments


@exercise.observe
def shapes_alone(answer, key, ids, split, size, context):
    """The values are random, so the rules judge those."""

    def blank(part):
        return np.zeros(np.shape(part), np.asarray(part).dtype)

    batch = answer(key, ids, split, size, context)
    return tuple(map(blank, batch)) if isinstance(batch, tuple | list) else batch
