"""Finds what an instructor has typed in grades.csv, and enters it in the ledger."""

import collections
import dataclasses
from collections.abc import Iterator

from jaxtutor.classroom.gradebook import grades_csv, typed
from jaxtutor.classroom.gradebook.grades_csv import COLUMNS, VERSION, Saved
from jaxtutor.classroom.gradebook.records import Anchor, Basis, DrawnRow, Entry
from jaxtutor.classroom.gradebook.resaving import is_rounded, is_unedited
from jaxtutor.classroom.gradebook.rows import Status, number_text
from jaxtutor.classroom.gradebook.sheets import SheetError, to_number
from jaxtutor.classroom.gradebook.submissions import Submissions
from jaxtutor.classroom.intake.naming import Student

Cells = dict[str, str]

_BOOKKEEPING = ("key", VERSION)
_SUMMARIES = (
    "",
    "total",
    "sum",
    "average",
    "mean",
    "median",
)  # rows that are kept, and not counted
_YES, _NO = ("yes", "ok"), ("", "no", "false", "0")  # under `overridden`


def absorb(submissions: Submissions) -> list[str]:
    """Enters the edits in the folder's grades.csv. Returns what the instructor should be told.

    Each row is compared with the version that it was written as. So an old copy of the file can be
    saved over the new one: its edits are taken, and its outdated scores are not.
    """
    ledger = submissions.ledger
    path = ledger.out / grades_csv.FILE_NAME
    saved = grades_csv.read(path)
    if saved is None:
        return []
    reader = _Reader(saved, submissions)
    pairs = reader.pair_rows()
    # Where two rows set one cell, the row that counts comes last, and wins.
    pairs.sort(key=lambda pair: bool(pair[1] and pair[1].anchors[0].lesson))
    found = [entry for cells, drawn in pairs for entry in reader.entries(cells, drawn)]
    removals, notices = reader.deleted_rows([drawn for _, drawn in pairs if drawn])

    standing = typed.standing(submissions)
    news = []
    for entry in _one_for_each_cell([*removals, *found], submissions):
        old = standing.get(typed.for_person(entry.anchor, submissions), {}).get(entry.column)
        if entry != old and (old or entry.text is not None):
            news.append(entry)
    ledger.index.entries += news
    ledger.index.columns = [title for title in saved.titles if title not in COLUMNS]
    if news:
        ledger.index.sheets.append(copy := ledger.keep(path.read_bytes()))
        has_accents = any(not entry.text.isascii() for entry in news if entry.text)
        if has_accents and not saved.sheet.encoding.startswith("utf"):
            notices.append(
                f"{path} was not saved as UTF-8, and was read as Western European. If letters that "
                f"you typed now look wrong, your own file is kept as {ledger.path_of(copy)}."
            )
    return notices


def _one_for_each_cell(entries: list[Entry], submissions: Submissions) -> list[Entry]:
    """Merges entries for the same cell, so that nothing typed is lost."""
    merged: dict[tuple[Anchor, str], Entry] = {}
    displaced = []
    for entry in entries:
        cell = typed.for_person(entry.anchor, submissions), entry.column
        other = merged.get(cell)
        if other is None or other.text in (None, entry.text):
            merged[cell] = entry
        elif entry.text is None:
            continue
        elif entry.column in ("score", "max_score", *typed.ABOUT_THE_STUDENT):
            text = f"You also typed {other.text} as the {entry.column}, in another row."
            displaced.append(Entry(entry.anchor, "note", text))
            merged[cell] = entry
        else:
            merged[cell] = dataclasses.replace(
                entry, text=f"{other.text}{typed.SEPARATOR}{entry.text}"
            )
    if displaced:
        standing = typed.standing(submissions)
        for entry in displaced:
            anchor = typed.for_person(entry.anchor, submissions)
            if earlier := standing.get(anchor, {}).get("note"):
                merged.setdefault((anchor, "note"), earlier)
        return _one_for_each_cell([*merged.values(), *displaced], submissions)
    return list(merged.values())


class _Reader:
    """Compares the rows of a saved file with those that were written."""

    def __init__(self, saved: Saved, submissions: Submissions) -> None:
        self._saved = saved
        self._submissions = submissions
        self._index = submissions.ledger.index
        self._latest = [self._index.drawn[version] for version in self._index.last_drawn]
        self._by_key = {
            row.cells["key"]: row for row in [*self._index.drawn.values(), *self._latest]
        }

    def pair_rows(self) -> list[tuple[Cells, DrawnRow | None]]:
        """Returns each saved row with the one that it was written as, or None if it is new."""
        rows = self._saved.rows
        origins = [self._origin(cells) for cells in rows]
        claims = collections.defaultdict(list)
        for at, drawn in enumerate(origins):
            if drawn:
                claims[drawn.cells["key"]].append(at)
        pairs: list[tuple[Cells, DrawnRow | None]] = []
        for at, (cells, drawn) in enumerate(zip(rows, origins, strict=True)):
            if drawn is None or self._is_same_person(cells, drawn):
                pairs.append((cells, drawn))
            elif claims[drawn.cells["key"]] == [at] and drawn.untyped["status"] != Status.BY_HAND:
                self._refuse_if_out_of_step(cells, drawn)
                pairs.append((cells, drawn))
            else:
                pairs.append((self._as_new_row(cells, drawn), None))
        return pairs

    def _as_new_row(self, cells: Cells, drawn: DrawnRow) -> Cells:
        """Clears what the grader wrote from a row that was made over for someone or a lesson."""
        written = ["status", "file", "auto_score", "feedback", "late", "max_score"]
        if not self._is_same(cells.get("student"), drawn.cells["student"]):
            written.append("id")
        cleared = {column: "" for column in written if cells.get(column) == drawn.untyped[column]}
        cleared["note"] = self._own_part("note", cells.get("note", ""), drawn) or ""
        return cells | cleared

    def entries(self, cells: Cells, drawn: DrawnRow | None) -> Iterator[Entry]:
        """Yields what was typed in one row."""
        if drawn is None:
            drawn = self._blank_row(cells)
        basis = drawn.basis
        if not self._is_same(cells.get("max_score"), drawn.cells.get("max_score", "")):
            maximum = self._number(cells["max_score"]) or to_number(drawn.untyped["max_score"])
            basis = dataclasses.replace(basis, max_score=maximum)
        yield from self._score(cells, drawn, basis)

        deleted = [title for title in drawn.cells if title not in cells and title not in COLUMNS]
        for column, text in (dict.fromkeys(deleted, "") | cells).items():
            shown = drawn.cells.get(column, "")
            if column in ("score", *_BOOKKEEPING) or self._is_same(text, shown):
                continue
            if column in ("auto_score", "max_score") and is_rounded(text, shown):
                continue
            own = self._own_part(column, text, drawn)
            if column in typed.ABOUT_THE_STUDENT:
                yield Entry(Anchor(drawn.anchors[0].student), column, own)
            else:
                yield Entry(drawn.anchors[0], column, own, basis)
                yield from (Entry(anchor, column, None) for anchor in drawn.anchors[1:])

    def deleted_rows(self, present: list[DrawnRow]) -> tuple[list[Entry], list[str]]:
        """Takes back each row that the instructor once added, and has now deleted."""
        keys = {drawn.cells["key"] for drawn in present}
        if not {drawn.cells[VERSION] for drawn in present} <= set(self._index.last_drawn):
            return [], []  # it is an old copy, which may never have had them
        entries, notices = [], []
        for drawn in self._latest:
            if drawn.untyped["status"] == Status.BY_HAND and drawn.cells["key"] not in keys:
                entries += [Entry(drawn.anchors[0], column, None) for column in drawn.cells]
                who, score = drawn.cells["student"], drawn.cells["score"] or "empty"
                notices.append(f"{who}: the row that you added is gone. Its score was {score}.")
        return [entry for entry in entries if entry.column not in typed.ABOUT_THE_STUDENT], notices

    def _score(self, cells: Cells, drawn: DrawnRow, basis: Basis) -> Iterator[Entry]:
        text, shown = cells["score"].strip(), drawn.cells.get("score", "")
        had_override = drawn.has_override
        flag = cells.get("overridden", drawn.cells["overridden"]).strip()
        is_flagged = flag.lower() not in _NO
        # Typing in `overridden` pins a score, or says that a doubtful one has been looked at.
        is_confirmed = is_flagged and flag != drawn.cells["overridden"]
        is_unchanged = self._is_same(text, shown)
        if not had_override and is_rounded(text, shown):
            is_unchanged |= cells.get("auto_score", "").strip() == text
        anchor = Anchor(drawn.anchors[0].student, drawn.lesson)
        # For a file that could not be graded, the instructor can say which lesson it answers.
        if drawn.anchors[0].slot and (named := cells.get("lesson", "").strip()):
            anchor = Anchor(anchor.student, typed.lesson_named(named, self._submissions))
        has_moved = had_override and anchor.lesson != drawn.lesson
        if has_moved:
            yield Entry(Anchor(anchor.student, drawn.lesson), "score", None)
            basis = dataclasses.replace(basis, max_score=None, weights={})
        has_new_basis = has_moved or (had_override and basis != drawn.basis)
        if is_unchanged and not is_confirmed and not has_new_basis:
            return
        number = self._number(text)
        is_graders = not is_flagged and had_override and self._is_same(text, drawn.untyped["score"])
        score = None if not text or is_graders else text if number is None else number_text(number)
        yield Entry(anchor, "score", score, dataclasses.replace(basis, is_confirmed=is_confirmed))

    def _own_part(self, column: str, text: str, drawn: DrawnRow) -> str | None:
        """Returns what is the instructor's in a changed cell, or None if nothing is."""
        ours = drawn.untyped.get(column, "")
        if column == "note":
            text = text.replace(ours, "", 1) if ours else text
            return text.strip().strip(typed.SEPARATOR) or None
        if column == "overridden":
            return None if text.strip().lower() in (*_YES, *_NO) else text
        if column == "late" and ours and not text.strip():
            return ""  # the instructor says that it was not late
        return None if not text.strip() or (ours and self._is_same(text, ours)) else text

    def _origin(self, cells: Cells) -> DrawnRow | None:
        by_version = self._index.drawn.get(cells.get(VERSION, "").strip())
        return by_version or self._by_key.get(cells["key"].strip())

    def _blank_row(self, cells: Cells) -> DrawnRow:
        """Returns what a row that the instructor added is compared with."""
        name, id = cells.get("student", "").strip(), cells.get("id", "").strip()
        lesson = typed.lesson_named(cells.get("lesson", ""), self._submissions)
        is_student = bool(id) or name.lower().rstrip(":") not in _SUMMARIES
        if is_student and not lesson and len(usual := self._submissions.usual_lessons()) == 1:
            lesson = usual[0]
        person = self._submissions.people.person(Student(name, id))
        given: Cells = {
            it: cells[it] for it in ("student", "id", "lesson", "feedback") if it in cells
        }
        if cells.get("status") == Status.BY_HAND:  # which the grader wrote
            given |= {"status": cells["status"], "file": cells.get("lesson", "")}
        blank = dict.fromkeys(COLUMNS, "") | given
        weights = self._submissions.weights.get(lesson, {})
        basis = Basis(max_score=sum(weights.values()) if weights else None, weights=weights)
        blank["max_score"] = number_text(basis.max_score)
        return DrawnRow(blank, blank, [Anchor(person, lesson)], lesson, basis)

    def _is_same_person(self, cells: Cells, drawn: DrawnRow) -> bool:
        columns = ("student", "id", "lesson")
        return all(self._is_same(cells.get(it), drawn.cells[it]) for it in columns)

    def _refuse_if_out_of_step(self, cells: Cells, drawn: DrawnRow) -> None:
        """Notices a sort of only some columns, which would give a student another's score."""
        name = cells.get("student")
        if self._is_same(name, drawn.cells["student"]):
            return
        for other in self._saved.rows:
            origin = self._origin(other)
            # The name is another student's, whose own row no longer has it.
            if origin and origin.cells["student"] == name and other.get("student") != name:
                raise SheetError(
                    f"in {grades_csv.FILE_NAME}, the row of {name} has the key of "
                    f"{drawn.cells['student']}. Were only some of the columns sorted? Undo that, "
                    "or move the file away to have it written anew."
                )

    def _number(self, text: str) -> float | None:
        try:
            return self._saved.sheet.number(text)
        except SheetError as error:
            raise SheetError(f"in {grades_csv.FILE_NAME}, {error}") from None

    def _is_same(self, text: str | None, shown: str) -> bool:
        """Whether a cell is as it was written. None stands for a column that was deleted."""
        return text is None or is_unedited(text, shown, self._saved.sheet.encoding)
