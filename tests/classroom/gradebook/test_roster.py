import io

import openpyxl
import pytest

from jaxtutor.classroom.gradebook.sheets import SheetError
from tests.classroom.gradebook.rosters import (
    CANVAS_TABLE,
    GERMAN_MOODLE_TABLE,
    MOODLE_TABLE,
    as_csv,
    fill,
    gradebook_row,
    with_cell,
)
from tests.classroom.support import zipped


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252", "mac-roman"])
@pytest.mark.parametrize("delimiter, newline", [(",", "\n"), (";", "\r\n"), ("\t", "\r\n")])
@pytest.mark.parametrize(
    "rows, row, column", [(CANVAS_TABLE, 2, 5), (MOODLE_TABLE, 1, 3), (GERMAN_MOODLE_TABLE, 1, 3)]
)
def test_one_cell_changes_and_every_other_byte_stays(
    rows, row, column, delimiter, newline, encoding
):
    form = delimiter, newline, encoding
    student = gradebook_row("mllerzo", "11", scheme="canvas" if rows is CANVAS_TABLE else "moodle")
    content, notices = fill(as_csv(rows, *form), [student])
    text = "2,5" if delimiter == ";" or rows is GERMAN_MOODLE_TABLE else "2.5"
    assert content == as_csv(with_cell(rows, row, column, text), *form)
    assert notices[-1] in ("No submission from Absent, Bo", "No submission from Bo Absent")


@pytest.mark.parametrize("column", ["Quiz (77)", "quiz", "77"])
def test_a_column_can_be_named_and_a_changed_grade_is_listed(column):
    content, notices = fill(as_csv(CANVAS_TABLE), [gradebook_row("zoe", "11")], column)
    assert content == as_csv(with_cell(CANVAS_TABLE, 2, 4, "1.25"))
    assert notices[0] == "Changed: Müller, Zoë from 3 to 1.25"


@pytest.mark.parametrize(
    "content, words",
    [
        (as_csv(with_cell(CANVAS_TABLE, 0, 5, "Homework (78)")), "--column"),
        (as_csv([row[:4] for row in CANVAS_TABLE]), "no assignments"),
        (as_csv([["name", "mark"], ["a", ""]]), "neither"),
        (as_csv(with_cell(CANVAS_TABLE, 1, 5, "#REF!")), "not a number"),
        (as_csv(with_cell(CANVAS_TABLE, 1, 5, "1,200")), "could be 1200 or 1.2"),
        (zipped({"sheet.xml": ""}), "Save it as CSV"),
    ],
)
def test_a_roster_that_cannot_be_filled_says_why(content, words):
    with pytest.raises(OSError, match=words):
        fill(content, [])


@pytest.mark.parametrize(
    "points, other, expected",
    [
        ("1,200.00", "3", "300"),
        ("1.200,00", "3", "300"),
        ("1 200", "3", "300"),
        ("1,200", "3.50", "300"),
        ("1,200", "3,50", "0,3"),
    ],
)
def test_points_may_have_their_thousands_set_apart(points, other, expected):
    rows = with_cell(with_cell(CANVAS_TABLE, 1, 5, points), 2, 4, other)
    assert fill(as_csv(rows), [gradebook_row("zoe", "11")])[0] == as_csv(
        with_cell(rows, 2, 5, expected)
    )


def test_a_workbook_gives_what_its_csv_does():
    book = openpyxl.Workbook()
    book.active.append(["My notes"])
    sheet = book.create_sheet("Grades")
    for row in [["Autumn term"], *CANVAS_TABLE]:
        sheet.append([float(text) if text.isdigit() else text or None for text in row])
    book.save(content := io.BytesIO())
    filled_copy, _ = fill(content.getvalue(), [gradebook_row("zoe", "11")])
    assert filled_copy == as_csv(with_cell(CANVAS_TABLE, 2, 5, "2.5"))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_with_no_mark_is_refused_by_name(encoding):
    with pytest.raises(SheetError, match="UTF-16 with no byte order mark"):
        fill(as_csv(CANVAS_TABLE, ",", "\n", encoding), [])
