"""Find the commonest pair.

`ids` is a list of at least two integers. Return the pair of neighbours that occurs most often, as a
tuple `(first, second)`. Count a pair at every position, so `[7, 7, 7]` has `(7, 7)` twice. If
several pairs tie, return the smallest.
"""

from collections import Counter

import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Count the pairs as in the cell above. What remains is to choose among the counts.",
        "`most_common` and `max` break a tie by whichever came first, which is not our rule. Find "
        "the highest count first, and then the pairs that have it.",
        "With `highest = max(counts.values())`, take the `min` of the pairs whose count equals it.",
    ],
    explanation="Zipping the list with its tail gives every pair of neighbours, overlapping ones "
    "included. Taking the highest count first, and then the smallest pair that has it, makes the "
    "choice depend on the counts alone and not on where in the text a pair first appears.",
    jit=False,
)


@exercise.starter
def commonest_pair(ids):
    """The most frequent pair of neighbours. Of several, the smallest."""
    raise NotImplementedError


@exercise.reference
def reference(ids):
    counts = Counter(zip(ids, ids[1:], strict=False))
    highest = max(counts.values())
    return min(pair for pair, count in counts.items() if count == highest)


@exercise.alternative
def with_numpy(ids):
    pairs, counts = np.unique(np.array([ids[:-1], ids[1:]]).T, axis=0, return_counts=True)
    return pairs[counts.argmax()]


def counted(ids):
    return Counter(zip(ids, ids[1:], strict=False))


def best(counts):
    return min(counts, key=lambda pair: (-counts[pair], pair))


tie = exercise.mistake(
    "wrong tie-break",
    "You find a pair with the highest count, but when several have it you don't take the smallest. "
    "`most_common` and `max` keep the one that they met first.",
    sign=lambda answer: all(
        counted(ids)[tuple(map(int, answer(list(ids))))] == max(counted(ids).values())
        for ids in EXAMPLES
    ),
)
tie(lambda ids: counted(ids).most_common(1)[0][0])
tie(lambda ids: max((count, pair) for pair, count in counted(ids).items())[1])

exercise.mistake(
    "every other pair skipped",
    "You cut the list into twos. Each token but the last starts a pair, so `[1, 2, 3]` has both "
    "`(1, 2)` and `(2, 3)`.",
)(lambda ids: best(Counter(zip(ids[::2], ids[1::2], strict=False))))

exercise.mistake(
    "last pair missed", "You stop one short, and never count the pair that ends the list."
)(lambda ids: best(counted(ids[:-1])))

by_key = exercise.mistake(
    "counts ignored",
    "You return the smallest or largest pair of all. Taking `min` or `max` of a Counter looks at "
    "its keys, and not at its counts.",
)
by_key(lambda ids: min(counted(ids)))
by_key(lambda ids: max(counted(ids)))

exercise.mistake(
    "count returned too",
    "You return the pair together with its count. Return just the pair.",
    sign=lambda answer: answer([5, 6, 5, 6]) in [((5, 6), 2), [((5, 6), 2)], (2, (5, 6))],
)(lambda ids: counted(ids).most_common(1)[0])

EXAMPLES = [
    [1, 5, 3, 8, 5, 3, 2],
    [8, 2, 8, 2, 4, 9, 4, 9, 4, 6, 4, 6, 7, 5, 7, 5],
    [1, 2, 7, 7, 7, 7, 1, 2],
    [3, 4, 6, 5, 6, 5],
    [9, 1, 10, 0, 10],
    [4, 2],
]


@exercise.cases
def cases(rng):
    for ids in EXAMPLES:
        yield str(ids), (list(ids),)


@exercise.observe
def as_a_tuple(answer, ids):
    pair = answer(ids)
    return tuple(pair.tolist()) if hasattr(pair, "shape") and pair.ndim == 1 else pair
