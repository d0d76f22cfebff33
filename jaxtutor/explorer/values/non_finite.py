"""Finds where an array's NaNs and infinities are, so that a heatmap can always show them."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.explorer.protocol import NonFiniteKind
from jaxtutor.explorer.values.chunks import Box, as_real, chunks_in, integer_dtype_of

# NaN comes last, so that it is the one that is shown for a block that has both.
_TESTS: dict[NonFiniteKind, np.ufunc] = {NonFiniteKind.INF: np.isinf, NonFiniteKind.NAN: np.isnan}


@jax.jit
def _is_all_finite(chunk: jax.Array) -> jax.Array:
    return jnp.isfinite(chunk).all()


def _chunks_with_non_finite(array: Any, box: Box) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yields chunks and their starts. No other chunk leaves its device."""
    if integer_dtype_of(array):
        return
    for start, chunk in chunks_in(array, box):
        is_finite = _is_all_finite(chunk) if isinstance(chunk, jax.Array) else np.isfinite(chunk)
        if not is_finite.all():
            yield start, np.asarray(as_real(chunk))


def next_non_finite(
    array: Any, kind: NonFiniteKind, after: Sequence[int] | None
) -> list[int] | None:
    """Returns the index of a NaN or an infinity, or None if the array has none.

    Args:
        array: A readable array that has at least one axis.
        kind: What to look for.
        after: Where to go on from, row by row. After the last one comes the first again.
    """
    shape = tuple(array.shape)
    previous = -1 if after is None else np.ravel_multi_index(tuple(after), shape)
    first_of_each_chunk = []
    next_of_each_chunk = []
    for start, chunk in _chunks_with_non_finite(array, [range(length) for length in shape]):
        indices = np.argwhere(_TESTS[kind](chunk)) + start  # [found, axis]
        positions = np.ravel_multi_index(tuple(indices.T), shape)
        first_of_each_chunk += positions[:1].tolist()
        next_of_each_chunk += positions[positions > previous][:1].tolist()
    if not first_of_each_chunk:
        return None
    position = min(next_of_each_chunk or first_of_each_chunk)
    return [int(index) for index in np.unravel_index(position, shape)]


def bring_non_finite_into(
    samples: np.ndarray, array: Any, box: Box, strides: Sequence[int]
) -> dict[tuple[int, ...], list[int]]:
    """Replaces each sample with a NaN or an infinity from the block that it stands for, if any.

    Args:
        samples: The first value of each block, with the array's axes. It is changed in place.
        array: The whole array.
        box: The part of the array that the blocks cover.
        strides: The size of a block along each axis.

    Returns:
        By the index of each sample that was replaced, the index in the array of its new value.
    """
    origins = {}
    box_start = np.array([span.start for span in box])
    for start, chunk in _chunks_with_non_finite(array, box):
        offsets = start - box_start
        for test in _TESTS.values():
            is_found = test(chunk)
            for block in _blocks_with_any(is_found, offsets, strides):
                sample_index = tuple(block.tolist())
                if np.isnan(samples[sample_index]) or test(samples[sample_index]):
                    continue
                first = np.maximum(block * strides - offsets, 0)
                stop = (block + 1) * strides - offsets
                is_found_in_block = is_found[tuple(map(slice, first, stop))]
                index = first + np.argwhere(is_found_in_block)[0]
                samples[sample_index] = chunk[tuple(index)]
                origins[sample_index] = (start + index).tolist()
    return origins


def _blocks_with_any(mask: np.ndarray, offsets: np.ndarray, strides: Sequence[int]) -> np.ndarray:
    """Returns the index of each block that has a true value. The mask starts at these offsets."""
    for axis, (offset, stride) in enumerate(zip(offsets, strides, strict=True)):
        # The mask may start in the middle of its first block.
        block_starts = np.arange(-(offset % stride), mask.shape[axis], stride).clip(min=0)
        mask = np.logical_or.reduceat(mask, block_starts, axis)
    return np.argwhere(mask) + offsets // strides
