"""Builds a lesson's notebook from its source and its exercises."""

from typing import Any

import jupytext
import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from jaxtutor.course.catalog import Lesson
from jaxtutor.course.exercise import Exercise

FORMAT = 1

_KERNEL = {"name": "python3", "display_name": "Python 3 (ipykernel)", "language": "python"}


def _exercise_cells(exercise: Exercise, number: int, solved: bool) -> list[Any]:
    name, answer = exercise.id, exercise.source("reference" if solved else "starter")
    title, _, task = exercise.task.partition("\n")
    heading = f"### Exercise {number}: {title.rstrip('.')}"
    check = f'jt.check("{name}", {name})  # Stuck? Run jt.hint("{name}")'
    return [
        new_markdown_cell(f"{heading}\n{task}", id=f"{name}-task"),
        new_code_cell(answer, id=f"{name}-answer"),
        new_code_cell(check, id=f"{name}-check"),
    ]


def build(lesson: Lesson, solved: bool = False) -> str:
    """The text of the .ipynb file, with no outputs. The same sources give the same bytes."""
    cells = []
    for index, cell in enumerate(jupytext.reads(lesson.source, "py:percent").cells):
        if name := cell.metadata.get("exercise"):
            number = lesson.exercise_ids.index(name) + 1
            cells += _exercise_cells(lesson.exercise(name), number, solved)
        else:
            new = new_markdown_cell if cell.cell_type == "markdown" else new_code_cell
            cells.append(new(cell.source.strip("\n"), id=f"cell-{index}"))
    ours = {"format": FORMAT, "lesson": lesson.name, "course_version": lesson.version}
    metadata = {"kernelspec": _KERNEL, "jaxtutor": ours}
    return nbformat.writes(new_notebook(cells=cells, metadata=metadata)) + "\n"
