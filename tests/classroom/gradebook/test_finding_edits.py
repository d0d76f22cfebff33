"""Each row of a saved grades.csv is compared with the version that it was written as."""

import pytest

from tests.classroom.support import (
    BOTH_RIGHT,
    ONE_RIGHT,
    grade,
    own_copy,
    read_grades,
    resave,
    type_in,
    write_files,
)


def test_an_old_copy_of_the_sheet_gives_its_edits_and_not_its_old_scores(hand_in, grade_again, out):
    old = hand_in(ONE_RIGHT)
    hand_in(BOTH_RIGHT)
    type_in(out, kept="new")
    grade_again()
    resave(out, [old | {"late": ""}])
    row = grade_again()[0]
    assert [row[title] for title in ("score", "overridden", "late", "kept")] == ["2", "", "", "new"]


def test_an_old_copy_does_not_delete_a_row_that_was_added_since(hand_in, grade_again, out):
    old = hand_in(ONE_RIGHT)
    resave(out, [old | {"score": "2"}, {"student": "bo", "score": "1", "why": "oral"}])
    before = grade_again()
    resave(out, [old])
    assert grade_again() == before and [row["lesson"] for row in before] == ["01-sums"] * 2


def test_a_sheet_that_stays_open_over_several_runs_can_take_an_override_back(
    hand_in, grade_again, out
):
    opened = hand_in(ONE_RIGHT)
    for typed, expected in [("2", "2"), ("0.5", "0.5"), ("", "1")]:
        resave(out, [opened | {"score": typed}])
        assert grade_again()[0]["score"] == expected


def test_a_sort_of_only_some_columns_is_refused(course, workspace, out):
    write_files(workspace / "in", {"ada.ipynb": ONE_RIGHT, "bo.ipynb": BOTH_RIGHT})
    ada, bo = grade("in", out).values()
    moved = ("student", "score")
    resave(
        out,
        [ada | {title: bo[title] for title in moved}, bo | {title: ada[title] for title in moved}],
    )
    saved = (out / "grades.csv").read_bytes()
    with pytest.raises(SystemExit, match="only some of the columns sorted"):
        grade("in", out)
    assert (out / "grades.csv").read_bytes() == saved


def test_a_typed_lesson_moves_a_score_that_no_notebook_ties_down(course, workspace, out):
    write_files(workspace / "in", {"ada.ipynb": "{", "bo.ipynb": ONE_RIGHT})
    ada, bo = grade("in", out).values()
    added = {"student": "cy", "lesson": "1", "score": "1", "why": "oral"}
    resave(out, [ada | {"score": "1"}, bo, added])
    ada, bo, cy = grade("in", out).values()
    assert [(row["lesson"], row["max_score"]) for row in (ada, cy)] == [("01-sums", "2")] * 2
    resave(out, [ada | {"lesson": "02-signs"}, bo, cy | {"lesson": "02"}])
    grade("in", out)
    ada, _, cy = read_grades(out)
    for row in (ada, cy):
        assert (row["lesson"], row["score"], row["max_score"]) == ("02-signs", "1", "1")
    assert cy["why"] == "oral"


def test_a_row_of_totals_is_kept_and_is_no_student(hand_in, grade_again, out):
    resave(out, [hand_in(ONE_RIGHT), {"student": "Total", "score": "99"}])
    assert [row["score"] for row in grade_again()] == ["99", "1"]
    assert "1 scored. Out of 2 points, the mean is 1.00" in (out / "report.html").read_text("utf-8")


def test_what_a_spreadsheet_does_by_itself_is_no_edit(course, workspace, out):
    write_files(
        own_copy(course, workspace / "mine"),
        {"course.toml": "[weights]\ndouble = 0.3333"},
    )
    files = {"李明_123456789012_501_hw.ipynb": ONE_RIGHT, "-zoë_1002_502_hw.ipynb": ONE_RIGHT}
    grade(write_files(workspace / "in", files), out, "--course", "mine")
    zoe, li = before = read_grades(out)
    rounded = {"score": "0,33", "auto_score": "0,33", "max_score": "1,33"}
    dropped_quote = {"student": "-zoë", "file": zoe["file"][1:], "id": "1.002"}
    resave(out, [li | rounded | {"id": "1,23457E+11"}, zoe | dropped_quote], ";", "cp1252")
    grade("in", out)
    assert read_grades(out) == before
