"""Tests grading with the differences of Windows and macOS, which are simulated on any system."""

import io
import json
import sys
from pathlib import Path

import pytest

from jaxtutor.classroom.runner import grading, processes, sandbox
from jaxtutor.cli import main
from jaxtutor.course.progress import OWN_WORK_VARIABLE
from tests.classroom.support import NEGATE, grade, ipynb, write_files


def test_grading_needs_no_fork_and_no_unicode_console(course, workspace, monkeypatch):
    monkeypatch.setattr(processes, "CAN_FORK", False)
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    cells = (
        "import os\nos.write(1, b'noise')\nos._exit(3)",
        "def negate(x):\n    print('✓')\n    return -x",
    )
    write_files(workspace, {"ada.ipynb": ipynb(*cells)})
    row = grade("ada.ipynb", workspace / "out")["ada"]
    assert row["score"] == "1" and "exit code 3" in row["note"]


def test_without_a_sandbox_only_ones_own_work_is_graded_unasked(
    course, workspace, monkeypatch, capsys
):
    def refuse(conditions):
        raise sandbox.Unavailable("there is none")

    monkeypatch.setattr(grading, "prove_sandbox", refuse)
    write_files(workspace, {"ada.ipynb": ipynb(NEGATE)})
    with pytest.raises(SystemExit, match="(?s)there is none.*container.*--unconfined"):
        grade("ada.ipynb", workspace / "out")
    assert not (workspace / "out/grades.csv").exists()
    assert grade("ada.ipynb", workspace / "out", "--unconfined")["ada"]["score"] == "1"

    monkeypatch.setenv(OWN_WORK_VARIABLE, "1")  # as the course panel does
    capsys.readouterr()
    main(["grade", "ada.ipynb", "--json"])
    assert json.loads(capsys.readouterr().out)[0]["score"] == 1


def test_a_pipe_with_a_code_page_gets_every_name(course, workspace, monkeypatch):
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    write_files(workspace, {"李明.ipynb": ""})
    main(["grade", "李明.ipynb"])
    pipe.seek(0)
    assert pipe.buffer.read().decode().startswith("李明.ipynb: unreadable")


def test_a_file_that_a_spreadsheet_has_locked_is_named(course, workspace, monkeypatch):
    def replace(draft, path, replace=Path.replace):
        if path.name == "grades.csv":
            raise PermissionError(13, "Access is denied")
        return replace(draft, path)

    monkeypatch.setattr(Path, "replace", replace)
    write_files(workspace, {"ada.ipynb": ""})
    with pytest.raises(SystemExit, match="grades.csv can't be replaced.*close it"):
        grade("ada.ipynb", workspace / "out")
