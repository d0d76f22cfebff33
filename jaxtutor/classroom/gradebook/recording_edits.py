"""Adds the instructor's edits to the ledger, and works out which of all its edits still apply."""

import collections
import dataclasses

from jaxtutor.classroom.gradebook import grades_csv
from jaxtutor.classroom.gradebook.finding_edits import find_edits
from jaxtutor.classroom.gradebook.grades_csv import COLUMNS, SEPARATOR, STUDENT_COLUMNS
from jaxtutor.classroom.gradebook.records import CellEdit, EditTarget, WrittenRow
from jaxtutor.classroom.gradebook.submissions import Submissions

ActiveEdits = dict[EditTarget, dict[str, CellEdit]]
"""The edits that still apply, by target and then by column."""

# Two texts for one of these cells can't be joined, as two remarks can.
_SINGLE_VALUE_COLUMNS = ("score", "max_score", *STUDENT_COLUMNS)


def record_edits(submissions: Submissions) -> list[str]:
    """Reads the grading folder's grades.csv, and adds the new edits in it to the ledger.

    Returns:
        The notices to print for the instructor.
    """
    ledger = submissions.ledger
    path = ledger.grading_folder / grades_csv.FILE_NAME
    saved = grades_csv.read(path)
    if saved is None:
        return []
    found = find_edits(saved, submissions)
    cancellations = [edit for row in found.deleted_rows for edit in _cancel_row(row)]
    notices = [_deletion_notice(row) for row in found.deleted_rows]

    edits = _merge_edits_of_same_cell([*cancellations, *found.edits], submissions)
    new_edits = _only_new(edits, submissions)
    ledger.index.entries += new_edits
    ledger.index.columns = [title for title in saved.titles if title not in COLUMNS]
    if not new_edits:
        return notices

    copy_hash = ledger.store_content(path.read_bytes())
    ledger.index.sheets.append(copy_hash)
    has_accents = any(edit.text and not edit.text.isascii() for edit in new_edits)
    if has_accents and not saved.sheet.encoding.startswith("utf"):
        notices.append(
            f"{path} was not saved as UTF-8, and was read as Western European. If letters that "
            f"you typed now look wrong, your own file is kept as {ledger.content_path(copy_hash)}."
        )
    return notices


def active_edits(submissions: Submissions) -> ActiveEdits:
    """Returns the latest edit of each cell, except for the cells whose edits were cancelled."""
    latest: ActiveEdits = collections.defaultdict(dict)
    for edit in submissions.ledger.index.entries:
        by_column = latest[_current_target(edit, submissions)]
        if edit.text is None:
            by_column.pop(edit.column, None)
        else:
            by_column[edit.column] = edit
    return {target: by_column for target, by_column in latest.items() if by_column}


def _current_target(edit: CellEdit, submissions: Submissions) -> EditTarget:
    """Returns an edit's target, with the student under their newest name."""
    student = submissions.students.resolve(edit.anchor.student)
    return dataclasses.replace(edit.anchor, student=student)


def _cancel_row(row: WrittenRow) -> list[CellEdit]:
    """Returns the edits that remove a row which was added by hand."""
    columns = [column for column in row.cells if column not in STUDENT_COLUMNS]
    return [CellEdit(row.target, column, None) for column in columns]


def _deletion_notice(row: WrittenRow) -> str:
    score = row.cells["score"] or "empty"
    return f"{row.cells['student']}: the row that you added is gone. Its score was {score}."


def _only_new(edits: list[CellEdit], submissions: Submissions) -> list[CellEdit]:
    """Leaves out the edits that already apply, and those that cancel nothing."""
    active = active_edits(submissions)
    new_edits = []
    for edit in edits:
        earlier = active.get(_current_target(edit, submissions), {}).get(edit.column)
        cancels_nothing = edit.text is None and earlier is None
        if edit != earlier and not cancels_nothing:
            new_edits.append(edit)
    return new_edits


def _merge_edits_of_same_cell(edits: list[CellEdit], submissions: Submissions) -> list[CellEdit]:
    """Leaves one edit for each cell, without losing anything that was typed.

    Two rows can edit the same cell, such as two rows of one student that both have a new score.
    Then the later score wins, and the other is mentioned in the note. Other texts are joined.
    """
    merged: dict[tuple[EditTarget, str], CellEdit] = {}
    notes = []
    for edit in edits:
        cell = (_current_target(edit, submissions), edit.column)
        earlier = merged.get(cell)
        if earlier is None or earlier.text in (None, edit.text):
            merged[cell] = edit
        elif edit.text is None:
            continue  # what one row typed wins over what another row emptied
        elif edit.column in _SINGLE_VALUE_COLUMNS:
            merged[cell] = edit
            text = f"You also typed {earlier.text} as the {edit.column}, in another row."
            notes.append(CellEdit(edit.anchor, "note", text))
        else:
            merged[cell] = dataclasses.replace(edit, text=f"{earlier.text}{SEPARATOR}{edit.text}")
    if not notes:
        return list(merged.values())

    # Merge once more, so that the new notes are added to the instructor's and do not replace them.
    active = active_edits(submissions)
    for note in notes:
        target = _current_target(note, submissions)
        if instructors_note := active.get(target, {}).get("note"):
            merged.setdefault((target, "note"), instructors_note)
    return _merge_edits_of_same_cell([*merged.values(), *notes], submissions)
