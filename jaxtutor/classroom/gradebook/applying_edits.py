"""Puts the instructor's edits on the gradebook's rows, and notes which overrides are doubtful."""

import collections
import dataclasses
from pathlib import PurePosixPath

from jaxtutor.classroom.gradebook.grades_csv import SEPARATOR, STUDENT_COLUMNS
from jaxtutor.classroom.gradebook.recording_edits import ActiveEdits, active_edits
from jaxtutor.classroom.gradebook.records import CellEdit, Cells, EditTarget, RowSnapshot
from jaxtutor.classroom.gradebook.rows import GradebookRow, format_number
from jaxtutor.classroom.gradebook.sheets import to_number
from jaxtutor.classroom.gradebook.status import RowStatus
from jaxtutor.classroom.gradebook.submissions import Submissions

# An edit in one of these columns is shown, but the grader goes on using its own value.
_COLUMNS_WITHOUT_EFFECT = ("status", "lesson", "file", "auto_score", "feedback")


def apply_edits(rows: list[GradebookRow], submissions: Submissions) -> list[GradebookRow]:
    """Puts the ledger's edits on the rows, which are changed in place.

    Returns:
        The same rows, followed by those that the instructor added.
    """
    _tie_scores_to_majority_lesson(submissions)
    edits = active_edits(submissions)
    rows = rows + _place_overrides(rows, edits, submissions)
    for row in rows:
        row.edited_cells = _edited_cells(row, edits)
        if row.override:
            _note_doubts(row, row.override)
        elif maximum := edits.get(row.targets[0], {}).get("max_score"):
            _scale_edited_maximum(row, maximum)
        _note_edits_without_effect(row)
    return rows


def _tie_scores_to_majority_lesson(submissions: Submissions) -> None:
    """Assigns each score that was typed for a file of unknown lesson to the class's only lesson.

    This changes the ledger, so the score stays with that lesson when the folder gains another.
    """
    lesson = submissions.only_majority_lesson()
    if not lesson:
        return
    edits = submissions.ledger.index.entries
    for index, edit in enumerate(edits):
        if edit.column == "score" and edit.basis.slot and not edit.anchor.lesson:
            target = dataclasses.replace(edit.anchor, lesson=lesson)
            edits[index] = dataclasses.replace(edit, anchor=target)


def _place_overrides(
    rows: list[GradebookRow], edits: ActiveEdits, submissions: Submissions
) -> list[GradebookRow]:
    """Puts each override on its row. Returns new rows for the edits that have no row to go on."""
    by_target = {target: row for row in rows for target in row.targets}
    added_rows = []
    for target, by_column in edits.items():
        edits_only_the_student = all(column in STUDENT_COLUMNS for column in by_column)
        if target.slot or edits_only_the_student:
            continue
        override = by_column.get("score")
        row = by_target.get(target)
        if row is None and override:
            row = _row_of_scored_file(target, override.basis, by_target)
            if row:
                row.targets.append(target)
        if row is None:
            label = submissions.students.label(target.student)
            row = GradebookRow(target.student, label, RowStatus.BY_HAND, [target])
            added_rows.append(row)

        row.override = override
        if not row.counts:
            row.counts = override is not None
            row.lesson = target.lesson
            row.weights = submissions.weights.get(target.lesson, {})
    return added_rows


def _row_of_scored_file(
    target: EditTarget, snapshot: RowSnapshot, by_target: dict[EditTarget, GradebookRow]
) -> GradebookRow | None:
    """Returns the row of the file that a score was typed for, if that row can take the score."""
    if not snapshot.slot:
        return None
    row = by_target.get(EditTarget(target.student, slot=snapshot.slot))
    if row is None or row.override:
        return None
    answers_another_lesson = row.counts and bool(target.lesson)
    return None if answers_another_lesson else row


def _edited_cells(row: GradebookRow, edits: ActiveEdits) -> Cells:
    """Returns the text of each edited cell of a row, except the score."""
    texts = collections.defaultdict(list)
    for target in row.targets:
        for column, edit in edits.get(target, {}).items():
            if column not in ("score", *STUDENT_COLUMNS):
                texts[column].append(edit.text or "")
    cells = {column: SEPARATOR.join(dict.fromkeys(texts[column])) for column in texts}
    for column, edit in edits.get(EditTarget(row.student), {}).items():
        if column in STUDENT_COLUMNS:
            cells[column] = edit.text or ""
    return cells


def _scale_edited_maximum(row: GradebookRow, maximum: CellEdit) -> None:
    """Scales an edited max_score by the same factor as the weights have changed since the edit."""
    typed_maximum = to_number(maximum.text or "")
    old_total = sum(maximum.basis.weights.values())
    new_total = row.auto_max_score
    if not typed_maximum or not old_total or new_total is None or new_total == old_total:
        return
    row.edited_cells["max_score"] = format_number(typed_maximum * new_total / old_total)
    row.add_note(
        f"You typed a max_score of {maximum.text} when the weights added up to "
        f"{format_number(old_total)}. It has been scaled with them."
    )


def _note_edits_without_effect(row: GradebookRow) -> None:
    if row.override and not row.lesson:
        row.add_note("Type this score's lesson in the lesson column, for it to reach a roster.")
    if row.grading:
        for column in _COLUMNS_WITHOUT_EFFECT:
            if column in row.edited_cells:
                row.add_note(f"What you typed under {column} is kept, but changes no score.")


def _note_doubts(row: GradebookRow, override: CellEdit) -> None:
    """Marks an override as doubtful if the notebook or the weights changed after it was typed."""
    then = override.basis
    for doubt in (_doubt_about_notebook(row, then), _doubt_about_weights(row, then)):
        if doubt:
            row.is_doubtful = True
            row.add_note(f"Doubtful override: your score of {override.text} {doubt}")


def _doubt_about_notebook(row: GradebookRow, then: RowSnapshot) -> str | None:
    """Returns the end of a sentence about the override, if it was typed for another notebook."""
    now = row.snapshot
    if row.grading is None or then.content == now.content:
        return None
    has_same_name = PurePosixPath(then.path).name == PurePosixPath(now.path).name
    # A grading folder of format 1 kept no notebooks, so only names and scores can be compared.
    if not then.content and has_same_name and then.auto_score == now.auto_score:
        return None

    if has_same_name:
        occasion = "for another version of this file"
    elif then.path:
        occasion = f"for {then.path}"
    else:
        occasion = "before any file came"
    auto_score = "no score" if now.auto_score is None else format_number(now.auto_score)
    return f"was typed {occasion}, and the grader gives the file that now counts {auto_score}."


def _doubt_about_weights(row: GradebookRow, then: RowSnapshot) -> str | None:
    """Returns the end of a sentence about the override, if it was typed under other weights."""
    has_same_weights = then.weights == row.weights
    chose_own_maximum = has_same_weights and ("max_score" in row.edited_cells or then.is_confirmed)
    total = row.auto_max_score
    if total is not None and row.max_score != total and not chose_own_maximum:
        return (
            f"is out of {format_number(row.max_score)}, and still counts as that share. "
            f"The weights now add up to {format_number(total)}. For a score out of that, type over "
            "max_score too."
        )
    if then.weights and row.weights and not has_same_weights:
        return "was typed before the weights changed."
    return None
