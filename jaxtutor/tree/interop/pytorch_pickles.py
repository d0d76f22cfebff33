"""Reads the pickle in which PyTorch describes saved tensors, without running code from it.

A pickle runs code by naming functions to call. Here nothing that it names is imported: the few
names that describe tensors get stand-ins, and any other name is refused.
"""

import collections
import io
import pickle
import pickletools
from typing import Any, NamedTuple

# The dtypes have the names that safetensors gives them.
_DTYPE_OF_STORAGE = {
    "DoubleStorage": "F64",
    "FloatStorage": "F32",
    "HalfStorage": "F16",
    "BFloat16Storage": "BF16",
}


class RefusedPickleError(Exception):
    """An error for a file that is not damaged, but holds more than tensors by name."""


class _Storage(NamedTuple):
    """A run of values that one tensor or more are parts of. `key` is its entry's name."""

    dtype: str
    key: str


class PickledTensor(NamedTuple):
    """A part of a storage. The offset and the strides count values, and not bytes."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _TensorUnpickler(pickle.Unpickler):
    """An unpickler that can build only plain containers and descriptions of tensors."""

    def find_class(self, module: str, name: str) -> Any:
        # Each function is a new one, because a pickle can also set attributes of what it names.
        if (module, name) == ("collections", "OrderedDict"):
            return lambda: collections.OrderedDict()
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: PickledTensor(*arguments[:4])
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if module == "torch" and name.endswith("Storage"):
            return _DTYPE_OF_STORAGE.get(name, name)
        raise RefusedPickleError(f"its pickle names {module}.{name}, which is never run here")

    def persistent_load(self, reference: Any) -> _Storage:
        _, dtype, key, _device, _size = reference
        return _Storage(str(dtype), str(key))


def read_tensor_pickle(content: bytes) -> dict[str, PickledTensor]:
    """Returns the descriptions of the tensors in a pickle, which must be a dict of tensors."""
    for opcode, argument, _ in pickletools.genops(content):
        # Python makes a table as long as the largest of these indices.
        if opcode.name.endswith("PUT") and int(argument or 0) > len(content):
            raise pickle.UnpicklingError(f"the index {argument} is out of range")
    described = _TensorUnpickler(io.BytesIO(content)).load()
    if not isinstance(described, dict):
        raise RefusedPickleError("it does not hold a dict of tensors")
    for name, tensor in described.items():
        if not (isinstance(name, str) and isinstance(tensor, PickledTensor)):
            raise RefusedPickleError("it holds more than tensors by name")
    return described
