"""Writes each student's total into a roster, for the instructor to upload to the LMS."""

import collections

from jaxtutor.classroom.gradebook.roster import Roster, RosterRow
from jaxtutor.classroom.gradebook.roster_matching import RosterMatcher
from jaxtutor.classroom.gradebook.rows import GradebookRow, format_number
from jaxtutor.classroom.gradebook.sheets import cell, to_number
from jaxtutor.classroom.gradebook.status import RowStatus
from jaxtutor.classroom.intake.naming import NamingScheme, Student

FILE_NAME = "roster.csv"

_EXCUSED = "EX"  # Canvas's grade for a student who need not do the assignment
# A row with one of these statuses and no score may still get one.
_UNFINISHED_STATUSES = (
    RowStatus.UNREADABLE,
    RowStatus.GRADER_ERROR,
    RowStatus.PENDING,
    RowStatus.STALE,
)


class _NoTotal(Exception):
    """A student's total is unknown. The message completes a sentence that starts with the name."""


def fill_roster(
    roster: Roster, rows: list[GradebookRow], full_marks: dict[str, float]
) -> list[str]:
    """Writes each student's total into the roster's sheet, scaled to the assignment's points.

    Args:
        roster: The roster, which is changed in place.
        rows: All the rows of the gradebook.
        full_marks: The lessons that make up the total, each with the sum of its weights.

    Returns:
        A line for each student whom the instructor should look at.
    """
    by_student: dict[Student, list[GradebookRow]] = collections.defaultdict(list)
    for row in rows:
        by_student[row.student].append(row)

    notices = []
    matcher = RosterMatcher(roster)
    matched_rows: dict[int, list[GradebookRow]] = collections.defaultdict(
        list
    )  # by index in the roster
    for students_rows in by_student.values():
        match = matcher.match(students_rows[0])
        # A student who has only other lessons may be from the download of another assignment.
        if match.problem and _rows_for_lessons(students_rows, full_marks):
            notices.append(match.problem)
        for index in match.indices:
            matched_rows[index] += students_rows

    for index, roster_row in enumerate(roster.rows):
        notices += _fill_cell(roster, roster_row, matched_rows[index], full_marks)
    return notices


def _fill_cell(
    roster: Roster, roster_row: RosterRow, rows: list[GradebookRow], full_marks: dict[str, float]
) -> list[str]:
    """Writes one student's grade, if it is known. Returns the notices about that student."""
    name = roster_row.name or roster_row.id
    old_grade = cell(roster_row.cells, roster.grade_column)
    if not rows:
        return [f"No submission from {name}"]
    if old_grade.upper() == _EXCUSED:
        return [f"Left as it was: {name} is excused"]
    try:
        total = _total(rows, full_marks)
    except _NoTotal as reason:
        return [f"Left as it was: {name} {reason}"]

    max_total = sum(full_marks.values())
    if roster.max_points and max_total:
        total = total * roster.max_points / max_total
    grade = round(total, 2)
    cells = roster_row.cells
    while len(cells) <= roster.grade_column:  # a spreadsheet may leave out empty cells at the end
        cells.append("")
    cells[roster.grade_column] = format_number(grade).replace(".", roster.sheet.decimal_mark)

    notices = []
    if to_number(old_grade) not in (None, grade):
        notices.append(f"Changed: {name} from {old_grade} to {format_number(grade)}")
    if roster.max_points and grade > roster.max_points:
        consequence = ", which Moodle would skip" if roster.scheme is NamingScheme.MOODLE else ""
        notices.append(f"Above the maximum{consequence}: {name}")
    if grade < 0:
        notices.append(f"Below zero: {name}")
    return notices


def _rows_for_lessons(rows: list[GradebookRow], full_marks: dict[str, float]) -> list[GradebookRow]:
    """Returns the rows that are for one of the total's lessons, or whose lesson is unknown."""
    return [row for row in rows if not row.lesson or row.lesson in full_marks]


def _total(rows: list[GradebookRow], full_marks: dict[str, float]) -> float:
    """Returns the sum of one student's scores. Raises _NoTotal if it can't be trusted."""
    rows = _rows_for_lessons(rows, full_marks)
    scored = [row for row in _one_row_per_lesson(rows) if row.score is not None]
    unscored = [row for row in rows if row.score is None]
    has_unfinished_row = any(row.status in _UNFINISHED_STATUSES for row in unscored)
    if not scored or (len(scored) < len(full_marks) and has_unfinished_row):
        statuses = ", ".join(sorted({row.status for row in unscored})) or RowStatus.OTHER_LESSON
        raise _NoTotal(f"has no score ({statuses})")

    total = 0.0
    for row in scored:
        score = row.score or 0
        if row.max_score:  # if that differs from the present weights, the score keeps its share
            score = score * full_marks[row.lesson] / row.max_score
        total += score
    return total


def _one_row_per_lesson(rows: list[GradebookRow]) -> list[GradebookRow]:
    """Returns the row that counts for each lesson. Raises _NoTotal if one of them is unclear."""
    by_lesson: dict[str, GradebookRow] = {}
    for row in rows:
        if not row.counts:
            continue
        if row.lesson in by_lesson:
            row = _row_with_override(by_lesson[row.lesson], row)
        _refuse_unclear_override(row)
        by_lesson[row.lesson] = row
    return list(by_lesson.values())


def _row_with_override(first: GradebookRow, second: GradebookRow) -> GradebookRow:
    """Chooses between two rows for the same student and lesson: the one with an override wins."""
    overridden = [row for row in (first, second) if row.override]
    different_scores = {(row.score_text, row.max_score) for row in overridden}
    if len(different_scores) != 1:
        raise _NoTotal(
            f"matches both {first.name} and {second.name}. In the row that is to count, and in no "
            "other, type a score, or yes under overridden"
        )
    return overridden[0]


def _refuse_unclear_override(row: GradebookRow) -> None:
    if row.override is None:
        return
    if row.score is None:
        raise _NoTotal(f"has the score {row.score_text!r}, which is not a number")
    if not row.lesson:
        raise _NoTotal("has a typed score that names no lesson")
    if row.is_doubtful and row.max_score and row.score > row.max_score:
        raise _NoTotal(f"has a doubtful {row.score_text} of {format_number(row.max_score)}")
