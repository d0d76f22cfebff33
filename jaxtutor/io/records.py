"""Defines the records in which a saved file describes a model. See docs/formats.md.

A model is saved as a flat list of records, with one record for each object in it. A record refers
to its children by their indices in the list, and children come first, so the last record is the
model itself. In this form a tree can have any depth, and an object that appears at two paths is
stored once. Arrays are stored apart from the list, as tensors that the records name.
"""

import collections
import enum
import zlib
from collections.abc import Sequence
from typing import Any, Required, TypedDict

import numpy as np

from jaxtutor.tree.by_path import ByPath


class RecordKind(enum.StrEnum):
    """The kind of object that a record describes. Files store these values, so keep them."""

    # Plain values, which the record itself holds.
    VALUE = "value"  # None, a bool, an int or a string
    FLOAT = "float"
    COMPLEX = "complex"
    DTYPE = "dtype"
    INPUT_PATH = "input"
    ELLIPSIS = "ellipsis"
    MARKER = "marker"  # a bare `object()`

    # Values that are stored in a tensor.
    JAX_ARRAY = "array"
    PRNG_KEY = "key"
    NUMPY_ARRAY = "numpy"
    NUMPY_SCALAR = "scalar"
    BYTES = "bytes"

    # Containers, whose items are other records.
    LIST = "list"
    TUPLE = "tuple"
    SET = "set"
    FROZENSET = "frozenset"
    DICT = "dict"
    ORDERED_DICT = "OrderedDict"
    BY_PATH = "ByPath"
    DEFAULTDICT = "defaultdict"
    SLICE = "slice"
    PARTITION_SPEC = "PartitionSpec"

    # Functions.
    FUNCTION = "function"
    PARTIAL = "partial"
    JAX_PARTIAL = "Partial"

    # Records that name a class.
    OBJECT_WITH_FIELDS = "object"  # a dataclass or a named tuple
    OBJECT_WITH_ATTRIBUTES = "instance"  # any other object, such as an NNX module
    FROZEN_MAPPING = "mapping"
    TRACE_STATE = "trace"
    ENUM_MEMBER = "enum"
    CLASS = "class"  # the class itself, and not an object of it


# This form of TypedDict is needed because "class" and "as" are keywords.
Record = TypedDict(
    "Record",
    {
        "kind": Required[RecordKind],
        "items": list[int],  # the indices of the children's records
        "value": Any,  # a plain value, as JSON
        "as": str,  # how a dtype was written: "dtype", "numpy" or "jax"
        "name": str,  # the name of a function, or of an enum's member
        "class": str,
        "fields": list[str],  # the name of each item of an object
        "tensor": str,  # the name of the tensor that holds an array
        "crc32": int,
        "weak": bool,  # whether a JAX array has a weak type
        "impl": str,  # the generator that a PRNG key is for
        "dtype": str,  # this and "shape" are given only for an array that is stored as raw bytes
        "shape": Sequence[int],
        "origin": Any,  # for a tool's result, a `StoredOrigin`. An older release ignores it.
    },
    total=False,
)
"""The description of one object in a saved model. Its kind decides which other keys it has."""

SEQUENCE_CLASSES: dict[RecordKind, type] = {
    RecordKind.LIST: list,
    RecordKind.TUPLE: tuple,
    RecordKind.SET: set,
    RecordKind.FROZENSET: frozenset,
}
"""The containers whose record lists their items in order."""

MAPPING_CLASSES: dict[RecordKind, type] = {
    RecordKind.DICT: dict,
    RecordKind.ORDERED_DICT: collections.OrderedDict,
    RecordKind.BY_PATH: ByPath,
}
"""The containers whose record lists a key, its value, the next key, and so on."""

FORMAT_VERSIONS = (1, 1.1)
"""The versions of the format that can be read, oldest first. Version 1.1 only added kinds."""

_KINDS_IN_VERSION_1 = {
    RecordKind.VALUE,
    RecordKind.FLOAT,
    RecordKind.COMPLEX,
    RecordKind.DTYPE,
    RecordKind.JAX_ARRAY,
    RecordKind.PRNG_KEY,
    RecordKind.NUMPY_ARRAY,
    RecordKind.NUMPY_SCALAR,
    RecordKind.BYTES,
    RecordKind.LIST,
    RecordKind.TUPLE,
    RecordKind.SET,
    RecordKind.FROZENSET,
    RecordKind.DICT,
    RecordKind.ORDERED_DICT,
    RecordKind.FUNCTION,
    RecordKind.PARTIAL,
    RecordKind.OBJECT_WITH_FIELDS,
}


def format_version_for(records: list[Record]) -> float:
    """Returns the oldest version that can hold these records, so that old releases can load it."""
    if all(record["kind"] in _KINDS_IN_VERSION_1 for record in records):
        return 1
    return 1.1


def tensor_checksum(array: np.ndarray) -> int:
    """Returns the CRC-32 of an array's bytes, with which loading detects a damaged file."""
    return zlib.crc32(array.reshape(-1).view(np.uint8).data)
