"""Counts the parameters and bytes of an outline's rows, and finds the objects that rows share."""

import functools
import math
from collections.abc import Hashable
from typing import Any

from jaxtutor.explorer.outline.row import Row
from jaxtutor.tree.arrays import is_inexact
from jaxtutor.tree.freezing import arrays_frozen_by
from jaxtutor.tree.interop import pytorch
from jaxtutor.tree.interop.variables import (
    holds_statistics,
    mutable_module_classes,
    variable_classes,
)
from jaxtutor.tree.node import Node
from jaxtutor.tree.parameters import is_parameter
from jaxtutor.tree.quantized import holds_quantized_integers
from jaxtutor.tree.walk import Address, Place


class ArrayCounter:
    """Keeps the totals while an outline is built. It must see a parent before its children.

    Attributes:
        bytes: The size of all arrays so far. One that is at several places counts once.
    """

    def __init__(self) -> None:
        self.bytes = 0
        self._first_row: dict[Hashable, Row] = {}  # by the identity of the row's object
        self._all_rows: dict[Hashable, list[Row]] = {}  # only for objects that have several
        self._frozen_addresses: set[Address] = set()
        self._has_seen_buffers = False
        self._variable_classes = variable_classes()
        self._classes_with_state = (*self._variable_classes, *mutable_module_classes())

    def note_frozen(self, frozen: Place) -> None:
        """Remembers which arrays a Frozen wrapper covers."""
        self._frozen_addresses.update(place.address for place in arrays_frozen_by(frozen))

    def note_buffers(self, place: Place) -> None:
        """Remembers if a node has buffers, which are arrays that are not trained."""
        if self._has_seen_buffers:
            return
        node = place.node
        holder = place.parent.node if place.parent else None
        self._has_seen_buffers = (
            (isinstance(node, Node) and bool(list(node.buffers())))
            or holds_statistics(holder, place.key, node)
            or isinstance(node, self._classes_with_state)
        )

    def note_parent(self, row: Row) -> None:
        """Remembers a row that has children, in case another row holds the same object."""
        self._is_first_use(row, _identity(row))

    def count_array(self, row: Row, array: Any) -> None:
        """Fills in the row of a JAX or NumPy array."""
        row.signature, size, nbytes, row.is_weight = _measure(array.shape, array.dtype)
        outermost = row.chain[0].node
        if self._has_seen_buffers or outermost is not array:  # otherwise the dtype is enough
            row.is_weight = is_parameter(row.place)
        if self._is_first_use(row, id(outermost)):
            self.bytes += nbytes
        elif isinstance(outermost, self._variable_classes):
            return  # JAX trains each use of one array separately, but a variable is truly tied
        if row.is_weight:
            row.params = size
            if self._frozen_addresses and row.place.address in self._frozen_addresses:
                row.frozen_params = size
        elif self._has_seen_buffers and holds_quantized_integers(row.place):
            row.is_weight = True
            row.params = row.frozen_params = size

    def count_tensor(self, row: Row, tensor: Any) -> None:
        """Fills in the row of a PyTorch tensor."""
        tensor_type = pytorch.TensorType.of(tensor)
        row.signature = hash(tensor_type)
        row.is_weight = pytorch.is_weight_tensor(tensor, row.parent.node if row.parent else None)
        if not self._is_first_use(row, _identity(row)):
            return
        self.bytes += row.nbytes
        if row.is_weight:
            row.params = math.prod(tensor_type.shape)
        if pytorch.is_frozen_tensor(tensor):
            row.frozen_params = row.params

    def shared_rows(self) -> list[Row]:
        """Returns every row whose object is in another row too."""
        return [row for rows in self._all_rows.values() for row in rows]

    def rows_with_same_object(self, row: Row) -> list[Row]:
        """Returns the other rows that hold this row's object."""
        return [other for other in self._all_rows.get(_identity(row), []) if other is not row]

    def _is_first_use(self, row: Row, identity: Hashable) -> bool:
        """Records that a row holds an object, and returns whether it is the first to do so."""
        first = self._first_row.setdefault(identity, row)
        if first is not row:
            self._all_rows.setdefault(identity, [first]).append(row)
        return first is row


@functools.lru_cache(4096)
def _measure(shape: tuple[int, ...], dtype: Any) -> tuple[int, int, int, bool]:
    """Returns an array's signature, its size, its bytes, and whether its dtype can be trained."""
    size = math.prod(shape)
    return hash((shape, dtype)), size, size * dtype.itemsize, is_inexact(dtype)


def _identity(row: Row) -> Hashable:
    node = row.chain[0].node
    return pytorch.tensor_identity(node) if row.is_array and pytorch.is_tensor(node) else id(node)
