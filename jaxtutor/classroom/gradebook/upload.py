"""Writes each student's total into a roster, for the instructor to upload."""

import collections
from collections.abc import Iterator

from jaxtutor.classroom.gradebook.matching import Matcher
from jaxtutor.classroom.gradebook.roster import Roster
from jaxtutor.classroom.gradebook.rows import Row, Status, number_text
from jaxtutor.classroom.gradebook.sheets import cell, to_number
from jaxtutor.classroom.intake.naming import Scheme, Student

FILE_NAME = "roster.csv"

_UNDECIDED = (Status.UNREADABLE, Status.GRADER_ERROR, Status.PENDING, Status.STALE)


class _NoTotal(Exception):
    """A student has no total. The message completes a sentence that starts with their name."""


def fill(roster: Roster, rows: list[Row], worth: dict[str, float]) -> Iterator[str]:
    """Writes the totals into the roster's sheet, and yields a line for each thing to look at.

    Args:
        roster: It is changed in place.
        rows: The whole gradebook.
        worth: The lessons that make up the total, each with its full marks.
    """
    by_student: dict[Student, list[Row]] = collections.defaultdict(list)
    for row in rows:
        by_student[row.student].append(row)
    matcher = Matcher(roster)
    claims: dict[int, list[Row]] = collections.defaultdict(list)
    for own in by_student.values():
        match = matcher.match(own[0])
        # Someone who has only other lessons may be from another assignment's download.
        if match.problem and any(row.lesson in ("", *worth) for row in own):
            yield match.problem
        for at in match.places:
            claims[at] += own

    for at, person in enumerate(roster.people):
        who, old = person.name or person.id, cell(person.cells, roster.column)
        if not claims[at]:
            yield f"No submission from {who}"
            continue
        try:
            if old.upper() == "EX":
                raise _NoTotal("is excused")
            score, most = _total(claims[at], worth)
        except _NoTotal as reason:
            yield f"Left as it was: {who} {reason}"
            continue
        new = round(score * roster.points / most if roster.points and most else score, 2)
        if to_number(old) not in (None, new):
            yield f"Changed: {who} from {old} to {number_text(new)}"
        if roster.points and new > roster.points:
            skipped = ", which Moodle would skip" if roster.scheme is Scheme.MOODLE else ""
            yield f"Above the maximum{skipped}: {who}"
        if new < 0:
            yield f"Below zero: {who}"
        person.cells.extend([""] * (roster.column + 1 - len(person.cells)))
        person.cells[roster.column] = number_text(new).replace(".", roster.sheet.decimal_mark)


def _total(rows: list[Row], worth: dict[str, float]) -> tuple[float, float]:
    """Returns the points of one person's rows, and what they are out of. Raises _NoTotal."""
    counting: dict[str, Row] = {}
    for row in rows:
        if not row.counts or row.lesson not in ("", *worth):
            continue
        if other := counting.get(row.lesson):
            row = _one_of(other, row)
        if row.override and row.score is None:
            raise _NoTotal(f"has the score {row.score_text!r}, which is not a number")
        if row.override and not row.lesson:
            raise _NoTotal("has a typed score that names no lesson")
        if row.is_doubtful and row.max_score and (row.score or 0) > row.max_score:
            raise _NoTotal(f"has a doubtful {row.score_text} of {number_text(row.max_score)}")
        counting[row.lesson] = row

    scored = {lesson: row for lesson, row in counting.items() if row.score is not None}
    unscored = [row for row in rows if row.score is None and row.lesson in ("", *worth)]
    may_lack_a_lesson = len(scored) < len(worth) and any(it.status in _UNDECIDED for it in unscored)
    if not scored or may_lack_a_lesson:
        statuses = ", ".join(sorted({row.status for row in unscored})) or Status.OTHER_LESSON
        raise _NoTotal(f"has no score ({statuses})")

    # A row may be out of another maximum than today's. It then keeps its share.
    total = 0.0
    for lesson, row in scored.items():
        score = row.score or 0
        total += score * worth[lesson] / row.max_score if row.max_score else score
    return total, sum(worth.values())


def _one_of(first: Row, second: Row) -> Row:
    """Returns the row with a typed score, of two that are for one person and one lesson."""
    typed = [row for row in (first, second) if row.override]
    if len({(row.score_text, row.max_score) for row in typed}) == 1:
        return typed[0]
    raise _NoTotal(
        f"matches both {first.name} and {second.name}. In the row that is to count, and in no "
        "other, type a score, or yes under overridden"
    )
