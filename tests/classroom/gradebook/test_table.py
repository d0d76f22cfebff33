import shutil

from jaxtutor.cli import main
from tests.classroom.support import (
    BLANK,
    BOTH_RIGHT,
    NEGATE,
    ONE_RIGHT,
    edit,
    grade,
    ipynb,
    own_copy,
    read_grades,
    write_files,
)


def test_whoever_has_a_file_that_does_not_count_is_named(course, workspace, capsys):
    files = {
        "lee_1001_501_a.ipynb": BOTH_RIGHT,
        "lee_1001_502_b.ipynb": ONE_RIGHT,
        "ng_1002_503_a.ipynb": ONE_RIGHT,
    }
    files |= {
        "wu_1003_504_a.ipynb": ONE_RIGHT,
        "wu_1003_505_b.ipynb": "{",
        "xi_1004_506_a.ipynb": ONE_RIGHT,
    }
    files |= {"xi_1004_507_01-sums.ipynb": BLANK}
    rows = grade(write_files(workspace / "in", files), workspace / "out")
    assert [row["score"] for row in rows.values()] == ["1"] * 4
    printed = capsys.readouterr().out
    assert "lee (lee_1001_501_a.ipynb): superseded" in printed and "ng (" not in printed
    assert "The later wu_1003_505_b.ipynb can't be graded" in rows["wu"]["note"]
    assert "xi (xi_1004_507_01-sums.ipynb): superseded. It has no answers" in printed


def test_a_row_that_cannot_be_regraded_keeps_its_marks_and_is_stale(course, workspace):
    mine = own_copy(course, workspace / "mine")
    write_files(workspace / "in", {"ada.ipynb": ONE_RIGHT, "bo.ipynb": ipynb(NEGATE)})
    grade("in", out := workspace / "out", "--course", mine)
    shutil.rmtree(mine / "02-signs")
    edit(mine / "01-sums/exercises/double.py", "x * 2 +", "typo +")
    assert main(["grade", "in", "--out", "out"]) == 1
    ada, bo = read_grades(out)
    assert [(row["status"], row["score"]) for row in (ada, bo)] == [("stale", "1")] * 2
    assert "typo" in ada["note"] and "no longer has 02-signs" in bo["note"]
