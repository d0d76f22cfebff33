"""The progress file. Its format is in docs/course.md."""

import contextlib
import json
import os
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock

FILE_NAME = "jaxtutor-progress.json"
VERSION = 1
BLANK = {"passed": False, "attempts": 0, "hints": 0}


class ProgressError(OSError):
    """The progress file can't be used, and was left as it is."""


def find_workspace() -> Path:
    """The nearest folder with a progress file, or else the one JupyterLab was started on."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / FILE_NAME).is_file():
            return folder
    return Path(os.environ.get("JAXTUTOR_WORKSPACE") or here)


def _is_entry(entry: Any) -> bool:
    return isinstance(entry, dict) and all(type(entry.get(k)) is type(v) for k, v in BLANK.items())


def _load(path: Path) -> dict[str, Any]:
    """The file's content. Raises ValueError if it is damaged."""
    if not path.exists():
        return {"version": VERSION, "exercises": {}}
    match json.loads(path.read_bytes()):
        case {"version": int(version)} if version > VERSION:
            raise ProgressError(f"{path} is from a newer jaxtutor (format {version}). Upgrade.")
        case {"version": 1, "exercises": dict(entries)} as content if all(
            map(_is_entry, entries.values())
        ):
            return content
    raise ValueError("it does not have the fields of a progress file")


def read(workspace: Path) -> dict[str, dict[str, Any]]:
    """Each exercise's entry. Reading needs no lock, since the file is only ever replaced whole."""
    try:
        return _load(workspace / FILE_NAME)["exercises"]
    except ValueError:
        with updating(workspace) as entries:
            return entries


@contextlib.contextmanager
def updating(workspace: Path) -> Iterator[dict[str, dict[str, Any]]]:
    """Each exercise's entry, to change in place. Other kernels wait until it is written back."""
    path = workspace / FILE_NAME
    with FileLock(workspace / f".{FILE_NAME}.lock", timeout=20):
        try:
            content = _load(path)
        except ValueError as error:
            aside = path.rename(f"{path}.damaged-{time.time_ns()}")
            message = f"{path} is damaged ({error}). It is kept as {aside.name}."
            warnings.warn(f"{message} Run your checks again to rebuild it.", stacklevel=1)
            content = _load(path)
        yield content["exercises"]

        draft = workspace / f".{FILE_NAME}.new"
        with draft.open("w", encoding="utf-8") as file:
            json.dump(content, file, indent=1, sort_keys=True)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
