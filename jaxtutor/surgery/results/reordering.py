"""Notices when the user has put a result's numbers in another order.

The old labels would then be wrong. A position might be called a head, or head 11 be called head 0.
Only the numbers can be seen, and the user may also have changed them, as `abs` does. So each test
here looks for the old numbers, after some such change, in the old order and then in another.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxtutor.surgery.results.origin import Origin, sample_of

_TOLERANCE = 1e-4  # in standard deviations
_FEWEST_TO_SCALE = 3  # any two numbers are a scaled and shifted copy of any other two
_FEWEST_TO_SHOW_A_CURVE = 10  # fewer numbers lie on a curve with one turn too often by chance
_LOG_ODDS_OF_SORTED_BY_CHANCE = math.log(1000)

_COMMON_CHANGES = (
    np.positive,
    np.abs,
    np.square,
    np.exp,
    np.tanh,
    np.reciprocal,
    lambda x: x**3,
    lambda x: np.sqrt(np.abs(x)),
    lambda x: np.log(np.abs(x)),
    lambda x: np.log1p(np.abs(x)),
    lambda x: np.maximum(x, 0),
    lambda x: np.minimum(x, 0),
    lambda x: np.tanh(x / 2),  # a sigmoid is this, scaled and shifted
)


@np.errstate(all="ignore")  # NaN, inf and constant arrays match nothing
def is_reordered(origin: Origin, path: str, array: Any) -> bool:
    """Returns whether an array has a tool's numbers in another order, perhaps also changed."""
    if path not in origin.samples or not array.ndim:
        return False
    old_shape = tuple(axis.size for axis in origin.axes[path])
    sample = origin.samples[path]
    array = np.asarray(array)
    has_every_number = sample.size == math.prod(old_shape)
    if has_every_number:
        sources = _parts_with_shape(sample.reshape(old_shape), array.shape)
    else:
        sources = [sample] if array.shape == old_shape else []
    if not sources:
        return array.shape != old_shape and _is_sorted(array)

    old = np.stack([source.ravel() for source in sources])  # [source, number]
    changed = np.concatenate(list(_commonly_changed(old, origin.baseline)))
    new = sample_of(array)
    if _has_scaled_copy(changed, new):
        return False
    views = [sample_of(view) for view in _flips_and_swaps(array)]
    if has_every_number:  # then any order can be told
        in_order = np.sort(new)
        if any(_has_scaled_copy(np.sort(changed), one) for one in (in_order, in_order[::-1])):
            return True
    if any(_has_scaled_copy(changed, view) for view in views):
        return True

    # The change is none of the common ones. It may still be a simple function of each number.
    if len(old) > 1:  # among many sources, one would fit by chance
        return _is_sorted(array)
    if _lies_on_a_simple_curve(old[0], new):
        return False
    return _is_sorted(array) or any(_lies_on_a_simple_curve(old[0], view) for view in views)


def _parts_with_shape(old: np.ndarray, shape: tuple[int, ...]) -> list[np.ndarray]:
    """Returns what indexing some axes away, or summing over them, could give in a shape."""
    parts = []
    for kept in itertools.combinations(range(old.ndim), len(shape)):
        if tuple(old.shape[axis] for axis in kept) == shape:
            kept_last = np.moveaxis(old, kept, range(-len(shape), 0))
            slices = kept_last.reshape(-1, *shape)
            parts += list(slices)
            if len(slices) > 1:
                parts += [slices.sum(axis=0), np.abs(slices).sum(axis=0), slices.max(axis=0)]
    return parts


def _commonly_changed(old: np.ndarray, baseline: float | None) -> Iterator[np.ndarray]:
    for numbers in [old] if baseline is None else [old, old - baseline]:
        yield from (change(numbers) for change in _COMMON_CHANGES)


def _flips_and_swaps(array: np.ndarray) -> Iterator[np.ndarray]:
    """Yields the array with each axis reversed, and with each two axes of one size swapped."""
    for axis in range(array.ndim):
        yield np.flip(array, axis)
    for first, second in itertools.combinations(range(array.ndim), 2):
        if array.shape[first] == array.shape[second]:
            yield np.swapaxes(array, first, second)


def _has_scaled_copy(rows: np.ndarray, new: np.ndarray) -> bool:
    """Returns whether `new` is `a * row + b` for one of the rows, and some numbers `a` and `b`."""
    is_equal = (rows == new) | (np.isnan(rows) & np.isnan(new))
    if is_equal.all(axis=-1).any():
        return True
    if new.size < _FEWEST_TO_SCALE:
        return False
    row_scores = (rows - rows.mean(axis=-1, keepdims=True)) / rows.std(axis=-1, keepdims=True)
    new_scores = (new - new.mean()) / new.std()
    errors = [np.abs(row_scores - sign * new_scores).max(axis=-1) for sign in (1, -1)]
    return bool((np.array(errors) < _TOLERANCE).any())


def _lies_on_a_simple_curve(old: np.ndarray, new: np.ndarray) -> bool:
    """Returns whether `new`, drawn against `old`, turns from up to down at most once."""
    if new.size < _FEWEST_TO_SHOW_A_CURVE:
        return False
    slopes = np.sign(np.diff(new[np.argsort(old)]))
    turn_count = np.count_nonzero(np.diff(slopes[slopes != 0]))
    return bool(turn_count <= 1)


def _is_sorted(array: np.ndarray) -> bool:
    """Returns whether an array rises or falls along an axis, too steadily for that to be chance."""
    numbers = array.real.astype(np.float32)
    for axis, size in enumerate(array.shape):
        steps = np.diff(numbers, axis=axis)
        if (steps >= 0).all() or (steps <= 0).all():
            # A line of n different numbers is in order in one of n! cases.
            different_counts = np.count_nonzero(steps, axis=axis) + 1
            log_factorials = np.cumsum(np.log(np.arange(1, size + 1)))
            if log_factorials[different_counts - 1].sum() >= _LOG_ODDS_OF_SORTED_BY_CHANCE:
                return True
    return False
