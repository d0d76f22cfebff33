"""Reads the table that an LMS exports for grades: Canvas's, Moodle's or Blackboard's."""

import dataclasses
import itertools
import re
from pathlib import Path

from jaxtutor.classroom.gradebook.people import words
from jaxtutor.classroom.gradebook.sheets import (
    Sheet,
    SheetError,
    cell,
    read_sheet,
    row_with,
    to_number,
)
from jaxtutor.classroom.intake.naming import Scheme

_PARTICIPANT = re.compile(r"[^\W\d][^\d,;\t|]*?(\d+)")  # the word is translated
_CANVAS_COLUMN = re.compile(r"(?P<title>.*?)\s*\((?P<id>\d+)\)", re.DOTALL)
_BLACKBOARD_COLUMN = re.compile(
    r"(?P<title>.*?)\s*\[[^\]\d]*(?P<points>\d[\d.,]*)[^\]]*\]\s*\|(?P<id>\d+)", re.DOTALL
)
_GROUP_TITLES = {"group", "gruppe", "groupe", "grupo", "gruppo", "groep", "grupa", "grupp"}
_NOT_ABOUT_A_PERSON = {"section", "status", "availability", "last access", *_GROUP_TITLES}


@dataclasses.dataclass(frozen=True)
class Person:
    """A student's row in a roster."""

    id: str
    name: str  # empty if the roster hides names
    cells: list[str]  # the row itself, in which the grade is written


@dataclasses.dataclass(frozen=True)
class Roster:
    """An exported table, and the column of it that is to be filled in."""

    scheme: Scheme
    sheet: Sheet
    column: int
    points: float | None  # what full marks are worth there
    people: list[Person]
    details: range  # the columns that come before the grades

    @property
    def title(self) -> str:
        return self.sheet.titles[self.column]

    @property
    def personal_columns(self) -> list[int]:
        """Those that may hold a name, a login or an address."""
        titles = self.sheet.titles
        return [at for at in self.details if titles[at].lower() not in _NOT_ABOUT_A_PERSON]

    @property
    def group_column(self) -> int | None:
        """Moodle's worksheet has one only if the assignment is handed in by groups."""
        found = (at for at in self.details if self.sheet.titles[at].lower() in _GROUP_TITLES)
        return next(found, None) if self.scheme is Scheme.MOODLE else None


def read_roster(path: Path, content: bytes, column: str | None, lessons: list[str]) -> Roster:
    """Reads a CSV or .xlsx file. Raises SheetError, with the reason, if it can't be filled in.

    Args:
        path: Names the file in messages.
        content: The file's content.
        column: The title or the id of the column to fill, if the instructor has named it.
        lessons: Those being graded, whose names may pick the column.
    """
    if sheet := read_sheet(path, content, _blackboard_header):
        return _blackboard(sheet, path, column, lessons)
    if sheet := read_sheet(path, content, _moodle_header):
        return _moodle(sheet, path, column)
    if sheet := read_sheet(path, content, lambda rows: row_with({"id"}, rows)):
        return _canvas(sheet, path, column, lessons)
    raise SheetError(
        f"{path} is neither a Canvas gradebook, which has a column ID, nor a Moodle worksheet, "
        "whose rows start with identifiers such as Participant 12, nor Blackboard's, which has "
        "a column Username."
    )


def _blackboard_header(rows: list[list[str]]) -> int | None:
    found = row_with({"username"}, rows)
    has_grades = found is not None and any(
        _BLACKBOARD_COLUMN.fullmatch(it.strip()) for it in rows[found]
    )
    return found if has_grades else None


def _moodle_header(rows: list[list[str]]) -> int | None:
    if (found := row_with({"identifier", "grade"}, rows)) is not None:
        return found
    filled = [at for at, row in enumerate(rows) if sum(map(bool, row)) > 2]
    if not filled[1:] or any(map(_CANVAS_COLUMN.fullmatch, rows[filled[0]])):
        return None
    is_moodle = all(_PARTICIPANT.fullmatch(cell(rows[at], 0)) for at in filled[1:])
    return filled[0] if is_moodle else None


def _column_named(name: str, sheet: Sheet) -> int | None:
    titles = [title.lower() for title in sheet.titles]
    return titles.index(name.strip().lower()) if name.strip().lower() in titles else None


def _moodle(sheet: Sheet, path: Path, name: str | None) -> Roster:
    identifier = _column_named("Identifier", sheet) or 0
    full_name = _column_named("Full name", sheet)
    if full_name is None and _column_named("Identifier", sheet) is None:
        full_name = 1  # in another language
    people = []
    for row in sheet.body:
        if found := _PARTICIPANT.fullmatch(cell(row, identifier)):
            people.append(Person(found[1], "" if full_name is None else cell(row, full_name), row))

    columns = range(len(sheet.titles))
    values = [{to_number(cell(person.cells, at)) for person in people} for at in columns]
    # In any language, the maximum is the last column that has one number all the way down, and
    # the grade stands before it.
    constant = [at for at in columns if len(values[at]) == 1 and None not in values[at]]
    most = _column_named("Maximum Grade", sheet) or max(constant, default=None)
    column = _column_named(name or "Grade", sheet)
    if column is None and not name and most:
        column = most - 1
    if column is None:
        raise SheetError(f"{path} has no column {name or 'Grade'}. Name it with --column.")
    if _column_named("Scale", sheet):
        raise SheetError(f"{path} grades on a scale of words. Set the assignment to use points.")
    if most and most not in constant:
        raise SheetError(f"in {path}, {sheet.titles[most]} is not the same number in every row.")
    points = sheet.number(cell(people[0].cells, most)) if most else None
    return Roster(Scheme.MOODLE, sheet, column, points, people, range(column))


def _canvas(sheet: Sheet, path: Path, name: str | None, lessons: list[str]) -> Roster:
    assignments = _assignments(sheet, _CANVAS_COLUMN)
    if not assignments:
        raise SheetError(f"{path} has no assignments. Create one in Canvas, and export it again.")
    column = _pick_assignment(assignments, path, name, lessons)
    identity = _column_named("ID", sheet) or 0
    name_titles = ("Student", "LastName", "FirstName")
    rows = []
    for row in sheet.body:
        id = re.sub(r"[.,]0{1,2}$|[\s.,']", "", cell(row, identity))
        rows.append(Person(id, _name_in(row, name_titles, sheet), row))
    # Above the students stand rows with no id, of which the last has the points possible.
    above = [cell(it.cells, column) for it in itertools.takewhile(lambda it: not it.id, rows)]
    points = sheet.number(above[-1]) if above else None
    if points is None and above and above[-1] and not above[-1].endswith("Posting"):
        raise SheetError(f"in {path}, the points possible are {above[-1]!r}, not a number.")
    people = [person for person in rows if person.id]
    return Roster(Scheme.CANVAS, sheet, column, points, people, range(min(assignments)))


def _blackboard(sheet: Sheet, path: Path, name: str | None, lessons: list[str]) -> Roster:
    assignments = _assignments(sheet, _BLACKBOARD_COLUMN)
    column = _pick_assignment(assignments, path, name, lessons)
    user = _column_named("Username", sheet) or 0
    people = [
        Person(cell(row, user), _name_in(row, ("First Name", "Last Name"), sheet), row)
        for row in sheet.body
        if cell(row, user)
    ]
    points = sheet.number(assignments[column]["points"])
    return Roster(Scheme.BLACKBOARD, sheet, column, points, people, range(min(assignments)))


def _name_in(row: list[str], titles: tuple[str, ...], sheet: Sheet) -> str:
    """Joins the cells under these titles. In another language, the name is the first cell."""
    columns = [at for title in titles if (at := _column_named(title, sheet)) is not None]
    return " ".join(cell(row, at) for at in columns or [0]).strip()


def _assignments(sheet: Sheet, pattern: re.Pattern[str]) -> dict[int, re.Match[str]]:
    matches = enumerate(map(pattern.fullmatch, sheet.titles))
    return {at: found for at, found in matches if found}


def _pick_assignment(
    assignments: dict[int, re.Match[str]], path: Path, name: str | None, lessons: list[str]
) -> int:
    """Returns the column that was named, or the only one, or the one that names a lesson."""
    if name:
        fits = [
            at
            for at, found in assignments.items()
            if name.lower() in (found[0].lower(), found["title"].lower(), found["id"])
        ]
    elif len(assignments) == 1:
        fits = list(assignments)
    else:
        topics = [set(words(lesson.lstrip("0123456789"))) for lesson in lessons]
        fits = [
            at
            for at, found in assignments.items()
            if any(topic <= set(words(found["title"])) for topic in topics)
        ]
    if len(fits) != 1:
        choices = ", ".join(repr(found[0]) for found in assignments.values())
        raise SheetError(f"say which column of {path} to fill, with --column. It has {choices}.")
    return fits[0]
