"""Looks for NaN and inf in every array, on its device, a little at a time."""

import math
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.explorer.outline import Outline
from jaxtutor.explorer.pieces import pieces, why_unreadable
from jaxtutor.tree.arrays import is_inexact
from jaxtutor.tree.interop.pytorch import is_tensor
from jaxtutor.tree.sharding import no_mesh


def _grade(piece: Any, xp: Any) -> Any:
    return xp.isnan(piece).any() + 2 * xp.isinf(piece).any().astype("int32")


_grade_on_device = jax.jit(lambda piece: _grade(piece, jnp))


@no_mesh()
def _faults(array: Any) -> list[str]:
    if not (is_tensor(array) or is_inexact(array.dtype)) or why_unreadable(array):
        return []
    grade = 0
    try:
        for it in pieces(array):
            grade |= int(_grade_on_device(it) if isinstance(it, jax.Array) else _grade(it, np))
    except Exception:  # as when its device is full. That must not pass for a clean array.
        return ["unchecked"]
    return ["nan"] * (grade & 1) + ["inf"] * (grade >> 1)


class Health:
    """Flags an outline's rows. The work is in slices, so that the kernel stays free for cells."""

    def __init__(self, outline: Outline, earlier: "Health | None" = None) -> None:
        for row in outline.numbers:
            if not math.isfinite(row.node):
                row.report("nan" if math.isnan(row.node) else "inf")
        # An edit shares most of its arrays with the tree before it, and a JAX array can't change.
        known = earlier._known if earlier else {}
        self._known: dict[int, tuple[Any, list[str]]] = {}
        self._left = [] if known else outline.arrays[::-1]
        for row in reversed(outline.arrays if known else []):
            if (found := known.get(id(row.node))) and isinstance(row.node, jax.Array):
                self._known[id(row.node)] = found
                for fault in found[1]:
                    row.report(fault)
            else:
                self._left.append(row)

    @property
    def is_done(self) -> bool:
        return not self._left

    def check(self, seconds: float = math.inf) -> bool:
        """Goes on for about this long, and says whether it found anything."""
        deadline, found = time.monotonic() + seconds, False
        while self._left and time.monotonic() < deadline:
            row = self._left.pop()
            if id(row.node) not in self._known:
                self._known[id(row.node)] = row.node, _faults(row.node)
            for fault in self._known[id(row.node)][1]:
                row.report(fault)
                found = True
        return found
