"""Finds where each tensor lies in a file of weights, and reads it a few rows at a time."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import safetensors

_VALUES_PER_READ = 2**20
_HEADER_LENGTH_BYTES = 8

FLOAT_DTYPES: dict[str, np.dtype] = {
    "F64": np.dtype("float64"),
    "F32": np.dtype("float32"),
    "F16": np.dtype("float16"),
    "BF16": np.dtype(jnp.bfloat16),
}
"""The dtypes that can be read, by the names that safetensors gives them."""


class StoredTensor(NamedTuple):
    """A tensor in a file. Its values are read only when they are asked for.

    Attributes:
        file: The file that holds it.
        name: Its name in that file.
        shape: Its shape.
        dtype: The name of its dtype, as in "F32".
        start: The position of its first value in the file, in bytes.
        strides: For each axis, the number of values that one step along it passes.
    """

    file: Path
    name: str
    shape: tuple[int, ...]
    dtype: str
    start: int
    strides: tuple[int, ...]

    @property
    def span(self) -> int:
        """The number of values in the file from the tensor's first to its last."""
        if 0 in self.shape:
            return 0
        steps = zip(self.shape, self.strides, strict=True)
        return 1 + sum((size - 1) * stride for size, stride in steps)

    def rows(self, start: int, stop: int) -> "StoredTensor":
        """Returns the part that `tensor[start:stop]` would be."""
        row_count = min(stop, self.shape[0]) - start
        skipped_bytes = start * self.strides[0] * self._numpy_dtype().itemsize
        return self._replace(shape=(row_count, *self.shape[1:]), start=self.start + skipped_bytes)

    def row(self, index: int) -> "StoredTensor":
        """Returns the part that `tensor[index]` would be."""
        one_row = self.rows(index, index + 1)
        return one_row._replace(shape=self.shape[1:], strides=self.strides[1:])

    def read_into(self, array: np.ndarray) -> None:
        """Copies the values into an array of the same shape, and converts them to its dtype."""
        for rows in self._slices():
            array[rows] = self.rows(rows.start, rows.stop)._mapped()

    def has_values_of(self, other: "StoredTensor") -> bool:
        """Returns whether another tensor has the same shape and the same values."""
        if self.shape != other.shape:
            return False
        for rows in self._slices():
            own_values = self.rows(rows.start, rows.stop)._mapped()
            if not np.array_equal(own_values, other.rows(rows.start, rows.stop)._mapped()):
                return False
        return True

    def _slices(self) -> Iterator[slice]:
        """Yields slices of the first axis, each of which is small enough to read at once."""
        row_size = max(1, math.prod(self.shape[1:]))
        row_count = max(1, _VALUES_PER_READ // row_size)
        for start in range(0, self.shape[0], row_count):
            yield slice(start, start + row_count)

    def _mapped(self) -> np.ndarray:
        """Returns a view of the file. What is read from it stays in memory until it is dropped."""
        dtype = self._numpy_dtype()
        buffer = np.memmap(self.file, np.uint8, "r", self.start, (self.span * dtype.itemsize,))
        byte_strides = [stride * dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, dtype, buffer, strides=byte_strides)

    def _numpy_dtype(self) -> np.dtype:
        if self.dtype not in FLOAT_DTYPES:
            raise ValueError(f"{self.name} is {self.dtype}. Quantised weights are not implemented.")
        return FLOAT_DTYPES[self.dtype]


def list_safetensors(path: Path) -> list[StoredTensor]:
    """Returns the tensors of a safetensors file, without reading their values."""
    try:
        with safetensors.safe_open(path, framework="numpy"):
            pass  # opening it checks the header against the rest of the file
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged or cut short. Download it again. ({error})") from error

    # The library keeps what it has read in memory until the file is closed, and reads the whole
    # header at each opening. That is too slow for the thousands of tensors of many experts.
    with path.open("rb") as file:
        header_length = int.from_bytes(file.read(_HEADER_LENGTH_BYTES), "little")
        header = json.loads(file.read(header_length))
    header.pop("__metadata__", None)

    tensors = []
    for name, entry in header.items():
        shape = tuple(entry["shape"])
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        start = _HEADER_LENGTH_BYTES + header_length + entry["data_offsets"][0]
        tensors.append(StoredTensor(path, name, shape, entry["dtype"], start, strides))
    return tensors
