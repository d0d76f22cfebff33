"""Notices when the user has put a result's numbers in another order, but has kept its shape.

The old labels would then be wrong. A position might be called a head, or head 11 be called head 0.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxtutor.surgery.results.origin import Origin, sample_of

_TOLERANCE = 1e-4  # in standard deviations
_FEWEST_TO_SCALE = 3  # any two numbers are a scaled and shifted copy of any other two


def is_reordered(origin: Origin, path: str, array: Any) -> bool:
    """Returns whether an array has a tool's numbers in another order, even scaled or shifted."""
    if path not in origin.samples or array.shape != tuple(axis.size for axis in origin.axes[path]):
        return False
    old = origin.samples[path]
    array = np.asarray(array)
    new = sample_of(array)
    if _is_scaled_copy(old, new):
        return False
    if old.size == array.size:  # all the numbers were kept, so any order can be told
        in_order = np.sort(new)
        return any(_is_scaled_copy(np.sort(old), one) for one in (in_order, in_order[::-1]))
    return any(_is_scaled_copy(old, sample_of(view)) for view in _flips_and_swaps(array))


def _flips_and_swaps(array: np.ndarray) -> Iterator[np.ndarray]:
    """Yields the array with each axis reversed, and with each two axes of one size swapped."""
    for axis in range(array.ndim):
        yield np.flip(array, axis)
    for first, second in itertools.combinations(range(array.ndim), 2):
        if array.shape[first] == array.shape[second]:
            yield np.swapaxes(array, first, second)


@np.errstate(all="ignore")  # NaN, inf and constant arrays give False
def _is_scaled_copy(old: np.ndarray, new: np.ndarray) -> bool:
    """Returns whether `new` is `a * old + b` for some numbers `a` and `b`."""
    if np.array_equal(old, new, equal_nan=True):
        return True
    if old.size < _FEWEST_TO_SCALE:
        return False
    old_scores = (old - old.mean()) / old.std()
    new_scores = (new - new.mean()) / new.std()
    return any(np.abs(old_scores - sign * new_scores).max() < _TOLERANCE for sign in (1, -1))
