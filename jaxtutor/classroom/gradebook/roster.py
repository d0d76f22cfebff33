"""Reads a roster: the table of students that Canvas, Moodle or Blackboard exports for grading."""

import dataclasses
import itertools
import re
from pathlib import Path

from jaxtutor.classroom.gradebook.sheets import (
    Sheet,
    SheetError,
    cell,
    read_sheet,
    row_with,
    to_number,
)
from jaxtutor.classroom.gradebook.students import plain_words
from jaxtutor.classroom.intake.naming import NamingScheme

# "Participant 12". Moodle translates the word.
_MOODLE_IDENTIFIER = re.compile(r"[^\W\d][^\d,;\t|]*?(?P<id>\d+)")
# "Homework 1 (78)"
_CANVAS_ASSIGNMENT = re.compile(r"(?P<title>.*?)\s*\((?P<id>\d+)\)", re.DOTALL)
# "Lab [Total Pts: 20 Score] |551"
_BLACKBOARD_ASSIGNMENT = re.compile(
    r"(?P<title>.*?)\s*\[[^\]\d]*(?P<points>\d[\d.,]*)[^\]]*\]\s*\|(?P<id>\d+)", re.DOTALL
)
# What a spreadsheet adds to an id that it takes for a number: "1,002" or "1002.00".
_NUMBER_FORMATTING = re.compile(r"[.,]0{1,2}$|[\s.,']")
_GROUP_TITLES = {"group", "gruppe", "groupe", "grupo", "gruppo", "groep", "grupa", "grupp"}
_TITLES_THAT_IDENTIFY_NOBODY = {"section", "status", "availability", "last access", *_GROUP_TITLES}

_Assignments = dict[int, re.Match[str]]
"""The parsed title of each assignment's column, by the column's index."""


@dataclasses.dataclass(frozen=True)
class RosterRow:
    """A student's row in a roster.

    Attributes:
        id: The student's id in the LMS.
        name: Their name, or empty if the roster hides names.
        cells: The row in the roster's sheet. Changing this list changes the sheet.
    """

    id: str
    name: str
    cells: list[str]


@dataclasses.dataclass(frozen=True)
class Roster:
    """A table of students from an LMS, and the column of it that is to be filled in.

    Attributes:
        scheme: The LMS that exported it.
        sheet: All its cells.
        grade_column: The index of the column to fill.
        max_points: What full marks are worth in that column, if the roster says so.
        rows: The row of each student.
        detail_columns: The indices of the columns that come before the grades.
    """

    scheme: NamingScheme
    sheet: Sheet
    grade_column: int
    max_points: float | None
    rows: list[RosterRow]
    detail_columns: range

    @property
    def grade_title(self) -> str:
        """The title of the column to fill."""
        return self.sheet.titles[self.grade_column]

    @property
    def identifying_columns(self) -> list[int]:
        """The columns that may hold a student's name, login or e-mail address."""
        titles = self.sheet.titles
        return [
            column
            for column in self.detail_columns
            if titles[column].lower() not in _TITLES_THAT_IDENTIFY_NOBODY
        ]

    @property
    def group_column(self) -> int | None:
        """The column with each student's group. Only Moodle has one, and only for group work."""
        if self.scheme is not NamingScheme.MOODLE:
            return None
        titles = self.sheet.titles
        for column in self.detail_columns:
            if titles[column].lower() in _GROUP_TITLES:
                return column
        return None


def read_roster(path: Path, content: bytes, column: str | None, lessons: list[str]) -> Roster:
    """Reads a roster from a CSV or .xlsx file. Raises SheetError if it can't be filled in.

    Args:
        path: The file's path, which is used only in messages.
        content: The file's bytes.
        column: The title or the id of the column to fill, if the instructor has named it.
        lessons: The lessons being graded. If no column is named, their names may pick one.
    """
    if sheet := read_sheet(path, content, _find_blackboard_header):
        return _blackboard_roster(sheet, path, column, lessons)
    if sheet := read_sheet(path, content, _find_moodle_header):
        return _moodle_roster(sheet, path, column)
    if sheet := read_sheet(path, content, _find_canvas_header):
        return _canvas_roster(sheet, path, column, lessons)
    raise SheetError(
        f"{path} is neither a Canvas gradebook, which has a column ID, nor a Moodle worksheet, "
        "whose rows start with identifiers such as Participant 12, nor Blackboard's, which has "
        "a column Username."
    )


# Moodle


def _find_moodle_header(lines: list[list[str]]) -> int | None:
    header = row_with({"identifier", "grade"}, lines)
    if header is not None:
        return header
    # In another language, the worksheet is recognised by the identifier that starts each row.
    table = [index for index, line in enumerate(lines) if sum(map(bool, line)) > 2]
    if len(table) < 2:
        return None
    header, *body = table
    if any(_CANVAS_ASSIGNMENT.fullmatch(title) for title in lines[header]):
        return None
    is_moodle = all(_MOODLE_IDENTIFIER.fullmatch(cell(lines[index], 0)) for index in body)
    return header if is_moodle else None


def _moodle_roster(sheet: Sheet, path: Path, column_name: str | None) -> Roster:
    rows = _moodle_rows(sheet)
    # In any language, the maximum is the last column that has the same number in every row, and
    # the grade is the column before it.
    constant_columns = [column for column in range(len(sheet.titles)) if _is_constant(column, rows)]
    maximum_column = _find_column("Maximum Grade", sheet)
    if maximum_column is None:
        maximum_column = max(constant_columns, default=None)
    grade_column = _find_column(column_name or "Grade", sheet)
    if grade_column is None and not column_name and maximum_column:
        grade_column = maximum_column - 1

    if grade_column is None:
        raise SheetError(f"{path} has no column {column_name or 'Grade'}. Name it with --column.")
    if _find_column("Scale", sheet) is not None:
        raise SheetError(f"{path} grades on a scale of words. Set the assignment to use points.")
    max_points = None
    if maximum_column is not None:
        if maximum_column not in constant_columns:
            title = sheet.titles[maximum_column]
            raise SheetError(f"in {path}, {title} is not the same number in every row.")
        max_points = sheet.number(cell(rows[0].cells, maximum_column))
    return Roster(NamingScheme.MOODLE, sheet, grade_column, max_points, rows, range(grade_column))


def _moodle_rows(sheet: Sheet) -> list[RosterRow]:
    id_column = _find_column("Identifier", sheet)
    name_column = _find_column("Full name", sheet)
    if id_column is None:  # the titles are in another language
        id_column = 0
        if name_column is None:
            name_column = 1
    rows = []
    for line in sheet.body:
        if match := _MOODLE_IDENTIFIER.fullmatch(cell(line, id_column)):
            name = "" if name_column is None else cell(line, name_column)
            rows.append(RosterRow(match["id"], name, line))
    return rows


def _is_constant(column: int, rows: list[RosterRow]) -> bool:
    """Returns whether a column holds the same number in every row."""
    numbers = {to_number(cell(row.cells, column)) for row in rows}
    return len(numbers) == 1 and None not in numbers


# Canvas


def _find_canvas_header(lines: list[list[str]]) -> int | None:
    return row_with({"id"}, lines)


def _canvas_roster(sheet: Sheet, path: Path, column_name: str | None, lessons: list[str]) -> Roster:
    assignments = _find_assignments(sheet, _CANVAS_ASSIGNMENT)
    if not assignments:
        raise SheetError(f"{path} has no assignments. Create one in Canvas, and export it again.")
    grade_column = _pick_assignment(assignments, path, column_name, lessons)
    id_column = _find_column("ID", sheet) or 0
    name_columns = _name_columns(("Student", "LastName", "FirstName"), sheet)
    rows = []
    for line in sheet.body:
        student_id = _NUMBER_FORMATTING.sub("", cell(line, id_column))
        rows.append(RosterRow(student_id, _join_cells(line, name_columns), line))

    # Above the students are some rows without an id. The last of them has the points possible.
    above_students = list(itertools.takewhile(lambda row: not row.id, rows))
    points_text = cell(above_students[-1].cells, grade_column) if above_students else ""
    max_points = sheet.number(points_text)
    # If that row was deleted, the last one may be Canvas's row that says "Manual Posting".
    if max_points is None and points_text and not points_text.endswith("Posting"):
        raise SheetError(f"in {path}, the points possible are {points_text!r}, not a number.")
    students = [row for row in rows if row.id]
    detail_columns = range(min(assignments))
    return Roster(NamingScheme.CANVAS, sheet, grade_column, max_points, students, detail_columns)


# Blackboard


def _find_blackboard_header(lines: list[list[str]]) -> int | None:
    header = row_with({"username"}, lines)
    if header is None:
        return None
    has_assignment = any(_BLACKBOARD_ASSIGNMENT.fullmatch(title.strip()) for title in lines[header])
    return header if has_assignment else None


def _blackboard_roster(
    sheet: Sheet, path: Path, column_name: str | None, lessons: list[str]
) -> Roster:
    assignments = _find_assignments(sheet, _BLACKBOARD_ASSIGNMENT)
    grade_column = _pick_assignment(assignments, path, column_name, lessons)
    username_column = _find_column("Username", sheet) or 0
    name_columns = _name_columns(("First Name", "Last Name"), sheet)
    rows = []
    for line in sheet.body:
        if username := cell(line, username_column):
            rows.append(RosterRow(username, _join_cells(line, name_columns), line))
    max_points = sheet.number(assignments[grade_column]["points"])
    detail_columns = range(min(assignments))
    return Roster(NamingScheme.BLACKBOARD, sheet, grade_column, max_points, rows, detail_columns)


# Finding columns


def _find_column(title: str, sheet: Sheet) -> int | None:
    """Returns the index of the first column with this title, ignoring case."""
    titles = [text.lower() for text in sheet.titles]
    wanted = title.strip().lower()
    return titles.index(wanted) if wanted in titles else None


def _name_columns(titles: tuple[str, ...], sheet: Sheet) -> list[int]:
    """Returns the columns with these titles. In another language, the name is in the first one."""
    columns = [_find_column(title, sheet) for title in titles]
    return [column for column in columns if column is not None] or [0]


def _join_cells(line: list[str], columns: list[int]) -> str:
    return " ".join(cell(line, column) for column in columns).strip()


def _find_assignments(sheet: Sheet, pattern: re.Pattern[str]) -> _Assignments:
    assignments = {}
    for column, title in enumerate(sheet.titles):
        if match := pattern.fullmatch(title):
            assignments[column] = match
    return assignments


def _pick_assignment(
    assignments: _Assignments, path: Path, column_name: str | None, lessons: list[str]
) -> int:
    """Returns the column that was named, or the only one, or the one whose title names a lesson."""
    if column_name:
        columns = [column for column, match in assignments.items() if _is_named(match, column_name)]
    elif len(assignments) == 1:
        columns = list(assignments)
    else:
        columns = [column for column, match in assignments.items() if _is_about(match, lessons)]
    if len(columns) != 1:
        choices = ", ".join(repr(match.string) for match in assignments.values())
        raise SheetError(f"say which column of {path} to fill, with --column. It has {choices}.")
    return columns[0]


def _is_named(assignment: re.Match[str], name: str) -> bool:
    """Returns whether the name is a column's whole title, or the assignment's title or id."""
    names = (assignment.string.lower(), assignment["title"].lower(), assignment["id"])
    return name.lower() in names


def _is_about(assignment: re.Match[str], lessons: list[str]) -> bool:
    """Returns whether an assignment's title names a lesson, with or without its number."""
    title_words = set(plain_words(assignment["title"]))
    topics = [lesson.lstrip("0123456789") for lesson in lessons]
    return any(set(plain_words(topic)) <= title_words for topic in topics)
