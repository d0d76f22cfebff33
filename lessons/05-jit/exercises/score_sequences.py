"""Stop retracing.

`score(values, keep)` is a plain function. It takes a vector and a boolean mask of the same shape,
ignores the values that are not kept, and returns a scalar. This code gives the right results, but
it traces `score` once for every sequence, for two separate reasons:

```python
def score_sequences(score, sequences):
    results = []
    for values in sequences:
        compiled = jax.jit(lambda values, keep: score(values, keep))
        results.append(compiled(values, np.ones(len(values), bool)))
    return results
```

Return the same list, with `score` still compiled but **traced only once**. `sequences` is a list of
vectors, each of 1 to 16 floats.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "A recording is reused only for the same function *and* the same shapes. Which lines make "
        "each of those differ?",
        "Call `jax.jit` once, before the loop. Then give every sequence the same length, before "
        "it goes into the compiled function.",
        "Add `16 - len(values)` zeros to the end with `np.pad`. The mask has length 16 too, and is "
        "true at the indices below `len(values)`.",
    ],
    explanation="There is one compiled function, and it only ever meets one pair of shapes, so "
    "the first call's recording serves the rest. The true length now travels in the mask's "
    "values, which are free to change. Where lengths vary widely, programs pad to the next power "
    "of two, and accept a few traces for less wasted work.",
    jit=False,
)
LENGTHS = (3, 7, 3, 16)


@exercise.starter
def score_sequences(score, sequences):
    """A list with each sequence's score, from a single trace of `score`."""
    raise NotImplementedError


@exercise.reference
def reference(score, sequences):
    compiled = jax.jit(score)
    results = []
    for values in sequences:
        padded = np.pad(values, (0, 16 - len(values)))
        results.append(compiled(padded, np.arange(16) < len(values)))
    return results


@exercise.alternative
def all_at_once(score, sequences):
    lengths = np.array([len(values) for values in sequences])
    keep = np.arange(lengths.max()) < lengths[:, None]
    table = np.zeros(keep.shape, np.float32)
    table[keep] = np.concatenate(sequences)
    return jax.jit(jax.vmap(score))(table, keep)


def mean_square_error(values, keep):
    return jnp.where(keep, (values - 1) ** 2, 0).sum() / keep.sum()


def calls(answer):
    """For each time that Python runs `score`: the shape that it gets, and whether it is traced."""
    seen = []

    def score(values, keep):
        seen.append((values.shape, isinstance(values, jax.core.Tracer)))
        return mean_square_error(values, keep)

    answer(score, [jnp.ones(length) for length in LENGTHS])
    return seen


def is_compiled(answer):
    return all(traced for _, traced in calls(answer))


exercise.rule("`score` runs on real values, so it is not compiled. Wrap it with `jax.jit`.")(
    is_compiled
)


@exercise.rule("`score` meets several shapes, and each needs a trace. Pad them all to one length.")
def has_one_shape(answer):
    return len({shape for shape, _ in calls(answer)}) == 1


@exercise.rule("`score` is traced for every sequence, even two of the same length.")
def reuses_a_trace(answer):
    return len(calls(answer)) < len(LENGTHS)


@exercise.rule("`score` is traced more than once.")
def is_traced_once(answer):
    return len(calls(answer)) == 1


def padded(values):
    return np.pad(values, (0, 16 - len(values))), np.arange(16) < len(values)


def whole(values):
    return values, np.ones(len(values), bool)


inside = exercise.mistake(
    "jit inside the loop",
    "Each turn of the loop makes a new function, so JAX can't reuse the last one's recording, even "
    "for the same shape. Make the compiled function once.",
)
inside(lambda score, sequences: [jax.jit(lambda *a: score(*a))(*padded(s)) for s in sequences])
inside(lambda score, sequences: [jax.jit(lambda *a: score(*a))(*whole(s)) for s in sequences])

unpadded = exercise.mistake(
    "unpadded lengths",
    "The compiled function is given vectors of several lengths, and each new length is a new "
    "trace. Bring them to one length before they go in.",
)


@unpadded
def as_they_come(score, sequences):
    compiled = jax.jit(score)
    return [compiled(*whole(values)) for values in sequences]


@exercise.mistake(
    "padded too late",
    "You pad inside the compiled function, so its own argument still has a new shape each time. "
    "Pad first, and pass the padded vector in.",
)
def late(score, sequences):
    @jax.jit
    def compiled(values):
        return score(jnp.pad(values, (0, 16 - len(values))), jnp.arange(16) < len(values))

    return [compiled(values) for values in sequences]


@exercise.mistake(
    "not compiled",
    "Nothing is traced because nothing is compiled: `score` runs one operation at a time. Keep "
    "`jax.jit`.",
    sign=lambda answer: not is_compiled(answer),
)
def plain(score, sequences):
    return [score(*padded(values)) for values in sequences]


@exercise.mistake(
    "padding counted",
    "Your mask keeps the padding, so the added zeros are scored as if they were data. Build the "
    "mask from the length *before* padding.",
)
def counts_padding(score, sequences):
    return [jax.jit(score)(*whole(padded(values)[0])) for values in sequences]


@exercise.mistake(
    "real zeros masked",
    "You take every 0 for padding, but the data may hold zeros too. Use the length instead.",
)
def masks_zeros(score, sequences):
    return [jax.jit(score)(v, v != 0) for v, _ in map(padded, sequences)]


@exercise.cases
def cases(rng):
    sequences = [rng.normal(3, 1, size=length) for length in (7, 1, 16, 3)]
    sequences[0][2] = 0
    yield "sequences of lengths 7, 1, 16 and 3", (mean_square_error, sequences)


@exercise.observe
def scores(answer, score, sequences):
    results = answer(score, sequences)
    return None if results is None else jnp.asarray(results)
