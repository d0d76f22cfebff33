"""Decides which of the students named in a ledger are one person."""

import collections
import re
import unicodedata
from collections.abc import Iterable

from jaxtutor.classroom.gradebook.records import StoredFile
from jaxtutor.classroom.intake import naming
from jaxtutor.classroom.intake.naming import Scheme, Student

BLIND_NAME = "Participant"  # what Moodle calls everyone while marking is anonymous


def words(text: str) -> list[str]:
    """Returns the words of a name, without capitals, accents or punctuation."""
    decomposed = unicodedata.normalize("NFKD", text)
    plain = "".join(letter for letter in decomposed if not unicodedata.combining(letter))
    return re.findall(r"[^\W_]+", plain.casefold())


class People:
    """The students of a ledger. Two names are one person only where an id says so."""

    def __init__(self, files: Iterable[StoredFile]) -> None:
        newest_first = sorted(
            files, key=lambda file: (file.last_download, file.serial, file.student), reverse=True
        )
        self._person: dict[Student, Student] = {}
        with_id: dict[tuple[Scheme, str], list[Student]] = collections.defaultdict(list)
        for student in dict.fromkeys(file.student for file in newest_first):
            namesakes = with_id[student.scheme, student.id] if student.id else []
            same = (other for other in namesakes if _may_be_renamed(student, other))
            self._person[student] = next(same, student)
            if self._person[student] is student:
                namesakes.append(student)

        everyone = list(dict.fromkeys(self._person.values()))
        self._users = naming.blackboard_users(
            [student for student in everyone if student.scheme is Scheme.BLACKBOARD]
        )
        self._by_clue: dict[tuple[str, str], list[Student]] = collections.defaultdict(list)
        for student in everyone:
            name, id = self.label(student)
            self._by_clue["id", id].append(student)
            self._by_clue["name", "".join(words(name))].append(student)

    def person(self, student: Student) -> Student:
        """Returns the student under their newest name.

        A name or id that the instructor typed for a new row stands for the one student who has it.
        """
        if student in self._person:
            return self._person[student]
        clue = ("id", student.id) if student.id else ("name", "".join(words(student.name)))
        found = self._by_clue.get(clue, [])
        return found[0] if len(found) == 1 else student

    def label(self, student: Student) -> tuple[str, str]:
        """Returns the name and the id to show."""
        if user := self._users.get(student):
            return user, user
        return student.name, student.id


def _may_be_renamed(first: Student, second: Student) -> bool:
    """Moodle numbers groups and participants separately, so there an id alone is not enough."""
    if first.scheme is not Scheme.MOODLE:
        return True
    is_blind = BLIND_NAME in (first.name, second.name)
    return is_blind or bool(set(words(first.name)) & set(words(second.name)))
