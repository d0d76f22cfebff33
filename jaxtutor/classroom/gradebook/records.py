"""The kinds of record that a ledger holds."""

import dataclasses
import functools
import types
import typing
from typing import Any

from jaxtutor.classroom.hashing import short_hash
from jaxtutor.classroom.intake.naming import Student
from jaxtutor.classroom.limits import Limits
from jaxtutor.classroom.marks import Marking


@dataclasses.dataclass
class RosterChoice:
    """The roster that a folder fills in."""

    content: str  # the hash of the file as it was exported
    name: str
    column: str | None
    lessons: list[str]
    lessons_were_named: bool  # with --lesson, and not found from what the class handed in


@dataclasses.dataclass
class Options:
    """What a folder remembers of the commands that it was made with."""

    course: str | None = None  # a path from the folder, or empty for the built-in course
    seed: int = 0
    limits: Limits = Limits()
    lessons: list[str] | None = dataclasses.field(default_factory=list)  # None stands for all
    roster: RosterChoice | None = None


@dataclasses.dataclass(frozen=True)
class Former:
    """What a folder of format 1 said of a file, whose content it did not keep."""

    status: str
    note: str
    lesson: str


@dataclasses.dataclass
class StoredFile:
    """One version of one of a student's files."""

    student: Student
    name: str  # its path among the student's own files
    path: str  # its path in the download
    is_notebook: bool
    serial: int = 0  # higher for a later upload, where the LMS numbers or dates them
    content: str = ""  # its hash, if it could be kept
    problem: str = ""  # or else why it could not
    late: bool = False
    times: dict[str, float] = dataclasses.field(default_factory=dict)  # the latest, in each place
    first_download: float = 0  # the times of the oldest and the newest zip that had it
    last_download: float = 0
    uploads: list[str] = dataclasses.field(
        default_factory=list
    )  # files that came together share one
    former: Former | None = None

    @functools.cached_property
    def id(self) -> str:
        who = dataclasses.astuple(self.student)
        return short_hash(who, self.name, self.serial, self.content, self.problem)

    @property
    def slot(self) -> str:
        """Is the same for the versions of a file that replace each other under one name."""
        return f"{self.serial}/{self.name}"


@dataclasses.dataclass(frozen=True)
class Grading:
    """The marks of one notebook under one set of checks."""

    lesson: str
    digest: str  # of everything that the marks depend on
    weights: dict[str, float]
    marking: Marking

    @property
    def score(self) -> float:
        return self.marking.score(self.weights)


@dataclasses.dataclass(frozen=True)
class Anchor:
    """What a typed cell is about: a student, and perhaps a lesson of theirs or a file's slot."""

    student: Student
    lesson: str = ""
    slot: str = ""


@dataclasses.dataclass(frozen=True)
class Basis:
    """What a row showed when something was typed in it, so that a later change can be noticed."""

    slot: str = ""
    path: str = ""
    content: str = ""
    auto_score: float | None = None
    max_score: float | None = None
    weights: dict[str, float] = dataclasses.field(default_factory=dict)
    is_confirmed: bool = False  # whether the instructor said that a doubtful score is right


@dataclasses.dataclass(frozen=True)
class Entry:
    """One cell that an instructor typed."""

    anchor: Anchor
    column: str
    text: str | None  # None takes back the earlier entries
    basis: Basis = Basis()


@dataclasses.dataclass(frozen=True)
class DrawnRow:
    """A row of grades.csv as it was written. Whatever differs from it was typed."""

    cells: dict[str, str]
    untyped: dict[str, str]  # the cells as they would be with nothing typed
    anchors: list[Anchor]  # new entries go to the first
    lesson: str  # that a typed score is for, if it is known
    basis: Basis
    has_override: bool = False


_field_types = functools.cache(typing.get_type_hints)


def from_json(kind: Any, data: Any) -> Any:
    """Builds a value of the annotated type `kind` from the JSON that its fields were saved as."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return None if data is None else from_json(arguments[0], data)
    if origin in (list, tuple):
        return origin(from_json(arguments[0], item) for item in data)
    if origin is dict:
        return {key: from_json(arguments[1], item) for key, item in data.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        fields = _field_types(kind)
        return kind(**{name: from_json(fields[name], item) for name, item in data.items()})
    return data
