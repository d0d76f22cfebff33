"""What `jaxtutor grade` prints."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxtutor.classroom.gradebook import grades_csv, pages
from jaxtutor.classroom.gradebook.rows import Row, Status, number_text, tally
from jaxtutor.classroom.marks import State
from jaxtutor.course.catalog import Course


def say(text: str) -> None:
    """Prints text without its control characters, so that a learner can't steer the terminal."""
    print(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text))


def as_json(row: Row) -> dict[str, Any]:
    """Returns the grader's own findings, without anything that an instructor typed."""
    exercises = [
        vars(mark) | {"score": row.points(mark), "max_score": row.weights.get(mark.id, 0)}
        for mark in row.marks
    ]
    return {
        "student": row.label[0],
        "lesson": row.lesson,
        "status": row.status,
        "score": row.auto_score,
        "max_score": row.auto_max_score,
        "file": row.path,
        "note": " ".join(row.notes),
        "exercises": exercises,
    }


def in_full(row: Row) -> Iterator[str]:
    """Yields a row's score, and the feedback on each exercise."""
    score = f"{number_text(row.score)} of {number_text(row.max_score)}"
    yield f"{row.path}: {row.status if row.score is None else score}"
    repeated = {f"{mark.id}: {mark.message}" for mark in row.marks}
    yield from (f"  {note}" for note in row.notes if note not in repeated)
    for mark in row.marks:
        yield f"  {'✓' if mark.state is State.PASSED else '✗'} {mark.id}"
        yield from (f"      {line}" for line in mark.message.splitlines())


def summary(out: Path, course: Course, rows: list[Row]) -> Iterator[str]:
    """Yields the state of a whole grading folder, with a line for each row that needs a look."""
    yield tally(rows)
    for row in rows:
        if row.notes and row.status is not Status.OTHER_LESSON:
            where = f" ({row.path})" if row.path else ""
            notes = " ".join(" ".join(row.notes).split())
            yield f"  {row.name}{where}: {row.status}. {notes}"
    graded = {row.lesson for row in rows if row.marks}
    if any(lesson.is_handout for lesson in course.lessons if lesson.name in graded):
        yield f"{course.folder} is a learner's copy, so no hidden checks were run."
    if overrides := sum(bool(row.override) for row in rows):
        yield f"Overrides that still stand: {overrides}"
    if doubtful := [row.name for row in rows if row.is_doubtful]:
        yield f"Overrides to look at again: {', '.join(doubtful)}"
        yield "  Empty the score to take the grader's, type a new one, or type ok under overridden."
    for workbook in sorted(out.glob("grades.*")):
        if workbook.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
            yield f"{workbook} is not read. To use its edits, save it as {grades_csv.FILE_NAME}."
    yield f"The grades are in {out / grades_csv.FILE_NAME}, and the report in {out / pages.REPORT}"
