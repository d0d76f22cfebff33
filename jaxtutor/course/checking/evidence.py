"""What a failed case was given, what it returned and what it should have, as short texts."""

import dataclasses
import re
import reprlib
from collections.abc import Container
from typing import Any

import jax
import numpy as np

from jaxtutor.course.checking.outcomes import Failure, has_numbers
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.node import Node
from jaxtutor.tree.shapes import shape_text

_MOST_LEAVES = 8
_MOST_VALUES = 48  # of an array that is written out in full


@dataclasses.dataclass(frozen=True)
class Evidence:
    arguments: dict[str, Any]
    yours: Any  # or a Failure
    expected: Any

    def inputs(self) -> dict[str, str]:
        return {f"input {name}": _text(value) for name, value in self.arguments.items()}

    def outputs(self) -> dict[str, str]:
        if isinstance(self.yours, Failure):
            return {"expected": _text(self.expected)}
        values = {"yours": self.yours, "expected": self.expected}
        if not _are_alike(self.yours, self.expected):
            return {name: _text(value) for name, value in values.items()}
        gap = values["yours − expected"] = jax.tree.map(_subtract, self.yours, self.expected)
        sizes = [np.nan_to_num(abs(it), nan=np.inf).max(initial=0) for it in jax.tree.leaves(gap)]
        worst = sorted(sorted(range(len(sizes)), key=lambda at: -sizes[at])[:_MOST_LEAVES])
        return {name: _text(value, worst) for name, value in values.items()}

    def trees(self) -> tuple[Any, Any] | None:
        """The expected result and yours, if both are trees of arrays, which the explorer suits."""
        pair = self.expected, self.yours
        return pair if all(map(_is_tree, pair)) else None


def _is_tree(value: Any) -> bool:
    arrays = [*filter(is_array, jax.tree.leaves(value))]
    if is_array(value) or not all(map(has_numbers, arrays)):
        return False
    return any(it.ndim for it in arrays)


def _are_alike(one: Any, other: Any) -> bool:
    (leaves, structure), (others, outline) = jax.tree.flatten(one), jax.tree.flatten(other)
    if structure != outline or not all(map(has_numbers, leaves + others)):  # type: ignore[operator]
        return False
    return [*map(np.shape, leaves)] == [*map(np.shape, others)]


@np.errstate(all="ignore")
def _subtract(yours: Any, expected: Any) -> np.ndarray:
    dtype = np.complex64 if np.iscomplexobj(yours) or np.iscomplexobj(expected) else np.float32
    yours, expected = np.asarray(yours, dtype), np.asarray(expected, dtype)
    return np.where(yours == expected, np.float32(0), yours - expected)  # inf - inf is no error


def _text(value: Any, chosen: Container[int] | None = None) -> str:
    """Of a tree, it shows the leaves at the `chosen` indices, or else the first few."""
    if is_array(value):
        return _array(value, _MOST_VALUES)
    # A layer's unused fields are None, and would crowd out its arrays.
    is_shown = None if isinstance(value, Node) or chosen is not None else lambda it: it is None
    leaves = jax.tree.leaves_with_path(value, is_leaf=is_shown)
    if not any(is_array(leaf) for _, leaf in leaves):
        return _short(value)
    lines = [_short(value)] if isinstance(value, Node) else []
    lines += [
        f"{jax.tree_util.keystr(path)}  "
        + (" ".join(_array(leaf, 6).split()) if is_array(leaf) else _short(leaf))
        for index, (path, leaf) in enumerate(leaves)
        if index in (chosen or range(_MOST_LEAVES))
    ]
    more = len(leaves) - _MOST_LEAVES
    return "\n".join(lines + [f"… and {more} more"] * (more > 0))


def _short(value: Any) -> str:
    writer = reprlib.Repr()
    writer.maxstring = writer.maxother = 160
    writer.maxlist = writer.maxtuple = writer.maxdict = 24
    return re.sub(r"<function (?:\S*\.)?(\S+) at 0x\w+>", r"function \1", writer.repr(value))


def _array(array: Any, most: int) -> str:
    if not has_numbers(array):
        return shape_text(array)
    numbers = np.array2string(
        np.asarray(array), 100, precision=4, suppress_small=True, threshold=most, edgeitems=2
    )
    lines = numbers.splitlines()
    limit = 1 if most < _MOST_VALUES else 12
    return "\n".join([shape_text(array), *lines[:limit], *["…"] * (len(lines) > limit)])
