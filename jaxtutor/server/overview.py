"""The course and the learner's progress, as the panel shows them."""

import contextlib
import functools
import json
import os
from pathlib import Path
from typing import Any

from jaxtutor.course import catalog, progress
from jaxtutor.course.catalog import Lesson
from jaxtutor.server.workspace import Refusal, Workspace, is_inside

Json = dict[str, Any]


def describe(workspace: Workspace) -> Json:
    """It has only the hints that the learner has asked for."""
    folder = workspace.folder
    course = catalog.current(folder)
    entries = progress.read(folder) if workspace.exists else {}
    routes = course.routes().items()
    # Lessons from one folder share a version, and each reading of it parses their course.toml.
    homes = {it.folder.parent: it for it in course.lessons}
    versions = {home: it.version for home, it in homes.items()}
    return {
        "workspace": workspace.address(folder),
        "ready": workspace.exists,
        "title": course.settings.title,
        "solutions": course.settings.solutions,
        "last": progress.field(folder, "last"),
        "damaged": [path.name for path in progress.set_aside(folder)],
        "routes": [{"title": title, "lessons": [it.name for it in on]} for title, on in routes],
        "lessons": [
            _describe_lesson(workspace, lesson, versions[lesson.folder.parent], keys, entries)
            for lesson, keys in course.progress_keys().items()
        ],
    }


def _describe_lesson(
    workspace: Workspace, lesson: Lesson, version: str, keys: dict[str, str], entries: Json
) -> Json:
    path = workspace.folder / lesson.notebook.name
    is_ours = is_inside(path, workspace.folder) and path.is_file()
    return {
        "name": lesson.name,
        "title": lesson.title,
        "path": workspace.address(path),
        "missing": not os.path.lexists(path),
        "version": version,
        "notebook_version": _notebook_version(path, _stamp(path)) if is_ours else None,
        "exercises": [_describe_exercise(lesson, name, key, entries) for name, key in keys.items()],
    }


def _describe_exercise(lesson: Lesson, name: str, key: str, entries: Json) -> Json:
    title, hints = _outline(lesson, name, _stamp(lesson.file(name)))
    entry = entries.get(key, progress.BLANK)
    seen = hints[: max(entry["hints"], 0)]
    return {
        "id": name,
        **({} if key == name else {"key": key}),
        "title": title,
        "passed": entry["passed"],
        "attempts": entry["attempts"],
        "hints": seen,
        "hints_left": len(hints) - len(seen),
    }


def _stamp(path: Path) -> tuple[int, int]:
    """The panel asks every few seconds, so a file is parsed again only when this changes."""
    status = path.stat()
    return status.st_mtime_ns, status.st_size


@functools.lru_cache(1024)
def _outline(lesson: Lesson, name: str, stamp: tuple[int, int]) -> tuple[str, list[str]]:
    try:
        return lesson.outline(name)
    except SyntaxError as error:
        raise Refusal(409, f"{lesson.file(name)}, line {error.lineno}: {error.msg}") from error


@functools.lru_cache(256)
def _notebook_version(path: Path, stamp: tuple[int, int]) -> str | None:
    """Empty for a lesson that records no version, and None for anything that is no lesson."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        match json.loads(path.read_bytes()):
            case {"metadata": {"jaxtutor": dict(ours)}}:
                return str(ours.get("course_version", ""))
    return None
