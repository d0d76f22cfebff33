"""What an instructor types in grades.csv stays, and keeps its meaning."""

import pytest

from jaxtutor.classroom.gradebook.grades_csv import COLUMNS
from tests.classroom.support import (
    ADDS,
    CANVAS,
    DOUBLE,
    NEGATE,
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

BOTH, ONE = ipynb(DOUBLE, TRIPLE), ipynb(DOUBLE)


@pytest.fixture
def out(workspace):
    return workspace / "out"


@pytest.fixture
def hand_in(course, workspace, out):
    """Grades one more file of Ada's, and returns her row that counts."""
    serials = iter(range(501, 600))
    write_files(workspace, {"book.csv": CANVAS})

    def hand_in(content, *flags, suffix="ipynb"):
        name = f"leeada_LATE_1001_{next(serials)}_hw.{suffix}"
        write_files(workspace, {name: content})
        return next(
            row
            for row in grade(name, out, "--roster", "book.csv", "--lesson", "01", *flags).values()
            if row["id"] == "1001"
        )

    return hand_in


@pytest.fixture
def again(workspace, out):
    """Runs the command on Ada's first file once more, and returns all the rows."""

    def again(*flags):
        grade(min(workspace.glob("leeada*")), out, *flags)
        return read_grades(out)

    return again


def test_overrides_and_remarks_survive_a_spreadsheet_and_a_resubmission(course, workspace, out):
    files = {"ada.ipynb": ipynb(ADDS, TRIPLE), "bé.ipynb": "{", "cy.ipynb": ipynb(ADDS)}
    ada, be, cy = grade(write_files(workspace / "in", files), out).values()
    assert [it["score"] for it in (ada, be, cy)] == ["1", "", "0"]
    edited = [
        cy | {"why": "", "score": "0,0"},
        ada | {"score": "1,5", "why": "close"},
        be | {"score": "0"},
    ]
    resave(out, [*edited, {"student": "di", "lesson": "01-sums", "score": "2"}], ";", "cp1252")

    write_files(workspace / "in", dict.fromkeys(files, BOTH))
    for _ in range(2):
        rows = grade("in", out)
        assert {name: (it["score"], it["auto_score"]) for name, it in rows.items()} == {
            "ada": ("1.5", "2"),
            "bé": ("0", "2"),
            "cy": ("2", "2"),
            "di": ("2", ""),
        }
    assert rows["ada"]["why"] == "close"
    assert "1.5 of 2" in (out / rows["ada"]["feedback"]).read_text("utf-8")

    resave(out, [rows["ada"] | {"score": ""}, rows["cy"]])
    rows = grade("in/ada.ipynb", out)
    assert {name: it["score"] for name, it in rows.items()} == {"ada": "2", "bé": "0", "cy": "2"}


def test_text_typed_in_any_column_stays_through_a_resubmission(hand_in, again, out):
    hand_in(ONE)
    ours = [title for title in COLUMNS if title not in ("id", "key", "row_version", "score")]
    typed = {title: f"my {title}" for title in [*ours, "comment"]}
    type_in(out, **typed)
    again()
    row = hand_in(BOTH)
    assert row["note"].startswith("my note")
    assert {title: row[title] for title in typed} == typed | {"note": row["note"]}


def test_a_waived_lateness_and_a_note_reach_where_they_should(hand_in, again, out):
    hand_in(ONE)
    type_in(out, late="", note="extension from the dean")
    (row,) = again()
    page = (out / row["feedback"]).read_text("utf-8")
    assert (row["late"], row["note"]) == ("", "extension from the dean")
    assert "handed in late" not in page and "dean" not in page
    type_in(out, late="yes", note="")
    assert [(row["late"], row["note"]) for row in again()] == [("yes", "")]


def test_an_override_that_a_resubmission_makes_doubtful_is_listed_until_it_is_confirmed(
    hand_in, again, out, capsys
):
    hand_in(ipynb(ADDS))
    type_in(out, score="0.5", note="nearly")
    assert again()[0]["note"] == "nearly"
    row = hand_in(BOTH)
    assert (row["score"], row["auto_score"], uploaded(out)[0]) == ("0.5", "2", "2.5")
    assert row["note"].startswith("nearly | Doubtful override")
    assert "Overrides to look at again: leeada" in capsys.readouterr().out
    assert "Overrides to look at again" in (out / "report.html").read_text("utf-8")
    type_in(out, overridden="ok")
    assert [again()[0][title] for title in ("score", "note")] == ["0.5", "nearly"]


@pytest.mark.parametrize(
    "first, suffix", [("print(1)", "py"), ("{", "ipynb"), (ipynb("1"), "ipynb")]
)
def test_a_score_for_a_file_that_could_not_be_graded_moves_to_the_row_that_counts(
    hand_in, again, out, first, suffix
):
    hand_in(first, suffix=suffix)
    type_in(out, score="1", why="by eye")
    row = hand_in(BOTH)
    assert (row["score"], row["auto_score"], uploaded(out)[0]) == ("1", "2", "5")
    assert "Doubtful" in row["note"]
    assert [(row["score"], row["why"]) for row in again()] == [("1", ""), ("", "by eye")]


def test_an_override_keeps_its_share_under_new_weights(hand_in, again, course, workspace, out):
    mine = own_copy(course, workspace / "mine")
    hand_in(ipynb(ADDS), "--course", mine)
    type_in(out, score="1")
    write_files(mine, {"course.toml": "[weights]\ndouble = 9"})
    (row,) = again()
    assert (row["score"], row["max_score"], uploaded(out)[0]) == ("1", "2", "5")
    assert "weights now add up to 10" in row["note"]
    type_in(out, score="8", max_score="10")
    assert (again()[0]["note"], uploaded(out)[0]) == ("", "8")


def test_an_old_copy_of_the_sheet_gives_its_edits_and_not_its_old_scores(hand_in, again, out):
    old = hand_in(ONE)
    hand_in(BOTH)
    type_in(out, kept="new")
    again()
    resave(out, [old | {"late": ""}])
    row = again()[0]
    assert [row[it] for it in ("score", "overridden", "late", "kept")] == ["2", "", "", "new"]


def test_deleting_the_sheet_loses_nothing(hand_in, again, out):
    hand_in(ONE)
    resave(out, [read_grades(out)[0] | {"score": "2", "why": "x"}, {"student": "bo", "score": "1"}])
    before = again()
    (out / "grades.csv").unlink()
    assert again() == before and len(before) == 2


def test_two_scores_for_one_lesson_are_both_kept_in_sight(hand_in, again, out):
    hand_in(ONE)
    hand_in(BOTH)
    counting, superseded = read_grades(out)
    resave(out, [counting | {"score": "1.5"}, superseded | {"score": "0.5"}])
    row = again()[0]
    assert row["score"] == "1.5" and "also typed 0.5" in row["note"]


def test_a_row_added_by_hand_reaches_the_roster_and_meets_a_later_notebook(
    hand_in, again, workspace, out
):
    ada = hand_in(ONE)
    resave(out, [ada, ada | {"student": "Diaz, Eva", "id": "1002", "score": "2"}])  # a copied row
    assert [(row["status"], row["score"]) for row in again()] == [("by hand", "2"), ("graded", "1")]
    assert uploaded(out) == ["5", "10"]
    write_files(workspace, {"diazeva_1002_700_hw.ipynb": ONE})
    eva, _ = grade("diazeva_1002_700_hw.ipynb", out).values()
    assert (eva["score"], eva["auto_score"]) == ("2", "1") and "Doubtful" in eva["note"]


def test_a_typed_name_mends_a_refused_match(course, workspace, out):
    write_files(workspace, {"book.csv": CANVAS, "smithada_1001_501_hw.ipynb": ONE})
    grade("smithada_1001_501_hw.ipynb", out, "--roster", "book.csv")
    assert uploaded(out) == ["", ""]
    type_in(out, student="Ada Lee")
    grade("smithada_1001_501_hw.ipynb", out)
    assert uploaded(out) == ["5", ""]


def test_what_a_spreadsheet_does_by_itself_is_no_edit(course, workspace, out):
    write_files(own_copy(course, workspace / "mine"), {"course.toml": "[weights]\ndouble = 0.3333"})
    files = {"李明_123456789012_501_hw.ipynb": ONE, "-zoë_1002_502_hw.ipynb": ONE}
    grade(write_files(workspace / "in", files), out, "--course", "mine")
    zoe, li = before = read_grades(out)
    rounded = {"score": "0,33", "auto_score": "0,33", "max_score": "1,33"}
    dropped_quote = {"student": "-zoë", "file": zoe["file"][1:], "id": "1.002"}
    resave(out, [li | rounded | {"id": "1,23457E+11"}, zoe | dropped_quote], ";", "cp1252")
    grade("in", out)
    assert read_grades(out) == before


def test_a_sort_of_only_some_columns_is_refused(course, workspace, out):
    ada, bo = grade(
        write_files(workspace / "in", {"ada.ipynb": ONE, "bo.ipynb": BOTH}), out
    ).values()
    moved = ("student", "score")
    resave(out, [ada | {it: bo[it] for it in moved}, bo | {it: ada[it] for it in moved}])
    saved = (out / "grades.csv").read_bytes()
    with pytest.raises(SystemExit, match="only some of the columns sorted"):
        grade("in", out)
    assert (out / "grades.csv").read_bytes() == saved


def test_a_score_for_an_unreadable_file_stays_with_its_week(course, workspace, out):
    grade(write_files(workspace / "1", {"ada.ipynb": "{", "bo.ipynb": ONE}), out)
    type_in(out, score="2")
    grade(
        write_files(workspace / "2", {"ada/b.ipynb": ipynb(NEGATE), "bo/b.ipynb": ipynb(NEGATE)}),
        out,
    )
    scores = {row["lesson"]: row["score"] for row in read_grades(out) if row["student"] == "ada"}
    assert scores == {"01-sums": "2", "02-signs": "1"}


def test_a_typed_lesson_moves_a_score_that_no_notebook_ties_down(course, workspace, out):
    ada, bo = grade(
        write_files(workspace / "in", {"ada.ipynb": "{", "bo.ipynb": ONE}), out
    ).values()
    resave(
        out,
        [ada | {"score": "1"}, bo, {"student": "cy", "lesson": "1", "score": "1", "why": "oral"}],
    )
    ada, bo, cy = grade("in", out).values()
    assert [(row["lesson"], row["max_score"]) for row in (ada, cy)] == [("01-sums", "2")] * 2
    resave(out, [ada | {"lesson": "02-signs"}, bo, cy | {"lesson": "02"}])
    grade("in", out)
    ada, _, cy = read_grades(out)
    assert [(row["lesson"], row["score"], row["max_score"]) for row in (ada, cy)] == [
        ("02-signs", "1", "1")
    ] * 2
    assert cy["why"] == "oral"


def test_a_sheet_that_stays_open_over_several_runs_can_take_an_override_back(hand_in, again, out):
    opened = hand_in(ONE)
    for typed, standing in [("2", "2"), ("0.5", "0.5"), ("", "1")]:
        resave(out, [opened | {"score": typed}])
        assert again()[0]["score"] == standing


def test_an_old_copy_does_not_delete_a_row_that_was_added_since(hand_in, again, out):
    old = hand_in(ONE)
    resave(out, [old | {"score": "2"}, {"student": "bo", "score": "1", "why": "oral"}])
    before = again()
    resave(out, [old])
    assert again() == before and [row["lesson"] for row in before] == ["01-sums"] * 2


def test_a_note_in_an_unknown_code_page_is_kept_and_pointed_out(hand_in, again, out, capsys):
    resave(out, [hand_in(ONE) | {"note": "болела"}], encoding="cp1251")
    assert again()[0]["note"].encode("cp1252").decode("cp1251") == "болела"
    assert "not saved as UTF-8" in capsys.readouterr().out


def test_a_row_of_totals_is_kept_and_is_no_student(hand_in, again, out):
    resave(out, [hand_in(ONE), {"student": "Total", "score": "99"}])
    assert [row["score"] for row in again()] == ["99", "1"]
    assert "1 scored. Out of 2 points, the mean is 1.00" in (out / "report.html").read_text("utf-8")


def test_a_new_score_beside_an_old_maximum_is_not_uploaded_until_it_is_clear(
    hand_in, again, course, workspace, out
):
    mine = own_copy(course, workspace / "mine")
    hand_in(ONE, "--course", mine)
    type_in(out, score="0.5")
    write_files(mine, {"course.toml": "[weights]\ndouble = 9"})
    again()
    type_in(out, score="8")
    assert "type over max_score too" in again()[0]["note"] and uploaded(out)[0] == ""
    type_in(out, score="1", overridden="ok")
    assert (again()[0]["note"], uploaded(out)[0]) == ("", "5")


def test_a_typed_maximum_keeps_its_share_under_new_weights(hand_in, again, course, workspace, out):
    mine = own_copy(course, workspace / "mine")
    hand_in(ONE, "--course", mine)
    type_in(out, max_score="1.25")
    write_files(mine, {"course.toml": "[weights]\n01-sums = 4"})
    for _ in range(2):
        (row,) = again()
        assert (row["score"], row["max_score"], uploaded(out)[0]) == ("4", "5", "8")


def test_of_two_rows_for_one_person_the_one_with_a_typed_score_is_uploaded(
    hand_in, again, workspace, out
):
    hand_in(ONE)
    grade(write_files(workspace, {"Ada Lee.ipynb": BOTH}) / "Ada Lee.ipynb", out)
    assert uploaded(out)[0] == ""
    type_in(out, overridden="yes")
    assert again()[0]["student"] == "Ada Lee" and uploaded(out)[0] == "10"
