"""Finds out how a learner's result differs from the expected one."""

import dataclasses
import enum
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxtutor.course.checking.outcomes import Returned, ReturnedLeaf
from jaxtutor.tree.shapes import shape_text

_KIND_OF_NONE = shape_text(None)


class MismatchLevel(enum.IntEnum):
    """What is wrong with a result, from the most basic problem to the most subtle."""

    RAISES = enum.auto()
    STRUCTURE = enum.auto()
    SHAPE = enum.auto()
    DTYPE = enum.auto()
    NOT_FINITE = enum.auto()
    VALUES = enum.auto()
    RULE = enum.auto()  # it breaks a rule, or it fails only under `jax.jit`


@dataclasses.dataclass(frozen=True)
class Mismatch:
    """One way in which an answer is wrong.

    Attributes:
        level: How basic the problem is.
        headline: A few words, such as "wrong shape".
        detail: A sentence that says where the problem is, and what was expected.
        distance: The largest error in the values, as a multiple of the tolerance.
        case: The index of the case that failed, if a case did.
        rule: The index of the rule that failed, if a rule did.
    """

    level: MismatchLevel
    headline: str
    detail: str
    distance: float = math.inf
    case: int | None = None
    rule: int | None = None


def most_basic(mismatches: Iterable[Mismatch]) -> Mismatch:
    """Returns the first of the mismatches that have the lowest level. It is the one to report."""
    return min(mismatches, key=lambda mismatch: mismatch.level)


def difference(actual: Returned, expected: Returned, rtol: float, atol: float) -> Mismatch | None:
    """Compares two pytrees of arrays, numbers and strings.

    Args:
        actual: What the learner's answer returned.
        expected: What it should have returned.
        rtol: The relative tolerance for numbers.
        atol: The absolute tolerance for numbers.

    Returns:
        The most basic way in which the two differ, or None if they agree.
    """
    if actual.kind == _KIND_OF_NONE and expected.kind != _KIND_OF_NONE:
        detail = "you get None. Is a `return` missing?"
        return Mismatch(MismatchLevel.STRUCTURE, "returns nothing", detail)
    if actual.structure != expected.structure or len(actual.leaves) != len(expected.leaves):
        return _wrong_structure(actual, expected)

    mismatches = []
    for actual_leaf, expected_leaf in zip(actual.leaves, expected.leaves, strict=True):
        if mismatch := _compare_leaves(actual_leaf, expected_leaf, rtol, atol):
            where = f"in `{expected_leaf.path}` " if expected_leaf.path else ""
            mismatches.append(dataclasses.replace(mismatch, detail=where + mismatch.detail))
    return most_basic(mismatches) if mismatches else None


def _wrong_structure(actual: Returned, expected: Returned) -> Mismatch:
    if actual.kind != expected.kind:
        return _wrong_kind(actual.kind, expected.kind)
    actual_paths = [leaf.path for leaf in actual.leaves]
    expected_paths = [leaf.path for leaf in expected.leaves]
    missing = [path for path in expected_paths if path not in actual_paths]
    extra = [path for path in actual_paths if path not in expected_paths]

    problems = []
    if missing:
        problems.append(f"has no leaf at `{missing[0]}`")
    if extra:
        problems.append(f"has a leaf at `{extra[0]}` that is not expected")
    if not problems:
        problems.append("has the right leaves, but in another order or another kind of container")
    detail = f"your result {', and '.join(problems)}."
    return Mismatch(MismatchLevel.STRUCTURE, "wrong tree structure", detail)


def _wrong_kind(actual_kind: str, expected_kind: str) -> Mismatch:
    detail = f"you return {actual_kind}, and {expected_kind} is expected."
    return Mismatch(MismatchLevel.STRUCTURE, "wrong kind of result", detail)


def _compare_leaves(
    actual: ReturnedLeaf, expected: ReturnedLeaf, rtol: float, atol: float
) -> Mismatch | None:
    match actual.content, expected.content:
        case str(actual_text), str(expected_text):
            if actual_text == expected_text:
                return None
            detail = f"you have {actual_text!r:.200}, and {expected_text!r:.200} is expected."
            return Mismatch(MismatchLevel.VALUES, "wrong values", detail)

        case np.ndarray() as actual_array, np.ndarray() as expected_array:
            if actual.is_key != expected.is_key:
                return _wrong_kind(actual.kind, expected.kind)
            if actual.is_key:
                rtol, atol = 0, 0.01  # the integers inside two keys must be equal
            are_both_jax = actual.is_jax and expected.is_jax
            if mismatch := _compare_shapes_and_dtypes(actual_array, expected_array, are_both_jax):
                return mismatch
            return _compare_values(actual_array, expected_array, rtol, atol)
    return _wrong_kind(actual.kind, expected.kind)


def _compare_shapes_and_dtypes(
    actual: np.ndarray, expected: np.ndarray, are_both_jax: bool
) -> Mismatch | None:
    detail = f"you return {shape_text(actual)}, and {shape_text(expected)} is expected."
    if actual.shape != expected.shape:
        return Mismatch(MismatchLevel.SHAPE, "wrong shape", detail)
    # NumPy's float64 may stand for float32 here. The check under jit has better advice about it.
    differs_only_in_width = actual.dtype.kind == expected.dtype.kind
    if actual.dtype != expected.dtype and (are_both_jax or not differs_only_in_width):
        return Mismatch(MismatchLevel.DTYPE, "wrong dtype", detail)
    return None


def _compare_values(
    actual: np.ndarray, expected: np.ndarray, rtol: float, atol: float
) -> Mismatch | None:
    dtype = expected.dtype
    if dtype.kind in "iu":  # integers count things, and 100,001 is not the same count as 100,000
        rtol = 0
    widest_type = complex if dtype.kind == "c" else float
    actual = actual.astype(widest_type)
    expected = expected.astype(widest_type)

    with np.errstate(all="ignore"):
        distances = abs(actual - expected) / (atol + rtol * abs(expected))
    distances = np.nan_to_num(distances, nan=np.inf)
    is_close = np.isclose(actual, expected, rtol, atol, equal_nan=True)
    distances = np.where(is_close, 0, distances)
    if not distances.any():
        return None

    worst = tuple(int(index) for index in np.unravel_index(distances.argmax(), distances.shape))
    where = f"at index {list(worst)} " if worst else ""
    actual_text = _number_as_text(actual[worst], dtype)
    expected_text = _number_as_text(expected[worst], dtype)
    detail = f"{where}you have {actual_text}, and {expected_text} is expected."
    if not np.isfinite(actual[worst]):
        return Mismatch(MismatchLevel.NOT_FINITE, "the result holds nan or inf", detail)
    distance = float(distances.max())
    return Mismatch(MismatchLevel.VALUES, "right shape, wrong values", detail, distance)


def _number_as_text(number: Any, dtype: np.dtype) -> str:
    """Writes a number that was converted to a float, in the way that suits its first dtype."""
    if dtype.kind == "b":
        return str(bool(number))
    if dtype.kind in "iu":
        return str(int(number))
    return f"{number:.5g}"
