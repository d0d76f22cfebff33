"""Writes files so that a crash leaves the old file or the new one, and never half of one."""

import contextlib
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_DRAFT_NAME = re.compile(r"\.[0-9a-f]{32}\.partial")
_PAUSES_IN_SECONDS = (0.01, 0.03, 0.1, 0.3)


@contextlib.contextmanager
def atomic_write(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yields a temporary file to write to, which replaces `path` when the block ends.

    If the block raises an error, `path` stays as it was.

    Args:
        path: The file to make or to replace. Missing folders are made.
        durable: Whether to wait for the disk, so that the file also survives a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        draft.touch(exist_ok=False)
        permissions = path.stat().st_mode if path.exists() else draft.stat().st_mode
        yield draft
        if durable:
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
        draft.chmod(permissions)  # the writer may have made a file that only its owner can read
        _replace(path, draft)
    finally:
        draft.unlink(missing_ok=True)


def write_bytes_atomically(path: Path, content: bytes, *, durable: bool = False) -> None:
    """Writes the whole content of a file through `atomic_write`."""
    with atomic_write(path, durable=durable) as draft:
        draft.write_bytes(content)


def drafts_in(folder: Path) -> list[Path]:
    """Returns the temporary files of `atomic_write` in a folder. A killed process leaves one."""
    return [path for path in folder.glob(".*.partial") if _DRAFT_NAME.fullmatch(path.name)]


def retry_while_locked(action: Callable[[], T]) -> T:
    """Calls `action`, and calls it again a few times if it raises a PermissionError.

    Windows refuses to replace a file while a program reads it, and to read it while it is replaced.
    """
    for pause in _PAUSES_IN_SECONDS:
        with contextlib.suppress(PermissionError):
            return action()
        time.sleep(pause)
    return action()


def _replace(path: Path, draft: Path) -> None:
    try:
        retry_while_locked(lambda: draft.replace(path))
    except PermissionError as error:  # Windows keeps a file locked for as long as Excel shows it
        raise PermissionError(
            f"{path} can't be replaced. If a program has it open, close it and run this again."
        ) from error
