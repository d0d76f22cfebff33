"""Decides which naming scheme a download uses, and so which student each file belongs to.

Where the names could mean either one student or several, it raises UnknownOwner and does not guess.
"""

import collections
import re
from collections.abc import Collection
from pathlib import PurePosixPath

from jaxtutor.classroom.intake import naming
from jaxtutor.classroom.intake.files import PathParts
from jaxtutor.classroom.intake.naming import NamingScheme, Ownership, Student
from jaxtutor.classroom.intake.notebooks import has_notebook_suffix, without_notebook_suffix

_ASSIGNMENT_TITLE = re.compile(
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
# What programs add to the name of a copy, as in "hw (1)", "hw copy 2" and "hw-1".
_COPY_MARKS = re.compile(r"( ?\(\d+\)|[ _-]*copy ?\d*|-\d)+$", re.IGNORECASE)
_COPY_NUMBER_AND_SUFFIX = re.compile(r"(-\d+| \(\d+\))?\.\w+$")


class UnknownOwner(OSError):
    """The file names do not say whose a file is. The message says what the instructor can do."""


def find_owners(
    paths: list[PathParts],
    lessons: set[str],
    scheme: NamingScheme | None = None,
    known: Collection[Student] = (),
) -> list[Ownership]:
    """Finds whose each file is. One naming scheme is used for the whole download.

    Args:
        paths: The paths of all the download's files.
        lessons: The names of the course's lessons, which are never taken as names of students.
        scheme: How the files are named. By default this is decided from the names.
        known: The students of earlier downloads. They help with names that may or may not be
            from Canvas.

    Returns:
        The owner of each path, in the same order.
    """
    depth = _count_enclosing_folders(paths, lessons)
    paths = [path[depth:] for path in paths]
    if scheme is None:
        scheme = decide_scheme(paths, known)
        if scheme is NamingScheme.PLAIN:
            _refuse_folders_of_several_students(paths, lessons)
        elif scheme is NamingScheme.CANVAS:
            _refuse_ambiguous_canvas_names(paths, lessons, known)
    return [naming.parse_lms_path(path, scheme) or naming.parse_plain_path(path) for path in paths]


def decide_scheme(paths: list[PathParts], known: Collection[Student] = ()) -> NamingScheme:
    """Returns the scheme that at least half of the download follows, or else the plain scheme."""
    paths = _notebooks_among(paths) or paths
    top_level = {path[0] for path in paths}
    counts: dict[NamingScheme, int] = {}  # how many of the top-level names follow each scheme
    for scheme, parse in naming.LMS_PARSERS.items():
        parsed = [naming.parse_lms_path(path, scheme) for path in paths]
        owners = [owner for owner in parsed if owner]
        if scheme is NamingScheme.CANVAS and _only_looks_like_canvas(owners, known):
            counts[scheme] = 0
        elif len(owners) == len(paths):
            # Several downloads may lie in a folder each. But students can give their own files any
            # name, so names below the top level count only if every notebook has such a name.
            counts[scheme] = len(top_level)
        else:
            counts[scheme] = sum(parse(name) is not None for name in top_level)
    best = max(counts, key=lambda scheme: counts[scheme])
    if counts[best] and 2 * counts[best] >= len(top_level):
        return best
    return NamingScheme.PLAIN


def is_named_by_an_lms(name: str, notebook_count: int) -> bool:
    """Returns whether a folder or a zip has the name that an LMS gives to one student's work.

    Args:
        name: The name of the folder or the zip.
        notebook_count: How many notebooks it holds.
    """
    if naming.parse_moodle_name(name) or naming.parse_blackboard_name(name):
        return True
    # A whole class's zip may be called cs_101_2026_hw.zip, which also fits Canvas's pattern.
    is_zip_of_one_notebook = name.lower().endswith(".zip") and notebook_count == 1
    return is_zip_of_one_notebook and naming.parse_canvas_name(name) is not None


def is_generic_name(name: str, lessons: set[str]) -> bool:
    """Returns whether many students would give a file this name, such as "hw 1" or a lesson's."""
    original = _COPY_MARKS.sub("", name)
    if name in lessons or original in lessons:
        return True
    return _ASSIGNMENT_TITLE.fullmatch(original) is not None


def _notebooks_among(paths: list[PathParts]) -> list[PathParts]:
    return [path for path in paths if has_notebook_suffix(path[-1])]


def _count_enclosing_folders(paths: list[PathParts], lessons: set[str]) -> int:
    """Returns how many folders enclose the whole class, as happens when a folder is zipped."""
    depth = 0
    while _is_one_folder_around_a_class([path[depth:] for path in paths], lessons):
        depth += 1
    return depth


def _is_one_folder_around_a_class(paths: list[PathParts], lessons: set[str]) -> bool:
    """Returns whether all the paths start with the same folder, which is not one student's."""
    if len({path[0] for path in paths}) != 1 or any(len(path) == 1 for path in paths):
        return False
    folder = paths[0][0]
    if any(parse(folder) for parse in naming.LMS_PARSERS.values()):
        return False
    return not _look_like_one_students_files([path[1:] for path in paths], lessons)


def _look_like_one_students_files(paths: list[PathParts], lessons: set[str]) -> bool:
    if any(PurePosixPath(path[0]).stem in lessons for path in paths):
        return True
    paths = _notebooks_among(paths) or paths
    if any(len(path) > 1 for path in paths):
        return False
    if len(paths) == 1:
        return True
    return all(is_generic_name(PurePosixPath(path[0]).stem, lessons) for path in paths)


def _start_differently(names: Collection[str]) -> bool:
    """Returns whether the names differ in their first three letters, unlike `hw_v1` and `hw_v2`."""
    return len({name[:3] for name in names}) > 1


def _refuse_folders_of_several_students(paths: list[PathParts], lessons: set[str]) -> None:
    """Raises UnknownOwner if each folder may hold several students.

    Otherwise `monday/ada.ipynb` and `monday/bo.ipynb` would belong to one student called monday.
    """
    names_in: dict[str, set[str]] = collections.defaultdict(set)  # by top-level folder
    for path in _notebooks_among(paths):
        names = names_in[path[0]]  # stays empty for a notebook that is in no folder
        if len(path) > 1:
            names.add(PurePosixPath(path[1]).stem)
    if len(names_in) < 2 or any(len(names) < 2 for names in names_in.values()):
        return

    all_names = [name for names in names_in.values() for name in names]
    # One student's notebooks have names that other students use too, or that start alike.
    look_like_people = (
        len(set(all_names)) == len(all_names)
        and not any(is_generic_name(name, lessons) or name[:1].isdigit() for name in all_names)
        and all(_start_differently(names) for names in names_in.values())
    )
    if look_like_people or all(_PART_OF_A_CLASS.fullmatch(folder) for folder in names_in):
        folder = min(names_in)
        first, second = sorted(names_in[folder])[:2]
        raise UnknownOwner(
            f"the folder {folder} holds {first} and {second}, which may be "
            "two students or one student's two notebooks. If the folders are parts of a class, "
            "grade each by itself, with the same --out. If each is a student, pass --names plain."
        )


def _refuse_ambiguous_canvas_names(
    paths: list[PathParts], lessons: set[str], known: Collection[Student]
) -> None:
    """Raises UnknownOwner for names such as `stats_5310_4001_roe` and `stats_5310_4002_doe`.

    These may be two uploads by Canvas's user 5310, or the notebooks of Roe and Doe.
    """
    notebooks = _notebooks_among(paths)
    parsed = [naming.parse_lms_path(path, NamingScheme.CANVAS) for path in notebooks]
    owners = [owner for owner in parsed if owner]
    students = {owner.student for owner in owners}
    uploads = {owner.serial for owner in owners}
    if len(students) != 1 or students <= set(known) or len(uploads) < 2:
        return

    stems = {without_notebook_suffix(owner.name) for owner in owners}
    look_like_people = _start_differently(stems) and all(
        _PERSONS_NAME.fullmatch(stem) and not is_generic_name(stem, lessons) for stem in stems
    )
    if look_like_people:
        first, second = notebooks[0][-1], notebooks[1][-1]
        raise UnknownOwner(
            f"{first} and {second} may be two uploads of one student in Canvas, or the "
            "work of two students. Say which, with --names canvas or --names plain."
        )


def _only_looks_like_canvas(owners: list[Ownership], known: Collection[Student]) -> bool:
    """Returns whether names that fit Canvas's pattern are really plain names.

    `hw_1_40012345_roe` fits the pattern, but is a title, a student number and a surname.

    Args:
        owners: What the names would mean if they were from Canvas.
        known: The students of earlier downloads.
    """
    students = {owner.student for owner in owners if owner.student.scheme is NamingScheme.CANVAS}
    # Read the names as similar names were read in earlier downloads.
    if students & set(known):
        return False
    if students & _plain_names_read_as_canvas(known):
        return True

    names = {student.name for student in students}
    titles = [name for name in names if _ASSIGNMENT_TITLE.fullmatch(name.rpartition("_")[2])]
    if 2 * len(titles) > len(names):
        return True

    # If many different files all start with one name, it is the assignment's and not a student's.
    uploads = {owner.serial for owner in owners}
    if len(names) != 1 or len(uploads) < 2:
        return False
    stems = {_COPY_NUMBER_AND_SUFFIX.sub("", owner.name) for owner in owners}
    if all(_is_course_number_or_year(int(student.id)) for student in students):
        return len(stems) > 1
    return len(stems) > 2


def _plain_names_read_as_canvas(students: Collection[Student]) -> set[Student]:
    """Returns who the students with plain names would be, if their names were from Canvas."""
    lookalikes = set()
    for student in students:
        if student.scheme is NamingScheme.PLAIN:
            owner = naming.parse_canvas_name(f"{student.name}.ipynb")
            if owner:
                lookalikes.add(owner.student)
    return lookalikes


def _is_course_number_or_year(number: int) -> bool:
    return number < 1000 or 2000 <= number < 2100
