"""Opens a folder of format 1, which its own release graded twice with edits in between."""

import shutil

import pytest

from tests.classroom.support import (
    CANVAS,
    DOUBLE,
    TRIPLE,
    grade,
    ipynb,
    read_grades,
    uploaded,
    write_files,
)
from tests.support import PROMISES

KEPT_COLUMNS = ("student", "id", "file", "score", "max_score", "auto_score", "late", "section")


@pytest.fixture
def out(course, workspace):
    shutil.unpack_archive(PROMISES / "grades-1-edited.zip", workspace / "out")
    write_files(workspace, {"book.csv": CANVAS})
    return workspace / "out"


def by_file(out):
    return {row["file"] or row["student"]: row for row in read_grades(out)}


def cells(row, *titles):
    return [row[title] for title in titles]


def kept_cells(rows):
    return {file: cells(row, *KEPT_COLUMNS) for file, row in rows.items()}


def test_every_row_override_and_column_is_carried_over(out, workspace):
    before = by_file(out)
    write_files(workspace, {"new_1009_509_hw.ipynb": ipynb(DOUBLE)})
    for _ in range(2):
        grade("new_1009_509_hw.ipynb", out, "--roster", "book.csv")
        after = by_file(out)
        assert after.pop("new_1009_509_hw.ipynb")["status"] == "graded"
        # For a row that was added by hand, format 1 showed the lesson under `file`.
        after["01-sums"] = after.pop("Ng, Jo") | {"file": "01-sums"}
        before["wu_1003_504_hw.ipynb"]["max_score"] = before["01-sums"]["max_score"] = "2"
        assert kept_cells(after) == kept_cells(before)
        assert uploaded(out) == ["10", "7.5"]
    assert after["diazeva_1002_503_hw.ipynb"]["note"].startswith(
        "talked to her | These marks are stale"
    )
    statuses = [row["status"] for row in after.values()]
    assert statuses == ["stale", "stale", "superseded", "unreadable", "no notebook", "by hand"]
    assert {f"feedback/{path.name}" for path in out.glob("feedback/*")} == {
        row["feedback"] for row in read_grades(out)
    }


def test_its_download_regrades_it_and_an_older_one_undoes_nothing(out, workspace):
    old = {"leeada_1001_501_hw.ipynb": ipynb(DOUBLE), "diazeva_1002_503_hw.ipynb": ipynb(DOUBLE)}
    rows = grade(write_files(workspace / "in", old), out)
    assert cells(rows["leeada"], "status", "score") == ["stale", "2"]
    assert cells(rows["diazeva"], "status", "score", "note") == ["graded", "1.5", "talked to her"]

    write_files(workspace / "in", {"leeada_LATE_1001_502_hw.ipynb": ipynb(DOUBLE, TRIPLE)})
    row = grade("in", out)["leeada"]
    assert cells(row, "status", "score", "section", "late") == ["graded", "2", "Tuesday", "yes"]
    assert len(read_grades(out)) == 6


def test_a_regrade_that_gives_less_than_the_folder_had_is_pointed_out(out, workspace):
    write_files(workspace, {"leeada_LATE_1001_502_hw.ipynb": ipynb(DOUBLE)})
    row = grade("leeada_LATE_1001_502_hw.ipynb", out)["leeada"]
    assert row["score"] == "1" and "a score of 2" in row["note"]
