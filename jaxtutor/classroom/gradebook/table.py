"""Builds the gradebook's rows from a ledger, each with its status and its notes.

The rows depend only on what the ledger holds, and not on the order in which it was added.
"""

import collections

from jaxtutor.classroom.gradebook.applying_edits import apply_edits
from jaxtutor.classroom.gradebook.records import EditTarget, StoredFile
from jaxtutor.classroom.gradebook.rows import GradebookRow, GraderNote, format_number
from jaxtutor.classroom.gradebook.status import RowStatus
from jaxtutor.classroom.gradebook.submissions import Submission, Submissions, recency
from jaxtutor.classroom.intake.naming import Student
from jaxtutor.classroom.marks import MarkState

_STATES_WITHOUT_A_NOTE = (MarkState.PASSED, MarkState.WRONG, MarkState.UNANSWERED)


def build_rows(submissions: Submissions) -> list[GradebookRow]:
    """Builds all the rows, with the instructor's edits applied, and sorts them by student."""
    by_student = collections.defaultdict(list)
    for submission in submissions.all:
        by_student[submission.student].append(submission)
    rows = []
    for student in submissions.files_by_student:
        rows += _rows_of_student(student, by_student[student], submissions)

    likely_lesson = submissions.only_majority_lesson()
    for row in rows:
        if not row.lesson:
            row.likely_lesson = likely_lesson
    rows = apply_edits(rows, submissions)
    return sorted(rows, key=lambda row: (row.label, row.student, not row.counts, row.lesson))


def _rows_of_student(
    student: Student, own_submissions: list[Submission], submissions: Submissions
) -> list[GradebookRow]:
    """Returns a row for each of a student's lessons, and one for each file that does not count."""
    counting_rows = [_counting_row(submission, submissions) for submission in own_submissions]
    by_lesson = {row.lesson: row for row in counting_rows}
    by_slot = {row.files[0].slot: row for row in counting_rows}

    other_rows = []
    for file in submissions.files_by_student[student]:
        if not _needs_a_row(file, submissions):
            continue
        counting_row = by_lesson.get(submissions.lesson_of(file))
        if counting_row and counting_row.files[0] is file:
            continue
        row = _non_counting_row(student, file, counting_row, submissions)
        if file.slot in by_slot:  # another version of this file has a row already
            _mention_other_version(by_slot[file.slot], row)
            continue
        by_slot[file.slot] = row
        other_rows.append(row)
        if row.status in (RowStatus.UNREADABLE, RowStatus.NO_NOTEBOOK):
            _note_which_is_later(row, counting_rows)
    return counting_rows + other_rows


def _needs_a_row(file: StoredFile, submissions: Submissions) -> bool:
    """Returns whether a file is a notebook, or the latest file of an upload that has none."""
    if file.is_notebook:
        return True
    upload = submissions.uploaded_with(file) or [file]
    return upload[0] is file and not any(other.is_notebook for other in upload)


def _counting_row(submission: Submission, submissions: Submissions) -> GradebookRow:
    """Returns the row that gives a student's score for a lesson."""
    student = submission.student
    lesson = submission.lesson
    file = submissions.counting_notebook(submission)
    grading = submissions.best_grading(file)
    row = GradebookRow(
        student=student,
        label=submissions.students.label(student),
        status=RowStatus.GRADED,
        targets=[EditTarget(student, lesson), EditTarget(student, slot=file.slot)],
        lesson=lesson,
        files=[file],
        counts=True,
        weights=grading.weights if grading else submissions.weights.get(lesson, {}),
        grading=grading,
    )
    if grading is None and submissions.can_be_graded(file):
        row.status = RowStatus.PENDING
    elif grading and grading.marking.has_error:
        row.status = RowStatus.GRADER_ERROR
        row.has_error = True
    elif submissions.current_grading(file) is None:
        _mark_as_stale(row, submissions)
    elif any(mark.state is MarkState.FLAGGED for mark in row.marks):
        row.status = RowStatus.FLAGGED

    _note_unusual_marks(row)
    _note_higher_migrated_scores(row, submission, submissions)
    _note_possible_causes_of_failure(row, submissions)
    return row


def _mark_as_stale(row: GradebookRow, submissions: Submissions) -> None:
    """Sets the status of a row whose marks are out of date, and notes why they still are."""
    file = row.files[0]
    gradings = submissions.ledger.gradings(file)
    latest_marks = gradings[-1].marking.marks if gradings else ()
    errors = [mark.message for mark in latest_marks if mark.state is MarkState.ERROR]
    if file.former:
        reason = "An earlier jaxtutor kept no copy of it. Grade its download again."
    elif row.lesson not in submissions.weights:
        reason = f"The course no longer has {row.lesson}."
    elif errors:
        reason = f"Grading it again failed. {errors[0]}"
        row.has_error = True
    else:
        reason = submissions.summaries[file.id].problem or "Run the command again to finish."
    row.status = RowStatus.STALE
    row.add_note(f"These marks are stale, as they are not from today's checks. {reason}")


def _note_unusual_marks(row: GradebookRow) -> None:
    """Notes each answer or statement that hung, crashed, was flagged or could not be graded."""
    if row.grading is None:
        return
    for mark in row.marks:
        if mark.state not in _STATES_WITHOUT_A_NOTE:
            row.grader_notes.append(GraderNote(f"{mark.id}: {mark.message}", repeats_feedback=True))
    for sentence in row.grading.marking.left_out:
        row.add_note(sentence)


def _note_higher_migrated_scores(
    row: GradebookRow, submission: Submission, submissions: Submissions
) -> None:
    """Notes it if a grading folder of format 1 gave the student a higher score than the row has.

    That format kept scores but not notebooks. So the notebook that is graded now may be an older
    and worse one than the notebook that earned that score.
    """
    if row.grading is None or row.files[0].former:
        return
    for file in submission.files:
        migrated = submissions.best_grading(file) if file.former else None
        if migrated is None:
            continue
        score = migrated.marking.score(row.weights)
        if score > row.grading.score:
            row.add_note(f"An earlier jaxtutor gave {file.path} a score of {format_number(score)}.")


def _note_possible_causes_of_failure(row: GradebookRow, submissions: Submissions) -> None:
    """Notes the signs that an exercise failed only for the grader, and not for the student."""
    notebook = row.files[0]
    failed = [
        mark.id for mark in row.marks if mark.state not in (MarkState.PASSED, MarkState.ERROR)
    ]
    if not failed:
        return
    saved_passes = submissions.summaries[notebook.id].saved_passes
    row.disagreements = [exercise for exercise in failed if exercise in saved_passes]
    if row.disagreements:
        names = ", ".join(row.disagreements)
        row.add_note(f"Its saved output shows a pass for {names}, but the grader disagrees.")

    upload = submissions.uploaded_with(notebook)
    missing = [file for file in upload if file.problem and not file.is_notebook]
    if missing:
        row.add_note(f"It ran without {missing[0].name}. {missing[0].problem}")


def _non_counting_row(
    student: Student, file: StoredFile, counting_row: GradebookRow | None, submissions: Submissions
) -> GradebookRow:
    """Returns the row of a file that gives no score.

    `counting_row` is the student's row for the file's lesson, if they have one.
    """
    if counting_row:
        status = RowStatus.SUPERSEDED
        note = _why_superseded(file, counting_row.files[0], submissions)
    else:
        status, note = _why_not_graded(file, submissions)
    return GradebookRow(
        student=student,
        label=submissions.students.label(student),
        status=status,
        targets=[EditTarget(student, slot=file.slot)],
        lesson=submissions.lesson_of(file),
        files=[file],
        weights=counting_row.weights if counting_row else {},
        grader_notes=[GraderNote(note)],
    )


def _why_superseded(file: StoredFile, counting_file: StoredFile, submissions: Submissions) -> str:
    path = counting_file.path
    if recency(file) < recency(counting_file):
        return f"The later {path} counts in its place."
    grading = submissions.best_grading(file)
    if grading and not grading.marking.has_answers:
        return f"It has no answers, so {path} counts in its place."
    return f"It is no later than {path} and scores no more, so that counts in its place."


def _why_not_graded(file: StoredFile, submissions: Submissions) -> tuple[RowStatus, str]:
    """Returns the status and the note for a file that is part of no submission."""
    if file.former:
        return file.former.status, file.former.note
    if not file.is_notebook:
        return RowStatus.NO_NOTEBOOK, "None of the files handed in with it is a notebook."
    summary = submissions.summaries[file.id]
    if summary.problem:
        return RowStatus.UNREADABLE, summary.problem
    if summary.lesson:
        return RowStatus.OTHER_LESSON, f"It answers {summary.lesson}, which is not being graded."
    return RowStatus.NO_LESSON, "It has none of the exercises of this course."


def _mention_other_version(shown: GradebookRow, hidden: GradebookRow) -> None:
    """Notes in `shown` that its file has another version, whose own row `hidden` is left out."""
    shown_file = shown.files[0]
    hidden_file = hidden.files[0]
    shown.files.append(hidden_file)
    if hidden_file.former or hidden_file.content == shown_file.content:
        return
    if recency(hidden_file) > recency(shown_file):
        note = GraderNote(f"A later file of the same name does not count. {hidden.note_text}")
    else:
        note = GraderNote("An earlier file of the same name is superseded.")
    if note not in shown.grader_notes:
        shown.grader_notes.append(note)


def _note_which_is_later(ungradable: GradebookRow, counting_rows: list[GradebookRow]) -> None:
    """Compares a file that can't be graded with the student's notebooks that count.

    If the file is later, their rows get a note. If it is earlier than the only one, it is
    superseded.
    """
    own_recency = recency(ungradable.files[0])
    for row in counting_rows:
        if own_recency > recency(row.files[0]):
            row.add_note(f"The later {ungradable.path} can't be graded, so this one counts.")
    if len(counting_rows) == 1 and own_recency < recency(counting_rows[0].files[0]):
        ungradable.status = RowStatus.SUPERSEDED
        ungradable.add_note(f"The later {counting_rows[0].path} counts in its place.")
