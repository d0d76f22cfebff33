"""Finds a student's rows in a roster, or says why there are none that can be trusted."""

import collections
import dataclasses
import itertools
import re

from jaxtutor.classroom.gradebook.people import BLIND_NAME, words
from jaxtutor.classroom.gradebook.roster import Roster
from jaxtutor.classroom.gradebook.rows import Row
from jaxtutor.classroom.gradebook.sheets import cell
from jaxtutor.classroom.intake.naming import Scheme

_MOST_WORDS = 7  # of a name, beyond which their orders are too many to try


@dataclasses.dataclass(frozen=True)
class Match:
    """The positions in `Roster.people` that get a student's score, or else why none do."""

    places: list[int]
    problem: str = ""


class Matcher:
    """A roster, indexed by everything that can identify a person or a group."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._by_id: dict[str, list[int]] = collections.defaultdict(list)
        self._by_name: dict[str, set[int]] = collections.defaultdict(set)
        self._by_cell: dict[tuple[int, str], list[int]] = collections.defaultdict(list)
        personal = roster.personal_columns
        for at, person in enumerate(roster.people):
            self._by_id[person.id.casefold()].append(at)
            for text in (person.name, *(cell(person.cells, column) for column in personal)):
                for spelling in _spellings(text):
                    self._by_name[spelling].add(at)
            for column in roster.details:
                self._by_cell[column, _group_key(cell(person.cells, column))].append(at)

    def match(self, row: Row) -> Match:
        """Looks for the student of a gradebook's row, under the name and id that it shows."""
        scheme, who = row.student.scheme, f"{row.name} {row.id}".strip()
        has_typed_id = "id" in row.typed or (scheme is Scheme.PLAIN and bool(row.id))
        if has_typed_id:
            # A name from an LMS is still checked. Any other may be only that of a file.
            has_real_name = scheme in (Scheme.CANVAS, Scheme.MOODLE) or not row.files
            return self._by_its_id(row, check_name=has_real_name)
        if scheme is Scheme.ANONYMOUS:
            advice = "Download it again once the grades are posted, or type the id in grades.csv."
            return Match([], f"No row matches {row.name}, as the download is anonymous. {advice}")
        if scheme is Scheme.BLACKBOARD and (places := self._by_user(row)):
            return _only(places, who)
        if scheme is Scheme.MOODLE and self._roster.scheme is scheme:
            return self._in_moodle(row)
        if scheme is Scheme.CANVAS and self._roster.scheme is scheme:
            return self._by_its_id(row)
        return _only(sorted(self._by_name.get("".join(words(row.name)), ())), who)

    def _by_its_id(self, row: Row, check_name: bool = True) -> Match:
        found = _only(self._by_id.get(row.id.strip().casefold(), []), f"{row.name} {row.id}")
        for at in found.places:
            person = self._roster.people[at]
            is_known_as = at in self._by_name.get("".join(words(row.name)), ())
            if check_name and not is_known_as and not names_agree(row.name, person.name):
                return Match(
                    [],
                    f"Refused: {row.name} has the id {row.id}, which in the roster is that of "
                    f"{person.name}. If they are one person, type that name in grades.csv.",
                )
        return found

    def _in_moodle(self, row: Row) -> Match:
        """Finds a participant or a group. Only the worksheet says which of them a number means."""
        name = _group_key(row.name)
        if (column := self._roster.group_column) is not None:
            if members := self._by_cell.get((column, name)):
                return Match(members)
            found = self._by_its_id(row)
            if found.places and self._roster.people[found.places[0]].name:
                return found
            return Match([], found.problem or f"No group in the roster is called {row.name}")
        found = self._by_its_id(row)
        if found.places:
            return found
        # In another language, the group's column is the one that has this name and no person's.
        for column in self._roster.details:
            members = self._by_cell.get((column, name), [])
            if members and not any(
                names_agree(row.name, self._roster.people[at].name) for at in members
            ):
                return Match(members)
        return found

    def _by_user(self, row: Row) -> list[int]:
        """Returns the rows of the longest login that ends one of Blackboard's ids.

        The name that the gradebook shows may lack the login's start, but has none of the title.
        """
        parts = row.student.id.split("_")
        for start in range(1, len(parts) - row.label[0].count("_")):
            user = "_".join(parts[start:])
            if self._roster.scheme is Scheme.BLACKBOARD:
                found = self._by_id.get(user.casefold(), [])
            else:
                found = sorted(self._by_name.get("".join(words(user)), ()))
            if found:
                return found
        return []


def names_agree(in_file: str, in_roster: str) -> bool:
    """Whether a name from a file can be a roster's name. A hidden name agrees with any.

    Canvas runs a name's words together, and for a quiz drops each letter that is not English.
    Either name may lack a middle name or the like, but neither may contradict the other.
    """
    given, known = "".join(words(in_file)), words(in_roster)
    if not known or not given or in_file == BLIND_NAME:
        return True
    unaccented = re.sub(r"[^\x00-\x7f]", "", in_roster)
    for parts in (known[:_MOST_WORDS], words(unaccented)[:_MOST_WORDS]):
        for count in range(1, len(parts) + 1):
            if any("".join(order) == given for order in itertools.permutations(parts, count)):
                return True
    return len(known) > 1 and set(known) <= set(words(in_file))


def _only(places: list[int], who: str) -> Match:
    if len(places) == 1:
        return Match(places)
    return Match([], f"Several rows match {who}" if places else f"No row matches {who}")


def _spellings(text: str) -> set[str]:
    """Returns those of a name in either order, of a login, or of the start of an e-mail address."""
    parts = words(text.partition("@")[0])
    return {"".join(parts[at:] + parts[:at]) for at in range(len(parts))}


def _group_key(name: str) -> str:
    """Moodle writes a group's name with spaces for underscores, and drops some signs from it."""
    return re.sub(r"""[&<>"`|':\\/]""", "", name.replace("_", " ")).strip()
