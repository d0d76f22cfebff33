"""Draws the gradebook's rows from a ledger. They depend on what it holds, and not on its order."""

import collections
from collections.abc import Iterator

from jaxtutor.classroom.gradebook import typed
from jaxtutor.classroom.gradebook.records import Anchor, StoredFile
from jaxtutor.classroom.gradebook.rows import Row, Status, number_text
from jaxtutor.classroom.gradebook.submissions import Submission, Submissions, rank
from jaxtutor.classroom.intake.naming import Student
from jaxtutor.classroom.marks import State

_ORDINARY = (State.PASSED, State.WRONG, State.UNANSWERED)


def draw(submissions: Submissions) -> list[Row]:
    """Returns every row, sorted by student, with all that the instructor has typed."""
    by_student = collections.defaultdict(list)
    for submission in submissions.all:
        by_student[submission.student].append(submission)
    rows = [
        row
        for student in submissions.files
        for row in _rows_of(student, by_student[student], submissions)
    ]
    if len(usual := submissions.usual_lessons()) == 1:
        for row in rows:
            row.likely_lesson = "" if row.lesson else usual[0]
    rows = typed.apply(rows, submissions)
    return sorted(rows, key=lambda row: (row.label, row.student, not row.counts, row.lesson))


def _rows_of(student: Student, own: list[Submission], submissions: Submissions) -> list[Row]:
    """Returns a row for each of a student's lessons, and one for each other file of note."""
    counting = {it.lesson: _counting_row(it, submissions) for it in own}
    by_slot = {row.files[0].slot: row for row in counting.values()}
    rows = list(counting.values())
    for file in _files_of_note(submissions.files[student], submissions):
        lesson = submissions.readings[file.id].lesson if file.is_notebook else ""
        counted = counting.get(lesson)
        if counted and counted.files[0] is file:
            continue
        row = _file_row(student, file, counted, submissions)
        if shown := by_slot.get(file.slot):  # another version of a file that has its row
            _mention_other_version(shown, row)
            continue
        by_slot[file.slot] = row
        rows.append(row)
        if row.status in (Status.UNREADABLE, Status.NO_NOTEBOOK):
            _compare_with_counting(row, list(counting.values()))
    return rows


def _files_of_note(files: list[StoredFile], submissions: Submissions) -> Iterator[StoredFile]:
    """Yields each notebook, and the latest file of each upload that has none."""
    for file in files:
        together = [] if file.is_notebook else submissions.came_with(file) or [file]
        if file.is_notebook or (together[0] is file and not any(it.is_notebook for it in together)):
            yield file


def _counting_row(submission: Submission, submissions: Submissions) -> Row:
    student, lesson = submission.student, submission.lesson
    file = submissions.counted(submission)
    grading = submissions.best_grading(file)
    row = Row(
        student,
        submissions.people.label(student),
        Status.GRADED,
        [Anchor(student, lesson), Anchor(student, slot=file.slot)],
        lesson,
        files=[file],
        counts=True,
        weights=grading.weights if grading else submissions.weights.get(lesson, {}),
        grading=grading,
    )
    if grading is None and submissions.can_be_graded(file):
        row.status = Status.PENDING
    elif grading and grading.marking.has_error:
        row.status, row.has_error = Status.GRADER_ERROR, True
    elif submissions.current_grading(file) is None:
        _mark_stale(row, submissions)
    elif any(mark.state is State.FLAGGED for mark in row.marks):
        row.status = Status.FLAGGED

    row.notes += [f"{mark.id}: {mark.message}" for mark in row.marks if mark.state not in _ORDINARY]
    row.notes += grading.marking.left_out if grading else ()
    # Which file an earlier jaxtutor graded is unknown, so an old download may have replaced it.
    for other in submission.files:
        former = submissions.best_grading(other) if other.former and not file.former else None
        if former and grading and former.marking.score(row.weights) > grading.score:
            score = number_text(former.marking.score(row.weights))
            row.notes.append(f"An earlier jaxtutor gave {other.path} a score of {score}.")
    saved_passes = submissions.readings[file.id].saved_passes
    failed = [mark.id for mark in row.marks if mark.state not in (State.PASSED, State.ERROR)]
    row.disagreements = [name for name in failed if name in saved_passes]
    if row.disagreements:
        names = ", ".join(row.disagreements)
        row.notes.append(f"Its saved output shows a pass for {names}, but the grader disagrees.")
    unkept = [it for it in submissions.came_with(file) if it.problem and not it.is_notebook]
    if unkept and failed:
        row.notes.append(f"It ran without {unkept[0].name}. {unkept[0].problem}")
    return row


def _mark_stale(row: Row, submissions: Submissions) -> None:
    file = row.files[0]
    gradings = submissions.ledger.gradings(file)
    errors = (
        [it.message for it in gradings[-1].marking.marks if it.state is State.ERROR]
        if gradings
        else []
    )
    if file.former:
        why = "An earlier jaxtutor kept no copy of it. Grade its download again."
    elif row.lesson not in submissions.weights:
        why = f"The course no longer has {row.lesson}."
    elif errors:
        why, row.has_error = f"Grading it again failed. {errors[0]}", True
    else:
        why = submissions.readings[file.id].problem or "Run the command again to finish."
    row.status = Status.STALE
    row.notes.append(f"These marks are stale, as they are not from today's checks. {why}")


def _file_row(
    student: Student, file: StoredFile, counted: Row | None, submissions: Submissions
) -> Row:
    """Returns the row of a file that does not count. `counted` is the row of its lesson."""
    reading = submissions.readings.get(file.id)
    lesson = reading.lesson if reading else ""
    if counted:
        status, note = Status.SUPERSEDED, _why_superseded(file, counted, submissions)
    elif file.former:
        status, note = Status(file.former.status), file.former.note
    elif reading is None:
        status, note = Status.NO_NOTEBOOK, "None of the files handed in with it is a notebook."
    elif reading.problem:
        status, note = Status.UNREADABLE, reading.problem
    elif lesson:
        status, note = Status.OTHER_LESSON, f"It answers {lesson}, which is not being graded."
    else:
        status, note = Status.NO_LESSON, "It has none of the exercises of this course."
    label = submissions.people.label(student)
    anchors = [Anchor(student, slot=file.slot)]
    weights = counted.weights if counted else {}
    return Row(student, label, status, anchors, lesson, files=[file], weights=weights, notes=[note])


def _why_superseded(file: StoredFile, counted: Row, submissions: Submissions) -> str:
    winner = counted.files[0]
    grading = submissions.best_grading(file)
    if rank(file) < rank(winner):
        return f"The later {winner.path} counts in its place."
    if grading and not grading.marking.has_answers:
        return f"It has no answers, so {winner.path} counts in its place."
    return f"It is no later than {winner.path} and scores no more, so that counts in its place."


def _mention_other_version(shown: Row, hidden: Row) -> None:
    """Says in a row that its file was handed in more than once under the same name."""
    file, other = shown.files[0], hidden.files[0]
    shown.files.append(other)
    if other.former or other.content == file.content:
        return
    if rank(other) > rank(file):
        note = f"A later file of the same name does not count. {hidden.notes[0]}"
    else:
        note = "An earlier file of the same name is superseded."
    if note not in shown.notes:
        shown.notes.append(note)


def _compare_with_counting(row: Row, counting: list[Row]) -> None:
    """Deals with a file that can't be graded, from a student who has one that can."""
    for counted in counting:
        if rank(row.files[0]) > rank(counted.files[0]):
            counted.notes.append(f"The later {row.path} can't be graded, so this one counts.")
    if len(counting) == 1 and rank(row.files[0]) < rank(counting[0].files[0]):
        row.status = Status.SUPERSEDED
        row.notes.append(f"The later {counting[0].path} counts in its place.")
