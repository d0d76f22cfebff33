"""Reads a student's name and id from a file name, as Canvas, Moodle or Blackboard writes it.

docs/teaching.md has an example of each naming scheme. `owners.py` finds which one a download uses.
"""

import collections
import dataclasses
import enum
import re
from collections.abc import Callable
from pathlib import PurePosixPath

from jaxtutor.classroom.intake.files import PathParts
from jaxtutor.classroom.intake.notebooks import has_notebook_suffix, without_notebook_suffix


class NamingScheme(enum.StrEnum):
    """The way that a download names its files. Two ids can be compared only within one scheme."""

    CANVAS = "canvas"
    ANONYMOUS = "anonymous"  # Canvas with anonymous grading, whose ids are in no roster
    MOODLE = "moodle"
    BLACKBOARD = "blackboard"
    PLAIN = "plain"  # each file or folder is simply named after its student


@dataclasses.dataclass(frozen=True, order=True)
class Student:
    """A student, as the name of a file identifies them. In Moodle this may also be a group.

    The ledger stores this class as JSON, so its field names must not change.
    """

    name: str
    id: str = ""
    scheme: NamingScheme = NamingScheme.PLAIN

    def __post_init__(self) -> None:
        object.__setattr__(self, "scheme", NamingScheme(self.scheme))  # JSON gives it as plain text


@dataclasses.dataclass(frozen=True)
class Ownership:
    """Whose a file is, and what else its path in the download says about it.

    Attributes:
        student: The student who handed it in.
        name: The path that it had among the student's own files.
        late: Whether the LMS marked it as late.
        serial: A number that is higher for a later upload, or 0 if the scheme has none.
        is_loose: Whether it lies in no student's folder and has no name from an LMS. Then only its
            own name, such as `ada.ipynb`, says whose it is.
    """

    student: Student
    name: str
    late: bool = False
    serial: int = 0
    is_loose: bool = False


# Ada Lee_12_assignsubmission_file
_MOODLE = re.compile(
    r"(?P<name>.+?)(?:_(?P<id>\d+))?_assignsubmission_[a-z]+(?:_(?P<file>.*))?", re.DOTALL
)
# Lab_1_alee_attempt_2026-03-01-10-00-00_hw.ipynb. The assignment's title and the username may both
# hold underscores, so they are kept together as the id.
_BLACKBOARD = re.compile(
    r"(?P<id>.+?_.+?)_attempt_(?P<time>\d{4}(?:-\d\d){5})(?:_(?P<file>.+)|\.txt)", re.DOTALL
)
# All of Canvas's names end with the upload's number and the file's name, or with a typed entry.
_CANVAS_ENDING = r"(?:(?P<serial>[1-9]\d*)_(?P<file>.+)|(?:text|link)\.html)"
# leeada_LATE_1234_5678_hw.ipynb
_CANVAS = re.compile(
    rf"(?P<name>.*?)(?P<late>_LATE|_late)?_(?P<id>[1-9]\d*)_{_CANVAS_ENDING}", re.DOTALL
)
# lee_ada1234_question_9_5678_hw.ipynb
_CANVAS_QUIZ = re.compile(
    rf"(?P<name>\D*|.*?\D)(?P<id>[1-9]\d*)_question_\d+_{_CANVAS_ENDING}", re.DOTALL
)
# anon_7xKp2_5678_hw.ipynb
_CANVAS_ANONYMOUS = re.compile(
    rf"(?P<late>LATE_)?anon_(?P<id>[A-Za-z0-9]+)_{_CANVAS_ENDING}", re.DOTALL
)


def parse_moodle_name(name: str) -> Ownership | None:
    """Reads the name of a file or folder from Moodle. Returns None for any other name."""
    match = _MOODLE.fullmatch(name)
    if match is None:
        return None
    student = Student(match["name"], match["id"] or "", NamingScheme.MOODLE)
    return Ownership(student, match["file"] or "")


def parse_blackboard_name(name: str) -> Ownership | None:
    """Reads the name of a file from Blackboard. Returns None for any other name."""
    match = _BLACKBOARD.fullmatch(name)
    if match is None:
        return None
    student = Student(match["id"], match["id"], NamingScheme.BLACKBOARD)
    attempt_time = int(match["time"].replace("-", ""))
    return Ownership(student, match["file"] or "receipt.txt", serial=attempt_time)


def parse_canvas_name(name: str) -> Ownership | None:
    """Reads the name of a file from Canvas. Returns None for any other name."""
    if match := _CANVAS_ANONYMOUS.fullmatch(name):
        student = Student(f"anon_{match['id']}", match["id"], NamingScheme.ANONYMOUS)
    elif match := _CANVAS_QUIZ.fullmatch(name) or _CANVAS.fullmatch(name):
        student = Student(match["name"], match["id"], NamingScheme.CANVAS)
    else:
        return None
    return Ownership(
        student,
        match["file"] or "entry.html",
        late=bool(match.groupdict().get("late")),  # a quiz's names have no such group
        serial=int(match["serial"] or 0),
    )


LMS_PARSERS: dict[NamingScheme, Callable[[str], Ownership | None]] = {
    NamingScheme.MOODLE: parse_moodle_name,
    NamingScheme.BLACKBOARD: parse_blackboard_name,
    NamingScheme.CANVAS: parse_canvas_name,
}
"""The function that reads the names of each LMS. If several fit equally well, the first is used."""


def parse_lms_path(path: PathParts, scheme: NamingScheme) -> Ownership | None:
    """Reads the outermost part of a path that follows the scheme. Returns None if no part does.

    The parts after that one were named by the student, so they say nothing about the owner.
    """
    if scheme is NamingScheme.PLAIN:
        return None
    for index, part in enumerate(path):
        if owner := LMS_PARSERS[scheme](part):
            name = students_own_path((owner.name, *path[index + 1 :]))
            return dataclasses.replace(owner, name=name)
    return None


def parse_plain_path(path: PathParts) -> Ownership:
    """Names the student after the first folder or zip of the path, or else after the file."""
    first = path[0]
    if len(path) > 1:
        name = re.sub(r"(?i)\.zip$", "", first)
        return Ownership(Student(name), students_own_path(path[1:]))
    if has_notebook_suffix(first):
        name = without_notebook_suffix(first)
    else:
        name = PurePosixPath(first).stem
    return Ownership(Student(name), first, is_loose=True)


def students_own_path(parts: PathParts) -> str:
    """Returns the relative path that a file had on the student's machine.

    A zip is left out of the path, as if it had been unpacked where it lies. So is anything that
    could lead out of the student's folder.
    """
    folders = [part for part in parts[:-1] if not part.lower().endswith(".zip")]
    names = [part.replace("\\", "_").replace(":", "_") for part in (*folders, parts[-1])]
    safe_names = [name for name in names if name not in ("", ".", "..")]
    return "/".join(safe_names) or "file"


def blackboard_usernames(students: list[Student]) -> dict[Student, str]:
    """Returns the username in each of Blackboard's ids, such as `alee` in `Lab_1_alee`.

    An id starts with the assignment's title, which is found as the words that most ids share. If
    there is only one id, its last word is taken as the username.
    """
    words_of = {student: tuple(student.id.split("_")) for student in students}
    prefix_counts: collections.Counter[tuple[str, ...]] = collections.Counter()
    for words in words_of.values():
        prefix_counts.update(words[:length] for length in range(len(words)))

    usernames = {}
    for student, words in words_of.items():
        # Most students share the title, but only a few share the first word of a username.
        with_same_first_word = prefix_counts[words[:1]]
        title_length = max(
            length
            for length in range(1, len(words))
            if 2 * prefix_counts[words[:length]] > with_same_first_word
        )
        usernames[student] = "_".join(words[title_length:])
    return usernames
