"""Writes lessons as the source of nbgrader assignments, one assignment for each lesson."""

from pathlib import Path

import nbformat

from jaxtutor.classroom.exports import handout
from jaxtutor.classroom.exports.draft_folder import draft_folder
from jaxtutor.course import materials, progress
from jaxtutor.course.authoring import notebook
from jaxtutor.course.course import Course
from jaxtutor.course.exercise import Exercise
from jaxtutor.course.lesson import Lesson

_NOTEBOOK_FORMAT = 4
_HANDOUT_FOLDER = "course"  # inside each assignment
_STUB = "raise NotImplementedError"
_BEGIN_SOLUTION = "### BEGIN SOLUTION"
_END_SOLUTION = "### END SOLUTION"

_CONFIG = """\
c = get_config()
c.ExecutePreprocessor.timeout = 600  # a lesson's cell may train a model
c.ClearSolutions.code_stub = {"python": "# YOUR CODE HERE\\nraise NotImplementedError"}
"""

# nbgrader gives no points for a cell that writes to stderr, as a warning does. Otherwise it gives
# all the points unless the cell raises an error.
_TEST_CELL = """\
import contextlib, io
from jaxtutor.course.learner import check as _check

with contextlib.redirect_stderr(io.StringIO()):
    _result = _check("{name}", {name})  # Stuck? Run jt.hint("{name}")
assert _result.passed, _result.message
_result"""


def write(out: Path, course: Course, lessons: list[Lesson]) -> list[str]:
    """Writes an assignment for each lesson, and returns the lines to print.

    Args:
        out: The folder of an nbgrader course. It may exist already, and may hold other assignments.
        course: The course that has the lessons.
        lessons: The lessons to export.
    """
    lines = []
    for lesson in lessons:
        folder = out / "source" / lesson.name
        lines += handout.describe(_write_assignment(folder, course, lesson))
        lines.append(f"wrote {folder}. In {out}, run: nbgrader generate_assignment {lesson.name}")
    config = out / "nbgrader_config.py"
    if not config.exists():
        config.write_bytes(_CONFIG.encode())
    return lines


def _write_assignment(folder: Path, course: Course, lesson: Lesson) -> list[handout.HandoutEntry]:
    """Writes one lesson's notebook for nbgrader, with a handout from which `jt.check` works."""
    with draft_folder(folder) as draft:
        entries = handout.write_files(draft / _HANDOUT_FOLDER, course, [lesson])
        # nbgrader would take the handout's own notebook for a second part of the assignment.
        (draft / _HANDOUT_FOLDER / lesson.name / lesson.notebook.name).unlink()
        materials.copy_files(materials.for_workspace(course, [lesson]), draft)
        # The progress file tells `jt.check` where the handout is.
        progress_file = progress.encode({"exercises": {}, "course": _HANDOUT_FOLDER})
        (draft / progress.FILE_NAME).write_bytes(progress_file)
        (draft / lesson.notebook.name).write_bytes(_assignment_notebook(course, lesson).encode())
    return entries


def _assignment_notebook(course: Course, lesson: Lesson) -> str:
    """Returns a lesson's notebook, with nbgrader's answer and test cells for each exercise."""
    assignment = nbformat.reads(notebook.build(lesson), _NOTEBOOK_FORMAT)
    cells = {cell.id: cell for cell in assignment.cells}
    for name, points in course.weights(lesson).items():
        answer = cells[f"{name}-answer"]
        answer.source = _answer_cell(lesson.exercise(name))
        answer.metadata.nbgrader = _cell_metadata(answer.id, solution=True)

        test = cells[f"{name}-check"]
        test.source = _TEST_CELL.format(name=name)
        test.metadata.nbgrader = _cell_metadata(test.id, grade=True, locked=True, points=points)
    return nbformat.writes(assignment) + "\n"


def _answer_cell(exercise: Exercise) -> str:
    """Returns a cell that defines the reference, and that nbgrader turns into the starter.

    When nbgrader releases an assignment, it replaces the lines between its two markers with a stub
    that raises NotImplementedError.
    """
    starter = exercise.source("starter")
    solution = exercise.source("reference")
    if not starter.endswith(_STUB):
        return f"{starter}\n{_BEGIN_SOLUTION}\n{solution}\n{_END_SOLUTION}"

    # The starter ends with that same stub, so its own goes between the markers too.
    before_stub = starter.removesuffix(_STUB)
    indent = before_stub.rpartition("\n")[2]
    lines = [
        f"{before_stub}{_BEGIN_SOLUTION}",
        f"{indent}{_STUB}",
        "",
        "",
        solution,
        f"{indent}{_END_SOLUTION}",
    ]
    return "\n".join(lines)


def _cell_metadata(cell_id: str, **settings: bool | float) -> dict[str, object]:
    """Returns the metadata that nbgrader needs on a cell. A flag that is not given is false."""
    flags = {"grade": False, "solution": False, "locked": False, "task": False}
    return {"schema_version": 3, "grade_id": cell_id, **flags, **settings}
