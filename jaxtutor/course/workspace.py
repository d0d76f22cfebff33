"""Sets up a workspace, which is the folder that a learner works in, and resets its lessons."""

import os
import shutil
import time
from pathlib import Path

from jaxtutor.course import catalog, materials, progress
from jaxtutor.course.lesson import BUILT_IN, Lesson
from jaxtutor.course.settings import CourseError

COPIES_FOLDER = "copies"
"""The folder in a workspace that keeps the learner's earlier work when a lesson is reset."""


def write_lessons(folder: Path, solved: bool = False) -> dict[Path, bool]:
    """Writes the course's notebooks and data into a workspace. It never replaces a file.

    Args:
        folder: The workspace. It is made if it does not exist.
        solved: Whether the notebooks have the reference answers in place of the starters.

    Returns:
        For the path of each notebook, whether the notebook is new.
    """
    # An error in the course must be found before anything is written.
    course = catalog.current(folder)
    notebooks = {
        folder / lesson.notebook.name: _notebook_bytes(lesson, solved) for lesson in course.lessons
    }
    data_files = materials.for_workspace(course, course.lessons)

    folder.mkdir(parents=True, exist_ok=True)
    _record_course(folder, course.folder)
    for name, source in data_files.items():
        _copy_if_missing(source, folder / name, folder)
    return {path: _write_if_missing(path, content) for path, content in notebooks.items()}


def reset_lesson(workspace: Path, lesson: Lesson) -> Path:
    """Gives the learner a fresh notebook for a lesson, and marks its exercises as not tried.

    Returns:
        A new folder that keeps the old notebook, and a copy of the progress.
    """
    fresh_notebook = _notebook_bytes(lesson, solved=False)
    notebook_path = workspace / lesson.notebook.name
    progress_keys = catalog.current(workspace).progress_keys()[lesson].values()
    copies = workspace / COPIES_FOLDER
    if copies.is_symlink():
        raise OSError(f"{copies} is a link, and a copy must stay inside the workspace.")
    copies.mkdir(exist_ok=True)

    with progress.editing(workspace) as content:  # its lock also makes two resets take turns
        entries = content["exercises"]
        copy = _make_dated_folder(copies, lesson.name)
        # With the usual name, this file would turn the copy's folder into a workspace.
        (copy / "progress.json").write_bytes(progress.encode({"exercises": entries}))
        if os.path.lexists(notebook_path):
            notebook_path.rename(copy / notebook_path.name)
        _write_if_missing(notebook_path, fresh_notebook)
        for key in progress_keys:
            if key in entries:
                entries[key].update(progress.blank_entry())
    return copy


def _make_dated_folder(parent: Path, name: str) -> Path:
    folder = parent / f"{name} {time.strftime('%Y-%m-%d %H.%M.%S')}"
    while folder.exists():
        folder = folder.with_name(f"{folder.name}+")
    folder.mkdir()
    return folder


def _record_course(workspace: Path, course_folder: Path) -> None:
    """Names the course in the workspace's progress file, and makes that file if it is missing.

    The file marks the folder as a workspace, and tells every kernel there which course to use.
    """
    course_path = _course_path_to_record(workspace, course_folder)
    has_file = (workspace / progress.FILE_NAME).exists()
    if has_file and progress.recorded_course(workspace) == course_path:
        return
    with progress.editing(workspace) as content:
        if course_path is None:
            content.pop("course", None)
        else:
            content["course"] = course_path


def _course_path_to_record(workspace: Path, course_folder: Path) -> str | None:
    """Returns the course's path as the progress file has it. For the built-in course that is None.

    The path is relative if the course is inside the workspace or beside it, so that the learner can
    move both together.
    """
    if course_folder == BUILT_IN:
        return None
    workspace = workspace.resolve()
    if course_folder.is_relative_to(workspace.parent):
        return Path(os.path.relpath(course_folder, workspace)).as_posix()
    return course_folder.as_posix()


def _notebook_bytes(lesson: Lesson, solved: bool) -> bytes:
    """Returns a lesson's notebook. It is built only if the lesson's folder does not have it."""
    if not solved and lesson.notebook.exists():
        return lesson.notebook.read_bytes()
    if solved and lesson.is_handout:
        raise CourseError("a learner's copy of a course has no solutions to fill in.")
    # Imported here, because most calls build nothing. Building loads the exercises, and so JAX.
    from jaxtutor.course.authoring.notebook import build

    return build(lesson, solved).encode()


def _copy_if_missing(source: Path, target: Path, workspace: Path) -> None:
    if os.path.lexists(target):
        return
    if not target.resolve().is_relative_to(workspace.resolve()):
        raise OSError(f"{target.parent} is a link, and a lesson's data must stay in the workspace.")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        shutil.copyfile(source, target)
    except BaseException:
        target.unlink(missing_ok=True)  # a half-written file would never be replaced
        raise


def _write_if_missing(path: Path, content: bytes) -> bool:
    """Writes a file unless it exists. Returns whether it was written."""
    try:
        file = path.open("xb")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(content)
    except BaseException:
        path.unlink()  # a half-written notebook would look like the learner's work, and be kept
        raise
    return True
