"""Trims and repairs the folder in which JAX keeps compiled programs between runs."""

import contextlib
import hashlib
import importlib
import os
import re
import time
import zlib
from collections.abc import Callable
from pathlib import Path

_ENTRY_NAME = re.compile(r".*-[0-9a-f]{64}-cache")
_ZSTD_START = b"\x28\xb5\x2f\xfd"
# A disk's times may be coarse, and a file server's clock may be behind.
_CLOCK_MARGIN_NANOSECONDS = 10 * 10**9

Decompress = Callable[[bytes], bytes]


def default_folder() -> Path:
    """Returns the folder that `jaxtutor lab` and `jaxtutor train` use for the cache."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return user_cache / "jaxtutor" / "jax"


def trim(folder: Path, most_bytes: int) -> None:
    """Deletes the oldest programs, until the rest take no more than `most_bytes`.

    JAX has a limit of its own, but with that it would list the folder at every compilation.
    """
    total = 0
    for path in sorted(folder.glob("*-cache"), key=os.path.getmtime, reverse=True):
        total += path.stat().st_size
        if total > most_bytes:
            path.unlink(missing_ok=True)


def remove_damaged_entries() -> int:
    """Removes the damaged entries of the cache that JAX is set to use, and returns their number.

    JAX writes an entry in place, so a full disk or a crash leaves part of one. It never replaces an
    entry either, so it would warn and compile that program again in every later process.
    """
    setting = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if not setting:
        return 0
    try:
        return _remove_damaged(Path(setting).resolve())
    except OSError:  # the folder is missing, is in the cloud, or is read-only
        return 0


def _remove_damaged(folder: Path) -> int:
    """Removes the damaged entries. It reads only those that have changed since the last check."""
    started = time.time_ns()
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if _ENTRY_NAME.fullmatch(entry.name)]
    zstd = _zstd_decompressor()
    record = _record_for(folder, can_read_zstd=zstd is not None)
    checked_until = 0
    with contextlib.suppress(OSError, ValueError):
        checked_until = int(record.read_text("ascii"))

    removed = 0
    for entry in entries:
        with contextlib.suppress(FileNotFoundError):  # another process may be removing it too
            # A copy may keep an old mtime, and on Windows a write does not move ctime.
            changed = max(entry.stat().st_ctime_ns, entry.stat().st_mtime_ns)
            path = Path(entry.path)
            if changed > checked_until and _is_damaged(path.read_bytes(), zstd):
                path.unlink()
                removed += 1

    with contextlib.suppress(OSError):  # the disk may still be full
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(str(started - _CLOCK_MARGIN_NANOSECONDS), "ascii")
    return removed


def _record_for(folder: Path, can_read_zstd: bool) -> Path:
    """Returns the file that holds the time at which a folder was last checked.

    A Python that can't read zstd skips such entries, so it keeps a record of its own.
    """
    name = hashlib.sha256(os.fsencode(folder) + bytes([can_read_zstd])).hexdigest()[:16]
    return default_folder().parent / "checked" / name


def _zstd_decompressor() -> Decompress | None:
    """Returns zstd's `decompress`, if it is installed. Without it, JAX compresses with zlib."""
    for name in ("compression.zstd", "zstandard"):
        with contextlib.suppress(ImportError):
            return importlib.import_module(name).decompress
    return None


def _is_damaged(content: bytes, zstd: Decompress | None) -> bool:
    decompress = zstd if content.startswith(_ZSTD_START) else zlib.decompress
    if decompress is None:
        return False
    try:
        decompress(content)
    except Exception:  # each library has an error class of its own
        return True
    return False
