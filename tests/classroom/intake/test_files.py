import zipfile

import pytest

from jaxtutor.classroom import limits
from jaxtutor.cli import main
from tests.classroom.intake.support import rows_for_zip, ungraded_rows
from tests.classroom.support import ONE_RIGHT, write_files, zipped


def test_a_students_link_brings_in_none_of_the_instructors_files(course, workspace):
    write_files(
        workspace, {"solved.ipynb": ONE_RIGHT, "in/ada/hw.ipynb": ONE_RIGHT, "in/eve/notes.txt": ""}
    )
    (workspace / "in/eve/hw.ipynb").symlink_to(workspace / "solved.ipynb")
    assert [(row.name, row.status) for row in ungraded_rows(workspace / "in")] == [
        ("ada", "pending"),
        ("eve", "unreadable"),
    ]


def test_a_bad_archive_costs_only_its_own_row_and_nothing_is_unpacked(course, workspace):
    files = {
        "../../escaped.ipynb": ONE_RIGHT,
        "big.ipynb": " " * (limits.FILE_BYTES + 1),
        "cut.zip": zipped({"hw.ipynb": ONE_RIGHT})[:-30],
        "deep.zip": zipped({"deeper.zip": zipped({"hw.ipynb": ONE_RIGHT})}),
        "odd.zip": zipped({"hw.ipynb": ONE_RIGHT}, zipfile.ZIP_BZIP2),
    }
    notes = {row.name: row.note_text for row in rows_for_zip(workspace / "a" / "b", files)}
    assert notes.pop("escaped") == ""
    reasons = {"big": "50 MB", "cut": "whole zip", "deep": "in a zip", "odd": "unusual"}
    for name, words in reasons.items():
        assert words in notes[name]
    assert [path.name for path in workspace.rglob("*.*")] == ["class.zip"]


@pytest.mark.parametrize("limit, words", [("ENTRIES", "2 entries"), ("UNPACKED_BYTES", "unpacks")])
def test_too_large_a_download_is_refused_whole(course, workspace, monkeypatch, limit, words):
    monkeypatch.setattr(limits, limit, 1)
    write_files(workspace, {"class.zip": zipped({"a.ipynb": ONE_RIGHT, "b.ipynb": ONE_RIGHT})})
    with pytest.raises(SystemExit, match=words):
        main(["grade", "class.zip", "--out", "out"])
    assert not (workspace / "out").exists()
