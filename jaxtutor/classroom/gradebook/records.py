"""The kinds of record that a ledger holds.

They are stored as JSON under the names of their fields, so a field must never be renamed.
docs/formats.md describes the format.
"""

import dataclasses
import functools

from jaxtutor.classroom.gradebook.status import RowStatus
from jaxtutor.classroom.hashing import short_hash
from jaxtutor.classroom.intake.naming import Student
from jaxtutor.classroom.limits import Limits
from jaxtutor.classroom.marks import Marking

Cells = dict[str, str]
"""The cells of one row of grades.csv, by the titles of their columns."""


@dataclasses.dataclass
class RosterChoice:
    """The roster that a grading folder fills in, and which scores go into it.

    Attributes:
        content: The hash under which the ledger stores the exported file.
        name: The path that the instructor gave for it, which messages show.
        column: The column to fill, if the instructor named one.
        lessons: The lessons whose scores are added up for that column.
        lessons_were_named: Whether `--lesson` named them. If not, they were chosen from what the
            class handed in.
    """

    content: str
    name: str
    column: str | None
    lessons: list[str]
    lessons_were_named: bool


@dataclasses.dataclass
class Options:
    """The settings that a grading folder remembers from one run to the next.

    Attributes:
        course: The course's folder, as an absolute path or one relative to the grading folder. It
            is empty for the built-in course, and None before the first run.
        seed: The seed from which the checks draw their inputs.
        limits: The time and memory for each notebook.
        lessons: The lessons that any run has asked to grade. None means all of them.
        roster: The roster to fill in, if there is one.
    """

    course: str | None = None
    seed: int = 0
    limits: Limits = Limits()
    lessons: list[str] | None = dataclasses.field(default_factory=list)
    roster: RosterChoice | None = None


@dataclasses.dataclass(frozen=True)
class MigratedResult:
    """What a grading folder of format 1 said about a file. That format kept no copy of the file."""

    status: RowStatus
    note: str
    lesson: str


@dataclasses.dataclass
class StoredFile:
    """One version of a file that a student handed in.

    Attributes:
        student: Whose it is, under the name that its download gave.
        name: Its path among the student's own files.
        path: Its path in the newest download that had it.
        is_notebook: Whether it is named as a notebook.
        serial: A number that is higher for a later upload, if the LMS numbers or dates uploads.
        content: The hash under which the ledger stores its bytes, or empty if it has no copy.
        problem: Why the ledger could not store a copy.
        late: Whether the newest download marked it as late.
        times: Its latest modification time in each place where it was seen. Each path on disk is
            one place, and all zips together are one.
        first_download: The time of the oldest download that had it.
        last_download: The time of the newest download that had it.
        uploads: The ids of the uploads that it was part of. An upload is all the files that one
            student has in one download.
        former: Its old result, if it is known only from a grading folder of format 1.
    """

    student: Student
    name: str
    path: str
    is_notebook: bool
    serial: int = 0
    content: str = ""
    problem: str = ""
    late: bool = False
    times: dict[str, float] = dataclasses.field(default_factory=dict)
    first_download: float = 0
    last_download: float = 0
    uploads: list[str] = dataclasses.field(default_factory=list)
    former: MigratedResult | None = None

    @functools.cached_property
    def id(self) -> str:
        """A hash that identifies this version. It is the same in every download that has it."""
        student = dataclasses.astuple(self.student)
        return short_hash(student, self.name, self.serial, self.content, self.problem)

    @property
    def slot(self) -> str:
        """The file's upload number and name. Versions that replace each other share a slot."""
        return f"{self.serial}/{self.name}"


@dataclasses.dataclass(frozen=True)
class Grading:
    """The marks of one notebook, together with the checks and weights that they were given under.

    Attributes:
        lesson: The lesson that the notebook was graded for.
        digest: A hash of everything else that the marks depend on. If it changes, they are stale.
        weights: The points for each exercise.
        marking: The marks.
    """

    lesson: str
    digest: str
    weights: dict[str, float]
    marking: Marking

    @property
    def score(self) -> float:
        """The sum of the weights of the exercises that passed."""
        return self.marking.score(self.weights)


@dataclasses.dataclass(frozen=True)
class EditTarget:
    """What an edit in grades.csv is about: a student, one of their lessons, or one of their files.

    An edit is tied to this and not to a row, because rows come and go as students resubmit.

    Attributes:
        student: The student. If the other fields are empty, the edit is about all their rows.
        lesson: The lesson, if the edit is about their result for it, whichever file counts.
        slot: The `StoredFile.slot`, if the edit is about one file.
    """

    student: Student
    lesson: str = ""
    slot: str = ""


@dataclasses.dataclass(frozen=True)
class RowSnapshot:
    """What a row showed when the instructor edited it.

    If the row shows something else later, a score that was typed there may no longer be right.

    Attributes:
        slot: The slot of the row's file.
        path: That file's path in its download.
        content: The hash of that file's bytes.
        auto_score: The grader's score.
        max_score: What the score was out of.
        weights: The points for each exercise.
        is_confirmed: Whether the instructor typed under `overridden` that the score is right.
    """

    slot: str = ""
    path: str = ""
    content: str = ""
    auto_score: float | None = None
    max_score: float | None = None
    weights: dict[str, float] = dataclasses.field(default_factory=dict)
    is_confirmed: bool = False


@dataclasses.dataclass(frozen=True)
class CellEdit:
    """One change that the instructor made to a cell of grades.csv.

    Attributes:
        anchor: The target: the student, lesson or file that the edit is about.
        column: The title of the cell's column.
        text: What was typed. None cancels the earlier edits of this cell.
        basis: The snapshot of the row at the time of the edit.
    """

    anchor: EditTarget
    column: str
    text: str | None
    basis: RowSnapshot = RowSnapshot()


@dataclasses.dataclass(frozen=True)
class WrittenRow:
    """A row as it was written to grades.csv. If the saved file differs from it, that is an edit.

    Attributes:
        cells: The cells that were written.
        untyped: The grader's own cells, which the row would have had without any edits.
        anchors: The targets whose edits the row shows. A new edit is tied to the first one.
        lesson: The lesson that a score typed in this row is for, or empty if that is unknown.
        basis: The snapshot that a new edit of this row gets.
        has_override: Whether the row's score was one that the instructor had typed.
    """

    cells: Cells
    untyped: Cells
    anchors: list[EditTarget]
    lesson: str
    basis: RowSnapshot
    has_override: bool = False

    @property
    def target(self) -> EditTarget:
        """The target that a new edit of this row is tied to."""
        return self.anchors[0]

    @property
    def key(self) -> str:
        """The cell that identifies the row. It stays the same when the other cells change."""
        return self.cells["key"]

    @property
    def was_added_by_hand(self) -> bool:
        """Whether the instructor added this row, so that it has no file."""
        return self.untyped["status"] == RowStatus.BY_HAND


@dataclasses.dataclass
class LedgerIndex:
    """The content of ledger.json, which is all of a ledger except the files' bytes and the marks.

    Attributes:
        options: The settings that the grading folder remembers.
        files: Every version of every student's files, by id.
        entries: Every edit of grades.csv, oldest first.
        columns: The titles of the columns that the instructor added to grades.csv.
        drawn: Every row that was ever written to grades.csv, by its `row_version`.
        last_drawn: The `row_version` of each row in the latest grades.csv.
        views: The paths of the pages and results that the latest run wrote.
        sheets: The hash of each edited grades.csv, under which the ledger stores a copy of it.
    """

    options: Options = dataclasses.field(default_factory=Options)
    files: dict[str, StoredFile] = dataclasses.field(default_factory=dict)
    entries: list[CellEdit] = dataclasses.field(default_factory=list)
    columns: list[str] = dataclasses.field(default_factory=list)
    drawn: dict[str, WrittenRow] = dataclasses.field(default_factory=dict)
    last_drawn: list[str] = dataclasses.field(default_factory=list)
    views: list[str] = dataclasses.field(default_factory=list)
    sheets: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class GradingHistory:
    """The content of a file in `ledger/marks/`: every grading of one notebook, oldest first."""

    gradings: list[Grading]
