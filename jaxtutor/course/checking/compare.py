"""Says how a learner's result differs from the expected one."""

import dataclasses
import math
from typing import Any

import numpy as np

from jaxtutor.course.checking.outcomes import Leaf, Returned
from jaxtutor.tree.shapes import shape_text


@dataclasses.dataclass(frozen=True, order=True)
class Mismatch:
    """Faults sort by stage, so that the most basic one is reported."""

    stage: int
    headline: str = dataclasses.field(compare=False)
    detail: str = dataclasses.field(compare=False)
    miss: float = dataclasses.field(default=math.inf, compare=False)  # in tolerances
    case: int | None = dataclasses.field(default=None, compare=False)  # its index, if it has one
    rule: int | None = dataclasses.field(default=None, compare=False)  # likewise


RUNS, STRUCTURE, SHAPE, DTYPE, FINITE, VALUES, RULES = range(7)


def difference(got: Returned, expected: Returned, rtol: float, atol: float) -> Mismatch | None:
    """The most basic way in which two pytrees of arrays, numbers and strings differ, if they do."""
    if got.kind == shape_text(None) != expected.kind:
        return Mismatch(STRUCTURE, "returns nothing", "you get None. Is a `return` missing?")
    if got.structure != expected.structure or len(got.leaves) != len(expected.leaves):
        return _of_structures(got, expected)
    faults = []
    for leaf, right in zip(got.leaves, expected.leaves, strict=True):
        if fault := _of_leaves(leaf, right, rtol, atol):
            where = f"in `{right.path}` " if right.path else ""
            faults.append(dataclasses.replace(fault, detail=where + fault.detail))
    return min(faults, default=None)


def _of_structures(got: Returned, expected: Returned) -> Mismatch:
    if got.kind != expected.kind:
        return _wrong_kind(got.kind, expected.kind)
    yours, right = ([leaf.path for leaf in tree.leaves] for tree in (got, expected))
    missing, extra = (
        [it for it in right if it not in yours],
        [it for it in yours if it not in right],
    )
    parts = [f"has no leaf at `{it}`" for it in missing[:1]]
    parts += [f"has a leaf at `{it}` that is not expected" for it in extra[:1]]
    if not parts:
        parts = ["has the right leaves, but in another order or another kind of container"]
    return Mismatch(STRUCTURE, "wrong tree structure", f"your result {', and '.join(parts)}.")


def _wrong_kind(yours: str, right: str) -> Mismatch:
    return Mismatch(
        STRUCTURE, "wrong kind of result", f"you return {yours}, and {right} is expected."
    )


def _of_leaves(got: Leaf, expected: Leaf, rtol: float, atol: float) -> Mismatch | None:
    match got.content, expected.content:
        case str(text), str(wanted):
            detail = f"you have {text!r:.200}, and {wanted!r:.200} is expected."
            return None if text == wanted else Mismatch(VALUES, "wrong values", detail)
        case np.ndarray() as yours, np.ndarray() as right if got.is_key == expected.is_key:
            tolerances = (0, 0.01) if got.is_key else (rtol, atol)
            return _of_arrays(yours, right, got.is_jax and expected.is_jax, *tolerances)
    return _wrong_kind(got.kind, expected.kind)


def _of_arrays(
    yours: np.ndarray, right: np.ndarray, are_jax: bool, rtol: float, atol: float
) -> Mismatch | None:
    both = f"you return {shape_text(yours)}, and {shape_text(right)} is expected."
    if yours.shape != right.shape:
        return Mismatch(SHAPE, "wrong shape", both)
    # NumPy's float64 is let through here. The check under jit has better advice about it.
    if yours.dtype != right.dtype and (are_jax or yours.dtype.kind != right.dtype.kind):
        return Mismatch(DTYPE, "wrong dtype", both)

    show: Any = {"b": bool, "i": int, "u": int}.get(right.dtype.kind, "{:.5g}".format)
    if right.dtype.kind in "iu":  # a count of 100,001 is not one of 100,000
        rtol = 0
    widest = complex if right.dtype.kind == "c" else float
    yours, right = yours.astype(widest), right.astype(widest)
    with np.errstate(all="ignore"):
        miss = np.nan_to_num(abs(yours - right) / (atol + rtol * abs(right)), nan=np.inf)
    miss = np.where(np.isclose(yours, right, rtol, atol, equal_nan=True), 0, miss)
    if not miss.any():
        return None
    worst = tuple(map(int, np.unravel_index(miss.argmax(), miss.shape)))
    where = f"at index {list(worst)} " if worst else ""
    detail = f"{where}you have {show(yours[worst])}, and {show(right[worst])} is expected."
    if not np.isfinite(yours[worst]):
        return Mismatch(FINITE, "the result holds nan or inf", detail)
    return Mismatch(VALUES, "right shape, wrong values", detail, float(miss.max()))
