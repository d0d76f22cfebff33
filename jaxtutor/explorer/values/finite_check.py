"""Looks for NaN and inf in every array of a tree, on the array's own device."""

import math
import time
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.explorer.outline.outline import Outline
from jaxtutor.explorer.outline.row import Row
from jaxtutor.explorer.protocol import RowFlag
from jaxtutor.explorer.values.chunks import chunks_of, why_unreadable
from jaxtutor.tree.arrays import is_inexact
from jaxtutor.tree.interop.pytorch import is_tensor
from jaxtutor.tree.sharding import no_mesh

_NAN_BIT = 1
_INF_BIT = 2


class _CheckedArray(NamedTuple):
    array: Any  # kept alive, so that no other array can be given its id
    flags: list[RowFlag]


class FiniteCheck:
    """Flags the rows that hold NaN or inf. It works in short turns, so that cells can run between.

    Args:
        outline: The rows to check.
        previous: The check of the tree before the latest edit. The two share most of their arrays.
    """

    def __init__(self, outline: Outline, previous: "FiniteCheck | None" = None) -> None:
        for row in outline.float_rows:
            if not math.isfinite(row.node):
                row.flag_up_to_root(RowFlag.NAN if math.isnan(row.node) else RowFlag.INF)

        self._checked: dict[int, _CheckedArray] = {}  # by the id of the array
        self._waiting = outline.array_rows[::-1]  # the next one is last
        if previous and previous._checked:
            self._reuse(previous._checked)

    @property
    def is_done(self) -> bool:
        """Whether every array has been checked."""
        return not self._waiting

    def run(self, seconds: float = math.inf) -> bool:
        """Checks more arrays for about this long, and returns whether it flagged any."""
        deadline = time.monotonic() + seconds
        has_flagged = False
        while self._waiting and time.monotonic() < deadline:
            row = self._waiting[-1]
            array = row.node
            if id(array) not in self._checked:
                self._checked[id(array)] = _CheckedArray(array, non_finite_flags(array))
            for flag in self._checked[id(array)].flags:
                row.flag_up_to_root(flag)
                has_flagged = True
            self._waiting.pop()  # only now, so that an interrupt skips no array
        return has_flagged

    def _reuse(self, earlier_results: dict[int, _CheckedArray]) -> None:
        """Takes over the results for JAX arrays. Any other array may have been changed in place."""
        still_waiting: list[Row] = []
        for row in self._waiting:
            result = earlier_results.get(id(row.node))
            if result and isinstance(row.node, jax.Array):
                self._checked[id(row.node)] = result
                for flag in result.flags:
                    row.flag_up_to_root(flag)
            else:
                still_waiting.append(row)
        self._waiting = still_waiting


def _problem_bits(chunk: Any, xp: ModuleType = jnp) -> Any:
    """Returns both answers in one integer, so that only one value has to leave the device."""
    has_nan = xp.isnan(chunk).any().astype("int32")
    has_inf = xp.isinf(chunk).any().astype("int32")
    return has_nan * _NAN_BIT + has_inf * _INF_BIT


_problem_bits_on_device = jax.jit(_problem_bits)


@no_mesh()
def non_finite_flags(array: Any) -> list[RowFlag]:
    """Returns the flags that say whether an array holds NaN or inf."""
    if not (is_tensor(array) or is_inexact(array.dtype)) or why_unreadable(array):
        return []
    bits = 0
    try:
        for chunk in chunks_of(array):
            if isinstance(chunk, jax.Array):
                bits |= int(_problem_bits_on_device(chunk))
            else:
                bits |= int(_problem_bits(chunk, np))
    except Exception:  # for example, its device is full. It must not look like a clean array.
        return [RowFlag.UNCHECKED]
    flags = []
    if bits & _NAN_BIT:
        flags.append(RowFlag.NAN)
    if bits & _INF_BIT:
        flags.append(RowFlag.INF)
    return flags
