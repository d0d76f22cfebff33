"""The program that runs on Gradescope. It grades one submission, and writes `results.json`.

The script `run_autograder`, which `gradescope.py` puts into the zip, starts this module.
"""

import dataclasses
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Literal, TypedDict

import psutil

from jaxtutor.classroom import batch
from jaxtutor.classroom.gradebook import table
from jaxtutor.classroom.gradebook.ledger import Ledger
from jaxtutor.classroom.gradebook.records import Options
from jaxtutor.classroom.gradebook.rows import GradebookRow
from jaxtutor.classroom.gradebook.submissions import Submissions
from jaxtutor.classroom.intake.download import read_one_student
from jaxtutor.classroom.intake.naming import Student
from jaxtutor.classroom.limits import Limits
from jaxtutor.classroom.marks import Mark, MarkState
from jaxtutor.classroom.runner import grading, sandbox
from jaxtutor.course.course import Course, load_course

TIME_LIMIT_MINUTES = 8  # Gradescope's own limit is ten minutes, after which everything scores 0
_NOTEBOOK_LIMITS = Limits(gigabytes=2)


class _GradescopeTest(TypedDict):
    """The result of one exercise, in Gradescope's format."""

    name: str
    score: float
    max_score: float
    status: Literal["passed", "failed"]
    output: str
    output_format: Literal["text"]
    visibility: Literal["visible"]


class _GradescopeResults(TypedDict):
    """The content of `results.json`, in Gradescope's format."""

    tests: list[_GradescopeTest]
    output: str
    output_format: Literal["text"]


def run(root: Path, seed: int, seconds: float = TIME_LIMIT_MINUTES * 60) -> None:
    """Grades the submission, and writes the results for Gradescope to show.

    Args:
        root: Gradescope's folder. It holds `source/`, which is the unpacked zip, and `submission/`.
        seed: The seed for the inputs of the cases.
        seconds: The time within which grading must end, counted from the start of this process.
    """
    seconds_used = time.time() - psutil.Process().create_time()
    deadline = time.monotonic() + seconds - seconds_used
    course = load_course(root / "source" / "course")
    rows = _grade(root / "submission", course, seed, deadline)
    for row in rows:
        if row.has_error:  # without a results file, Gradescope shows an error and not a score of 0
            sys.exit(f"jaxtutor: {row.note_text}")
    (root / "results").mkdir(exist_ok=True)
    (root / "results" / "results.json").write_text(json.dumps(_results(course, rows)), "utf-8")


def _grade(
    submission_folder: Path, course: Course, seed: int, deadline: float
) -> list[GradebookRow]:
    """Grades one student's files as `jaxtutor grade` would, in a temporary grading folder."""
    with (
        tempfile.TemporaryDirectory() as out,
        batch.conditions(_NOTEBOOK_LIMITS, True, [course.folder], deadline) as conditions,
    ):
        try:
            grading.prove_sandbox(conditions)
        except sandbox.Unavailable:  # Gradescope gives each submission a container of its own
            conditions = dataclasses.replace(conditions, is_confined=False)
        ledger = Ledger(Path(out))
        ledger.index.options = Options(seed=seed, limits=_NOTEBOOK_LIMITS, lessons=None)
        ledger.add_upload(read_one_student(submission_folder, Student("you")))
        submissions = Submissions(ledger, course)
        for _ in batch.Batch(submissions, conditions).run(jobs=1):
            pass  # the marks go into the ledger
        return table.build_rows(submissions)


def _results(course: Course, rows: list[GradebookRow]) -> _GradescopeResults:
    marks = {(row.lesson, mark.id): mark for row in rows for mark in row.marks}
    tests = []
    for lesson in course.lessons:
        for exercise_id, points in course.weights(lesson).items():
            mark = marks.get((lesson.name, exercise_id))
            tests.append(_test_result(lesson.name, exercise_id, points, mark))
    notes = [f"{row.path}: {row.status}. {row.note_text}" for row in rows]
    return _GradescopeResults(tests=tests, output="\n".join(notes), output_format="text")


def _test_result(
    lesson_name: str, exercise_id: str, points: float, mark: Mark | None
) -> _GradescopeTest:
    passed = mark is not None and mark.state is MarkState.PASSED
    return _GradescopeTest(
        name=f"{lesson_name}: {exercise_id}",
        score=points if passed else 0,
        max_score=points,
        status="passed" if passed else "failed",
        output=mark.message if mark else f"No notebook of {lesson_name} was handed in.",
        output_format="text",
        visibility="visible",
    )


if __name__ == "__main__":
    run(root=Path(sys.argv[1]), seed=int(sys.argv[2]))
