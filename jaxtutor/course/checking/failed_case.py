"""Writes a failed case as short texts: its inputs, the learner's result and the expected result."""

import dataclasses
import re
import reprlib
from collections.abc import Container
from typing import Any

import jax
import numpy as np

from jaxtutor.course.checking.outcomes import Raised, has_numbers
from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.node import Node
from jaxtutor.tree.shapes import shape_text

_MOST_LEAVES = 8

# An array with more values than this is shortened with "...".
_MOST_VALUES_OF_ARRAY = 48
_MOST_VALUES_OF_LEAF = 6
_MOST_LINES_OF_ARRAY = 12

_REPR_OF_FUNCTION = re.compile(r"<function (?:\S*\.)?(\S+) at 0x\w+>")  # captures the name


@dataclasses.dataclass(frozen=True)
class FailedCase:
    """A case on which an answer was wrong.

    Attributes:
        arguments: The case's arguments, by name.
        actual: What the answer returned, or a `Raised` if it raised an error.
        expected: What the reference returned.
    """

    arguments: dict[str, Any]
    actual: Any
    expected: Any

    def describe_inputs(self) -> dict[str, str]:
        """Returns the text of each argument, by the label to show above it."""
        return {f"input {name}": _value_as_text(value) for name, value in self.arguments.items()}

    def describe_outputs(self) -> dict[str, str]:
        """Returns the text of each result and of their difference, by its label."""
        if isinstance(self.actual, Raised):
            return {"expected": _value_as_text(self.expected)}
        values = {"yours": self.actual, "expected": self.expected}
        leaves_to_show = None
        if _can_be_subtracted(self.actual, self.expected):
            differences = jax.tree.map(_subtract, self.actual, self.expected)
            values["yours − expected"] = differences
            leaves_to_show = _indices_of_largest_leaves(differences)
        return {label: _value_as_text(value, leaves_to_show) for label, value in values.items()}

    def has_trees_of_arrays(self) -> bool:
        """Returns whether both results are trees of arrays, which the explorer shows well."""
        return _is_tree_of_arrays(self.expected) and _is_tree_of_arrays(self.actual)


def _is_tree_of_arrays(value: object) -> bool:
    """Returns whether a value is a container of readable arrays, not all of which are scalars."""
    if is_array(value):
        return False
    arrays = [leaf for leaf in jax.tree.leaves(value) if is_array(leaf)]
    return all(has_numbers(array) for array in arrays) and any(array.ndim for array in arrays)


def _can_be_subtracted(first: Any, second: Any) -> bool:
    """Returns whether two trees hold only numbers, and have the same structure and shapes."""
    first_leaves, first_structure = jax.tree.flatten(first)
    second_leaves, second_structure = jax.tree.flatten(second)
    if first_structure != second_structure:  # type: ignore[operator]
        return False
    if not all(has_numbers(leaf) for leaf in first_leaves + second_leaves):
        return False
    return [np.shape(leaf) for leaf in first_leaves] == [np.shape(leaf) for leaf in second_leaves]


@np.errstate(all="ignore")
def _subtract(actual: Any, expected: Any) -> np.ndarray:
    is_complex = np.iscomplexobj(actual) or np.iscomplexobj(expected)
    dtype = np.complex64 if is_complex else np.float32
    actual = np.asarray(actual, dtype)
    expected = np.asarray(expected, dtype)
    # Two equal infinities agree, although inf - inf is nan.
    return np.where(actual == expected, np.float32(0), actual - expected)


def _indices_of_largest_leaves(tree: Any) -> list[int]:
    """Returns the indices of the few leaves with the largest numbers. A nan counts as large."""
    sizes = [np.nan_to_num(abs(leaf), nan=np.inf).max(initial=0) for leaf in jax.tree.leaves(tree)]
    largest_first = sorted(range(len(sizes)), key=lambda index: -sizes[index])
    return largest_first[:_MOST_LEAVES]


def _value_as_text(value: Any, leaves_to_show: Container[int] | None = None) -> str:
    """Writes any value. Of a tree, it writes the leaves with these indices, or the first few."""
    if is_array(value):
        return _array_as_text(value, _MOST_VALUES_OF_ARRAY, _MOST_LINES_OF_ARRAY)

    # A None is shown, with two exceptions. A layer's unused fields would crowd out its arrays, and
    # the given indices don't count a None.
    shows_none = not isinstance(value, Node) and leaves_to_show is None
    leaves = jax.tree.leaves_with_path(value, is_leaf=lambda node: shows_none and node is None)
    if not any(is_array(leaf) for _, leaf in leaves):
        return _short_repr(value)

    lines = [_short_repr(value)] if isinstance(value, Node) else []
    for index, (path, leaf) in enumerate(leaves):
        if index in (leaves_to_show or range(_MOST_LEAVES)):
            lines.append(f"{jax.tree_util.keystr(path)}  {_leaf_on_one_line(leaf)}")
    if len(leaves) > _MOST_LEAVES:
        lines.append(f"… and {len(leaves) - _MOST_LEAVES} more")
    return "\n".join(lines)


def _leaf_on_one_line(leaf: Any) -> str:
    if not is_array(leaf):
        return _short_repr(leaf)
    text = _array_as_text(leaf, _MOST_VALUES_OF_LEAF, most_lines=1)
    return " ".join(text.split())


def _short_repr(value: object) -> str:
    writer = reprlib.Repr()
    writer.maxstring = writer.maxother = 160
    writer.maxlist = writer.maxtuple = writer.maxdict = 24
    return _REPR_OF_FUNCTION.sub(r"function \1", writer.repr(value))


def _array_as_text(array: Any, most_values: int, most_lines: int) -> str:
    """Writes an array's dtype and shape on one line, and its numbers under that."""
    if not has_numbers(array):
        return shape_text(array)
    numbers = np.array2string(
        np.asarray(array),
        max_line_width=100,
        precision=4,
        suppress_small=True,
        threshold=most_values,
        edgeitems=2,
    )
    lines = numbers.splitlines()
    if len(lines) > most_lines:
        lines = [*lines[:most_lines], "…"]
    return "\n".join([shape_text(array), *lines])
