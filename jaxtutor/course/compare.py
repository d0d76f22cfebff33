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


RUNS, STRUCTURE, SHAPE, DTYPE, FINITE, VALUES, RULES = range(7)


def difference(got: Any, expected: Any, rtol: float, atol: float) -> Fault | None:
    """The most basic way in which two pytrees of arrays differ, if they do."""
    if got is None and expected is not None:
        return Fault(STRUCTURE, "returns nothing", "you get None. Is a `return` missing?")
    (leaves, structure), (wanted, outline) = jax.tree.flatten(got), jax.tree.flatten(expected)
    are_numbers = all(is_array(leaf) or isinstance(leaf, int | float) for leaf in leaves)
    if str(structure) != str(outline) or not are_numbers:
        detail = f"you return a {shape_text(got)}, and {shape_text(expected)} is expected."
        return Fault(STRUCTURE, "wrong kind of result", detail)
    faults = (_of_arrays(*pair, rtol, atol) for pair in zip(leaves, wanted, strict=True))
    return min(filter(None, faults), default=None)


def _of_arrays(got: Any, expected: Any, rtol: float, atol: float) -> Fault | None:
    yours, right = np.asarray(got), np.asarray(expected)
    both = f"you return {shape_text(yours)}, and {shape_text(right)} is expected."
    if yours.shape != right.shape:
        return Fault(SHAPE, "wrong shape", both)
    # NumPy's float64 is let through here. The check under jit has better advice about it.
    is_numpy = not isinstance(got, jax.Array) and yours.dtype.kind == right.dtype.kind
    if yours.dtype != right.dtype and not is_numpy:
        return Fault(DTYPE, "wrong dtype", both)

    yours, right = yours.astype(float), right.astype(float)
    with np.errstate(all="ignore"):
        miss = np.nan_to_num(abs(yours - right) / (atol + rtol * abs(right)), nan=np.inf)
    miss = np.where(np.isclose(yours, right, rtol, atol, equal_nan=True), 0, miss)
    if not miss.any():
        return None
    worst = tuple(map(int, np.unravel_index(miss.argmax(), miss.shape)))
    where = f"at index {list(worst)} " if worst else ""
    detail = f"{where}you have {yours[worst]:.5g}, and {right[worst]:.5g} is expected."
    if not np.isfinite(yours[worst]):
        return Fault(FINITE, "the result holds nan or inf", detail)
    return Fault(VALUES, "right shape, wrong values", detail, float(miss.max()))
