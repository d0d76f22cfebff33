"""Decides how a download's files are named, and so whose each one is."""

import collections
import dataclasses
import enum
import re
from collections.abc import Callable, Collection
from pathlib import PurePosixPath

from jaxtutor.classroom.intake import notebooks

Parts = tuple[str, ...]
"""A file's path in a download. A zip counts as a folder."""


class UnknownOwner(OSError):
    """The names do not say whose a file is. The message says what would settle it."""


class Scheme(enum.StrEnum):
    """Where a student's id comes from, and so what it can be compared with."""

    CANVAS = "canvas"
    ANONYMOUS = "anonymous"  # Canvas's, with ids that no roster has
    MOODLE = "moodle"
    BLACKBOARD = "blackboard"
    PLAIN = "plain"


@dataclasses.dataclass(frozen=True, order=True)
class Student:
    """Whoever a file's name points to, which in Moodle may be a group."""

    name: str
    id: str = ""
    scheme: Scheme = Scheme.PLAIN

    def __post_init__(self) -> None:
        object.__setattr__(self, "scheme", Scheme(self.scheme))  # JSON gives it as plain text


@dataclasses.dataclass(frozen=True)
class Ownership:
    """What a file's path says."""

    student: Student
    name: str  # the path that the file had among the student's own files
    late: bool = False
    serial: int = 0  # higher for a later upload, where the scheme numbers or dates them
    is_loose: bool = False  # only the file's own name says whose it is


_MOODLE = re.compile(
    r"(?P<name>.+?)(?:_(?P<id>\d+))?_assignsubmission_[a-z]+(?:_(?P<file>.*))?", re.DOTALL
)
# The title may hold underscores, and so may the user's name. Together they tell students apart.
_BLACKBOARD = re.compile(
    r"(?P<id>.+?_.+?)_attempt_(?P<time>\d{4}(?:-\d\d){5})(?:_(?P<file>.+)|\.txt)", re.DOTALL
)
_UPLOAD = r"(?:(?P<serial>[1-9]\d*)_(?P<file>.+)|(?:text|link)\.html)"
_ANONYMOUS = re.compile(rf"(?P<late>LATE_)?anon_(?P<id>[A-Za-z0-9]+)_{_UPLOAD}", re.DOTALL)
_QUIZ = re.compile(rf"(?P<name>\D*|.*?\D)(?P<id>[1-9]\d*)_question_\d+_{_UPLOAD}", re.DOTALL)
_CANVAS = re.compile(rf"(?P<name>.*?)(?P<late>_LATE|_late)?_(?P<id>[1-9]\d*)_{_UPLOAD}", re.DOTALL)
_COURSEWORK = re.compile(
    r"(hw|homework|assignment|lab|week|lesson|exercise|sheet|pset|project|task|submission"
    r"|solution|untitled|main)[\W\d_]*",
    re.IGNORECASE,
)
_PART_OF_A_CLASS = re.compile(
    r"(section|week|lab|hw|homework|class)[\W_]*(\d+|[a-z])", re.IGNORECASE
)
_PERSONS_NAME = re.compile(
    r"(?!(draft|final|old|new|first|second|blank|starter|work|answers?)$)[^\W\d]{2,}", re.IGNORECASE
)


def _read_moodle(part: str) -> Ownership | None:
    if not (found := _MOODLE.fullmatch(part)):
        return None
    return Ownership(Student(found["name"], found["id"] or "", Scheme.MOODLE), found["file"] or "")


def _read_blackboard(part: str) -> Ownership | None:
    if not (found := _BLACKBOARD.fullmatch(part)):
        return None
    student = Student(found["id"], found["id"], Scheme.BLACKBOARD)
    return Ownership(
        student, found["file"] or "receipt.txt", serial=int(found["time"].replace("-", ""))
    )


def _read_canvas(part: str) -> Ownership | None:
    found = _ANONYMOUS.fullmatch(part) or _QUIZ.fullmatch(part) or _CANVAS.fullmatch(part)
    if not found:
        return None
    fields = found.groupdict()
    if found.re is _ANONYMOUS:
        student = Student(f"anon_{found['id']}", found["id"], Scheme.ANONYMOUS)
    else:
        student = Student(found["name"], found["id"], Scheme.CANVAS)
    name = found["file"] or "entry.html"
    return Ownership(student, name, bool(fields.get("late")), int(found["serial"] or 0))


_READERS: dict[Scheme, Callable[[str], Ownership | None]] = {
    Scheme.MOODLE: _read_moodle,
    Scheme.BLACKBOARD: _read_blackboard,
    Scheme.CANVAS: _read_canvas,
}


def owners(
    paths: list[Parts],
    lessons: set[str],
    scheme: Scheme | None = None,
    known: Collection[Student] = (),
) -> list[Ownership]:
    """Returns whose each file is. One scheme holds for the download as a whole.

    Args:
        paths: Those of all the download's files.
        lessons: The names of the course's lessons, which are never those of students.
        scheme: How the files are named, if that is not to be decided from the names.
        known: The students of earlier downloads, who settle a doubt about Canvas's names.
    """
    depth = _count_wrappers(paths, lessons)
    paths = [path[depth:] for path in paths]
    if scheme is None:
        scheme = decide_scheme(paths, known)
        if scheme is Scheme.PLAIN:
            _refuse_folders_of_students(paths, lessons)
        elif scheme is Scheme.CANVAS:
            _refuse_one_student_or_two(paths, lessons, known)
    return [_by_scheme(path, scheme) or _by_plain_name(path) for path in paths]


def decide_scheme(paths: list[Parts], known: Collection[Student] = ()) -> Scheme:
    """Returns the scheme that at least half of the download follows, or else plain names."""
    work = [path for path in paths if notebooks.SUFFIX.search(path[-1])] or paths
    entries = {path[0] for path in work}
    following = {}
    for scheme, read in _READERS.items():
        directly = {entry for entry in entries if read(entry)}
        # Downloads may lie in a folder each. But a student may name a file of their own anything,
        # so names deeper down count only if every notebook has one.
        inside = [_by_scheme(path, scheme) for path in work]
        following[scheme] = len(entries) if all(inside) else len(directly)
        if scheme is Scheme.CANVAS and _only_looks_like_canvas([*filter(None, inside)], known):
            following[scheme] = 0
    best = max(following, key=following.__getitem__)
    return best if following[best] and 2 * following[best] >= len(entries) else Scheme.PLAIN


def _refuse_folders_of_students(paths: list[Parts], lessons: set[str]) -> None:
    """Keeps `monday/ada.ipynb` and `monday/bo.ipynb` from being taken for one student, monday."""
    inside: dict[str, set[str]] = collections.defaultdict(set)
    for path in paths:
        if notebooks.SUFFIX.search(path[-1]):
            inside[path[0]].update(PurePosixPath(name).stem for name in path[1:2])
    if len(inside) < 2 or any(len(names) < 2 for names in inside.values()):
        return
    every = [name for names in inside.values() for name in names]
    # One student's notebooks have names that others use too, or that start alike.
    look_like_people = (
        len(set(every)) == len(every)
        and not any(is_generic(name, lessons) or name[:1].isdigit() for name in every)
        and all(len({name[:3] for name in names}) > 1 for names in inside.values())
    )
    if look_like_people or all(map(_PART_OF_A_CLASS.fullmatch, inside)):
        folder = min(inside)
        raise UnknownOwner(
            f"the folder {folder} holds {' and '.join(sorted(inside[folder])[:2])}, which may be "
            "two students or one student's two notebooks. If the folders are parts of a class, "
            "grade each by itself, with the same --out. If each is a student, pass --names plain."
        )


def _refuse_one_student_or_two(
    paths: list[Parts], lessons: set[str], known: Collection[Student]
) -> None:
    """Refuses a download such as `stats_5310_4001_roe` and `stats_5310_4002_doe`.

    That may be two uploads of Canvas's user 5310, or the notebooks of two students.
    """
    work = [path for path in paths if notebooks.SUFFIX.search(path[-1])]
    found = [owner for path in work if (owner := _by_scheme(path, Scheme.CANVAS))]
    students = {owner.student for owner in found}
    if len(students) != 1 or students <= set(known) or len({it.serial for it in found}) < 2:
        return
    stems = {notebooks.SUFFIX.sub("", owner.name) for owner in found}
    look_like_people = len({stem[:3] for stem in stems}) > 1 and all(
        _PERSONS_NAME.fullmatch(stem) and not is_generic(stem, lessons) for stem in stems
    )
    if look_like_people:
        raise UnknownOwner(
            f"{work[0][-1]} and {work[1][-1]} may be two uploads of one student in Canvas, or the "
            "work of two students. Say which, with --names canvas or --names plain."
        )


def names_a_student(name: str, notebooks_inside: int) -> bool:
    """Whether a folder or a zip that was given by itself has the name that an LMS gave it."""
    if _read_moodle(name) or _read_blackboard(name):
        return True
    # A whole download may well be called cs_101_2026_hw.zip.
    return name.lower().endswith(".zip") and notebooks_inside == 1 and bool(_read_canvas(name))


def is_generic(name: str, lessons: set[str]) -> bool:
    """Whether a file's name, such as "hw 1" or a lesson's, is one that many students would use."""
    original = re.sub(r"(?i)( ?\(\d+\)|[ _-]*copy ?\d*|-\d)+$", "", name)
    return name in lessons or original in lessons or _COURSEWORK.fullmatch(original) is not None


def _only_looks_like_canvas(found: list[Ownership], known: Collection[Student]) -> bool:
    """Tells `hw_1_40012345_roe`, which is a title and a student's number, from Canvas's names."""
    students = {it.student for it in found if it.student.scheme is Scheme.CANVAS}
    plain = (_read_canvas(f"{it.name}.ipynb") for it in known if it.scheme is Scheme.PLAIN)
    if students & set(known):
        return False
    if students & {lookalike.student for lookalike in plain if lookalike}:
        return True
    names = {student.name for student in students}
    titles = [name for name in names if _COURSEWORK.fullmatch(name.rpartition("_")[2])]
    if 2 * len(titles) > len(names):
        return True
    # All of a class under one name, which is so only if the name is the assignment's.
    stems = {re.sub(r"(-\d+| \(\d+\))?\.\w+$", "", it.name) for it in found}
    uploads = {it.serial for it in found}
    is_course_number = all(int(it.id) < 1000 or 2000 <= int(it.id) < 2100 for it in students)
    is_many = len(stems) > 2 or (len(stems) > 1 and is_course_number)
    return len(names) == 1 and len(uploads) > 1 and is_many


def _by_scheme(path: Parts, scheme: Scheme) -> Ownership | None:
    """Reads the outermost part of the path that follows the scheme. The rest is the student's."""
    if scheme is Scheme.PLAIN:
        return None
    for at, part in enumerate(path):
        if found := _READERS[scheme](part):
            return dataclasses.replace(found, name=own_path((found.name, *path[at + 1 :])))
    return None


def _by_plain_name(path: Parts) -> Ownership:
    if len(path) > 1:
        name = re.sub(r"(?i)\.zip$", "", path[0])
        return Ownership(Student(name), own_path(path[1:]))
    is_notebook = notebooks.SUFFIX.search(path[0])
    name = notebooks.SUFFIX.sub("", path[0]) if is_notebook else PurePosixPath(path[0]).stem
    return Ownership(Student(name), path[0], is_loose=True)


def own_path(parts: Parts) -> str:
    """Joins a path as the student had it. A zip's files stand where the zip does."""
    folders = [part for part in parts[:-1] if not part.lower().endswith(".zip")]
    safe = [part.replace("\\", "_").replace(":", "_") for part in (*folders, parts[-1])]
    return "/".join(part for part in safe if part not in ("", ".", "..")) or "file"


def _count_wrappers(paths: list[Parts], lessons: set[str]) -> int:
    """Returns how many folders stand around the whole class, as when a folder is zipped."""
    depth = 0
    while len({path[depth] for path in paths}) == 1 and all(path[depth + 1 :] for path in paths):
        if any(read(paths[0][depth]) for read in _READERS.values()):
            break
        inside = [path[depth + 1 :] for path in paths]
        stems = {PurePosixPath(path[0]).stem for path in inside}
        work = [path for path in inside if notebooks.SUFFIX.search(path[-1])] or inside
        is_lone_notebook = len(work) == 1 and len(work[0]) == 1
        has_no_names = all(is_generic(PurePosixPath(path[0]).stem, lessons) for path in work)
        if stems & lessons or is_lone_notebook or (has_no_names and max(map(len, work)) == 1):
            break  # it is one student's folder
        depth += 1
    return depth


def blackboard_users(students: list[Student]) -> dict[Student, str]:
    """Returns the user's name in each of Blackboard's ids, which start with an assignment's title.

    The title is what the ids of several students share. Of a lone id, the last word is taken.
    """
    split = {student: tuple(student.id.split("_")) for student in students}
    sharing = collections.Counter(
        words[:at] for words in split.values() for at in range(len(words))
    )
    users = {}
    for student, words in split.items():
        # A title is shared by many students, and the start of a user's name by only a few.
        shared = [at for at in range(1, len(words)) if 2 * sharing[words[:at]] > sharing[words[:1]]]
        users[student] = "_".join(words[max(shared) :])
    return users
