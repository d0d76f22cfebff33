import shutil

import pytest

from jaxtutor.classroom.runner import grading
from tests.classroom.support import (
    BOTH_RIGHT,
    CANVAS,
    NEGATE,
    ONE_RIGHT,
    grade,
    ipynb,
    own_copy,
    read_table,
    uploaded,
    write_files,
)


def test_the_folder_remembers_its_course_seed_limits_and_roster(course, workspace, monkeypatch):
    write_files(own_copy(course, workspace / "term/mine"), {"course.toml": "[weights]\ndouble = 3"})
    files = {
        "leeada_1001_501_hw.ipynb": ONE_RIGHT,
        "diazeva_1002_502_hw.ipynb": BOTH_RIGHT,
        "book.csv": CANVAS,
    }
    write_files(workspace, files)
    flags = ["--course", "term/mine", "--roster", "book.csv"]
    flags += ["--seed", 4, "--timeout", 30, "--memory", 3]
    grade("leeada_1001_501_hw.ipynb", workspace / "term/out", *flags)
    (workspace / "term").rename(workspace / "moved")
    monkeypatch.setenv("JAXTUTOR_COURSE", "")
    used, original = [], grading.grade

    def spy(work, checks, conditions):
        used.append((checks.seed, conditions.allowed.seconds, conditions.allowed.gigabytes))
        return original(work, checks, conditions)

    monkeypatch.setattr(grading, "grade", spy)
    grade("diazeva_1002_502_hw.ipynb", workspace / "moved/out")
    assert used == [(4, 30, 3)]  # and so only the new notebook was run
    assert uploaded(workspace / "moved/out") == ["7.5", "10"]

    shutil.rmtree(workspace / "moved/mine")
    with pytest.raises(SystemExit, match="not there.*--course"):
        grade("diazeva_1002_502_hw.ipynb", workspace / "moved/out")


def test_each_week_in_one_folder_fills_its_own_column(course, workspace):
    weeks = {
        "Quiz A": {"leeada_1001_501_a.ipynb": ONE_RIGHT},
        "Quiz B": {"leeada_1001_502_b.ipynb": ipynb(NEGATE)},
    }
    roster = 'Student,ID,Quiz A (1),Quiz B (2)\n Points Possible,,10,10\n"Lee, Ada",1001,,\n'
    write_files(workspace, {"book.csv": roster})
    found = []
    for column, files in weeks.items():
        download = write_files(workspace / column, files)
        grade(download, workspace / "out", "--roster", "book.csv", "--column", column)
        found.append(list(read_table(workspace / "out/roster.csv")[1].values())[2:])
    assert found == [["5", ""], ["", "10"]]


def test_a_remembered_column_is_not_filled_with_another_weeks_scores(course, workspace):
    write_files(workspace, {"book.csv": 'Student,ID,A (1),B (2)\n"Lee, Ada",1001,,\n'})
    write_files(
        workspace, {"leeada_1001_501_a.ipynb": BOTH_RIGHT, "leeada_1001_502_b.ipynb": ipynb(NEGATE)}
    )
    out = workspace / "out"
    grade("leeada_1001_501_a.ipynb", out, "--roster", "book.csv", "--column", "A")
    with pytest.raises(SystemExit, match="--column"):
        grade("leeada_1001_502_b.ipynb", out, "--roster", "book.csv")
    grade("leeada_1001_502_b.ipynb", out)
    assert read_table(out / "roster.csv")[0]["A (1)"] == "2"
