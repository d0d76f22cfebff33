"""Measures how far one layer's output is from another's."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxtutor.explorer.diagram.colouring.measuring import norm_of, wide_chunks
from jaxtutor.tree.arrays import is_inexact

_MOST_AXES_TO_REORDER = 5


class ArrayDistance(NamedTuple):
    """How far some arrays are from others.

    Attributes:
        relative: The norm of the difference, divided by the larger of the two norms. Of several
            arrays, it is the largest. It is NaN if only one side has NaN or inf somewhere.
        fits: False if the sizes differ, so that the arrays can't be compared.
        has_same_shapes: False if they could not be compared as they are.
        has_other_integers: Whether arrays of integers differ at all. Those are not rounded.
    """

    relative: float
    fits: bool = True
    has_same_shapes: bool = True
    has_other_integers: bool = False

    def exceeds(self, tolerance: float) -> bool:
        """Returns whether the arrays differ by more than rounding."""
        is_close = self.relative <= tolerance  # which is false for NaN
        return self.has_other_integers or not (self.fits and is_close)


def distance_between(
    arrays: Sequence[Any], others: Sequence[Any], *, can_transpose: bool
) -> ArrayDistance:
    """Compares arrays with as many others.

    Args:
        arrays: The arrays.
        others: The others, in the same order.
        can_transpose: Whether an array of another shape may be transposed, and not only reshaped.
    """
    distances = [0.0]
    has_same_shapes = True
    has_other_integers = False
    for array, other in zip(map(np.asarray, arrays), map(np.asarray, others), strict=True):
        if array.size != other.size:
            return ArrayDistance(math.nan, fits=False, has_same_shapes=False)
        has_same_shapes &= array.shape == other.shape
        layouts = _layouts(other.squeeze(), array.squeeze().shape) if can_transpose else [other]
        distance = float(np.fmin.reduce([_relative_distance(array, one) for one in layouts]))
        distances.append(distance)
        are_integers = not (is_inexact(array.dtype) or is_inexact(other.dtype))
        has_other_integers |= are_integers and distance > 0
    return ArrayDistance(float(np.max(distances)), True, has_same_shapes, has_other_integers)


def _layouts(array: np.ndarray, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Yields an array as it is and, if it has another shape, each transpose that has this one."""
    yield array
    if array.shape != shape and array.ndim <= _MOST_AXES_TO_REORDER:
        for order in itertools.permutations(range(array.ndim)):
            if tuple(array.shape[axis] for axis in order) == shape:
                yield array.transpose(order)


def _relative_distance(array: np.ndarray, other: np.ndarray) -> float:
    difference = norm = other_norm = 0.0
    for chunk, other_chunk in zip(wide_chunks(array), wide_chunks(other), strict=True):
        # A mask fills both with -inf or with the lowest number, which would hide all the rest.
        is_odd = _is_filler(chunk, array.dtype) | _is_filler(other_chunk, other.dtype)
        if is_odd.any():
            if not _have_same_fillers(chunk[is_odd], other_chunk[is_odd], array.dtype, other.dtype):
                return math.nan
            chunk = chunk[~is_odd]
            other_chunk = other_chunk[~is_odd]
        difference = math.hypot(difference, norm_of(chunk - other_chunk))
        norm = math.hypot(norm, norm_of(chunk))
        other_norm = math.hypot(other_norm, norm_of(other_chunk))
    return difference / max(norm, other_norm) if difference else 0.0


def _is_filler(chunk: np.ndarray, dtype: Any) -> np.ndarray:
    """Returns which numbers are NaN, inf, or the lowest number that their dtype has."""
    return ~np.isfinite(chunk) | _is_masked(chunk, dtype)


def _is_masked(chunk: np.ndarray, dtype: Any) -> np.ndarray:
    lowest = float(jnp.finfo(dtype).min) if is_inexact(dtype) else -math.inf
    return chunk.real <= lowest


def _have_same_fillers(first: np.ndarray, second: np.ndarray, dtype: Any, other_dtype: Any) -> bool:
    are_masked = _is_masked(first, dtype) & _is_masked(second, other_dtype)
    are_nan = np.isnan(first) & np.isnan(second)
    return bool((are_masked | are_nan | (first == second)).all())
