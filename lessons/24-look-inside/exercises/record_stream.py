"""Record the stream.

`blocks` is a list of functions. Each takes the stream, `(seq, width)`, and returns the **new
stream**, with its own work already added. Run them in order, starting from `x`.

Return one array of shape `(len(blocks) + 1, seq, width)`. Item 0 is `x`, item 1 is the stream after
the first block, and so on. We will call that index the **depth**.
"""

import itertools

import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "This is the model's ordinary loop over its blocks, except that you keep every value.",
        "Keep a Python list that starts as `[x]`. Each block reads the last item in it.",
        "In the loop, append `block(streams[-1])`. Then `jnp.stack` makes the list one array.",
    ],
    explanation="The list starts with the input, and each block reads the newest item and adds one "
    "more. So item `i` is both what block `i` reads and what block `i - 1` wrote. Arrays never "
    "change, so keeping one needs no copy, and can't disturb the result.",
)


@exercise.starter
def record_stream(blocks, x):
    """The stream at every depth: (seq, width) -> (len(blocks) + 1, seq, width)."""
    raise NotImplementedError


@exercise.reference
def reference(blocks, x):
    streams = [x]
    for block in blocks:
        streams.append(block(streams[-1]))
    return jnp.stack(streams)


@exercise.alternative
def by_accumulating(blocks, x):
    return jnp.array([*itertools.accumulate(blocks, lambda x, block: block(x), initial=x)])


@exercise.mistake(
    "output changed",
    "You add each block's result to the stream, but the block has already done that. The stream "
    "doubles at every step, so you record another model than the one that you were given.",
)
def adds_again(blocks, x):
    return reference([lambda x, block=block: x + block(x) for block in blocks], x)


@exercise.mistake(
    "stream not passed on",
    "Every block reads the original `x`. Each should read what the one before it returned.",
)
def all_from_the_input(blocks, x):
    return jnp.stack([x, *(block(x) for block in blocks)])


before = exercise.mistake(
    "before and after confused",
    "You record the stream before each block runs, so the last block's result is never kept.",
)
before(lambda blocks, x: reference(blocks, x)[:-1])
before(lambda blocks, x: jnp.stack([x, *reference(blocks, x)[:-1]]))

exercise.mistake(
    "input left out",
    "You have the stream after each block, but depth 0 is the stream before any of them.",
)(lambda blocks, x: reference(blocks, x)[1:])

exercise.mistake(
    "not stacked",
    "Your streams are right, but they are still in a list. Join them along a new first axis.",
)(lambda blocks, x: list(reference(blocks, x)))

exercise.mistake(
    "joined end to end",
    "You join the streams along `seq`, which makes one long text. The depth needs a new axis.",
)(lambda blocks, x: jnp.concatenate(list(reference(blocks, x))))


@exercise.cases
def cases(rng):
    for count in (3, 1):
        weights = jnp.asarray(rng.normal(size=(count, 6, 6)))
        blocks = [lambda x, w=w: x + jnp.tanh(x @ w) for w in weights]
        yield f"a list of {count} and a stream of shape (5, 6)", (blocks, rng.normal(size=(5, 6)))
