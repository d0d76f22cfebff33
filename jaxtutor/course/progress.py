"""Reads and writes the file that holds a learner's progress. Its format is in docs/formats.md."""

import contextlib
import json
import os
import re
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NotRequired, TypedDict

from filelock import FileLock

from jaxtutor.system.files import retry_while_locked, write_bytes_atomically

FILE_NAME = "jaxtutor-progress.json"
LOCK_NAME = f".{FILE_NAME}.lock"
VERSION = 1

DEFAULT_WORKSPACE = "jaxtutor-workspace"
"""The name of the folder that is made for a learner who names none."""

WORKSPACE_VARIABLE = "JAXTUTOR_WORKSPACE"
"""The environment variable in which `jaxtutor lab` names the workspace."""

OWN_WORK_VARIABLE = "JAXTUTOR_OWN_WORK"
"""The environment variable that lets the course panel grade on a system that has no sandbox."""

_LOCK_TIMEOUT_IN_SECONDS = 20
_COURSE_FIELD = re.compile(rb'"course":\s*("(?:[^"\\]|\\.)*")')  # captures a JSON string


class ProgressEntry(TypedDict):
    """A learner's progress on one exercise."""

    passed: bool  # whether any attempt has passed
    attempts: int
    hints: int  # the number that the learner has seen
    solution: NotRequired[bool]  # true if the learner saw the worked solution before passing


class ProgressFile(TypedDict):
    """The content of a progress file."""

    version: NotRequired[int]  # `encode` adds it
    exercises: dict[str, ProgressEntry]  # by the keys from `Course.progress_keys`
    course: NotRequired[str]  # the course's folder, unless the course is the built-in one
    last: NotRequired[str]  # the key of the exercise that the learner worked on last


class ProgressError(OSError):
    """An error that says that the progress file can't be used. The file is left as it is."""


def blank_entry() -> ProgressEntry:
    """Returns the progress on an exercise that the learner has not touched."""
    return {"passed": False, "attempts": 0, "hints": 0}


def count_attempt(entry: ProgressEntry, passed: bool) -> None:
    """Adds one attempt to an entry. A pass is kept, even if a later attempt fails."""
    entry["attempts"] += 1
    if passed:
        entry["passed"] = True


def count_hint(entry: ProgressEntry, available: int) -> None:
    """Adds one to the hints that the learner has seen, up to the number that are available."""
    entry["hints"] = min(entry["hints"] + 1, available)


def find_workspace() -> Path:
    """Returns the folder that holds the learner's progress.

    That is the nearest folder with a progress file, at or above the current one. If there is none,
    it is the folder that `jaxtutor lab` was started on, or else the current folder.
    """
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / FILE_NAME).is_file():
            return folder
    return Path(os.environ.get(WORKSPACE_VARIABLE) or here)


def read(workspace: Path) -> dict[str, ProgressEntry]:
    """Returns each exercise's entry. A damaged file is renamed, and then there are no entries."""
    try:
        # Reading needs no lock, because the file is only ever replaced whole.
        return _load(workspace / FILE_NAME)["exercises"]
    except ValueError:
        with editing(workspace) as content:
            return content["exercises"]


def recorded_course(workspace: Path) -> str | None:
    """Returns the path of the course that a workspace was made from, if the file names one."""
    course = _read_without_repair(workspace).get("course")
    return course if isinstance(course, str) else None


def last_worked_on(workspace: Path) -> str | None:
    """Returns the key of the exercise that the learner worked on last, if the file names one."""
    key = _read_without_repair(workspace).get("last")
    return key if isinstance(key, str) else None


def set_aside(workspace: Path) -> list[Path]:
    """Returns the workspace's damaged progress files, which were renamed and kept."""
    return sorted(workspace.glob(f"{FILE_NAME}.damaged-*"))


@contextlib.contextmanager
def editing(workspace: Path) -> Iterator[ProgressFile]:
    """Yields the content of the progress file to change in place, and then writes it back.

    Other kernels that want to change the file wait until the block ends.
    """
    path = workspace / FILE_NAME
    with FileLock(workspace / LOCK_NAME, timeout=_LOCK_TIMEOUT_IN_SECONDS):
        try:
            content = _load(path)
        except ValueError as error:
            content = _salvage(path)
            _rename_damaged_file(path, error)
        yield content
        write_bytes_atomically(path, encode(content), durable=True)


@contextlib.contextmanager
def editing_entry(workspace: Path, key: str) -> Iterator[ProgressEntry]:
    """Yields one exercise's entry to change in place, and records it as the last one worked on."""
    with editing(workspace) as content:
        content["last"] = key
        yield content["exercises"].setdefault(key, blank_entry())


def encode(content: ProgressFile) -> bytes:
    """Returns the bytes of a progress file that has this content."""
    return json.dumps({"version": VERSION, **content}, indent=1, sort_keys=True).encode()


def _empty_content() -> ProgressFile:
    return {"version": VERSION, "exercises": {}}


def _load(path: Path) -> ProgressFile:
    """Returns the content of a progress file. Raises ValueError if the file is damaged."""
    if not path.exists():
        return _empty_content()
    content = json.loads(retry_while_locked(path.read_bytes))
    match content:
        case {"version": int(version)} if version > VERSION:
            raise ProgressError(f"{path} is from a newer jaxtutor (format {version}). Upgrade.")
        case {"version": 1, "exercises": dict(entries)}:
            if all(_is_valid_entry(entry) for entry in entries.values()):
                return content
    raise ValueError("it does not have the fields of a progress file")


def _is_valid_entry(entry: object) -> bool:
    """Returns whether an entry has every field of a blank entry, each with the same type."""
    if not isinstance(entry, dict):
        return False
    return all(type(entry.get(name)) is type(value) for name, value in blank_entry().items())


def _read_without_repair(workspace: Path) -> ProgressFile:
    """Returns as much of the progress file as can be read. It never fails, and changes no file."""
    path = workspace / FILE_NAME
    with contextlib.suppress(OSError):
        try:
            return _load(path)
        except ValueError:
            return _salvage(path)
    return _empty_content()


def _salvage(path: Path) -> ProgressFile:
    """Returns empty progress, with the course that a damaged file names if that can be read.

    A workspace that lost the name of its course would switch to the built-in course.
    """
    content = _empty_content()
    if found := _COURSE_FIELD.search(retry_while_locked(path.read_bytes)):
        with contextlib.suppress(ValueError):
            content["course"] = json.loads(found[1])
    return content


def _rename_damaged_file(path: Path, reason: ValueError) -> None:
    kept = retry_while_locked(lambda: path.rename(f"{path}.damaged-{time.time_ns()}"))
    warnings.warn(
        f"{path} is damaged ({reason}). It is kept as {kept.name}. "
        "Run your checks again to rebuild it.",
        stacklevel=1,
    )
