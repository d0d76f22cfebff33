"""Patch one vector.

`clean` and `corrupt` are recordings of two runs of `blocks`, as `record_stream` makes them:
`(len(blocks) + 1, seq, width)`. `depth` and `position` are Python integers.

Take the **corrupt** stream at `depth`, and replace its vector at `position` with the clean run's,
from the same depth and position. Run the blocks that have yet to act on it, and return the final
stream, `(seq, width)`. At depth 0 that is all of the blocks, and at the last depth it is none.
"""

import jax.numpy as jnp

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "There is no need to run the early blocks again: `corrupt[depth]` is what they gave.",
        "The vector to bring in is `clean[depth, position]`. Put it in place with `.at[...].set`.",
        "The stream at `depth` is what `blocks[depth]` reads, so loop over `blocks[depth:]`.",
    ],
    explanation="Up to `depth` the patched run is the corrupt run, so it can start from the "
    "recording. Only one row comes from the clean run, so any change in the answer is due to that "
    "row. The later blocks must run again, because they are what carries it to other positions.",
)


@exercise.starter
def patched_stream(blocks, clean, corrupt, depth, position):
    """The final stream of the corrupt run, with one vector taken from the clean run."""
    raise NotImplementedError


@exercise.reference
def reference(blocks, clean, corrupt, depth, position):
    x = corrupt[depth].at[position].set(clean[depth, position])
    for block in blocks[depth:]:
        x = block(x)
    return x


@exercise.alternative
def from_the_start(blocks, clean, corrupt, depth, position):
    x, chosen = corrupt[0], jnp.arange(clean.shape[1])[:, None] == position
    for index, block in enumerate([*blocks, lambda x: x]):
        x = block(jnp.where(chosen, clean[index], x) if index == depth else x)
    return x


def variant(
    mix=lambda clean, corrupt, at: corrupt.at[at].set(clean[at]),
    rest=lambda blocks, depth: blocks[depth:],
):
    """The right answer, with one step replaced."""

    def answer(blocks, clean, corrupt, depth, position):
        x = mix(clean[depth], corrupt[depth], position)
        for block in rest(blocks, depth):
            x = block(x)
        return x

    return answer


exercise.mistake(
    "direction reversed",
    "You put a corrupt vector into the clean run. That is an experiment too, but it asks what "
    "breaks the answer. This one asks what is enough to restore it.",
)(variant(mix=lambda clean, corrupt, at: clean.at[at].set(corrupt[at])))

exercise.mistake(
    "all positions patched",
    "You take the whole clean stream, so the rest is just the clean run, at any depth. To learn "
    "where the fact is, swap a single position.",
)(variant(mix=lambda clean, corrupt, at: clean))

exercise.mistake(
    "patch lost",
    "Your result is the plain corrupt run. `.at[...].set` returns a new array: keep it, and give "
    "that one to the blocks.",
)(variant(mix=lambda clean, corrupt, at: corrupt))

exercise.mistake(
    "added, not replaced", "The corrupt vector is still there, with the clean one added to it."
)(variant(mix=lambda clean, corrupt, at: corrupt.at[at].add(clean[at])))

exercise.mistake(
    "a feature, not a position",
    "You swap a column, which is one feature of every position. A position is a row.",
)(variant(mix=lambda clean, corrupt, at: corrupt.at[:, at].set(clean[:, at])))

exercise.mistake(
    "a block skipped",
    "You start one block too late. Depth 0 is the stream before block 0, which has yet to run.",
)(variant(rest=lambda blocks, depth: blocks[depth + 1 :]))

twice = exercise.mistake(
    "blocks run twice",
    "You run blocks whose work is already in the stream. At `depth`, that many have run.",
)
twice(variant(rest=lambda blocks, depth: blocks))
twice(variant(rest=lambda blocks, depth: blocks[depth - 1 :]))

exercise.mistake(
    "later blocks not run",
    "You stop at the patch. The blocks after it must run again, to show what it changes.",
)(variant(rest=lambda blocks, depth: []))


@exercise.mistake(
    "every depth returned",
    "You return a whole recording. Only its last item, the final stream, is wanted.",
    sign=lambda answer: answer([jnp.sin], *jnp.ones((2, 2, 5, 6)), 0, 0).ndim == 3,
)
def a_recording(blocks, clean, corrupt, depth, position):
    return recorded(blocks[depth:], corrupt[depth].at[position].set(clean[depth, position]))


def recorded(blocks, x):
    return jnp.stack([x, *(x := block(x) for block in blocks)])


@exercise.cases
def cases(rng):
    # As in attention, each position reads from those before it.
    weights = jnp.asarray(rng.normal(size=(3, 6, 6)) / 4)
    blocks = [lambda x, w=w: x + jnp.tanh(x.cumsum(axis=0) @ w) for w in weights]
    clean, corrupt = (recorded(blocks, jnp.asarray(x)) for x in rng.normal(size=(2, 5, 6)))
    for depth, position in [(1, 2), (0, 3), (2, 0), (3, 4)]:
        label = f"3 blocks, depth {depth} and position {position}"
        yield label, (blocks, clean, corrupt, depth, position)
