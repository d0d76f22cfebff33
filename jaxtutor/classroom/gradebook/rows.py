"""A row of the gradebook: what the grader found, and what the instructor typed."""

import collections
import dataclasses
import enum
import re
from collections.abc import Iterable

from jaxtutor.classroom.gradebook.records import Anchor, Basis, Entry, Grading, StoredFile
from jaxtutor.classroom.gradebook.sheets import to_number
from jaxtutor.classroom.hashing import short_hash
from jaxtutor.classroom.intake.naming import Student
from jaxtutor.classroom.marks import Mark, State


class Status(enum.StrEnum):
    """docs/teaching.md says what each means."""

    GRADED = "graded"
    FLAGGED = "flagged"
    STALE = "stale"
    PENDING = "pending"
    GRADER_ERROR = "grader error"
    BY_HAND = "by hand"
    SUPERSEDED = "superseded"
    UNREADABLE = "unreadable"
    NO_NOTEBOOK = "no notebook"
    NO_LESSON = "no lesson"
    OTHER_LESSON = "other lesson"


@dataclasses.dataclass
class Row:
    """A student's result for a lesson, or a file of theirs that gives none."""

    student: Student
    label: tuple[str, str]  # the name and the id, before anything is typed over them
    status: Status
    anchors: list[Anchor]  # what the typed cells that it shows are about
    lesson: str = ""
    likely_lesson: str = ""  # if it has no lesson: the one that the class handed in
    files: list[StoredFile] = dataclasses.field(default_factory=list)  # the first is the one shown
    counts: bool = False  # whether it is the row for this student's score in this lesson
    weights: dict[str, float] = dataclasses.field(default_factory=dict)
    grading: Grading | None = None
    notes: list[str] = dataclasses.field(default_factory=list)  # the grader's, for the instructor
    disagreements: list[str] = dataclasses.field(default_factory=list)  # exercises, by id
    has_error: bool = False
    typed: dict[str, str] = dataclasses.field(default_factory=dict)  # by column, but for the score
    override: Entry | None = None
    is_doubtful: bool = False

    @property
    def name(self) -> str:
        return self.typed.get("student", self.label[0])

    @property
    def id(self) -> str:
        return self.typed.get("id", self.label[1])

    @property
    def path(self) -> str:
        return self.files[0].path if self.files else ""

    @property
    def was_late(self) -> bool:
        return bool(self.files) and self.files[0].late

    @property
    def is_late(self) -> bool:
        if "late" in self.typed:
            return self.typed["late"].strip().lower() in ("yes", "y", "true", "late", "x", "1")
        return self.was_late

    @property
    def marks(self) -> tuple[Mark, ...]:
        return self.grading.marking.marks if self.grading else ()

    def points(self, mark: Mark) -> float:
        return self.weights.get(mark.id, 0) if mark.state is State.PASSED else 0

    @property
    def auto_score(self) -> float | None:
        is_sound = self.grading and not self.grading.marking.has_error
        return sum(map(self.points, self.marks)) if is_sound else None

    @property
    def auto_max_score(self) -> float | None:
        return sum(self.weights.values()) if self.weights else None

    @property
    def score(self) -> float | None:
        """The score that stands. It is None if there is none, or if a word was typed for it."""
        return to_number(self.override.text or "") if self.override else self.auto_score

    @property
    def score_text(self) -> str:
        return (self.override.text or "") if self.override else number_text(self.auto_score)

    @property
    def max_score(self) -> float | None:
        """What the score is out of. A typed score keeps the maximum that stood beside it."""
        if self.override and self.override.basis.max_score is not None:
            return self.override.basis.max_score
        return to_number(self.typed.get("max_score", "")) or self.auto_max_score

    @property
    def basis(self) -> Basis:
        file = self.files[0] if self.files else None
        about_file = (file.slot, file.path, file.content) if file else ("", "", "")
        return Basis(*about_file, self.auto_score, self.max_score, self.weights)

    @property
    def key(self) -> str:
        """Names the row. A resubmission has the same key."""
        anchor = self.anchors[0]
        who = self.student.name, self.student.id
        return "r" + short_hash(*who, anchor.lesson or anchor.slot, self.student.scheme)

    @property
    def page(self) -> str:
        """Where the feedback is. The hash keeps apart names that reduce to the same letters."""
        letters = re.sub(r"[\W_]+", "-", self.label[0]).strip("-")[:40] or "student"
        return f"feedback/{letters}-{short_hash(self.student.name, self.student.id)[:8]}.html"


def tally(rows: Iterable[Row]) -> str:
    """Returns a text such as "28 graded, 2 unreadable"."""
    counts = collections.Counter(row.status for row in rows)
    return ", ".join(f"{count} {status}" for status, count in counts.most_common())


def number_text(number: float | None) -> str:
    return "" if number is None else f"{number:.4f}".rstrip("0").rstrip(".")
