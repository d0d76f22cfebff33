"""Recognises a student who appears under different names, and decides which name to show."""

import collections
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from jaxtutor.classroom.gradebook.records import StoredFile
from jaxtutor.classroom.intake import naming
from jaxtutor.classroom.intake.naming import NamingScheme, Student

MOODLE_HIDDEN_NAME = "Participant"
"""What Moodle calls every student while the marking is anonymous."""


class StudentLabel(NamedTuple):
    """The name and the id that are shown for a student, unless the instructor edits them."""

    name: str
    id: str


def plain_words(text: str) -> list[str]:
    """Returns the words of a name or a title, without capitals, accents or punctuation."""
    decomposed = unicodedata.normalize("NFKD", text)
    unaccented = "".join(letter for letter in decomposed if not unicodedata.combining(letter))
    return re.findall(r"[^\W_]+", unaccented.casefold())


def name_key(name: str) -> str:
    """Returns a name in the form in which names are compared: "Zoë O'Neil" gives "zoeoneil"."""
    return "".join(plain_words(name))


class StudentDirectory:
    """All the students in a ledger. Two names are the same student only if they share an id."""

    def __init__(self, files: Iterable[StoredFile]) -> None:
        self._newest = _newest_names(files)
        students = list(dict.fromkeys(self._newest.values()))
        self._usernames = naming.blackboard_usernames(
            [student for student in students if student.scheme is NamingScheme.BLACKBOARD]
        )
        self._by_id: dict[str, list[Student]] = collections.defaultdict(list)
        self._by_name: dict[str, list[Student]] = collections.defaultdict(list)
        for student in students:
            label = self.label(student)
            self._by_id[label.id].append(student)
            self._by_name[name_key(label.name)].append(student)

    def resolve(self, student: Student) -> Student:
        """Returns the same student under their newest name.

        The argument may also be a name or an id that the instructor typed in a new row. It then
        stands for the student who has that id or name, if there is exactly one.
        """
        if student in self._newest:
            return self._newest[student]
        if student.id:
            matches = self._by_id.get(student.id, [])
        else:
            matches = self._by_name.get(name_key(student.name), [])
        return matches[0] if len(matches) == 1 else student

    def label(self, student: Student) -> StudentLabel:
        """Returns the name and the id to show. For Blackboard, both are the username."""
        if username := self._usernames.get(student):
            return StudentLabel(username, username)
        return StudentLabel(student.name, student.id)


def _newest_names(files: Iterable[StoredFile]) -> dict[Student, Student]:
    """Maps the owner of each file to the same student as the newest download names them."""
    newest_first = sorted(
        files, key=lambda file: (file.last_download, file.serial, file.student), reverse=True
    )
    newest = {}
    by_id: dict[tuple[NamingScheme, str], list[Student]] = collections.defaultdict(list)
    for student in dict.fromkeys(file.student for file in newest_first):
        with_same_id = by_id[student.scheme, student.id] if student.id else []
        newer_names = [other for other in with_same_id if _are_one_student(student, other)]
        if newer_names:
            newest[student] = newer_names[0]
        else:
            newest[student] = student
            with_same_id.append(student)
    return newest


def _are_one_student(first: Student, second: Student) -> bool:
    """Returns whether two names that have the same id belong to one student."""
    if first.scheme is not NamingScheme.MOODLE:
        return True
    # Moodle numbers its groups and its participants separately, so an id alone is not enough.
    if MOODLE_HIDDEN_NAME in (first.name, second.name):
        return True
    shared_words = set(plain_words(first.name)) & set(plain_words(second.name))
    return bool(shared_words)
