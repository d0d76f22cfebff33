"""Sets up the folder that a learner works in."""

import os
import shutil
import time
from pathlib import Path

from jaxtutor.course import catalog, materials, progress
from jaxtutor.course.settings import CourseError

COPIES = "copies"


def write_lessons(folder: Path, solved: bool = False) -> dict[Path, bool]:
    """Adds the notebooks and data that the folder lacks.

    Returns each notebook's path, and whether it is new.
    """
    course = catalog.current(folder)
    contents = {folder / it.notebook.name: _content(it, solved) for it in course.lessons}
    data = materials.for_workspace(course, course.lessons)
    folder.mkdir(parents=True, exist_ok=True)
    # The progress file marks the folder as a workspace, and tells any kernel there of its course.
    recorded = _path_from(folder, course.folder)
    if not (folder / progress.FILE_NAME).exists() or progress.field(folder, "course") != recorded:
        with progress.updating(folder, course=recorded):
            pass
    for name, source in data.items():
        _copy_if_missing(source, folder / name, folder)
    return {path: _create(path, content) for path, content in contents.items()}


def _copy_if_missing(source: Path, target: Path, workspace: Path) -> None:
    if os.path.lexists(target):
        return
    if not target.resolve().is_relative_to(workspace.resolve()):
        raise OSError(f"{target.parent} is a link, and a lesson's data must stay in the workspace.")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        shutil.copyfile(source, target)
    except BaseException:  # half a file would be kept for ever
        target.unlink(missing_ok=True)
        raise


def _path_from(workspace: Path, course: Path) -> str | None:
    """Relative if the course is inside the workspace or beside it, so that both can move."""
    if course == catalog.BUILT_IN:
        return None
    is_near = course.is_relative_to(workspace.resolve().parent)
    return Path(os.path.relpath(course, workspace.resolve()) if is_near else course).as_posix()


def reset(folder: Path, lesson: catalog.Lesson) -> Path:
    """Starts a lesson afresh. Returns the new folder that keeps its notebook and the progress."""
    fresh, path = _content(lesson, solved=False), folder / lesson.notebook.name
    keys = catalog.current(folder).progress_keys()[lesson]
    if (folder / COPIES).is_symlink():
        raise OSError(f"{folder / COPIES} is a link, and a copy must stay inside the workspace.")
    (folder / COPIES).mkdir(exist_ok=True)
    with progress.updating(folder) as entries:  # the lock also keeps two resets apart
        kept = folder / COPIES / f"{lesson.name} {time.strftime('%Y-%m-%d %H.%M.%S')}"
        while kept.exists():
            kept = kept.with_name(f"{kept.name}+")
        kept.mkdir()
        # Under its own name, it would make that folder a workspace.
        (kept / "progress.json").write_bytes(progress.encode({"exercises": entries}))
        if os.path.lexists(path):
            path.rename(kept / path.name)
        _create(path, fresh)
        for key in entries.keys() & keys.values():
            entries[key].update(progress.BLANK)
    return kept


def _content(lesson: catalog.Lesson, solved: bool) -> bytes:
    if not solved and lesson.notebook.exists():
        return lesson.notebook.read_bytes()
    if solved and lesson.is_handout:
        raise CourseError("a learner's copy of a course has no solutions to fill in.")
    from jaxtutor.course.authoring.notebook import build  # loads the exercises, and so JAX

    return build(lesson, solved).encode()


def _create(path: Path, content: bytes) -> bool:
    try:
        file = path.open("xb")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(content)
    except BaseException:  # half a notebook would be kept for ever, as if it were someone's work
        path.unlink()
        raise
    return True
