"""Writes lessons as the source of nbgrader assignments."""

from pathlib import Path
from typing import Any

import nbformat

from jaxtutor.classroom.exports import handout
from jaxtutor.course import materials, progress
from jaxtutor.course.authoring import notebook
from jaxtutor.course.catalog import Course, Lesson
from jaxtutor.course.exercise import Exercise

_CONFIG = """\
c = get_config()
c.ExecutePreprocessor.timeout = 600  # a lesson's cell may train a model
c.ClearSolutions.code_stub = {"python": "# YOUR CODE HERE\\nraise NotImplementedError"}
"""

# nbgrader gives nothing for a cell that writes to stderr, and all for one that does not raise.
_TEST = """\
import contextlib, io
from jaxtutor.course.learner import check as _check

with contextlib.redirect_stderr(io.StringIO()):
    _result = _check("{name}", {name})  # Stuck? Run jt.hint("{name}")
assert _result.passed, _result.message
_result"""


def _answer_cell(exercise: Exercise) -> str:
    """nbgrader cuts out the solution, and what it leaves must be the starter."""
    starter, solved = exercise.source("starter"), exercise.source("reference")
    before, stub, after = starter.rpartition("raise NotImplementedError")
    if not stub or after:
        return f"{starter}\n### BEGIN SOLUTION\n{solved}\n### END SOLUTION"
    indent = before[before.rfind("\n") + 1 :]
    return f"{before}### BEGIN SOLUTION\n{indent}{stub}\n\n\n{solved}\n{indent}### END SOLUTION"


def _marks(name: str, **given: Any) -> dict[str, Any]:
    unset = dict.fromkeys(["grade", "solution", "locked", "task"], False)
    return {"schema_version": 3, "grade_id": name, **unset, **given}


def _assignment(course: Course, lesson: Lesson) -> str:
    built = nbformat.reads(notebook.build(lesson), 4)
    cells = {cell.id: cell for cell in built.cells}
    for name, points in course.weights(lesson).items():
        answer, test = cells[f"{name}-answer"], cells[f"{name}-check"]
        answer.source = _answer_cell(lesson.exercise(name))
        answer.metadata.nbgrader = _marks(answer.id, solution=True)
        test.source = _TEST.format(name=name)
        test.metadata.nbgrader = _marks(test.id, grade=True, locked=True, points=points)
    return nbformat.writes(built) + "\n"


def write(out: Path, course: Course, lessons: list[Lesson]) -> list[str]:
    """Into an nbgrader course, which may be there already."""
    notes = []
    for lesson in lessons:
        folder = out / "source" / lesson.name
        with handout.new_folder(folder) as draft:
            notes += handout.write(draft / "course", course, [lesson])[:-1]
            # nbgrader would take any notebook in the assignment for a part of it.
            (draft / "course" / lesson.name / lesson.notebook.name).unlink()
            materials.copy_files(materials.for_workspace(course, [lesson]), draft)
            (draft / progress.FILE_NAME).write_bytes(
                progress.encode({"exercises": {}, "course": "course"})
            )
            (draft / lesson.notebook.name).write_bytes(_assignment(course, lesson).encode())
        notes.append(f"wrote {folder}. In {out}, run: nbgrader generate_assignment {lesson.name}")
    if not (config := out / "nbgrader_config.py").exists():
        config.write_bytes(_CONFIG.encode())
    return notes
