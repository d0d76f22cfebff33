"""Writes all that is drawn from a ledger: grades.csv, the roster, the pages and the results."""

import dataclasses
import json
from pathlib import Path

from jaxtutor.classroom.gradebook import edits, grades_csv, pages, table, upload
from jaxtutor.classroom.gradebook.ledger import Ledger
from jaxtutor.classroom.gradebook.records import RosterChoice
from jaxtutor.classroom.gradebook.roster import Roster, read_roster
from jaxtutor.classroom.gradebook.rows import Row
from jaxtutor.classroom.gradebook.submissions import Submissions
from jaxtutor.classroom.intake.naming import Scheme
from jaxtutor.system.files import write_bytes_atomically

_RESULT_FORMAT = 1
_MOODLE_ADVICE = (
    "Moodle skips a row that was graded after the worksheet was exported. For a second upload, "
    "give --roster a fresh export, or tick its box that allows updating records which have been "
    "modified more recently."
)


class Views:
    """Keeps the files of a grading folder in step with its ledger."""

    def __init__(self, submissions: Submissions) -> None:
        self._submissions = submissions
        self._ledger = submissions.ledger
        self.notices: list[str] = []  # about the instructor's edits
        self.roster_lines: list[str] = []

    def write_grades(self) -> list[Row]:
        """Takes in what has been typed in grades.csv, and then writes it anew."""
        index = self._ledger.index
        path = self._ledger.out / grades_csv.FILE_NAME
        stamp = _stamp(path)
        self.notices += edits.absorb(self._submissions)
        rows = table.draw(self._submissions)
        drawn = [grades_csv.draw_row(row) for row in rows]
        versions = {row.cells[grades_csv.VERSION]: row for row in drawn}
        index.drawn |= versions
        # The ledger goes first, so that whichever grades.csv is left on disk can be understood.
        self._ledger.save()
        content = grades_csv.encode(drawn, index.columns)
        if _stamp(path) != stamp:  # the instructor has saved it just now
            return self.write_grades()
        write_bytes_atomically(path, content)
        if index.last_drawn != list(versions):
            index.last_drawn = list(versions)
            self._ledger.save()
        return rows

    def write_all(self) -> list[Row]:
        """Writes every view, and deletes the pages and results of rows that are gone."""
        rows = self.write_grades()
        course, out = self._submissions.course, self._ledger.out
        files = pages.feedback_pages(course, rows) | {pages.REPORT: pages.report(course, rows)}
        files |= {f"results/{row.key}.json": _result(row) for row in rows}
        if choice := self._ledger.index.options.roster:
            files[upload.FILE_NAME] = self._fill_roster(choice, rows)
        for name, content in files.items():
            if not (out / name).exists() or (out / name).read_bytes() != content:
                write_bytes_atomically(out / name, content)
        for name in set(self._ledger.index.views) - files.keys():
            if Path(name).parent.name in ("feedback", "results") and len(Path(name).parts) == 2:
                (out / name).unlink(missing_ok=True)
        self._ledger.index.views = sorted(files)
        self._ledger.save()
        return rows

    def _fill_roster(self, choice: RosterChoice, rows: list[Row]) -> bytes:
        roster = stored_roster(self._ledger, choice)
        # A lesson that has left the course is worth what it was when it was graded.
        weights = {row.lesson: row.weights for row in rows if row.weights}
        weights |= self._submissions.weights
        worth = {lesson: sum(weights.get(lesson, {}).values()) for lesson in choice.lessons}
        lines = [f"  {line}" for line in upload.fill(roster, rows, worth)]
        points = roster.points or sum(worth.values())
        what = f"{' + '.join(worth)} out of {points:g}, under {roster.title!r}"
        self.roster_lines = [
            f"Upload {self._ledger.out / upload.FILE_NAME}. It has {what}.",
            *lines,
        ]
        if others := [it for it in self._submissions.usual_lessons() if it not in worth]:
            self.roster_lines.append(
                f"It lacks {', '.join(others)}. For that, give --roster again."
            )
        if roster.scheme is Scheme.MOODLE:
            self.roster_lines.append(_MOODLE_ADVICE)
        return roster.sheet.encode()


def _stamp(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


def stored_roster(ledger: Ledger, choice: RosterChoice) -> Roster:
    """Returns the roster that a folder remembers, as it was exported."""
    content = ledger.path_of(choice.content).read_bytes()
    return read_roster(Path(choice.name), content, choice.column, choice.lessons)


def _result(row: Row) -> bytes:
    """Returns the grader's own findings for a row, as JSON for other programs to read."""
    content = {
        "format": _RESULT_FORMAT,
        "student": {"name": row.label[0], "id": row.label[1]},
        "file": row.path,
        "status": row.status,
        "note": " ".join(row.notes),
        "lesson": row.lesson,
        "late": row.was_late,
        "weights": row.weights,
        "marks": [dataclasses.asdict(mark) for mark in row.marks],
        "digest": row.grading.digest if row.grading else "",
    }
    return json.dumps(content, indent=1).encode()
