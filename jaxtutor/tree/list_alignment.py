"""Works out which items of a list were taken out or put in, and which ones only moved."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

IndexPair = tuple[int | None, int | None]
"""An item's index in the old list and in the new one. None means that a list does not have it."""

Features = frozenset[Hashable]
"""Some facts about an item. The more of them two items share, the more alike they are."""

MAX_COMPARISONS = 500_000
"""If lining two lists up would take more comparisons than this, their items are paired in order."""

_MOST_SWAPPED_ITEMS = 8  # how many items may be put in while as many others are taken out
_COST_OF_A_COPY = 1e-6  # so that, among equal items, an object is paired with itself


class _Route(NamedTuple):
    """The cheapest way to line up the rest of two lists, and the items that its first move uses."""

    cost: float
    old_count: int
    new_count: int


def align(
    old: Sequence[Any], new: Sequence[Any], features_of: Callable[[Any], Features]
) -> list[IndexPair]:
    """Pairs the items of two lists, in order, so that as little as possible differs.

    Args:
        old: The old items.
        new: The new items.
        features_of: Describes an item. Equal items must have equal features.
    """
    known_features: dict[int, Features] = {}

    def features(item: Any) -> Features:
        if id(item) not in known_features:
            known_features[id(item)] = features_of(item)
        return known_features[id(item)]

    def is_same_object(first: Any, second: Any) -> bool:
        return first is second

    def is_equal(first: Any, second: Any) -> bool:
        return first is second or features(first) == features(second)

    def cost_of_pair(first: Any, second: Any) -> float:
        if first is second:
            return 0
        shared = features(first) & features(second)
        total = len(features(first)) + len(features(second)) - len(shared)
        return 1 - len(shared) / total + _COST_OF_A_COPY

    # An edit leaves most items as the same objects, and their values need not be read at all.
    start, old_stop, new_stop = _differing_span(old, new, is_same_object)
    if _comparisons(old_stop - start, new_stop - start) > MAX_COMPARISONS:
        start, old_stop, new_stop = _differing_span(old, new, is_equal)
    old_middle = range(start, old_stop)
    new_middle = range(start, new_stop)

    pairs: list[IndexPair] = [(index, index) for index in range(start)]
    if _comparisons(len(old_middle), len(new_middle)) > MAX_COMPARISONS:
        pairs += itertools.zip_longest(old_middle, new_middle)
    else:
        pairs += _cheapest_pairs(old_middle, new_middle, lambda i, j: cost_of_pair(old[i], new[j]))
    pairs += zip(range(old_stop, len(old)), range(new_stop, len(new)), strict=True)
    return pairs


def _differing_span(
    old: Sequence[Any], new: Sequence[Any], agree: Callable[[Any, Any], bool]
) -> tuple[int, int, int]:
    """Returns where two lists start to differ, and where that stops in the old and in the new."""
    start = 0
    old_stop = len(old)
    new_stop = len(new)
    while start < min(old_stop, new_stop) and agree(old[start], new[start]):
        start += 1
    while start < min(old_stop, new_stop) and agree(old[old_stop - 1], new[new_stop - 1]):
        old_stop -= 1
        new_stop -= 1
    return start, old_stop, new_stop


def _shifts(old_length: int, new_length: int) -> range:
    """Returns the distances by which an item may have moved."""
    growth = new_length - old_length
    return range(min(growth, 0) - _MOST_SWAPPED_ITEMS, max(growth, 0) + _MOST_SWAPPED_ITEMS + 1)


def _comparisons(old_length: int, new_length: int) -> int:
    return min(old_length, new_length) * len(_shifts(old_length, new_length))


def _cheapest_pairs(
    old: range, new: range, cost_of_pair: Callable[[int, int], float]
) -> Iterator[IndexPair]:
    """Finds an edit distance, in which taking an item out or putting one in costs 1."""
    shifts = _shifts(len(old), len(new))
    end = (len(old), len(new))
    routes = {end: _Route(0, 0, 0)}  # by how many items of each list have been used
    for i in reversed(range(len(old) + 1)):
        reachable = range(max(i + shifts.start, 0), min(i + shifts.stop, len(new) + 1))
        for j in reversed(reachable):
            choices = []  # of those that cost the same, the first is taken
            if paired := routes.get((i + 1, j + 1)):
                choices.append(_Route(paired.cost + cost_of_pair(old[i], new[j]), 1, 1))
            if removed := routes.get((i + 1, j)):
                choices.append(_Route(removed.cost + 1, 1, 0))
            if added := routes.get((i, j + 1)):
                choices.append(_Route(added.cost + 1, 0, 1))
            if choices:
                routes[i, j] = min(choices, key=lambda route: round(route.cost, 9))

    i = j = 0
    while (i, j) != end:
        route = routes[i, j]
        yield (old[i] if route.old_count else None, new[j] if route.new_count else None)
        i += route.old_count
        j += route.new_count
