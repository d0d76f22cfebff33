"""One row of the gradebook: what the grader found, together with what the instructor edited."""

import collections
import dataclasses
import re
from collections.abc import Iterable

from jaxtutor.classroom.gradebook.records import (
    CellEdit,
    Cells,
    EditTarget,
    Grading,
    RowSnapshot,
    StoredFile,
)
from jaxtutor.classroom.gradebook.sheets import to_number
from jaxtutor.classroom.gradebook.status import RowStatus
from jaxtutor.classroom.gradebook.students import StudentLabel
from jaxtutor.classroom.hashing import short_hash
from jaxtutor.classroom.intake.naming import Student
from jaxtutor.classroom.marks import Mark, MarkState

FEEDBACK_FOLDER = "feedback"
RESULTS_FOLDER = "results"

_WORDS_FOR_LATE = ("yes", "y", "true", "late", "x", "1")
_MAX_NAME_LENGTH = 40  # of the student's name, in the file name of their feedback page


@dataclasses.dataclass(frozen=True)
class GraderNote:
    """Something that the grader tells the instructor about a row.

    Attributes:
        text: One or more sentences.
        repeats_feedback: Whether it only repeats the message of one of the row's marks.
    """

    text: str
    repeats_feedback: bool = False


@dataclasses.dataclass
class GradebookRow:
    """A student's result for one lesson, or a file of theirs that gives no result.

    Attributes:
        student: The student, under their newest name.
        label: The name and the id to show, unless the instructor has edited them.
        status: What happened to the row's file.
        targets: The row shows the edits that are tied to any of these. The first is the main one.
        lesson: The lesson that the row is for, or empty if that is unknown.
        likely_lesson: For a row without a lesson, the one that most of the class handed in.
        files: The row's file, followed by its other versions that have the same name.
        counts: Whether this is the row that gives the student's score for the lesson.
        weights: The points for each exercise.
        grading: The marks, if the file was graded.
        grader_notes: What the instructor should know about the row.
        disagreements: The exercises that failed, though the saved outputs show them as passed.
        has_error: Whether the grader or the course failed on this row's notebook.
        edited_cells: What the instructor typed, in every column except the score.
        override: The score that the instructor typed, if any.
        is_doubtful: Whether the notebook or the weights have changed since that score was typed.
    """

    student: Student
    label: StudentLabel
    status: RowStatus
    targets: list[EditTarget]
    lesson: str = ""
    likely_lesson: str = ""
    files: list[StoredFile] = dataclasses.field(default_factory=list)
    counts: bool = False
    weights: dict[str, float] = dataclasses.field(default_factory=dict)
    grading: Grading | None = None
    grader_notes: list[GraderNote] = dataclasses.field(default_factory=list)
    disagreements: list[str] = dataclasses.field(default_factory=list)
    has_error: bool = False
    edited_cells: Cells = dataclasses.field(default_factory=dict)
    override: CellEdit | None = None
    is_doubtful: bool = False

    @property
    def name(self) -> str:
        """The student's name, with the instructor's edit if there is one."""
        return self.edited_cells.get("student", self.label.name)

    @property
    def id(self) -> str:
        """The student's id, with the instructor's edit if there is one."""
        return self.edited_cells.get("id", self.label.id)

    @property
    def path(self) -> str:
        """The path of the row's file in its download, or empty if the row has no file."""
        return self.files[0].path if self.files else ""

    @property
    def is_late_in_lms(self) -> bool:
        """Whether the LMS marked the row's file as late."""
        return bool(self.files) and self.files[0].late

    @property
    def is_late(self) -> bool:
        """Whether the work counts as late. The instructor's edit wins over the LMS."""
        if "late" in self.edited_cells:
            return self.edited_cells["late"].strip().lower() in _WORDS_FOR_LATE
        return self.is_late_in_lms

    @property
    def note_text(self) -> str:
        """All the grader's notes, as one text."""
        return " ".join(note.text for note in self.grader_notes)

    def add_note(self, text: str) -> None:
        """Adds a note for the instructor, after those that the row has."""
        self.grader_notes.append(GraderNote(text))

    @property
    def marks(self) -> tuple[Mark, ...]:
        """The mark of each exercise. There are none if the file was not graded."""
        return self.grading.marking.marks if self.grading else ()

    def points(self, mark: Mark) -> float:
        """Returns what an exercise earned: its whole weight or nothing."""
        return self.max_points(mark) if mark.state is MarkState.PASSED else 0

    def max_points(self, mark: Mark) -> float:
        """Returns the weight of an exercise."""
        return self.weights.get(mark.id, 0)

    @property
    def auto_score(self) -> float | None:
        """The grader's score, or None if the file was not graded or the grader failed."""
        if self.grading is None or self.grading.marking.has_error:
            return None
        return sum(self.points(mark) for mark in self.marks)

    @property
    def auto_max_score(self) -> float | None:
        """The sum of the weights, or None if the row has none."""
        return sum(self.weights.values()) if self.weights else None

    @property
    def score(self) -> float | None:
        """The override, or else the grader's score. An override that is no number gives None."""
        if self.override:
            return to_number(self.score_text)
        return self.auto_score

    @property
    def score_text(self) -> str:
        """The score as grades.csv shows it. An override may be any text, such as "excused"."""
        if self.override:
            return self.override.text or ""
        return format_number(self.auto_score)

    @property
    def max_score(self) -> float | None:
        """What the score is out of. An override keeps the maximum that it was typed beside."""
        if self.override and self.override.basis.max_score is not None:
            return self.override.basis.max_score
        edited_maximum = to_number(self.edited_cells.get("max_score", ""))
        return edited_maximum or self.auto_max_score

    @property
    def snapshot(self) -> RowSnapshot:
        """The file and the scores that the row shows now."""
        scores = RowSnapshot(
            auto_score=self.auto_score, max_score=self.max_score, weights=self.weights
        )
        if not self.files:
            return scores
        file = self.files[0]
        return dataclasses.replace(scores, slot=file.slot, path=file.path, content=file.content)

    @property
    def key(self) -> str:
        """The text that identifies the row. It stays the same when the student resubmits."""
        student = self.student
        target = self.targets[0]
        lesson_or_file = target.lesson or target.slot
        return "r" + short_hash(student.name, student.id, lesson_or_file, student.scheme)

    @property
    def feedback_path(self) -> str:
        """The path of the student's feedback page inside the grading folder."""
        letters = re.sub(r"[\W_]+", "-", self.label.name).strip("-")
        name = letters[:_MAX_NAME_LENGTH] or "student"
        # The hash separates students whose names have the same letters.
        suffix = short_hash(self.student.name, self.student.id)[:8]
        return f"{FEEDBACK_FOLDER}/{name}-{suffix}.html"


def count_statuses(rows: Iterable[GradebookRow]) -> str:
    """Returns how many rows have each status, in a text such as "28 graded, 2 unreadable"."""
    counts = collections.Counter(row.status for row in rows)
    return ", ".join(f"{count} {status}" for status, count in counts.most_common())


def format_number(number: float | None) -> str:
    """Returns a number with up to four decimals and no trailing zeros. None gives ""."""
    if number is None:
        return ""
    return f"{number:.4f}".rstrip("0").rstrip(".")
