import os

import filelock
import pytest

from jaxtutor.classroom.gradebook import locking
from jaxtutor.system.files import atomic_write
from tests.classroom.support import BOTH_RIGHT, ONE_RIGHT, grade, write_files


def test_two_runs_cannot_share_a_folder(course, workspace):
    write_files(workspace, {"ada.ipynb": "", "out/.lock": ""})
    with filelock.FileLock(workspace / "out/.lock"), pytest.raises(SystemExit, match="another"):
        grade("ada.ipynb", workspace / "out")


def leave_draft(path, content):
    """Leaves a draft beside this file, as a run does if it is killed while it writes the file."""
    with atomic_write(path.with_name("unused")) as draft:
        pass
    path.with_name("unused").unlink()
    draft.write_text(content)
    return draft


def test_the_drafts_of_a_killed_run_are_not_read_and_are_deleted(course, workspace, out):
    write_files(workspace / "in", {"ada.ipynb": ONE_RIGHT})
    before = grade("in", out)
    written = [path for path in out.rglob("*") if path.is_file() and path.name != ".lock"]
    for path in written:
        leave_draft(path, "half of a file")
    in_download = leave_draft(workspace / "in/bo/hw.ipynb", BOTH_RIGHT)
    write_files(out, {".my notes.partial": ""})

    assert grade("in", out) == before
    assert [path.name for path in out.rglob("*.partial")] == [".my notes.partial"]
    assert in_download.exists()


def test_a_draft_that_another_program_is_writing_is_kept(out):
    with atomic_write(out / "model.safetensors") as draft:
        os.utime(draft, (0, 0))
        with locking.locked(out):
            draft.write_text("weights")
    assert (out / "model.safetensors").read_text() == "weights"
