"""Stores a text's token ids: in memory if the text is short, and in a temporary file if it is long.

Either way the ids are one NumPy array. Read a long one through `copy_ids` or `read_in_blocks`, so
that the parts which were read do not stay in memory.
"""

import errno
import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np

BLOCK_SIZE = 2**20
"""The number of ids that are processed at once."""

_MAX_BYTES_IN_MEMORY = 2**24
_NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def smallest_id_dtype(vocab_size: int) -> np.dtype:
    """Returns the smallest integer type that holds every id of a vocabulary."""
    return np.min_scalar_type(max(vocab_size - 1, 0))


def store_ids(parts: Iterable[np.ndarray | list[int]], dtype: np.dtype) -> np.ndarray:
    """Joins the parts of a text's ids into one array.

    Args:
        parts: The ids, a part at a time.
        dtype: The type in which the ids are written to a file.

    Returns:
        For a short text, an array of int32. For a long one, a read-only array of `dtype` that is
        mapped from a temporary file. That file has no name, and is deleted along with the array.
    """
    folder = _temporary_folder()
    try:
        with tempfile.SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY, dir=folder) as file:
            for part in parts:
                file.write(np.asarray(part, dtype).tobytes())
            is_on_disk = file.tell() > _MAX_BYTES_IN_MEMORY
            file.seek(0)
            if is_on_disk:
                return np.asarray(np.memmap(file, dtype, "r"))
            return np.frombuffer(file.read(), dtype).astype(np.int32)
    except OSError as error:
        if error.errno not in _NO_SPACE_ERRORS:
            raise
        raise OSError(
            f"There is no room in {folder or tempfile.gettempdir()} for the text's token ids "
            f"({error.strerror}). Free some, or set TMPDIR to a folder on a larger disk."
        ) from error


def _temporary_folder() -> str | None:
    """Returns the folder for a file of ids, or None to let Python choose."""
    # Many systems keep /tmp in memory, and /var/tmp on disk.
    for folder in (os.environ.get("TMPDIR", ""), "/var/tmp"):
        if os.access(folder, os.W_OK):
            return folder
    return None


def copy_ids(ids: np.ndarray) -> np.ndarray:
    """Returns a copy of some ids. If they are mapped from a file, it frees the pages that it read.

    The system would otherwise keep in memory every part of the file that was ever read.
    """
    copy = np.array(ids)
    buffer = ids.base
    while isinstance(buffer, np.ndarray):
        buffer = buffer.base
    # Windows has no `madvise`.
    if isinstance(buffer, mmap.mmap) and not ids.flags.writeable and hasattr(buffer, "madvise"):
        buffer.madvise(mmap.MADV_DONTNEED)
    return copy


def read_in_blocks(ids: np.ndarray) -> Iterator[np.ndarray]:
    """Yields copies of the ids, `BLOCK_SIZE` at a time."""
    for start in range(0, len(ids), BLOCK_SIZE):
        yield copy_ids(ids[start : start + BLOCK_SIZE])
