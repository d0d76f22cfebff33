"""Rosters as Canvas and Moodle export them, and helpers that fill them in."""

import csv
import io
from pathlib import Path

from jaxtutor.classroom.gradebook import roster, roster_filling
from jaxtutor.classroom.gradebook.records import CellEdit, EditTarget, Grading, StoredFile
from jaxtutor.classroom.gradebook.rows import GradebookRow
from jaxtutor.classroom.gradebook.status import RowStatus
from jaxtutor.classroom.gradebook.students import StudentLabel
from jaxtutor.classroom.intake.naming import Student
from jaxtutor.classroom.marks import Mark, Marking

CANVAS_TABLE = [
    ["Student", "ID", "SIS Login ID", "Section", "Quiz (77)", "Sums (78)", "Current Score"],
    ["    Points Possible", "", "", "", "5", "10", "(read only)"],
    ["Müller, Zoë", "11", "zm", "A", "3", "", "60"],
    ["Lee, Al", "12", "al1", "A", "", "EX", ""],
    ["Lee, Al", "13", "al2", "B", "", "4", ""],
    ["Absent, Bo", "14", "bo", "B", "", "", ""],
]
MOODLE_TABLE = [
    ["Identifier", "Full name", "Status", "Grade", "Maximum Grade", "Feedback comments"],
    ["Participant 11", "Zoë Müller", "Submitted", "", "10", "two\nlines"],
    ["Participant 14", "Bo Absent", "No submission", "", "10", ""],
]
GERMAN_MOODLE_TABLE = [
    ["ID", "Vollständiger Name", "Status", "Bewertung", "Bestwertung", "Feedback als Kommentar"],
    ["Teilnehmer/in11", "Zoë Müller", "Abgegeben", "", "10,00", ""],
    ["Teilnehmer/in14", "Bo Absent", "Keine Abgabe", "", "10,00", ""],
]


def as_csv(rows, delimiter=",", newline="\r\n", encoding="utf-8"):
    """Returns the bytes of a table as a spreadsheet saves it."""
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=newline).writerows(rows)
    return text.getvalue().encode(encoding)


def with_cell(rows, row, column, text):
    """Returns a copy of a table in which one cell is changed."""
    copy = [list(cells) for cells in rows]
    copy[row][column] = text
    return copy


def gradebook_row(name, id="", status="graded", override="", scheme=None, label=None):
    """Returns a gradebook's row for a student. If it is graded, its score is 1 of 4."""
    student = Student(name, id, scheme or ("canvas" if id else "plain"))
    target, weights = EditTarget(student, "01-sums"), {"a": 1, "b": 3}
    file = StoredFile(student, "hw.ipynb", "hw.ipynb", True)
    row = GradebookRow(
        student, StudentLabel(*(label or (name, id))), RowStatus(status), [target], files=[file]
    )
    if status == "graded":
        row.lesson, row.counts, row.weights = "01-sums", True, weights
        row.grading = Grading(
            "01-sums", "", weights, Marking((Mark("a", "passed"), Mark("b", "wrong")))
        )
    row.override = CellEdit(target, "score", override) if override else None
    return row


def fill(content, grades, column=None):
    """Fills in a roster, and returns its bytes and the notices for the instructor."""
    found = roster.read_roster(Path("book"), content, column, ["01-sums"])
    notices = roster_filling.fill_roster(found, grades, {"01-sums": 4})
    return found.sheet.encode(), notices
