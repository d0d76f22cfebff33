"""Puts what an instructor has typed onto the rows, and points out an override that is in doubt."""

import collections
import dataclasses
from pathlib import PurePosixPath

from jaxtutor.classroom.gradebook.records import Anchor, Entry
from jaxtutor.classroom.gradebook.rows import Row, Status, number_text
from jaxtutor.classroom.gradebook.sheets import to_number
from jaxtutor.classroom.gradebook.submissions import Submissions

ABOUT_THE_STUDENT = ("student", "id")  # these hold for all of a student's rows
SEPARATOR = " | "
# What is typed in these is kept, though the grader goes by its own value.
_WITHOUT_EFFECT = ("status", "lesson", "file", "auto_score", "feedback")

Standing = dict[Anchor, dict[str, Entry]]
"""The entries that are in force, by what they are about and then by column."""


def apply(rows: list[Row], submissions: Submissions) -> list[Row]:
    """Fills in each row's typed cells. Returns the rows, and those that exist only by hand."""
    _settle_lessons(submissions)
    entries = standing(submissions)
    rows = [*rows, *_place_scores(rows, entries, submissions)]
    for row in rows:
        texts = collections.defaultdict(list)
        for anchor in row.anchors:
            for column, entry in entries.get(anchor, {}).items():
                if column not in ("score", *ABOUT_THE_STUDENT):
                    texts[column].append(entry.text or "")
        row.typed = {column: SEPARATOR.join(dict.fromkeys(it)) for column, it in texts.items()}
        for column, entry in entries.get(Anchor(row.student), {}).items():
            if column in ABOUT_THE_STUDENT:
                row.typed[column] = entry.text or ""
        _add_notes(row, entries)
    return rows


def standing(submissions: Submissions) -> Standing:
    """Returns the last entry for each cell, unless that takes the cell's entries back."""
    latest: Standing = collections.defaultdict(dict)
    for entry in submissions.ledger.index.entries:
        cells = latest[for_person(entry.anchor, submissions)]
        if entry.text is None:
            cells.pop(entry.column, None)
        else:
            cells[entry.column] = entry
    return {anchor: cells for anchor, cells in latest.items() if cells}


def for_person(anchor: Anchor, submissions: Submissions) -> Anchor:
    """Returns the anchor with its student under their newest name."""
    return dataclasses.replace(anchor, student=submissions.people.person(anchor.student))


def _settle_lessons(submissions: Submissions) -> None:
    """Gives a score that was typed for an unreadable file its lesson, once there is no doubt of it.

    That is recorded, so that the score stays with that lesson when the folder gains another.
    """
    entries = submissions.ledger.index.entries
    usual = submissions.usual_lessons()
    for at, entry in enumerate(entries):
        is_unsettled = entry.column == "score" and entry.basis.slot and not entry.anchor.lesson
        if is_unsettled and len(usual) == 1:
            anchor = dataclasses.replace(entry.anchor, lesson=usual[0])
            entries[at] = dataclasses.replace(entry, anchor=anchor)


def lesson_named(text: str, submissions: Submissions) -> str:
    """Returns the course's lesson with this name or number, or else the text itself."""
    text = text.strip()
    for name in submissions.weights:
        if text and text.lstrip("0") in (name.lstrip("0"), name.partition("-")[0].lstrip("0")):
            return name
    return text


def _place_scores(rows: list[Row], entries: Standing, submissions: Submissions) -> list[Row]:
    """Gives each override to the row that counts. Returns new rows for entries that have none."""
    by_anchor = {anchor: row for row in rows for anchor in row.anchors}
    added = []
    for anchor, cells in entries.items():
        override = cells.get("score")
        if anchor.slot or not cells.keys() - set(ABOUT_THE_STUDENT):
            continue
        row = by_anchor.get(anchor)
        if row is None and override and override.basis.slot:  # a file that was marked by hand
            row = by_anchor.get(Anchor(anchor.student, slot=override.basis.slot))
            if row and row.counts and anchor.lesson:  # it has turned out to be another lesson's
                row = None
            if row and row.override is None:
                row.anchors.append(anchor)
            else:
                row = None
        if row is None:
            label = submissions.people.label(anchor.student)
            row = Row(anchor.student, label, Status.BY_HAND, [anchor])
            added.append(row)
        if not row.counts:
            row.counts, row.lesson = bool(override), anchor.lesson
            row.weights = submissions.weights.get(anchor.lesson, {})
        row.override = override
    return added


def _add_notes(row: Row, entries: Standing) -> None:
    doubts = _doubts(row, row.override) if row.override else []
    if not row.override and (maximum := entries.get(row.anchors[0], {}).get("max_score")):
        _keep_share(row, maximum)
    row.is_doubtful = bool(doubts)
    row.notes += doubts
    if row.override and not row.lesson:
        row.notes.append("Type this score's lesson in the lesson column, for it to reach a roster.")
    if row.grading:
        for column in _WITHOUT_EFFECT:
            if column in row.typed:
                row.notes.append(f"What you typed under {column} is kept, but changes no score.")


def _keep_share(row: Row, maximum: Entry) -> None:
    """Scales a typed max_score along with the weights, so that it is the same share of them."""
    typed, then = to_number(maximum.text or ""), sum(maximum.basis.weights.values())
    if typed and then and row.auto_max_score not in (None, then):
        row.typed["max_score"] = number_text(typed * (row.auto_max_score or 0) / then)
        row.notes.append(
            f"You typed a max_score of {maximum.text} when the weights added up to "
            f"{number_text(then)}. It has been scaled with them."
        )


def _doubts(row: Row, override: Entry) -> list[str]:
    """Returns a sentence for each thing that has changed since a score was typed."""
    then, now = override.basis, row.basis
    start = f"Doubtful override: your score of {override.text}"
    doubts = []
    # A folder of format 1 kept no notebooks, so there the name and the grader's score must do.
    is_same_name = PurePosixPath(then.path).name == PurePosixPath(now.path).name
    seems_unchanged = not then.content and is_same_name and then.auto_score == now.auto_score
    if row.grading and then.content != now.content and not seems_unchanged:
        given = f"was typed for {then.path}" if then.path else "was typed before any file came"
        if is_same_name:
            given = "was typed for another version of this file"
        auto = "no score" if now.auto_score is None else number_text(now.auto_score)
        doubts.append(f"{start} {given}, and the grader gives the file that now counts {auto}.")

    worth = row.auto_max_score
    is_own_maximum = then.weights == now.weights and ("max_score" in row.typed or then.is_confirmed)
    if worth is not None and row.max_score != worth and not is_own_maximum:
        doubts.append(
            f"{start} is out of {number_text(row.max_score)}, and still counts as that share. "
            f"The weights now add up to {number_text(worth)}. For a score out of that, type over "
            "max_score too."
        )
    elif then.weights and now.weights and then.weights != now.weights:
        doubts.append(f"{start} was typed before the weights changed.")
    return doubts
