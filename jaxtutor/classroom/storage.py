"""Hashing and writing, for the files of a grading folder."""

import hashlib
import json
import os
from pathlib import Path


def short_hash(*parts: object) -> str:
    """Returns 16 hexadecimal digits that depend on these values, which must be fit for JSON."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def replace_file(path: Path, content: bytes, durable: bool = False) -> None:
    """Writes a file so that a kill leaves the old one or the new one, and never half of one.

    With `durable`, the same holds for a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    with draft.open("wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    try:
        draft.replace(path)
    except PermissionError as error:  # Windows locks a file that Excel shows
        draft.unlink()
        raise PermissionError(
            f"{path} can't be replaced. If a program has it open, close it and run this again."
        ) from error
