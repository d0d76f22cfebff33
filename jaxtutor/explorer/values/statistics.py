"""Computes an array's statistics and its histogram, one chunk at a time.

The functions that take `xp` work with either NumPy or `jax.numpy`, so that an array is summarised
on the device where it already is.
"""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxtutor.explorer.protocol import ArrayStatistics, ArraySummary
from jaxtutor.explorer.values.chunks import as_real, chunks_of, integer_dtype_of
from jaxtutor.explorer.values.encoding import json_float
from jaxtutor.explorer.values.integer_statistics import summarise_integers

BIN_COUNT = 41


class _ChunkSummary(NamedTuple):
    """Counts a chunk's values of each kind. The last four fields describe the finite ones."""

    finite: Any
    nan: Any
    inf: Any
    negative_inf: Any
    zeros: Any
    mean: Any
    std: Any
    low: Any
    high: Any


@np.errstate(all="ignore")
def statistics_and_histogram(array: Any) -> ArraySummary:
    """Returns the statistics of a readable array, and the counts in equal bins from min to max."""
    if integer_dtype_of(array):
        return summarise_integers(array, BIN_COUNT)
    summaries = _for_each_chunk(_summarise, array)
    chunks = _ChunkSummary(*np.array(summaries, float).T)  # each field has one entry per chunk
    low = chunks.low.min()
    high = chunks.high.max()

    # The variance is the mean variance inside the chunks, plus the variance of their means.
    weights = chunks.finite / chunks.finite.sum()
    mean = weights @ chunks.mean
    scale = _safe_scale(low, high, np, float)
    inside_chunks = (chunks.std / scale) ** 2
    between_chunks = (chunks.mean / scale - mean / scale) ** 2
    std = np.sqrt(weights @ (inside_chunks + between_chunks)) * scale

    statistics: ArrayStatistics = {
        "mean": json_float(mean),
        "std": json_float(std),
        "min": json_float(low),
        "max": json_float(high),
        "nan": int(chunks.nan.sum()),
        "inf": int(chunks.inf.sum()),
        "zeros": int(chunks.zeros.sum()),
        "size": math.prod(array.shape),
    }
    histograms = _for_each_chunk(_histogram, array, float(low), float(high))
    return {
        "note": None,
        "statistics": statistics,
        "histogram": np.sum(histograms, axis=0, dtype=int).tolist(),
        "negativeInf": int(chunks.negative_inf.sum()),
    }


def _safe_scale(low: Any, high: Any, xp: ModuleType, dtype: DTypeLike) -> Any:
    """Returns a number to divide the values by, so that their squares can't overflow."""
    largest_magnitude = xp.maximum(-low, high)
    # XLA divides by multiplying with the inverse, so that must be a normal number too.
    tiny = xp.finfo(dtype).tiny
    return xp.clip(largest_magnitude, tiny, 1 / tiny)


def _summarise(chunk: Any, xp: ModuleType) -> _ChunkSummary:
    values = as_real(chunk).astype(float).ravel()
    is_finite = xp.isfinite(values)
    finite_count = is_finite.sum()
    low = xp.where(is_finite, values, xp.inf).min()
    high = xp.where(is_finite, values, -xp.inf).max()

    scale = _safe_scale(low, high, xp, values.dtype)
    scaled = xp.where(is_finite, values / scale, 0)
    scaled_mean = scaled.sum() / xp.maximum(finite_count, 1)
    deviations = xp.where(is_finite, scaled - scaled_mean, 0)
    scaled_std = xp.sqrt((deviations**2).sum() / xp.maximum(finite_count, 1))
    return _ChunkSummary(
        finite=finite_count,
        nan=xp.isnan(values).sum(),
        inf=xp.isinf(values).sum(),
        negative_inf=(values == -xp.inf).sum(),
        zeros=(values == 0).sum(),
        mean=scaled_mean * scale,
        std=scaled_std * scale,
        low=low,
        high=high,
    )


def _histogram(chunk: Any, low: Any, high: Any, xp: ModuleType) -> Any:
    values = as_real(chunk).astype(float).ravel()
    scale = _safe_scale(low, high, xp, values.dtype)
    fraction = (values / scale - low / scale) / (high / scale - low / scale)
    fraction = xp.nan_to_num(fraction, nan=0.5)  # if all values are equal, they go in the middle
    bins = xp.clip(fraction * BIN_COUNT, 0, BIN_COUNT - 1).astype(int)
    bins = xp.where(xp.isfinite(values), bins, BIN_COUNT)  # an extra bin, which is dropped
    if xp is jnp:
        return jnp.bincount(bins, length=BIN_COUNT + 1)[:BIN_COUNT]
    return np.bincount(bins, minlength=BIN_COUNT + 1)[:BIN_COUNT]


_JITTED: dict[Callable[..., Any], Callable[..., Any]] = {
    _summarise: jax.jit(_summarise, static_argnames="xp"),
    _histogram: jax.jit(_histogram, static_argnames="xp"),
}


def _for_each_chunk(function: Callable[..., Any], array: Any, *args: float) -> list[Any]:
    """Calls a function on each chunk of an array, and brings the results to the host."""
    if isinstance(array, jax.Array):
        jitted = _JITTED[function]
        return [jax.device_get(jitted(chunk, *args, xp=jnp)) for chunk in chunks_of(array)]
    return [function(chunk, *args, xp=np) for chunk in chunks_of(array)]
