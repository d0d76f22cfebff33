"""Finds the tensors in a `pytorch_model.bin`, without PyTorch and without running code from it.

Some of Pythia's training checkpoints exist only in this format. Such a file is a zip archive. It
has an entry with the bytes of each *storage*, and a pickle that says which part of which storage
each tensor is.
"""

import struct
import zipfile
from pathlib import Path

from jaxtutor.io.stored_tensors import FLOAT_DTYPES, StoredTensor
from jaxtutor.tree.interop.pytorch_pickles import (
    PickledTensor,
    RefusedPickleError,
    read_tensor_pickle,
)

_LARGEST_PICKLE_BYTES = 2**25  # a tensor takes about 200 bytes of it
# The header of a zip entry ends with the lengths of the two fields that come before its content.
_ENTRY_HEADER = struct.Struct("<26xHH")


def list_pytorch_tensors(path: Path) -> list[StoredTensor]:
    """Returns the tensors of a file from `torch.save`, without reading their values."""
    try:
        with zipfile.ZipFile(path) as archive:
            # All the entries are in one folder, which may have any name.
            entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
            described = _read_descriptions(archive, entries)
        return [_located(path, name, tensor, entries) for name, tensor in described.items()]
    except RefusedPickleError as error:
        raise ValueError(f"Can't use {path}: {error}. Save it again as safetensors.") from None
    except OSError:
        raise
    except Exception as error:  # unpickling a damaged file can raise almost any type
        raise ValueError(
            f"{path} is damaged or cut short, or is in the format of PyTorch before 1.6. Download "
            f"it again, or save it as safetensors. ({error!r})"
        ) from error


def _read_descriptions(
    archive: zipfile.ZipFile, entries: dict[str, zipfile.ZipInfo]
) -> dict[str, PickledTensor]:
    """Reads the archive's pickle, which must be a dict of tensors."""
    if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries.values()):
        raise RefusedPickleError("it is compressed, which PyTorch's own files are not")
    if "byteorder" in entries and archive.read(entries["byteorder"]) != b"little":
        raise RefusedPickleError("its numbers are big-endian")
    if entries["data.pkl"].file_size > _LARGEST_PICKLE_BYTES:
        raise RefusedPickleError(f"its pickle is over {_LARGEST_PICKLE_BYTES // 2**20} MB")

    return read_tensor_pickle(archive.read(entries["data.pkl"]))


def _located(
    path: Path, name: str, tensor: PickledTensor, entries: dict[str, zipfile.ZipInfo]
) -> StoredTensor:
    """Returns where a tensor is in the file, after checking that it lies inside its storage."""
    storage, offset, shape, strides = tensor
    if not all(type(number) is int and number >= 0 for number in (offset, *shape, *strides)):
        raise ValueError(f"the layout of {name} is not made of counts")
    entry = entries[f"data/{storage.key}"]
    with path.open("rb") as file:
        file.seek(entry.header_offset)
        field_lengths = _ENTRY_HEADER.unpack(file.read(_ENTRY_HEADER.size))
    storage_start = entry.header_offset + _ENTRY_HEADER.size + sum(field_lengths)

    # A tensor of any other dtype, such as a stored mask, is listed but never read.
    item_size = FLOAT_DTYPES[storage.dtype].itemsize if storage.dtype in FLOAT_DTYPES else 1
    start = storage_start + offset * item_size
    stored = StoredTensor(path, name, tuple(shape), storage.dtype, start, tuple(strides))
    if (offset + stored.span) * item_size > entry.file_size:
        raise ValueError(f"{name} reaches past the end of its storage")
    return stored
