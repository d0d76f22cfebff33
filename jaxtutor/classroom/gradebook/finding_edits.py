"""Finds the instructor's edits in grades.csv, by comparing each row with how it was written.

Each row is compared with the version that its `row_version` names, and not with the latest one.
So an old copy of the file can be saved over a newer one: its edits count, and its old scores don't.
"""

import collections
import dataclasses

from jaxtutor.classroom.gradebook.grades_csv import (
    COLUMNS,
    FILE_NAME,
    SEPARATOR,
    STUDENT_COLUMNS,
    VERSION_COLUMN,
    SavedGrades,
)
from jaxtutor.classroom.gradebook.records import (
    CellEdit,
    Cells,
    EditTarget,
    RowSnapshot,
    WrittenRow,
)
from jaxtutor.classroom.gradebook.rows import format_number
from jaxtutor.classroom.gradebook.sheets import SheetError, to_number
from jaxtutor.classroom.gradebook.spreadsheet_changes import is_rounded, is_unedited
from jaxtutor.classroom.gradebook.status import RowStatus
from jaxtutor.classroom.gradebook.submissions import Submissions
from jaxtutor.classroom.intake.naming import Student

# A new row with no id and one of these names is kept, but is not counted as a student.
_NAMES_OF_SUMMARY_ROWS = ("", "total", "sum", "average", "mean", "median")
# What the instructor may type under `overridden`.
_WORDS_FOR_YES = ("yes", "ok")
_WORDS_FOR_NO = ("", "no", "false", "0")


@dataclasses.dataclass(frozen=True)
class FoundEdits:
    """The differences between a saved grades.csv and the rows that were written to it.

    Attributes:
        edits: The cells that were changed. If two edits are of the same cell, the later one wins.
        deleted_rows: The rows that the instructor once added, and has now deleted.
    """

    edits: list[CellEdit]
    deleted_rows: list[WrittenRow]


@dataclasses.dataclass(frozen=True)
class _RowPair:
    """A row as it was saved, and as it was written. A row that is new was never written."""

    saved: Cells
    written: WrittenRow | None

    @property
    def is_about_a_lesson(self) -> bool:
        """Whether it was written as a student's row for a lesson, and not as the row of a file."""
        return self.written is not None and bool(self.written.target.lesson)


def find_edits(saved: SavedGrades, submissions: Submissions) -> FoundEdits:
    """Returns what the instructor changed in grades.csv. Raises SheetError if that is unclear."""
    return _EditFinder(saved, submissions).find()


class _EditFinder:
    """Compares the rows of one saved grades.csv with the rows that the ledger says were written."""

    def __init__(self, saved: SavedGrades, submissions: Submissions) -> None:
        self._saved = saved
        self._submissions = submissions
        index = submissions.ledger.index
        self._written_by_version = index.drawn
        self._latest_versions = set(index.last_drawn)
        self._latest_rows = [index.drawn[version] for version in index.last_drawn]
        self._written_by_key = {row.key: row for row in [*index.drawn.values(), *self._latest_rows]}

    def find(self) -> FoundEdits:
        """Returns the edits in all the rows."""
        # If two rows set the same cell, the row that counts must come last, so that it wins.
        pairs = sorted(self._pair_rows(), key=lambda pair: pair.is_about_a_lesson)
        edits = []
        for pair in pairs:
            written = pair.written or self._blank_row(pair.saved)
            edits += self._edits_in_row(pair.saved, written)
        still_present = [pair.written for pair in pairs if pair.written]
        return FoundEdits(edits, self._deleted_rows(still_present))

    # Which written row does each saved row come from?

    def _pair_rows(self) -> list[_RowPair]:
        pairs = [_RowPair(cells, self._written_row_for(cells)) for cells in self._saved.rows]
        key_counts = collections.Counter(pair.written.key for pair in pairs if pair.written)
        for index, pair in enumerate(pairs):
            written = pair.written
            if written is None or self._has_same_student_and_lesson(pair.saved, written):
                continue
            was_copied = key_counts[written.key] > 1
            if was_copied or written.was_added_by_hand:
                # The instructor has reused the row for another student or lesson.
                pairs[index] = _RowPair(self._without_graders_text(pair.saved, written), None)
            else:
                self._refuse_partly_sorted_file(pair.saved, written)
        return pairs

    def _written_row_for(self, cells: Cells) -> WrittenRow | None:
        """Returns the row that has these cells' version, or else the latest that has their key."""
        version = cells.get(VERSION_COLUMN, "").strip()
        if version in self._written_by_version:
            return self._written_by_version[version]
        return self._written_by_key.get(cells["key"].strip())

    def _has_same_student_and_lesson(self, cells: Cells, written: WrittenRow) -> bool:
        columns = ("student", "id", "lesson")
        return all(self._is_unchanged(cells, written, column) for column in columns)

    def _without_graders_text(self, cells: Cells, written: WrittenRow) -> Cells:
        """Empties the cells of a reused row that still hold what the grader wrote there."""
        columns = ["status", "file", "auto_score", "feedback", "late", "max_score"]
        if not self._is_unchanged(cells, written, "student"):
            columns.append("id")
        cleared = {column: "" for column in columns if cells.get(column) == written.untyped[column]}
        cleared["note"] = self._instructors_text("note", cells.get("note", ""), written) or ""
        return cells | cleared

    def _refuse_partly_sorted_file(self, cells: Cells, written: WrittenRow) -> None:
        """Raises SheetError if a name has moved into this row from another student's row.

        That happens when only some columns are sorted, and it would mix up the students' scores.
        """
        if self._is_unchanged(cells, written, "student"):
            return
        name = cells["student"]
        for other_cells in self._saved.rows:
            other_written = self._written_row_for(other_cells)
            had_the_name = other_written is not None and other_written.cells["student"] == name
            if had_the_name and other_cells["student"] != name:
                raise SheetError(
                    f"in {FILE_NAME}, the row of {name} has the key of "
                    f"{written.cells['student']}. Were only some of the columns sorted? Undo that, "
                    "or move the file away to have it written anew."
                )

    def _blank_row(self, cells: Cells) -> WrittenRow:
        """Returns the row that the grader would write for a new row's student, with no edits."""
        submissions = self._submissions
        name = cells.get("student", "").strip()
        student_id = cells.get("id", "").strip()
        student = submissions.students.resolve(Student(name, student_id))
        is_summary = not student_id and name.lower().rstrip(":") in _NAMES_OF_SUMMARY_ROWS
        lesson = submissions.lesson_named(cells.get("lesson", ""))
        if not lesson and not is_summary:
            lesson = submissions.only_majority_lesson()
        weights = submissions.weights.get(lesson, {})
        max_score = sum(weights.values()) if weights else None

        blank = dict.fromkeys(COLUMNS, "")
        for column in ("student", "id", "lesson", "feedback"):
            blank[column] = cells.get(column, "")
        blank["max_score"] = format_number(max_score)
        if cells.get("status") == RowStatus.BY_HAND:  # an earlier run wrote this row
            blank["status"] = cells["status"]
            blank["file"] = cells.get("lesson", "")  # format 1 showed the lesson in this column
        return WrittenRow(
            cells=blank,
            untyped=blank,
            anchors=[EditTarget(student, lesson)],
            lesson=lesson,
            basis=RowSnapshot(max_score=max_score, weights=weights),
        )

    def _deleted_rows(self, still_present: list[WrittenRow]) -> list[WrittenRow]:
        """Returns the rows that were added by hand, and are no longer in the file."""
        versions = {row.cells[VERSION_COLUMN] for row in still_present}
        if not versions <= self._latest_versions:
            return []  # this is an old copy of the file, which may never have had those rows
        keys = {row.key for row in still_present}
        return [row for row in self._latest_rows if row.was_added_by_hand and row.key not in keys]

    # What was edited in one row?

    def _edits_in_row(self, cells: Cells, written: WrittenRow) -> list[CellEdit]:
        snapshot = written.basis
        if not self._is_unchanged(cells, written, "max_score"):
            graders_maximum = to_number(written.untyped["max_score"])
            maximum = self._read_number(cells["max_score"]) or graders_maximum
            snapshot = dataclasses.replace(snapshot, max_score=maximum)
        edits = self._score_edits(cells, written, snapshot)

        for column, text in self._changed_cells(cells, written).items():
            instructors_text = self._instructors_text(column, text, written)
            if column in STUDENT_COLUMNS:
                edits.append(CellEdit(EditTarget(written.target.student), column, instructors_text))
            else:
                edits.append(CellEdit(written.target, column, instructors_text, snapshot))
                # The cell also showed the edits of the row's other targets, and now replaces them.
                edits += [CellEdit(target, column, None) for target in written.anchors[1:]]
        return edits

    def _changed_cells(self, cells: Cells, written: WrittenRow) -> Cells:
        """Returns the edited cells other than the score. A deleted column counts as emptied."""
        deleted = [title for title in written.cells if title not in cells and title not in COLUMNS]
        cells = dict.fromkeys(deleted, "") | cells
        changed = {}
        for column, text in cells.items():
            if column in ("score", "key", VERSION_COLUMN):
                continue
            if self._is_unchanged(cells, written, column):
                continue
            if column in ("auto_score", "max_score") and is_rounded(text, written.cells[column]):
                continue
            changed[column] = text
        return changed

    def _instructors_text(self, column: str, text: str, written: WrittenRow) -> str | None:
        """Returns the part of a changed cell that the instructor typed, or None if no part is."""
        graders_text = written.untyped.get(column, "")
        if column == "note":  # the instructor and the grader share this cell
            remainder = text.replace(graders_text, "", 1)
            return remainder.strip().strip(SEPARATOR) or None
        if column == "overridden":
            is_yes_or_no = text.strip().lower() in (*_WORDS_FOR_YES, *_WORDS_FOR_NO)
            return None if is_yes_or_no else text
        if not text.strip():
            # Emptying `late` says that the work was on time. Emptying another cell undoes its edit.
            return "" if column == "late" and graders_text else None
        if graders_text and self._is_same_text(text, graders_text):
            return None
        return text

    def _score_edits(
        self, cells: Cells, written: WrittenRow, snapshot: RowSnapshot
    ) -> list[CellEdit]:
        """Returns the edits that set, confirm, move or cancel the row's override."""
        # Typing under `overridden` keeps the score as it is now, or confirms a doubtful one.
        overridden = cells.get("overridden", written.cells["overridden"]).strip()
        says_overridden = overridden.lower() not in _WORDS_FOR_NO
        is_confirmed = says_overridden and overridden != written.cells["overridden"]

        edits = []
        student = written.target.student
        lesson = self._lesson_of_score(cells, written)
        has_moved = written.has_override and lesson != written.lesson
        if has_moved:
            edits.append(CellEdit(EditTarget(student, written.lesson), "score", None))
            snapshot = dataclasses.replace(snapshot, max_score=None, weights={})
        has_new_maximum = written.has_override and snapshot != written.basis

        if self._is_score_changed(cells, written) or is_confirmed or has_moved or has_new_maximum:
            score = self._override_text(cells["score"].strip(), written, says_overridden)
            snapshot = dataclasses.replace(snapshot, is_confirmed=is_confirmed)
            edits.append(CellEdit(EditTarget(student, lesson), "score", score, snapshot))
        return edits

    def _lesson_of_score(self, cells: Cells, written: WrittenRow) -> str:
        """Returns the lesson that a row's score is for. In a file's row, it can be typed."""
        typed_lesson = cells.get("lesson", "").strip()
        if written.target.slot and typed_lesson:
            return self._submissions.lesson_named(typed_lesson)
        return written.lesson

    def _is_score_changed(self, cells: Cells, written: WrittenRow) -> bool:
        score = cells["score"].strip()
        written_score = written.cells["score"]
        if self._is_same_text(score, written_score):
            return False
        # If auto_score was rounded in the same way, the spreadsheet did it and not the instructor.
        matches_auto_score = cells.get("auto_score", "").strip() == score
        was_only_rounded = matches_auto_score and is_rounded(score, written_score)
        return written.has_override or not was_only_rounded

    def _override_text(self, score: str, written: WrittenRow, says_overridden: bool) -> str | None:
        """Returns the override to store for a typed score, or None to use the grader's again."""
        if not score:
            return None
        number = self._read_number(score)
        is_graders_score = self._is_same_text(score, written.untyped["score"])
        if written.has_override and is_graders_score and not says_overridden:
            return None
        return score if number is None else format_number(number)

    # Reading single cells

    def _is_unchanged(self, cells: Cells, written: WrittenRow, column: str) -> bool:
        """Returns whether a cell is as it was written. A missing column counts as unchanged."""
        if column not in cells:
            return True
        return self._is_same_text(cells[column], written.cells.get(column, ""))

    def _is_same_text(self, saved: str, written: str) -> bool:
        return is_unedited(saved, written, self._saved.sheet.encoding)

    def _read_number(self, text: str) -> float | None:
        try:
            return self._saved.sheet.number(text)
        except SheetError as error:
            raise SheetError(f"in {FILE_NAME}, {error}") from None
