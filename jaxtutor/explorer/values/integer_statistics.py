"""Computes the statistics of an array of integers, which a float could round together."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxtutor.explorer.protocol import ArraySummary
from jaxtutor.explorer.values.chunks import chunks_of, integer_dtype_of


def summarise_integers(array: Any, bin_count: int) -> ArraySummary:
    """Returns the statistics and the histogram of a readable array of integers or booleans."""

    def chunks() -> Iterator[np.ndarray]:  # on the host, because JAX may have no 64-bit types
        for chunk in chunks_of(array):
            yield np.asarray(chunk).astype(integer_dtype_of(array)).ravel()

    extremes = [int(value) for chunk in chunks() for value in (chunk.min(), chunk.max())]
    low = min(extremes)
    high = max(extremes)
    # A bin starts at the first integer that is not below its edge.
    bin_starts = [-((low - high) * number // bin_count) for number in range(1, bin_count)]

    size = math.prod(array.shape)
    total = 0
    zeros = 0
    histogram = np.zeros(bin_count, int)
    for chunk in chunks():
        above_low = _distances_above(low, chunk)
        high_bits, low_bits = np.divmod(above_low, np.uint64(2**32))  # whose sums can't overflow
        total += int(high_bits.sum()) * 2**32 + int(low_bits.sum())
        zeros += int((chunk == 0).sum())
        bins = np.searchsorted(np.array(bin_starts, np.uint64), above_low, side="right")
        histogram += np.bincount(bins, minlength=bin_count)
    squares = sum(((_distances_above(low, chunk) - total / size) ** 2).sum() for chunk in chunks())

    return {
        "note": None,
        "statistics": {
            "mean": (low * size + total) / size,
            "std": math.sqrt(squares / size),
            "min": float(low),
            "max": float(high),
            "nan": 0,
            "inf": 0,
            "zeros": zeros,
            "size": size,
        },
        "histogram": histogram.tolist(),
        "integerRange": (str(low), str(high)),
    }


def _distances_above(low: int, chunk: np.ndarray) -> np.ndarray:
    """Returns `chunk - low` in uint64, which holds the distance between any two 64-bit integers."""
    return (chunk - chunk.dtype.type(low)).view(np.uint64)
