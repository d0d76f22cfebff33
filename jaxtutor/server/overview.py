"""Describes the course and the learner's progress, for the panel to show."""

import contextlib
import functools
import json
import os
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from jaxtutor.course import catalog, progress
from jaxtutor.course.lesson import Lesson, TitleAndHints
from jaxtutor.course.progress import ProgressEntry
from jaxtutor.server.protocol import CourseOverview, ExerciseOverview, LessonOverview
from jaxtutor.server.workspace import RequestRefused, Workspace, is_inside


def describe(workspace: Workspace) -> CourseOverview:
    """Returns all that the panel shows, except the grading, which the caller fills in.

    It has only those hints that the learner has asked for.
    """
    folder = workspace.folder
    course = catalog.current(folder)
    entries = progress.read(folder) if workspace.exists else {}

    lessons = []
    # The lessons in one folder share a version, and each reading of it parses their course.toml.
    versions: dict[Path, str] = {}
    for lesson, keys in course.progress_keys().items():
        course_folder = lesson.folder.parent
        if course_folder not in versions:
            versions[course_folder] = lesson.version
        exercises = [
            _describe_exercise(lesson, exercise_id, key, entries.get(key, progress.blank_entry()))
            for exercise_id, key in keys.items()
        ]
        lessons.append(_describe_lesson(workspace, lesson, versions[course_folder], exercises))

    return {
        "workspace": workspace.jupyter_path(folder),
        "ready": workspace.exists,
        "title": course.settings.title,
        "solutions": course.settings.solutions,
        "last": progress.last_worked_on(folder),
        "damaged": [path.name for path in progress.set_aside(folder)],
        "routes": [
            {"title": title, "lessons": [lesson.name for lesson in route]}
            for title, route in course.routes().items()
        ],
        "lessons": lessons,
        "grading": None,
    }


def _describe_lesson(
    workspace: Workspace, lesson: Lesson, version: str, exercises: list[ExerciseOverview]
) -> LessonOverview:
    path = workspace.folder / lesson.notebook.name
    may_be_read = is_inside(path, workspace.folder) and path.is_file()
    return {
        "name": lesson.name,
        "title": lesson.title,
        "path": workspace.jupyter_path(path),
        "missing": not os.path.lexists(path),
        "version": version,
        "notebook_version": _notebook_version(path, _stamp_of(path)) if may_be_read else None,
        "exercises": exercises,
    }


def _describe_exercise(
    lesson: Lesson, exercise_id: str, key: str, entry: ProgressEntry
) -> ExerciseOverview:
    title, hints = _title_and_hints(lesson, exercise_id, _stamp_of(lesson.file(exercise_id)))
    hints_seen = hints[: max(entry["hints"], 0)]
    overview: ExerciseOverview = {
        "id": exercise_id,
        "title": title,
        "passed": entry["passed"],
        "attempts": entry["attempts"],
        "hints": hints_seen,
        "hints_left": len(hints) - len(hints_seen),
    }
    if key != exercise_id:
        overview["key"] = key
    return overview


class _FileStamp(NamedTuple):
    """Changes whenever a file does.

    The panel asks for an overview every few seconds. The two cached functions below take a stamp
    as an argument, so that they parse a file again only after it has changed.
    """

    modified: int
    size: int


def _stamp_of(path: Path) -> _FileStamp:
    status = path.stat()
    return _FileStamp(status.st_mtime_ns, status.st_size)


@functools.lru_cache(1024)
def _title_and_hints(lesson: Lesson, exercise_id: str, stamp: _FileStamp) -> TitleAndHints:
    try:
        return lesson.read_title_and_hints(exercise_id)
    except SyntaxError as error:
        message = f"{lesson.file(exercise_id)}, line {error.lineno}: {error.msg}"
        raise RequestRefused(HTTPStatus.CONFLICT, message) from error


@functools.lru_cache(256)
def _notebook_version(path: Path, stamp: _FileStamp) -> str | None:
    """Returns a notebook's version: "" if it records none, and None if it is not a lesson's."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        match json.loads(path.read_bytes()):
            case {"metadata": {"jaxtutor": dict(metadata)}}:
                return str(metadata.get("course_version", ""))
    return None
