import csv
import io
from pathlib import Path

import openpyxl
import pytest

from jaxtutor.classroom.gradebook import roster, roster_filling
from jaxtutor.classroom.gradebook.records import CellEdit, EditTarget, Grading, StoredFile
from jaxtutor.classroom.gradebook.rows import GradebookRow
from jaxtutor.classroom.gradebook.status import RowStatus
from jaxtutor.classroom.gradebook.students import StudentLabel
from jaxtutor.classroom.intake.naming import Student
from jaxtutor.classroom.marks import Mark, Marking
from tests.classroom.support import DOUBLE, grade, ipynb, write_files, zipped

CANVAS = [
    ["Student", "ID", "SIS Login ID", "Section", "Quiz (77)", "Sums (78)", "Current Score"],
    ["    Points Possible", "", "", "", "5", "10", "(read only)"],
    ["Müller, Zoë", "11", "zm", "A", "3", "", "60"],
    ["Lee, Al", "12", "al1", "A", "", "EX", ""],
    ["Lee, Al", "13", "al2", "B", "", "4", ""],
    ["Absent, Bo", "14", "bo", "B", "", "", ""],
]
MOODLE = [
    ["Identifier", "Full name", "Status", "Grade", "Maximum Grade", "Feedback comments"],
    ["Participant 11", "Zoë Müller", "Submitted", "", "10", "two\nlines"],
    ["Participant 14", "Bo Absent", "No submission", "", "10", ""],
]
GERMAN = [
    ["ID", "Vollständiger Name", "Status", "Bewertung", "Bestwertung", "Feedback als Kommentar"],
    ["Teilnehmer/in11", "Zoë Müller", "Abgegeben", "", "10,00", ""],
    ["Teilnehmer/in14", "Bo Absent", "Keine Abgabe", "", "10,00", ""],
]


def saved(rows, delimiter=",", newline="\r\n", encoding="utf-8"):
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=newline).writerows(rows)
    return text.getvalue().encode(encoding)


def with_cell(rows, row, column, text):
    copy = [list(it) for it in rows]
    copy[row][column] = text
    return copy


def a_quarter(name, id="", status="graded", override="", scheme=None, label=None):
    student = Student(name, id, scheme or ("canvas" if id else "plain"))
    anchor, weights = EditTarget(student, "01-sums"), {"a": 1, "b": 3}
    file = StoredFile(student, "hw.ipynb", "hw.ipynb", True)
    row = GradebookRow(
        student, StudentLabel(*(label or (name, id))), RowStatus(status), [anchor], files=[file]
    )
    if status == "graded":
        row.lesson, row.counts, row.weights = "01-sums", True, weights
        row.grading = Grading(
            "01-sums", "", weights, Marking((Mark("a", "passed"), Mark("b", "wrong")))
        )
    row.override = CellEdit(anchor, "score", override) if override else None
    return row


def filled(content, grades, column=None):
    found = roster.read_roster(Path("book"), content, column, ["01-sums"])
    notes = roster_filling.fill_roster(found, grades, {"01-sums": 4})
    return found.sheet.encode(), notes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252", "mac-roman"])
@pytest.mark.parametrize("delimiter, newline", [(",", "\n"), (";", "\r\n"), ("\t", "\r\n")])
@pytest.mark.parametrize("rows, row, column", [(CANVAS, 2, 5), (MOODLE, 1, 3), (GERMAN, 1, 3)])
def test_one_cell_changes_and_every_other_byte_stays(
    rows, row, column, delimiter, newline, encoding
):
    form = delimiter, newline, encoding
    content, notes = filled(
        saved(rows, *form),
        [a_quarter("mllerzo", "11", scheme="canvas" if rows is CANVAS else "moodle")],
    )
    text = "2,5" if delimiter == ";" or rows is GERMAN else "2.5"
    assert content == saved(with_cell(rows, row, column, text), *form)
    assert notes[-1] in ("No submission from Absent, Bo", "No submission from Bo Absent")


def test_whoever_is_not_filled_in_is_listed():
    grades = [a_quarter("zoe muller", override="4"), a_quarter("al", "12"), a_quarter("Al Lee")]
    grades += [a_quarter("al2", status="unreadable"), a_quarter("stranger", "99")]
    content, notes = filled(saved(CANVAS), grades)
    assert content == saved(with_cell(CANVAS, 2, 5, "10"))
    assert notes == [
        "Several rows match Al Lee",
        "No row matches stranger 99",
        "Left as it was: Lee, Al is excused",
        "Left as it was: Lee, Al has no score (unreadable)",
        "No submission from Absent, Bo",
    ]


def test_a_row_with_no_name_is_listed_by_its_id():
    assert filled(saved([*CANVAS, ["", "15"]]), [])[1][-1] == "No submission from 15"


@pytest.mark.parametrize("column", ["Quiz (77)", "quiz", "77"])
def test_a_column_can_be_named_and_a_changed_grade_is_listed(column):
    content, notes = filled(saved(CANVAS), [a_quarter("zoe", "11")], column)
    assert content == saved(with_cell(CANVAS, 2, 4, "1.25"))
    assert notes[0] == "Changed: Müller, Zoë from 3 to 1.25"


@pytest.mark.parametrize(
    "content, words",
    [
        (saved(with_cell(CANVAS, 0, 5, "Homework (78)")), "--column"),
        (saved([it[:4] for it in CANVAS]), "no assignments"),
        (saved([["name", "mark"], ["a", ""]]), "neither"),
        (saved(with_cell(CANVAS, 1, 5, "#REF!")), "not a number"),
        (saved(with_cell(CANVAS, 1, 5, "1,200")), "could be 1200 or 1.2"),
        (zipped({"sheet.xml": ""}), "Save it as CSV"),
    ],
)
def test_a_roster_that_cannot_be_filled_says_why(content, words):
    with pytest.raises(OSError, match=words):
        filled(content, [])


@pytest.mark.parametrize(
    "name, is_hers",
    [
        ("müllerzoë", True),
        ("mullerzoe", True),
        ("mller_zo", True),
        ("Zoë Anna Müller", True),
        ("müllerhans", False),
        ("leeal", False),
        ("hw", False),
    ],
)
def test_an_id_counts_only_with_its_rows_name(name, is_hers):
    content, notes = filled(saved(CANVAS), [a_quarter(name, "11")])
    assert content == saved(with_cell(CANVAS, 2, 5, "2.5" if is_hers else ""))
    assert notes[0].startswith(f"Refused: {name} has the id 11") != is_hers


def test_an_anonymous_id_is_no_roster_id_until_one_is_typed():
    row = a_quarter("anon_11", "11", scheme="anonymous")
    content, notes = filled(saved(CANVAS), [row])
    assert content == saved(CANVAS) and "anonymous" in notes[0]
    row.edited_cells["id"] = "14"
    assert filled(saved(CANVAS), [row])[0] == saved(with_cell(CANVAS, 5, 5, "2.5"))


def test_two_students_who_match_one_row_are_not_added_up():
    content, notes = filled(saved(CANVAS), [a_quarter("zm"), a_quarter("müllerzoë", "11")])
    assert content == saved(CANVAS) and "matches both" in notes[0]


@pytest.mark.parametrize(
    "titles",
    ["Identifier,Full name,Group,Grade,Maximum Grade", "Tunniste,Nimi,Ryhmä,Arvosana,Enintään"],
)
def test_a_groups_grade_goes_to_its_members_and_not_to_whoever_has_its_number(titles):
    groups = ["Red_team", "Blue", "Red_team", "Green"]
    rows = [[f"Participant {n}", f"Pupil {n}", group, "", "8"] for n, group in enumerate(groups, 1)]
    teams = [a_quarter("Red team", "2", scheme="moodle"), a_quarter("Gone", "4", scheme="moodle")]
    content, notes = filled(saved([titles.split(","), *rows]), teams)
    assert [row[3] for row in csv.reader(io.StringIO(content.decode()))][1:] == ["2", "", "2", ""]
    assert "Gone" in notes[0]


def test_blackboards_roster_is_filled_by_username():
    rows = [["Last Name", "First Name", "Username", "Lab [Total Pts: 20 Score] |551"]]
    rows += [["Roe", "Kim", "k_roe", ""], ["Roe", "Al", "roe", ""]]
    students = [
        a_quarter(f"Lab_1_{it}", f"Lab_1_{it}", scheme="blackboard", label=(it, it))
        for it in ("k_roe", "j_roe")
    ]
    content, notes = filled(saved(rows), students)
    assert content == saved(with_cell(rows, 1, 3, "5")) and notes[0].startswith(
        "No row matches j_roe"
    )


@pytest.mark.parametrize(
    "points, other, grade",
    [
        ("1,200.00", "3", "300"),
        ("1.200,00", "3", "300"),
        ("1 200", "3", "300"),
        ("1,200", "3.50", "300"),
        ("1,200", "3,50", "0,3"),
    ],
)
def test_points_may_have_their_thousands_set_apart(points, other, grade):
    rows = with_cell(with_cell(CANVAS, 1, 5, points), 2, 4, other)
    assert filled(saved(rows), [a_quarter("zoe", "11")])[0] == saved(with_cell(rows, 2, 5, grade))


def test_a_workbook_gives_what_its_csv_does():
    book = openpyxl.Workbook()
    book.active.append(["My notes"])
    sheet = book.create_sheet("Grades")
    for row in [["Autumn term"], *CANVAS]:
        sheet.append([float(text) if text.isdigit() else text or None for text in row])
    book.save(content := io.BytesIO())
    assert filled(content.getvalue(), [a_quarter("zoe", "11")])[0] == saved(
        with_cell(CANVAS, 2, 5, "2.5")
    )


def test_moodle_is_told_what_a_second_upload_needs(course, workspace, capsys):
    download = zipped({"Zoë Müller_11_assignsubmission_file/hw.ipynb": ipynb(DOUBLE)})
    write_files(workspace, {"class.zip": download, "book.csv": saved(MOODLE)})
    grade("class.zip", workspace / "out", "--roster", "book.csv")
    assert (workspace / "out/roster.csv").read_bytes() == saved(with_cell(MOODLE, 1, 3, "5"))
    assert "fresh export" in capsys.readouterr().out


def test_from_a_canvas_download_to_its_gradebook(course, workspace, capsys):
    download = zipped({"müllerzoë_LATE_11_500_hw (1).ipynb": ipynb(DOUBLE)})
    write_files(workspace, {"class.zip": download, "book.csv": saved(CANVAS)})
    (row,) = grade("class.zip", workspace / "out", "--roster", "book.csv").values()
    assert (row["score"], row["late"]) == ("1", "yes")
    assert (workspace / "out/roster.csv").read_bytes() == saved(with_cell(CANVAS, 2, 5, "5"))
    assert "No submission from Absent, Bo" in capsys.readouterr().out
