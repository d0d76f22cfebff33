"""Says how a learner's result differs from the expected one."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jaxtutor.tree.shapes import shape_text
from jaxtutor.tree.walk import is_array


@dataclasses.dataclass(frozen=True, order=True)
class Fault:
    """Faults sort by stage, so that the most basic one is reported."""

    stage: int
    headline: str = dataclasses.field(compare=False)
    detail: str = dataclasses.field(compare=False)
    miss: float = dataclasses.field(default=math.inf, compare=False)  # in tolerances
    case: int | None = dataclasses.field(default=None, compare=False)  # its index, if it has one


RUNS, STRUCTURE, SHAPE, DTYPE, FINITE, VALUES, RULES = range(7)


def difference(got: Any, expected: Any, rtol: float, atol: float) -> Fault | None:
    """The most basic way in which two pytrees of arrays, numbers and strings differ, if they do."""
    if got is None and expected is not None:
        return Fault(STRUCTURE, "returns nothing", "you get None. Is a `return` missing?")
    if type(got) in (list, tuple) and type(expected) in (list, tuple):
        got = type(expected)(got)
    leaves, structure = jax.tree.flatten(got)
    wanted, outline = jax.tree.flatten_with_path(expected)
    if str(structure) != str(outline):
        return _of_structures(got, expected)
    faults = []
    for leaf, (path, right) in zip(leaves, wanted, strict=True):
        if fault := _of_leaves(leaf, right, rtol, atol):
            where = f"in `{jax.tree_util.keystr(path)}` " if path else ""
            faults.append(dataclasses.replace(fault, detail=where + fault.detail))
    return min(faults, default=None)


def _of_structures(got: Any, expected: Any) -> Fault:
    if shape_text(got) != shape_text(expected):
        return _wrong_kind(shape_text(got), shape_text(expected))
    yours, right = (
        [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(tree)]
        for tree in (got, expected)
    )
    missing, extra = (
        [it for it in right if it not in yours],
        [it for it in yours if it not in right],
    )
    parts = [f"has no leaf at `{it}`" for it in missing[:1]]
    parts += [f"has a leaf at `{it}` that is not expected" for it in extra[:1]]
    if not parts:
        parts = ["has the right leaves, but in another order or another kind of container"]
    return Fault(STRUCTURE, "wrong tree structure", f"your result {', and '.join(parts)}.")


def _wrong_kind(yours: str, right: str) -> Fault:
    return Fault(STRUCTURE, "wrong kind of result", f"you return {yours}, and {right} is expected.")


def _is_key(leaf: Any) -> bool:
    return is_array(leaf) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def has_numbers(leaf: Any) -> bool:
    """Unlike a key, a tracer, or a shape without values."""
    if isinstance(leaf, jax.Array):
        return not (_is_key(leaf) or isinstance(leaf, jax.core.Tracer) or leaf.is_deleted())
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind in "biufc" or jax.dtypes.issubdtype(leaf.dtype, np.number)
    return isinstance(leaf, int | float)


def _of_leaves(got: Any, expected: Any, rtol: float, atol: float) -> Fault | None:
    if isinstance(got, str) and isinstance(expected, str):
        detail = f"you have {got!r:.200}, and {expected!r:.200} is expected."
        return None if got == expected else Fault(VALUES, "wrong values", detail)
    if _is_key(got) and _is_key(expected):
        return _of_arrays(jax.random.key_data(got), jax.random.key_data(expected), 0, 0.01)
    if isinstance(got, jax.core.Tracer):
        return _wrong_kind("a tracer that has leaked out of a transformation", shape_text(expected))
    if not (has_numbers(got) and has_numbers(expected)):
        return _wrong_kind(shape_text(got), shape_text(expected))
    return _of_arrays(got, expected, rtol, atol)


def _of_arrays(got: Any, expected: Any, rtol: float, atol: float) -> Fault | None:
    yours, right = np.asarray(got), np.asarray(expected)
    both = f"you return {shape_text(yours)}, and {shape_text(right)} is expected."
    if yours.shape != right.shape:
        return Fault(SHAPE, "wrong shape", both)
    # NumPy's float64 is let through here. The check under jit has better advice about it.
    are_jax = isinstance(got, jax.Array) and isinstance(expected, jax.Array)
    if yours.dtype != right.dtype and (are_jax or yours.dtype.kind != right.dtype.kind):
        return Fault(DTYPE, "wrong dtype", both)

    show: Any = {"b": bool, "i": int, "u": int}.get(right.dtype.kind, "{:.5g}".format)
    if right.dtype.kind in "iu":  # a count of 100,001 is not one of 100,000
        rtol = 0
    yours, right = yours.astype(float), right.astype(float)
    with np.errstate(all="ignore"):
        miss = np.nan_to_num(abs(yours - right) / (atol + rtol * abs(right)), nan=np.inf)
    miss = np.where(np.isclose(yours, right, rtol, atol, equal_nan=True), 0, miss)
    if not miss.any():
        return None
    worst = tuple(map(int, np.unravel_index(miss.argmax(), miss.shape)))
    where = f"at index {list(worst)} " if worst else ""
    detail = f"{where}you have {show(yours[worst])}, and {show(right[worst])} is expected."
    if not np.isfinite(yours[worst]):
        return Fault(FINITE, "the result holds nan or inf", detail)
    return Fault(VALUES, "right shape, wrong values", detail, float(miss.max()))
