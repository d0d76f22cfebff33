"""Writes a safetensors file one tensor at a time.

The safetensors library needs every tensor in one contiguous piece before it starts. For a model
whose weights must be transposed, that would be a second copy of them.
"""

import json
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

DTYPE_CODES = {"float64": "F64", "float32": "F32", "float16": "F16", "bfloat16": "BF16"}
"""The format's name for each dtype that a weight may have."""

_HEADER_ALIGNMENT = 8


class TensorView(NamedTuple):
    """A tensor to write, whose values have not been copied into their new order yet.

    Attributes:
        values: An array that has the values in the right order. It need not be contiguous.
        shape: The shape to store. It may merge several axes of `values`.
    """

    values: np.ndarray
    shape: tuple[int, ...]

    @classmethod
    def of(cls, array: np.ndarray) -> "TensorView":
        """Returns the view that stores an array in its own shape."""
        return cls(array, array.shape)

    def array(self) -> np.ndarray:
        """Returns the tensor as one contiguous array."""
        return np.ascontiguousarray(self.values).reshape(self.shape)


def write_tensors(
    path: Path, tensors: Mapping[str, TensorView], metadata: Mapping[str, str] | None = None
) -> None:
    """Writes tensors under their names, with some text in the file's header."""
    # Wide dtypes go first, so that every tensor starts at a multiple of its item size.
    names = sorted(tensors, key=lambda name: (-tensors[name].values.itemsize, name))

    header: dict[str, object] = {"__metadata__": {"format": "pt", **(metadata or {})}}
    start = 0
    for name in names:
        values, shape = tensors[name]
        end = start + values.nbytes
        code = DTYPE_CODES[values.dtype.name]
        header[name] = {"dtype": code, "shape": shape, "data_offsets": [start, end]}
        start = end
    header_bytes = json.dumps(header, separators=(",", ":")).encode()
    header_bytes += b" " * (-len(header_bytes) % _HEADER_ALIGNMENT)

    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header_bytes)))
        file.write(header_bytes)
        for name in names:
            file.write(tensors[name].array().reshape(-1).view(np.uint8).data)
