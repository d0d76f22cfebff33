"""What an instructor types in grades.csv keeps its meaning when the notebooks or weights change."""

import pytest

from jaxtutor.classroom.gradebook.grades_csv import COLUMNS
from tests.classroom.support import (
    ADDS,
    BOTH_RIGHT,
    NEGATE,
    ONE_RIGHT,
    TRIPLE,
    grade,
    ipynb,
    own_copy,
    read_grades,
    resave,
    type_in,
    uploaded,
    write_files,
)


def test_overrides_and_remarks_survive_a_spreadsheet_and_a_resubmission(course, workspace, out):
    files = {"ada.ipynb": ipynb(ADDS, TRIPLE), "bé.ipynb": "{", "cy.ipynb": ipynb(ADDS)}
    ada, be, cy = grade(write_files(workspace / "in", files), out).values()
    assert [row["score"] for row in (ada, be, cy)] == ["1", "", "0"]
    edited = [
        cy | {"why": "", "score": "0,0"},
        ada | {"score": "1,5", "why": "close"},
        be | {"score": "0"},
    ]
    resave(out, [*edited, {"student": "di", "lesson": "01-sums", "score": "2"}], ";", "cp1252")

    write_files(workspace / "in", dict.fromkeys(files, BOTH_RIGHT))
    for _ in range(2):
        rows = grade("in", out)
        assert {name: (row["score"], row["auto_score"]) for name, row in rows.items()} == {
            "ada": ("1.5", "2"),
            "bé": ("0", "2"),
            "cy": ("2", "2"),
            "di": ("2", ""),
        }
    assert rows["ada"]["why"] == "close"
    assert "1.5 of 2" in (out / rows["ada"]["feedback"]).read_text("utf-8")

    resave(out, [rows["ada"] | {"score": ""}, rows["cy"]])
    rows = grade("in/ada.ipynb", out)
    assert {name: row["score"] for name, row in rows.items()} == {"ada": "2", "bé": "0", "cy": "2"}


def test_text_typed_in_any_column_stays_through_a_resubmission(hand_in, grade_again, out):
    hand_in(ONE_RIGHT)
    graders_columns = [
        title for title in COLUMNS if title not in ("id", "key", "row_version", "score")
    ]
    typed = {title: f"my {title}" for title in [*graders_columns, "comment"]}
    type_in(out, **typed)
    grade_again()
    row = hand_in(BOTH_RIGHT)
    assert row["note"].startswith("my note")
    assert {title: row[title] for title in typed} == typed | {"note": row["note"]}


def test_a_waived_lateness_and_a_note_reach_where_they_should(hand_in, grade_again, out):
    hand_in(ONE_RIGHT)
    type_in(out, late="", note="extension from the dean")
    (row,) = grade_again()
    page = (out / row["feedback"]).read_text("utf-8")
    assert (row["late"], row["note"]) == ("", "extension from the dean")
    assert "handed in late" not in page and "dean" not in page
    type_in(out, late="yes", note="")
    assert [(row["late"], row["note"]) for row in grade_again()] == [("yes", "")]


def test_an_override_that_a_resubmission_makes_doubtful_is_listed_until_it_is_confirmed(
    hand_in, grade_again, out, capsys
):
    hand_in(ipynb(ADDS))
    type_in(out, score="0.5", note="nearly")
    assert grade_again()[0]["note"] == "nearly"
    row = hand_in(BOTH_RIGHT)
    assert (row["score"], row["auto_score"], uploaded(out)[0]) == ("0.5", "2", "2.5")
    assert row["note"].startswith("nearly | Doubtful override")
    assert "Overrides to look at again: leeada" in capsys.readouterr().out
    assert "Overrides to look at again" in (out / "report.html").read_text("utf-8")
    type_in(out, overridden="ok")
    assert [grade_again()[0][title] for title in ("score", "note")] == ["0.5", "nearly"]


@pytest.mark.parametrize(
    "first, suffix", [("print(1)", "py"), ("{", "ipynb"), (ipynb("1"), "ipynb")]
)
def test_a_score_for_a_file_that_could_not_be_graded_moves_to_the_row_that_counts(
    hand_in, grade_again, out, first, suffix
):
    hand_in(first, suffix=suffix)
    type_in(out, score="1", why="by eye")
    row = hand_in(BOTH_RIGHT)
    assert (row["score"], row["auto_score"], uploaded(out)[0]) == ("1", "2", "5")
    assert "Doubtful" in row["note"]
    assert [(row["score"], row["why"]) for row in grade_again()] == [("1", ""), ("", "by eye")]


def test_an_override_keeps_its_share_under_new_weights(
    hand_in, grade_again, course, workspace, out
):
    mine = own_copy(course, workspace / "mine")
    hand_in(ipynb(ADDS), "--course", mine)
    type_in(out, score="1")
    write_files(mine, {"course.toml": "[weights]\ndouble = 9"})
    (row,) = grade_again()
    assert (row["score"], row["max_score"], uploaded(out)[0]) == ("1", "2", "5")
    assert "weights now add up to 10" in row["note"]
    type_in(out, score="8", max_score="10")
    assert (grade_again()[0]["note"], uploaded(out)[0]) == ("", "8")


def test_a_typed_maximum_keeps_its_share_under_new_weights(
    hand_in, grade_again, course, workspace, out
):
    mine = own_copy(course, workspace / "mine")
    hand_in(ONE_RIGHT, "--course", mine)
    type_in(out, max_score="1.25")
    write_files(mine, {"course.toml": "[weights]\n01-sums = 4"})
    for _ in range(2):
        (row,) = grade_again()
        assert (row["score"], row["max_score"], uploaded(out)[0]) == ("4", "5", "8")


def test_a_score_for_an_unreadable_file_stays_with_its_week(course, workspace, out):
    grade(write_files(workspace / "1", {"ada.ipynb": "{", "bo.ipynb": ONE_RIGHT}), out)
    type_in(out, score="2")
    second_week = {"ada/b.ipynb": ipynb(NEGATE), "bo/b.ipynb": ipynb(NEGATE)}
    grade(write_files(workspace / "2", second_week), out)
    scores = {row["lesson"]: row["score"] for row in read_grades(out) if row["student"] == "ada"}
    assert scores == {"01-sums": "2", "02-signs": "1"}


def test_a_row_added_by_hand_reaches_the_roster_and_meets_a_later_notebook(
    hand_in, grade_again, workspace, out
):
    ada = hand_in(ONE_RIGHT)
    resave(out, [ada, ada | {"student": "Diaz, Eva", "id": "1002", "score": "2"}])  # a copied row
    assert [(row["status"], row["score"]) for row in grade_again()] == [
        ("by hand", "2"),
        ("graded", "1"),
    ]
    assert uploaded(out) == ["5", "10"]
    write_files(workspace, {"diazeva_1002_700_hw.ipynb": ONE_RIGHT})
    eva, _ = grade("diazeva_1002_700_hw.ipynb", out).values()
    assert (eva["score"], eva["auto_score"]) == ("2", "1") and "Doubtful" in eva["note"]


def test_a_new_score_beside_an_old_maximum_is_not_uploaded_until_it_is_clear(
    hand_in, grade_again, course, workspace, out
):
    mine = own_copy(course, workspace / "mine")
    hand_in(ONE_RIGHT, "--course", mine)
    type_in(out, score="0.5")
    write_files(mine, {"course.toml": "[weights]\ndouble = 9"})
    grade_again()
    type_in(out, score="8")
    assert "type over max_score too" in grade_again()[0]["note"] and uploaded(out)[0] == ""
    type_in(out, score="1", overridden="ok")
    assert (grade_again()[0]["note"], uploaded(out)[0]) == ("", "5")
