"""Finds a student in a roster, or says why no match can be trusted."""

import collections
import dataclasses
import itertools
import re

from jaxtutor.classroom.gradebook.roster import Roster
from jaxtutor.classroom.gradebook.rows import GradebookRow
from jaxtutor.classroom.gradebook.sheets import cell
from jaxtutor.classroom.gradebook.students import MOODLE_HIDDEN_NAME, name_key, plain_words
from jaxtutor.classroom.intake.naming import NamingScheme

_MAX_WORDS_IN_A_NAME = 7  # with more words, there are too many orders to try them all
_NON_ASCII = re.compile(r"[^\x00-\x7f]")
_SIGNS_THAT_MOODLE_DROPS = re.compile(r"""[&<>"`|':\\/]""")


@dataclasses.dataclass(frozen=True)
class RosterMatch:
    """The result of looking for a student in a roster.

    Attributes:
        indices: The rows in `Roster.rows` that get the score. Only a group has more than one.
        problem: If there are no such rows, a sentence that says why.
    """

    indices: list[int]
    problem: str = ""


class RosterMatcher:
    """Looks up students and groups in a roster, by id, name, login or e-mail address."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        # Each of these gives indices into `roster.rows`.
        self._by_id: dict[str, list[int]] = collections.defaultdict(list)
        self._by_name: dict[str, set[int]] = collections.defaultdict(set)
        self._by_column_and_group: dict[tuple[int, str], list[int]] = collections.defaultdict(list)

        identifying_columns = roster.identifying_columns
        for index, row in enumerate(roster.rows):
            self._by_id[row.id.casefold()].append(index)
            names = [row.name, *(cell(row.cells, column) for column in identifying_columns)]
            for name in names:
                for key in _name_keys_in_any_rotation(name):
                    self._by_name[key].add(index)
            for column in roster.detail_columns:
                self._by_column_and_group[column, _group_key(cell(row.cells, column))].append(index)

    def match(self, row: GradebookRow) -> RosterMatch:
        """Looks for the student of a gradebook's row, under the name and id that the row shows."""
        scheme = row.student.scheme
        is_same_lms = scheme is self._roster.scheme
        name_and_id = f"{row.name} {row.id}".strip()

        # A plain name has no id of its own, so any id in its row is the instructor's.
        has_typed_id = "id" in row.edited_cells or (scheme is NamingScheme.PLAIN and bool(row.id))
        if has_typed_id:
            # A name from an LMS or from the instructor is checked. Any other may be a file's name.
            has_real_name = scheme in (NamingScheme.CANVAS, NamingScheme.MOODLE) or not row.files
            return self._match_by_id(row, check_name=has_real_name)
        if scheme is NamingScheme.ANONYMOUS:
            return RosterMatch(
                [],
                f"No row matches {row.name}, as the download is anonymous. Download it again once "
                "the grades are posted, or type the id in grades.csv.",
            )
        if scheme is NamingScheme.BLACKBOARD and (indices := self._with_username_of(row)):
            return _exactly_one(indices, name_and_id)
        if scheme is NamingScheme.MOODLE and is_same_lms:
            return self._match_in_moodle(row)
        if scheme is NamingScheme.CANVAS and is_same_lms:
            return self._match_by_id(row)
        return _exactly_one(self._with_name(row.name), name_and_id)

    def _with_name(self, name: str) -> list[int]:
        """Returns the indices of the rows that have this name, login or e-mail address."""
        return sorted(self._by_name.get(name_key(name), ()))

    def _match_by_id(self, row: GradebookRow, check_name: bool = True) -> RosterMatch:
        """Finds the row's id. With `check_name`, the name in the roster must agree as well."""
        indices = self._by_id.get(row.id.strip().casefold(), [])
        match = _exactly_one(indices, f"{row.name} {row.id}")
        if not match.indices or not check_name:
            return match
        (index,) = match.indices
        name_in_roster = self._roster.rows[index].name
        if index in self._with_name(row.name) or _names_agree(row.name, name_in_roster):
            return match
        return RosterMatch(
            [],
            f"Refused: {row.name} has the id {row.id}, which in the roster is that of "
            f"{name_in_roster}. If they are one person, type that name in grades.csv.",
        )

    def _match_in_moodle(self, row: GradebookRow) -> RosterMatch:
        """Finds a participant or a group, since a file's name may be from either."""
        roster = self._roster
        by_id = self._match_by_id(row)
        if roster.group_column is not None:
            if members := self._members(row.name, roster.group_column):
                return RosterMatch(members)
            # The id may be a group's, so it is trusted only if the roster has a name to check.
            if by_id.indices and roster.rows[by_id.indices[0]].name:
                return by_id
            return RosterMatch([], by_id.problem or f"No group in the roster is called {row.name}")
        if by_id.indices:
            return by_id
        # The group column may have a title in an unknown language. It is then the column that
        # holds this name in the rows of students who are called something else.
        for column in roster.detail_columns:
            members = self._members(row.name, column)
            is_a_person = any(_names_agree(row.name, roster.rows[index].name) for index in members)
            if members and not is_a_person:
                return RosterMatch(members)
        return by_id

    def _members(self, group: str, column: int) -> list[int]:
        """Returns the indices of the rows that have the group's name in this column."""
        return self._by_column_and_group.get((column, _group_key(group)), [])

    def _with_username_of(self, row: GradebookRow) -> list[int]:
        """Returns the indices of the rows with the longest username that ends a Blackboard id.

        In `Lab_1_k_roe`, the username may be `1_k_roe`, `k_roe` or `roe`. The gradebook's label
        never includes any of the assignment's title, so nothing shorter than the label is tried.
        """
        words = row.student.id.split("_")
        words_in_label = row.label.name.count("_") + 1
        for start in range(1, len(words) - words_in_label + 1):
            username = "_".join(words[start:])
            if self._roster.scheme is NamingScheme.BLACKBOARD:
                indices = self._by_id.get(username.casefold(), [])
            else:
                indices = self._with_name(username)
            if indices:
                return indices
        return []


def _names_agree(in_file: str, in_roster: str) -> bool:
    """Returns whether a name from a file and a name in the roster can belong to one person.

    Canvas runs a name's words together, and for a quiz it drops every letter that is not ASCII.
    Either name may lack a part, such as a middle name, but neither may contradict the other. A
    name that is missing or hidden agrees with any name.
    """
    file_key = name_key(in_file)
    roster_words = plain_words(in_roster)
    if not file_key or not roster_words or in_file == MOODLE_HIDDEN_NAME:
        return True
    ascii_words = plain_words(_NON_ASCII.sub("", in_roster))
    if _is_made_of(file_key, roster_words) or _is_made_of(file_key, ascii_words):
        return True
    return len(roster_words) > 1 and set(roster_words) <= set(plain_words(in_file))


def _is_made_of(text: str, words: list[str]) -> bool:
    """Returns whether the text is some of the words run together, in any order."""
    words = words[:_MAX_WORDS_IN_A_NAME]
    for count in range(1, len(words) + 1):
        if any("".join(order) == text for order in itertools.permutations(words, count)):
            return True
    return False


def _exactly_one(indices: list[int], student: str) -> RosterMatch:
    """Accepts a single row, and reports none or several as a problem."""
    if not indices:
        return RosterMatch([], f"No row matches {student}")
    if len(indices) > 1:
        return RosterMatch([], f"Several rows match {student}")
    return RosterMatch(indices)


def _name_keys_in_any_rotation(name: str) -> set[str]:
    """Returns a name's keys with each word first: "Lee, Ada" gives "leeada" and "adalee".

    Of an e-mail address, only the part before the `@` is used.
    """
    words = plain_words(name.partition("@")[0])
    return {"".join(words[start:] + words[:start]) for start in range(len(words))}


def _group_key(name: str) -> str:
    """Returns a group's name as Moodle writes it in a download, without underscores or signs."""
    return _SIGNS_THAT_MOODLE_DROPS.sub("", name.replace("_", " ")).strip()
