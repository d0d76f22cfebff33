"""What a grading folder shows depends on what it has seen, and not on the order of the runs."""

import itertools
import json
import os
import shutil

import pytest

from jaxtutor.classroom.runner import grading
from jaxtutor.cli import main
from tests.classroom.support import (
    ADDS,
    CANVAS,
    DOUBLE,
    NEGATE,
    STARTER,
    TRIPLE,
    edit,
    grade,
    ipynb,
    own_copy,
    read_grades,
    read_table,
    uploaded,
    write_files,
    zipped,
)

BOTH, ONE, BLANK = ipynb(DOUBLE, TRIPLE), ipynb(DOUBLE), ipynb(STARTER)
MOODLE = "Ada Lee_11_assignsubmission_file/"
NAMES = {  # of three uploads in turn
    "canvas": [f"leeada_1001_{serial}_hw.ipynb" for serial in (998, 999, 1000)],
    "moodle": [MOODLE + "hw.ipynb"] * 3,
    "blackboard": [f"HW_alee_attempt_2026-03-0{day}-10-00-00_hw.ipynb" for day in (1, 2, 3)],
    "plain": ["ada/a.ipynb", "ada/b.ipynb", "ada/a.ipynb"],
}


def views(out):
    paths = [
        out / "grades.csv",
        out / "report.html",
        *out.glob("feedback/*"),
        *out.glob("results/*"),
    ]
    return {path.relative_to(out): path.read_bytes() for path in paths}


@pytest.mark.parametrize("names", NAMES.values(), ids=NAMES)
def test_the_latest_notebook_with_answers_counts_in_any_order_of_runs(course, workspace, names):
    for day, (name, content) in enumerate(zip(names, [BOTH, ONE, BLANK], strict=True), 1):
        write_files(workspace, {f"{day}.zip": zipped({name: content}, day=day)})
    seen = []
    for order in ["1231", "3213", "2132"]:
        for day in order:
            (row,) = grade(f"{day}.zip", workspace / order).values()
        assert (row["status"], row["score"], row["file"]) == ("graded", "1", names[1])
        seen.append(views(workspace / order))
    assert seen[0] == seen[1] == seen[2]


def test_whoever_has_a_file_that_does_not_count_is_named(course, workspace, capsys):
    files = {"lee_1001_501_a.ipynb": BOTH, "lee_1001_502_b.ipynb": ONE, "ng_1002_503_a.ipynb": ONE}
    files |= {"wu_1003_504_a.ipynb": ONE, "wu_1003_505_b.ipynb": "{", "xi_1004_506_a.ipynb": ONE}
    files |= {"xi_1004_507_01-sums.ipynb": BLANK}
    rows = grade(write_files(workspace / "in", files), workspace / "out")
    assert [row["score"] for row in rows.values()] == ["1"] * 4
    said = capsys.readouterr().out
    assert "lee (lee_1001_501_a.ipynb): superseded" in said and "ng (" not in said
    assert "The later wu_1003_505_b.ipynb can't be graded" in rows["wu"]["note"]
    assert "xi (xi_1004_507_01-sums.ipynb): superseded. It has no answers" in said


def test_of_notebooks_that_are_equally_late_the_best_counts(course, workspace):
    for number, contents in enumerate(itertools.permutations([BOTH, ONE])):
        files = dict(zip([MOODLE + "a.ipynb", MOODLE + "longer.ipynb"], contents, strict=True))
        write_files(workspace, {"class.zip": zipped(files)})
        assert grade("class.zip", workspace / f"out{number}")["Ada Lee"]["score"] == "2"


def test_a_new_copy_of_an_old_folder_does_not_undo_a_resubmission(course, workspace):
    def hand_in(folder, content, time):
        write_files(workspace / folder, {"ada.ipynb": content, "bo.ipynb": "{"})
        os.utime(workspace / folder / "ada.ipynb", (time, time))
        return grade(folder, workspace / "out")["ada"]["score"]

    assert [hand_in("old", ONE, 1e9), hand_in("new", BOTH, 2e9), hand_in("copy", ONE, 3e9)] == [
        "1",
        "2",
        "2",
    ]
    assert hand_in("new", ipynb(ADDS), 4e9) == "0"
    assert hand_in("new", BOTH, 5e9) == "2"  # the same file, changed back


def test_a_resubmission_of_only_a_helper_is_graded(course, workspace):
    uses_helper = ipynb("from helper import k", "double = lambda x: k * x")
    for serial, (name, factor, score) in enumerate([("helper", 1, "0"), ("helper-1", 2, "1")], 502):
        files = {
            "lee_1001_501_hw.ipynb": uses_helper,
            f"lee_1001_{serial}_{name}.py": f"k = {factor}",
        }
        write_files(workspace, {"class.zip": zipped(files)})
        assert grade("class.zip", workspace / "out")["lee"]["score"] == score


def test_grading_lesson_by_lesson_gives_what_one_run_does(course, workspace):
    write_files(workspace / "in", {"ada.ipynb": BOTH, "bo.ipynb": ipynb(NEGATE)})
    assert grade("in", workspace / "steps", "--lesson", "01")["bo"]["status"] == "other lesson"
    grade("in", workspace / "steps", "--lesson", "02")
    grade("in", workspace / "whole")
    grade("in", workspace / "whole", "--lesson", "02")
    assert views(workspace / "steps") == views(workspace / "whole")
    assert [row["score"] for row in read_grades(workspace / "steps")] == ["2", "1"]


def test_each_week_in_one_folder_fills_its_own_column(course, workspace):
    weeks = {
        "Quiz A": {"leeada_1001_501_a.ipynb": ONE},
        "Quiz B": {"leeada_1001_502_b.ipynb": ipynb(NEGATE)},
    }
    write_files(
        workspace,
        {
            "book.csv": "Student,ID,Quiz A (1),Quiz B (2)\n"
            ' Points Possible,,10,10\n"Lee, Ada",1001,,\n'
        },
    )
    found = []
    for column, files in weeks.items():
        grade(
            write_files(workspace / column, files),
            workspace / "out",
            "--roster",
            "book.csv",
            "--column",
            column,
        )
        found.append(list(read_table(workspace / "out/roster.csv")[1].values())[2:])
    assert found == [["5", ""], ["", "10"]]


def test_the_folder_remembers_its_course_seed_limits_and_roster(course, workspace, monkeypatch):
    write_files(own_copy(course, workspace / "term/mine"), {"course.toml": "[weights]\ndouble = 3"})
    files = {"leeada_1001_501_hw.ipynb": ONE, "diazeva_1002_502_hw.ipynb": BOTH, "book.csv": CANVAS}
    write_files(workspace, files)
    flags = (
        "--course",
        "term/mine",
        "--seed",
        4,
        "--timeout",
        30,
        "--memory",
        3,
        "--roster",
        "book.csv",
    )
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


@pytest.mark.parametrize(
    "place", ["mine/01-sums/data/limit.txt", "mine/limit.txt", "elsewhere/limit.txt"]
)
def test_a_change_to_a_file_that_a_check_reads_regrades_every_row(course, workspace, place):
    read = f"float(open({str(workspace / place)!r}).read())"
    rule = f'\nexercise.rule("No.", hidden=True)(lambda f: f(x := {read}) == 2 * x)\n'
    own_copy(course, workspace / "mine", rule)
    capped = ipynb("double = lambda x: jnp.minimum(2 * x, 50)")
    write_files(workspace, {place: "10", "ada.ipynb": capped, "bo.ipynb": "{"})
    assert grade("ada.ipynb", workspace / "out", "--course", "mine")["ada"]["score"] == "1"
    write_files(workspace, {place: "99"})
    (workspace / "ada.ipynb").unlink()  # the folder has its own copy
    assert grade("bo.ipynb", workspace / "out")["ada"]["score"] == "0"


def test_a_row_that_cannot_be_regraded_keeps_its_marks_and_is_stale(course, workspace):
    mine = own_copy(course, workspace / "mine")
    write_files(workspace / "in", {"ada.ipynb": ONE, "bo.ipynb": ipynb(NEGATE)})
    grade("in", out := workspace / "out", "--course", mine)
    shutil.rmtree(mine / "02-signs")
    edit(mine / "01-sums/exercises/double.py", "x * 2 +", "typo +")
    assert main(["grade", "in", "--out", "out"]) == 1
    ada, bo = read_grades(out)
    assert [(row["status"], row["score"]) for row in (ada, bo)] == [("stale", "1")] * 2
    assert "typo" in ada["note"] and "no longer has 02-signs" in bo["note"]


@pytest.mark.parametrize("content, words", [("{", "damaged"), (json.dumps({"format": 3}), "newer")])
def test_a_ledger_that_cannot_be_read_is_left_alone(course, workspace, content, words):
    write_files(workspace, {"ada.ipynb": ONE, "out/ledger/ledger.json": content})
    with pytest.raises(SystemExit, match=words):
        grade("ada.ipynb", workspace / "out")
    assert (workspace / "out/ledger/ledger.json").read_text() == content


def test_late_files_are_named_as_the_class_before_them_was(course, workspace):
    names = [f"cs_101_{40012340 + at}_{name}" for at, name in enumerate("abcd")]
    write_files(workspace / "in", {f"{name}.ipynb": ONE for name in names[:2]})
    write_files(workspace, {f"{name}.ipynb": BOTH for name in names[2:]})
    for path in ["in", *(f"{name}.ipynb" for name in names[2:])]:
        rows = grade(path, workspace / "out")
    assert {name: row["score"] for name, row in rows.items()} == dict(
        zip(names, "1122", strict=True)
    )


def test_naming_the_scheme_mends_a_wrong_reading_for_good(course, workspace):
    names = ["stats_5310_4001_a", "stats_5310_4002_b"]
    write_files(workspace / "in", {f"{name}.ipynb": ONE for name in names})
    assert list(grade("in", workspace / "out")) == ["stats"]
    assert list(grade("in", workspace / "out", "--names", "plain")) == names
    assert list(grade("in", workspace / "out")) == names


def test_a_remembered_column_is_not_filled_with_another_weeks_scores(course, workspace):
    write_files(workspace, {"book.csv": 'Student,ID,A (1),B (2)\n"Lee, Ada",1001,,\n'})
    write_files(
        workspace, {"leeada_1001_501_a.ipynb": BOTH, "leeada_1001_502_b.ipynb": ipynb(NEGATE)}
    )
    grade(
        "leeada_1001_501_a.ipynb", out := workspace / "out", "--roster", "book.csv", "--column", "A"
    )
    with pytest.raises(SystemExit, match="--column"):
        grade("leeada_1001_502_b.ipynb", out, "--roster", "book.csv")
    grade("leeada_1001_502_b.ipynb", out)
    assert read_table(out / "roster.csv")[0]["A (1)"] == "2"
