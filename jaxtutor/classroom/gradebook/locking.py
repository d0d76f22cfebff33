"""Lets one run at a time write to a grading folder, and cleans up after runs that were killed."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from jaxtutor.classroom.gradebook import ledger
from jaxtutor.classroom.gradebook.rows import FEEDBACK_FOLDER, RESULTS_FOLDER
from jaxtutor.system.files import drafts_in

_FOLDERS_WITH_DRAFTS = (
    ".",
    ledger.FOLDER,
    ledger.CONTENT_FOLDER,
    ledger.MARKS_FOLDER,
    FEEDBACK_FOLDER,
    RESULTS_FOLDER,
)


@contextlib.contextmanager
def locked(grading_folder: Path) -> Iterator[None]:
    """Holds the folder's lock until the block ends. Raises OSError if another run holds it."""
    grading_folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(grading_folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise OSError(f"another `jaxtutor grade` is writing to {grading_folder}.") from None
    try:
        with _removing_abandoned_drafts(grading_folder):
            yield
    finally:
        lock.release()


@contextlib.contextmanager
def _removing_abandoned_drafts(grading_folder: Path) -> Iterator[None]:
    """Deletes, when the block ends, the half-written files that killed runs left behind.

    The lock keeps out only other graders, and another program may be saving a model in the same
    folder. So a draft counts as abandoned only if it did not change during the whole block.
    """
    drafts_at_start = _drafts_with_times(grading_folder)
    try:
        yield
    finally:
        for draft, _ in drafts_at_start & _drafts_with_times(grading_folder):
            with contextlib.suppress(OSError):  # nothing reads a draft, so one may safely stay
                draft.unlink()


def _drafts_with_times(grading_folder: Path) -> set[tuple[Path, int]]:
    """Returns each draft in the folders that the grader writes to, with its modification time."""
    drafts = set()
    for folder in _FOLDERS_WITH_DRAFTS:
        for draft in drafts_in(grading_folder / folder):
            with contextlib.suppress(OSError):  # its writer may have just renamed it
                drafts.add((draft, draft.stat().st_mtime_ns))
    return drafts
