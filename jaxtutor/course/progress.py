"""The progress file. Its format is in docs/formats.md."""

import contextlib
import json
import os
import re
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock

from jaxtutor.system.files import retry_while_locked, write_bytes_atomically

FILE_NAME = "jaxtutor-progress.json"
LOCK_NAME = f".{FILE_NAME}.lock"
DEFAULT_WORKSPACE = "jaxtutor-workspace"
WORKSPACE_VARIABLE = "JAXTUTOR_WORKSPACE"
OWN_WORK_VARIABLE = "JAXTUTOR_OWN_WORK"  # lets the panel grade where there is no sandbox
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
    return Path(os.environ.get(WORKSPACE_VARIABLE) or here)


def _is_entry(entry: Any) -> bool:
    return isinstance(entry, dict) and all(type(entry.get(k)) is type(v) for k, v in BLANK.items())


def _load(path: Path) -> dict[str, Any]:
    """The file's content. Raises ValueError if it is damaged."""
    if not path.exists():
        return {"version": VERSION, "exercises": {}}
    match json.loads(retry_while_locked(path.read_bytes)):
        case {"version": int(version)} if version > VERSION:
            raise ProgressError(f"{path} is from a newer jaxtutor (format {version}). Upgrade.")
        case {"version": 1, "exercises": dict(entries)} as content if all(
            map(_is_entry, entries.values())
        ):
            return content
    raise ValueError("it does not have the fields of a progress file")


def _salvage(path: Path) -> dict[str, Any]:
    """A fresh start from a damaged file. Without its course, it would turn to the built-in one."""
    content: dict[str, Any] = {"version": VERSION, "exercises": {}}
    if named := re.search(rb'"course":\s*("(?:[^"\\]|\\.)*")', retry_while_locked(path.read_bytes)):
        with contextlib.suppress(ValueError):
            content["course"] = json.loads(named[1])
    return content


def read(workspace: Path) -> dict[str, dict[str, Any]]:
    """Each exercise's entry. Reading needs no lock, since the file is only ever replaced whole."""
    try:
        return _load(workspace / FILE_NAME)["exercises"]
    except ValueError:
        with updating(workspace) as entries:
            return entries


def field(workspace: Path, name: str) -> str | None:
    """The file's "course" or "last", if it has that and can be read."""
    value = None
    with contextlib.suppress(OSError):
        try:
            value = _load(workspace / FILE_NAME).get(name)
        except ValueError:
            value = _salvage(workspace / FILE_NAME).get(name)
    return value if isinstance(value, str) else None


def set_aside(workspace: Path) -> list[Path]:
    """The damaged progress files that have been renamed."""
    return sorted(workspace.glob(f"{FILE_NAME}.damaged-*"))


def encode(content: dict[str, Any]) -> bytes:
    return json.dumps({"version": VERSION, **content}, indent=1, sort_keys=True).encode()


@contextlib.contextmanager
def updating(workspace: Path, **fields: str | None) -> Iterator[dict[str, dict[str, Any]]]:
    """Each exercise's entry, to change in place. Other kernels wait until it is written back.

    It also sets the given fields, and drops those that are None.
    """
    path = workspace / FILE_NAME
    with FileLock(workspace / LOCK_NAME, timeout=20):
        try:
            content = _load(path)
        except ValueError as error:
            content = _salvage(path)
            aside = retry_while_locked(lambda: path.rename(f"{path}.damaged-{time.time_ns()}"))
            message = f"{path} is damaged ({error}). It is kept as {aside.name}."
            warnings.warn(f"{message} Run your checks again to rebuild it.", stacklevel=1)
        yield content["exercises"]

        content = {key: value for key, value in (content | fields).items() if value is not None}
        write_bytes_atomically(path, encode(content), durable=True)
