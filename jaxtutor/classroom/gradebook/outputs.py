"""Writes the files that are derived from a ledger: grades.csv, the roster, pages and results."""

import dataclasses
import json
from pathlib import Path

from jaxtutor.classroom.gradebook import class_report, grades_csv, roster_filling, table
from jaxtutor.classroom.gradebook.feedback_pages import render_feedback_pages
from jaxtutor.classroom.gradebook.ledger import Ledger
from jaxtutor.classroom.gradebook.recording_edits import record_edits
from jaxtutor.classroom.gradebook.records import RosterChoice
from jaxtutor.classroom.gradebook.roster import Roster, read_roster
from jaxtutor.classroom.gradebook.rows import FEEDBACK_FOLDER, RESULTS_FOLDER, GradebookRow
from jaxtutor.classroom.gradebook.submissions import Submissions
from jaxtutor.classroom.intake.naming import NamingScheme
from jaxtutor.system.files import write_bytes_atomically

_RESULT_FORMAT = 1
_MOODLE_ADVICE = (
    "Moodle skips a row that was graded after the worksheet was exported. For a second upload, "
    "give --roster a fresh export, or tick its box that allows updating records which have been "
    "modified more recently."
)


class OutputWriter:
    """Writes the files of a grading folder, so that they show what its ledger holds.

    Attributes:
        edit_notices: What to tell the instructor about their edits of grades.csv.
        roster_notices: What to tell the instructor about the filled roster.
    """

    def __init__(self, submissions: Submissions) -> None:
        self._submissions = submissions
        self._ledger = submissions.ledger
        self._folder = submissions.ledger.grading_folder
        self.edit_notices: list[str] = []
        self.roster_notices: list[str] = []

    def write_grades(self) -> list[GradebookRow]:
        """Records the instructor's edits of grades.csv, rewrites the file, and returns its rows."""
        index = self._ledger.index
        path = self._folder / grades_csv.FILE_NAME
        modified_before = _modification_time(path)
        self.edit_notices += record_edits(self._submissions)

        rows = table.build_rows(self._submissions)
        written_rows = [grades_csv.to_written_row(row) for row in rows]
        by_version = {row.cells[grades_csv.VERSION_COLUMN]: row for row in written_rows}
        index.drawn |= by_version
        # Save the ledger first. After a kill, it then knows the rows of the old file and the new.
        self._ledger.save()

        content = grades_csv.encode(written_rows, index.columns)
        if _modification_time(path) != modified_before:  # the instructor has saved it just now
            return self.write_grades()
        write_bytes_atomically(path, content)
        if index.last_drawn != list(by_version):
            index.last_drawn = list(by_version)
            self._ledger.save()
        return rows

    def write_all(self) -> list[GradebookRow]:
        """Writes grades.csv and every other derived file, and returns the gradebook's rows."""
        rows = self.write_grades()
        course = self._submissions.course
        index = self._ledger.index

        files = render_feedback_pages(course, rows)  # the bytes of each file, by its path
        files[class_report.FILE_NAME] = class_report.render_report(course, rows)
        for row in rows:
            files[f"{RESULTS_FOLDER}/{row.key}.json"] = _result_json(row)
        if index.options.roster:
            files[roster_filling.FILE_NAME] = self._filled_roster(index.options.roster, rows)

        for name, content in files.items():
            _write_if_changed(self._folder / name, content)
        self._delete_outdated(set(index.views) - files.keys())
        index.views = sorted(files)
        self._ledger.save()
        return rows

    def _delete_outdated(self, names: set[str]) -> None:
        """Deletes the feedback pages and results among these files, and never anything else."""
        for name in names:
            parts = Path(name).parts
            if len(parts) == 2 and parts[0] in (FEEDBACK_FOLDER, RESULTS_FOLDER):
                (self._folder / name).unlink(missing_ok=True)

    def _filled_roster(self, choice: RosterChoice, rows: list[GradebookRow]) -> bytes:
        """Returns the bytes of the roster with the grades in it, and sets `roster_notices`."""
        roster = read_stored_roster(self._ledger, choice)
        # A lesson that was removed from the course keeps the weights that it was graded with.
        weights = {row.lesson: row.weights for row in rows if row.weights}
        weights |= self._submissions.weights
        full_marks = {lesson: sum(weights.get(lesson, {}).values()) for lesson in choice.lessons}
        student_notices = roster_filling.fill_roster(roster, rows, full_marks)

        path = self._folder / roster_filling.FILE_NAME
        lessons = " + ".join(full_marks)
        points = roster.max_points or sum(full_marks.values())
        notices = [
            f"Upload {path}. It has {lessons} out of {points:g}, under {roster.grade_title!r}."
        ]
        notices += [f"  {notice}" for notice in student_notices]
        handed_in = self._submissions.majority_lessons()
        if left_out := [lesson for lesson in handed_in if lesson not in full_marks]:
            notices.append(f"It lacks {', '.join(left_out)}. For that, give --roster again.")
        if roster.scheme is NamingScheme.MOODLE:
            notices.append(_MOODLE_ADVICE)
        self.roster_notices = notices
        return roster.sheet.encode()


def read_stored_roster(ledger: Ledger, choice: RosterChoice) -> Roster:
    """Reads the ledger's copy of a roster, which is as the LMS exported it."""
    content = ledger.content_path(choice.content).read_bytes()
    return read_roster(Path(choice.name), content, choice.column, choice.lessons)


def _modification_time(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


def _write_if_changed(path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:
        write_bytes_atomically(path, content)


def _result_json(row: GradebookRow) -> bytes:
    """Returns a row's file in `results/`: the grader's findings, for other programs to read."""
    result = {
        "format": _RESULT_FORMAT,
        "student": {"name": row.label.name, "id": row.label.id},
        "file": row.path,
        "status": row.status,
        "note": row.note_text,
        "lesson": row.lesson,
        "late": row.is_late_in_lms,
        "weights": row.weights,
        "marks": [dataclasses.asdict(mark) for mark in row.marks],
        "digest": row.grading.digest if row.grading else "",
    }
    return json.dumps(result, indent=1).encode()
