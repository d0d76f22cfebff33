"""Makes a ledger for a grading folder of format 1, which has only grades.csv and `results/`."""

import dataclasses
import json
from pathlib import Path
from typing import Any, TypedDict, cast

from jaxtutor.classroom.gradebook import grades_csv
from jaxtutor.classroom.gradebook.ledger import Ledger
from jaxtutor.classroom.gradebook.records import EditTarget, Grading, MigratedResult, StoredFile
from jaxtutor.classroom.gradebook.rows import RESULTS_FOLDER, GradebookRow, GraderNote
from jaxtutor.classroom.gradebook.status import RowStatus
from jaxtutor.classroom.gradebook.students import StudentLabel
from jaxtutor.classroom.intake import owners
from jaxtutor.classroom.intake.naming import NamingScheme, Ownership, Student
from jaxtutor.classroom.marks import Mark, Marking

# The statuses of a row that gives a student's score for a lesson.
_COUNTING_STATUSES = (
    RowStatus.GRADED,
    RowStatus.FLAGGED,
    RowStatus.STALE,
    RowStatus.PENDING,
    RowStatus.GRADER_ERROR,
)


class _OldResult(TypedDict):
    """The content of one file in `results/`."""

    student: dict[str, Any]  # the fields of a Student
    file: str
    status: str
    note: str
    lesson: str
    late: bool
    weights: dict[str, float]
    marks: list[dict[str, Any]]  # the fields of each Mark
    digest: str


def migrate(ledger: Ledger) -> None:
    """Adds each old result to a new ledger, with the row that the old grader wrote for it.

    The instructor's edits are then found in the usual way, as the differences from those rows.
    """
    results = _read_results(ledger.grading_folder / RESULTS_FOLDER)
    pending_keys = _keys_of_pending_rows(ledger.grading_folder / grades_csv.FILE_NAME)
    if not results:
        return
    paths = [tuple(result["file"].split("/")) for result in results.values()]
    file_owners = owners.find_owners(paths, lessons=set(), scheme=owners.decide_scheme(paths))

    for (key, result), owner in zip(results.items(), file_owners, strict=True):
        row = _add_result(ledger, result, owner)
        if key in pending_keys:  # the old run was killed before it wrote this result to grades.csv
            row = dataclasses.replace(row, status=RowStatus.PENDING, grading=None, grader_notes=[])
        written = grades_csv.to_written_row(row)
        # The old file has no row_version, so the row is stored and found under its old key.
        written.cells["key"] = key
        written.untyped["key"] = key
        ledger.index.drawn[key] = written
        ledger.index.views += [f"{RESULTS_FOLDER}/{key}.json", row.feedback_path]


def _read_results(folder: Path) -> dict[str, _OldResult]:
    """Returns the results that can be read, by key. Any other row counts as added by hand."""
    results = {}
    for path in sorted(folder.glob("*.json")):
        try:
            result = json.loads(path.read_bytes())
        except ValueError:
            continue
        match result:
            case {"format": 1, "student": dict(), "file": str(file), "marks": list()} if file:
                results[path.stem] = cast(_OldResult, result)
    return results


def _keys_of_pending_rows(path: Path) -> set[str]:
    saved = grades_csv.read(path)
    if saved is None:
        return set()
    statuses = {row["key"].strip(): row.get("status") for row in saved.rows}
    return {key for key, status in statuses.items() if status == RowStatus.PENDING}


def _add_result(ledger: Ledger, result: _OldResult, owner: Ownership) -> GradebookRow:
    """Adds one result to the ledger, and returns its row as the old grader wrote it."""
    old_student = Student(**result["student"])
    # The old grader misread some names, such as Blackboard's. So only a plain name is kept.
    is_plain = owner.student.scheme is NamingScheme.PLAIN and not old_student.id
    student = old_student if is_plain else owner.student
    status = RowStatus(result["status"])
    lesson = result["lesson"]
    counts = status in _COUNTING_STATUSES

    file = StoredFile(
        student=student,
        name=owner.name,
        path=result["file"],
        is_notebook=status is not RowStatus.NO_NOTEBOOK,
        serial=owner.serial,
        late=result["late"],
        times={"": 1 if counts else 0},  # the file that counted is later than those it superseded
        former=MigratedResult(status, result["note"], lesson),
    )
    ledger.index.files[file.id] = file

    grading = None
    if result["marks"]:
        marking = Marking(tuple(Mark(**fields) for fields in result["marks"]))
        grading = Grading(lesson, result["digest"], result["weights"], marking)
        if not marking.has_error:
            ledger.add_grading(file, grading)

    targets = [EditTarget(student, slot=file.slot)]
    if counts:
        targets.insert(0, EditTarget(student, lesson))
    return GradebookRow(
        student=old_student,
        label=StudentLabel(old_student.name, old_student.id),
        status=status,
        targets=targets,
        lesson=lesson,
        files=[file],
        weights=result["weights"],
        grading=grading,
        grader_notes=[GraderNote(result["note"])],
    )
