"""Prints the results of `jaxtutor grade`: as JSON, as feedback, or as a summary of the class."""

import dataclasses
import json
import re
from pathlib import Path

from jaxtutor.classroom.gradebook import class_report, grades_csv
from jaxtutor.classroom.gradebook.outputs import OutputWriter
from jaxtutor.classroom.gradebook.rows import GradebookRow, count_statuses, format_number
from jaxtutor.classroom.gradebook.status import RowStatus
from jaxtutor.classroom.marks import MarkState
from jaxtutor.course.course import Course

# Every control character except the line break, and whatever UTF-8 can't encode.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")


def print_json(rows: list[GradebookRow]) -> None:
    """Prints the grader's own results as JSON, without the instructor's edits."""
    print(json.dumps([_row_as_json(row) for row in rows], indent=1))


def print_feedback(rows: list[GradebookRow]) -> None:
    """Prints each row's score, with the feedback on each exercise."""
    lines = []
    for row in rows:
        lines += _feedback_lines(row)
    _print_safely(lines)


def print_summary(
    folder: Path, course: Course, rows: list[GradebookRow], writer: OutputWriter
) -> None:
    """Prints the state of a whole grading folder, and whatever the instructor should look at.

    Args:
        folder: The grading folder.
        course: The course that it was graded with.
        rows: All the rows of its gradebook.
        writer: The writer of its files, which has collected notices about them.
    """
    lines = [*writer.edit_notices, count_statuses(rows), *_note_lines(rows)]
    graded_lessons = {row.lesson for row in rows if row.marks}
    if any(lesson.is_handout for lesson in course.lessons if lesson.name in graded_lessons):
        lines.append(f"{course.folder} is a learner's copy, so no hidden checks were run.")
    lines += _override_lines(rows)
    for path in sorted(folder.glob("grades.*")):
        if path.suffix.lower() in _WORKBOOK_SUFFIXES:
            lines.append(
                f"{path} is not read. To use its edits, save it as {grades_csv.FILE_NAME}."
            )
    grades = folder / grades_csv.FILE_NAME
    report = folder / class_report.FILE_NAME
    lines.append(f"The grades are in {grades}, and the report in {report}")
    _print_safely([*lines, *writer.roster_notices])


def _print_safely(lines: list[str]) -> None:
    """Prints the lines with `?` for each control character, which could take over a terminal."""
    print(_UNPRINTABLE.sub("?", "\n".join(lines)))


def _row_as_json(row: GradebookRow) -> dict[str, object]:
    exercises = [
        {**dataclasses.asdict(mark), "score": row.points(mark), "max_score": row.max_points(mark)}
        for mark in row.marks
    ]
    general_notes = [note.text for note in row.grader_notes if not note.repeats_feedback]
    return {
        "student": row.label.name,
        "lesson": row.lesson,
        "status": row.status,
        "score": row.auto_score,
        "max_score": row.auto_max_score,
        "file": row.path,
        "note": row.note_text,
        "general_note": " ".join(general_notes),
        "exercises": exercises,
    }


def _feedback_lines(row: GradebookRow) -> list[str]:
    if row.score is None:
        lines = [f"{row.path}: {row.status}"]
    else:
        lines = [f"{row.path}: {format_number(row.score)} of {format_number(row.max_score)}"]
    lines += [f"  {note.text}" for note in row.grader_notes if not note.repeats_feedback]
    for mark in row.marks:
        sign = "✓" if mark.state is MarkState.PASSED else "✗"
        lines.append(f"  {sign} {mark.id}")
        lines += [f"      {line}" for line in mark.message.splitlines()]
    return lines


def _note_lines(rows: list[GradebookRow]) -> list[str]:
    """Returns a line for each row that has notes, except the rows for other lessons."""
    lines = []
    for row in rows:
        if row.grader_notes and row.status is not RowStatus.OTHER_LESSON:
            file = f" ({row.path})" if row.path else ""
            notes_on_one_line = " ".join(row.note_text.split())
            lines.append(f"  {row.name}{file}: {row.status}. {notes_on_one_line}")
    return lines


def _override_lines(rows: list[GradebookRow]) -> list[str]:
    lines = []
    overridden = [row for row in rows if row.override]
    if overridden:
        lines.append(f"Overrides that still stand: {len(overridden)}")
    doubtful_names = [row.name for row in rows if row.is_doubtful]
    if doubtful_names:
        lines.append(f"Overrides to look at again: {', '.join(doubtful_names)}")
        lines.append(
            "  Empty the score to take the grader's, type a new one, or type ok under overridden."
        )
    return lines
