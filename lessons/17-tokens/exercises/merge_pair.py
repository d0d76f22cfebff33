"""Merge a pair.

`ids` is a list of integers, and `pair` is a tuple of two. Going from left to right, replace each
occurrence of the pair with the one integer `new_id`. Return a new list, and leave `ids` as it was.
For example, `merge_pair([1, 2, 3, 1, 2], (1, 2), 9)` is `[9, 3, 9]`.
"""

import numpy as np

from jaxtutor.course.exercise import Exercise

exercise = Exercise(
    hints=[
        "Walk along `ids`, building a new list. At each step you use up either one token or two.",
        "A `for` loop always moves by one. A `while` loop with an index of your own can move by "
        "two.",
        "While `at < len(ids)`: if `tuple(ids[at : at + 2]) == pair`, append `new_id` and add 2 to "
        "`at`. Otherwise append `ids[at]` and add 1.",
    ],
    explanation="Moving on by two after a match uses up both tokens, so neither can join a second "
    "pair. A slice past the end of a list is just shorter, so the last token needs no special "
    "case: it fails to match, and is copied.",
    jit=False,
)


@exercise.starter
def merge_pair(ids, pair, new_id):
    """A new list, with `new_id` in place of each occurrence of the pair."""
    raise NotImplementedError


@exercise.reference
def reference(ids, pair, new_id):
    merged, at = [], 0
    while at < len(ids):
        if tuple(ids[at : at + 2]) == pair:
            merged.append(new_id)
            at += 2
        else:
            merged.append(ids[at])
            at += 1
    return merged


@exercise.alternative
def looking_back(ids, pair, new_id):
    merged = []
    for token in ids:
        merged.append(token)
        if merged[-2:] == list(pair):
            merged[-2:] = [new_id]
    return merged


def starts(ids, pair):
    return [at for at in range(len(ids)) if tuple(ids[at : at + 2]) == pair]


@exercise.mistake(
    "overlapping pairs",
    "In a run such as `[7, 7, 7]`, you use the middle token in two merges, so decoding would give "
    "back more than went in. Once a token is merged, it is used up.",
)
def overlapping(ids, pair, new_id):
    found = starts(ids, pair)
    kept = (at for at in range(len(ids)) if at in found or at - 1 not in found)
    return [new_id if at in found else ids[at] for at in kept]


@exercise.mistake(
    "second token kept",
    "You replace the pair's first token, but its second stays. After a match, move on by two. "
    "Changing the variable of a `for` loop does not do that.",
)
def one_at_a_time(ids, pair, new_id):
    return [new_id if at in starts(ids, pair) else token for at, token in enumerate(ids)]


@exercise.mistake(
    "last token lost",
    "Your loop stops one short of the end. The last token starts no pair, but it still belongs in "
    "the result unless it was merged.",
)
def stops_short(ids, pair, new_id):
    merged = reference(ids, pair, new_id)
    return merged if merged[-1] == new_id else merged[:-1]


@exercise.mistake(
    "reads past the end",
    "At the last token there is no next one to compare with. Check that there is, or use a slice.",
)
def runs_over(ids, pair, new_id):
    if reference(ids, pair, new_id)[-1] == pair[0]:
        return ids[len(ids)]
    return reference(ids, pair, new_id)


exercise.mistake(
    "nothing merged",
    "You never find the pair. A list never equals a tuple, so `[1, 2] == (1, 2)` is false.",
)(lambda ids, pair, new_id: list(ids))

exercise.mistake(
    "merged from the right", "In a run of three equal tokens, it is the first two that merge."
)(lambda ids, pair, new_id: reference(ids[::-1], pair[::-1], new_id)[::-1])


@exercise.rule("Your function changes the list that it is given.")
def leaves_its_input(answer):
    ids = [1, 2, 3, 1, 2]
    answer(ids, (1, 2), 9)
    return ids == [1, 2, 3, 1, 2]


@exercise.mistake(
    "input changed",
    "Your result is right, but you edit `ids` in place, so the caller's list changes too.",
)
def in_place(ids, pair, new_id):
    ids[:] = reference(ids, pair, new_id)
    return ids


@exercise.cases
def cases(rng):
    for ids, pair in [
        ([1, 2, 3, 1, 2, 4], (1, 2)),
        ([7, 7, 7, 5, 7, 7, 7, 7], (7, 7)),
        ([2, 1, 1, 2, 1, 2, 1], (1, 2)),
        ([11, 2, 1, 22], (1, 2)),
    ]:
        yield f"{ids}, merging {pair} into 99", (ids, pair, 99)


@exercise.observe
def as_an_array(answer, ids, pair, new_id):
    merged = answer(ids, pair, new_id)
    return None if merged is None else np.array([int(token) for token in merged])
