"""Stores a choice of positions as plain tuples, and tells which tokens it covers.

Tuples can be hashed and saved, and their values are known under `jax.jit`. So a position that is
out of range is refused there too.
"""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Int

from jaxtutor.tree.arrays import is_array, is_tracer

Span = int | tuple[int | None, int | None, int]
"""One position, or a slice as `(start, stop, step)`."""

Spans = tuple[Span, ...]
"""The positions that are chosen in one prompt."""

_NO_END = 2**30  # more tokens than any text has


def as_spans(given: Any) -> Spans | None:
    """Converts an integer, a slice or a flat list of them. Returns None for anything else."""
    if is_tracer(given):
        raise TypeError(
            "Positions that jax.jit or jax.vmap computes must be a boolean array with the shape "
            "of the tokens, as in `jnp.arange(seq) == index[..., None]`."
        )
    if is_array(given):
        _check_is_no_mask(np.asarray(given))
        given = given.tolist()
    is_collection = isinstance(given, Iterable) and not isinstance(given, str | bytes | dict)
    spans = []
    for entry in given if is_collection else [given]:
        span = _as_span(entry)
        if span is None:
            return None
        spans.append(span)
    return tuple(spans)


def _check_is_no_mask(array: np.ndarray) -> None:
    """Refuses a mask of integers, which would be read as the positions 0 and 1, many times over."""
    if array.dtype != bool and array.size > 2 and np.unique(array).tolist() == [0, 1]:
        raise TypeError(
            "These positions are only zeros and ones, so they look like a mask. A mask must be "
            "boolean, as in `mask.astype(bool)`. For the positions 0 and 1, write [0, 1]."
        )


def _as_span(entry: Any) -> Span | None:
    if not isinstance(entry, slice):
        return _as_integer(entry)
    parts = (entry.start, entry.stop, entry.step)
    if any(part is not None and _as_integer(part) is None for part in parts):
        raise TypeError(f"A slice of positions takes integers or None, not {entry!r}.")
    start, stop, step = (_as_integer(part) for part in parts)
    if step is not None and step < 1:
        raise ValueError(f"A slice of positions needs a step of 1 or more, not {entry!r}.")
    return (start, stop, step or 1)


def _as_integer(value: Any) -> int | None:
    if isinstance(value, bool):
        return None
    try:
        return operator.index(value)
    except TypeError:
        return None


def bounds(span: Span, length: int) -> tuple[int, int | None, int]:
    """Returns `(start, stop, step)`, with negative positions counted back from `length`."""
    if isinstance(span, int):
        position = span + length if span < 0 else span
        return position, position + 1, 1
    start, stop, step = span
    start = start or 0
    if start < 0:
        start = max(start + length, 0)
    if stop is not None and stop < 0:
        stop = max(stop + length, 0)
    return start, stop, step


def from_start(span: Span, length: int, offset: int = 0) -> Span:
    """Returns a span without negative positions, for `length` tokens that begin at `offset`."""
    start, stop, step = bounds(span, length)
    if isinstance(span, int):
        return start + offset
    return (start + offset, None if stop is None else stop + offset, step)


def counts_from_start(span: Span) -> bool:
    """Returns whether padding on the left would change which tokens a span chooses."""
    if isinstance(span, int):
        return span >= 0
    start, stop, step = span
    return (start or 0) > 0 or (stop is not None and stop >= 0) or step > 1


def out_of_range(spans: Spans, length: int, *, may_grow: bool = False) -> list[int]:
    """Returns the single positions that a text of this length lacks. A slice is never refused.

    Args:
        spans: The chosen positions.
        length: The number of tokens.
        may_grow: Whether more tokens will follow, as they do while generating.
    """
    singles = [span for span in spans if isinstance(span, int)]
    end = _NO_END if may_grow else length
    return [position for position in singles if not -length <= position < end]


def covers(
    rows: Sequence[Spans], slots: Int[Array | np.ndarray, " seq"], length: int
) -> Bool[Array | np.ndarray, "row seq"]:
    """Returns, for each row of spans and each token, whether the token is chosen.

    Args:
        rows: The spans of each prompt.
        slots: The index of each token in the whole text.
        length: The length that negative positions count back from.
    """
    longest = max(len(spans) for spans in rows)
    table = np.ones((3, len(rows), longest, 1), np.int32)  # 1:1:1 covers nothing
    for row, spans in enumerate(rows):
        for column, span in enumerate(spans):
            start, stop, step = bounds(span, length)
            numbers = (start, _NO_END if stop is None else stop, step)
            table[:, row, column, 0] = [min(number, _NO_END) for number in numbers]

    starts, stops, steps = table  # each is [row, span, 1]
    is_inside = (slots >= starts) & (slots < stops)  # [row, span, seq]
    is_on_step = (slots - starts) % steps == 0
    return (is_inside & is_on_step).any(axis=1)


def spans_text(spans: Spans) -> str:
    """Returns spans as they are written in an index, as in `[0, 3:]`."""
    return "[" + ", ".join(_span_text(span) for span in spans) + "]"


def _span_text(span: Span) -> str:
    if isinstance(span, int):
        return str(span)
    start, stop, step = span
    text = ":".join("" if end is None else str(end) for end in (start, stop))
    return text if step == 1 else f"{text}:{step}"
