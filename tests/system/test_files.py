import os
from pathlib import Path

import pytest

from jaxtutor.system import files


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(workspace):
    path = workspace / "marks.json"
    path.write_text("old")
    with pytest.raises(ZeroDivisionError), files.atomic_write(path) as draft:
        draft.write_text("half of the new")
        raise ZeroDivisionError
    assert path.read_text() == "old"
    assert list(workspace.iterdir()) == [path]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such permissions")
@pytest.mark.parametrize("durable", [False, True])
def test_a_replaced_file_keeps_its_permissions(workspace, durable):
    path = workspace / "new folder/grades.csv"
    files.write_bytes_atomically(path, b"old", durable=durable)
    path.chmod(0o640)
    files.write_bytes_atomically(path, b"new", durable=durable)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o640)


def test_a_file_that_stays_locked_is_named_in_the_error(workspace, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "replace", refuse)
    monkeypatch.setattr(files.time, "sleep", lambda _: None)
    with pytest.raises(PermissionError, match="grades.csv can't be replaced"):
        files.write_bytes_atomically(workspace / "grades.csv", b"new")
    assert list(workspace.iterdir()) == []
