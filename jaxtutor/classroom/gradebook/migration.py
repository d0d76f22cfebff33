"""Starts a ledger from a grading folder of format 1, which has only grades.csv and results/."""

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import Any

from jaxtutor.classroom.gradebook import grades_csv
from jaxtutor.classroom.gradebook.ledger import Ledger
from jaxtutor.classroom.gradebook.records import Anchor, Former, Grading, StoredFile
from jaxtutor.classroom.gradebook.rows import Row, Status
from jaxtutor.classroom.intake import naming
from jaxtutor.classroom.intake.naming import Ownership, Scheme, Student
from jaxtutor.classroom.marks import Mark, Marking

_COUNTED = (Status.GRADED, Status.FLAGGED, Status.STALE, Status.PENDING, Status.GRADER_ERROR)


def migrate(ledger: Ledger) -> None:
    """Enters each old result, and the row that the grader drew from it.

    What the instructor typed is then found in the usual way, as the difference from that row.
    """
    results = dict(_read_results(ledger.out / "results"))
    saved = grades_csv.read(ledger.out / grades_csv.FILE_NAME)
    statuses = {row["key"].strip(): row.get("status") for row in saved.rows} if saved else {}
    paths = [tuple(result["file"].split("/")) for result in results.values()]
    owners = naming.owners(paths, set(), naming.decide_scheme(paths)) if paths else []
    for (key, result), owner in zip(results.items(), owners, strict=True):
        row = _enter(ledger, result, owner)
        if statuses.get(key) == Status.PENDING:  # a kill left grades.csv a step behind
            row = dataclasses.replace(row, status=Status.PENDING, grading=None, notes=[])
        drawn = grades_csv.draw_row(row)
        for cells in (drawn.cells, drawn.untyped):
            cells["key"] = key
        ledger.index.drawn[key] = drawn
        ledger.index.views += [f"results/{key}.json", row.page]


def _read_results(folder: Path) -> list[tuple[str, dict[str, Any]]]:
    """Returns each result that can be read. The row of any other becomes one typed by hand."""
    found = []
    for path in sorted(folder.glob("*.json")):
        with contextlib.suppress(ValueError):
            match json.loads(path.read_bytes()):
                case {
                    "format": 1,
                    "student": dict(),
                    "file": str(file),
                    "marks": list(),
                } as result if file:
                    found.append((path.stem, result))
    return found


def _enter(ledger: Ledger, result: dict[str, Any], owner: Ownership) -> Row:
    """Adds one result to the ledger, and returns its row as the folder's own grader drew it."""
    old = Student(**result["student"])
    # Its name is read again where the old reading may be wrong, as it is for Blackboard's files.
    is_plain = owner.student.scheme is Scheme.PLAIN and not old.id
    student = old if is_plain else owner.student
    status, lesson = Status(result["status"]), result["lesson"]
    file = StoredFile(
        student,
        owner.name,
        result["file"],
        is_notebook=status is not Status.NO_NOTEBOOK,
        serial=owner.serial,
        late=result["late"],
        times={"": 1 if status in _COUNTED else 0},  # later than those that it superseded
        former=Former(status, result["note"], lesson),
    )
    ledger.index.files[file.id] = file
    grading = None
    if result["marks"]:
        marking = Marking(tuple(Mark(**mark) for mark in result["marks"]))
        grading = Grading(lesson, result["digest"], result["weights"], marking)
        if not marking.has_error:
            ledger.add_grading(file, grading)

    anchors = [Anchor(student, slot=file.slot)]
    if status in _COUNTED:
        anchors.insert(0, Anchor(student, lesson))
    return Row(
        old,
        (old.name, old.id),
        status,
        anchors,
        lesson,
        files=[file],
        weights=result["weights"],
        grading=grading,
        notes=[result["note"]],
    )
