"""Which notebook counts depends on what was handed in, and not on the order of the runs."""

import itertools
import os

import pytest

from tests.classroom.support import (
    ADDS,
    BLANK,
    BOTH_RIGHT,
    NEGATE,
    ONE_RIGHT,
    grade,
    ipynb,
    read_grades,
    write_files,
    zipped,
)

MOODLE = "Ada Lee_11_assignsubmission_file/"
THREE_UPLOADS = {  # the names of one student's three uploads, oldest first
    "canvas": [f"leeada_1001_{serial}_hw.ipynb" for serial in (998, 999, 1000)],
    "moodle": [MOODLE + "hw.ipynb"] * 3,
    "blackboard": [f"HW_alee_attempt_2026-03-0{day}-10-00-00_hw.ipynb" for day in (1, 2, 3)],
    "plain": ["ada/a.ipynb", "ada/b.ipynb", "ada/a.ipynb"],
}


def derived_files(out):
    """Returns the bytes of each file that the grader derives from the ledger, by its path."""
    paths = [
        out / "grades.csv",
        out / "report.html",
        *out.glob("feedback/*"),
        *out.glob("results/*"),
    ]
    return {path.relative_to(out): path.read_bytes() for path in paths}


@pytest.mark.parametrize("names", THREE_UPLOADS.values(), ids=THREE_UPLOADS)
def test_the_latest_notebook_with_answers_counts_in_any_order_of_runs(course, workspace, names):
    for day, (name, content) in enumerate(
        zip(names, [BOTH_RIGHT, ONE_RIGHT, BLANK], strict=True), 1
    ):
        write_files(workspace, {f"{day}.zip": zipped({name: content}, day=day)})
    seen = []
    for order in ["1231", "3213", "2132"]:
        for day in order:
            (row,) = grade(f"{day}.zip", workspace / order).values()
        assert (row["status"], row["score"], row["file"]) == ("graded", "1", names[1])
        seen.append(derived_files(workspace / order))
    assert seen[0] == seen[1] == seen[2]


def test_of_notebooks_that_are_equally_late_the_best_counts(course, workspace):
    for number, contents in enumerate(itertools.permutations([BOTH_RIGHT, ONE_RIGHT])):
        files = dict(zip([MOODLE + "a.ipynb", MOODLE + "longer.ipynb"], contents, strict=True))
        write_files(workspace, {"class.zip": zipped(files)})
        assert grade("class.zip", workspace / f"out{number}")["Ada Lee"]["score"] == "2"


def test_a_new_copy_of_an_old_folder_does_not_undo_a_resubmission(course, workspace):
    def hand_in(folder, content, time):
        write_files(workspace / folder, {"ada.ipynb": content, "bo.ipynb": "{"})
        os.utime(workspace / folder / "ada.ipynb", (time, time))
        return grade(folder, workspace / "out")["ada"]["score"]

    assert hand_in("old", ONE_RIGHT, 1e9) == "1"
    assert hand_in("new", BOTH_RIGHT, 2e9) == "2"
    assert hand_in("copy", ONE_RIGHT, 3e9) == "2"
    assert hand_in("new", ipynb(ADDS), 4e9) == "0"
    assert hand_in("new", BOTH_RIGHT, 5e9) == "2"  # the same file, changed back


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
    write_files(workspace / "in", {"ada.ipynb": BOTH_RIGHT, "bo.ipynb": ipynb(NEGATE)})
    assert grade("in", workspace / "steps", "--lesson", "01")["bo"]["status"] == "other lesson"
    grade("in", workspace / "steps", "--lesson", "02")
    grade("in", workspace / "whole")
    grade("in", workspace / "whole", "--lesson", "02")
    assert derived_files(workspace / "steps") == derived_files(workspace / "whole")
    assert [row["score"] for row in read_grades(workspace / "steps")] == ["2", "1"]
