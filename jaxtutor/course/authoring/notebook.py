"""Builds a lesson's notebook from its source and its exercises."""

import jupytext
import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from jaxtutor.course.exercise import Exercise
from jaxtutor.course.lesson import Lesson

FORMAT = 1

_KERNEL = {"name": "python3", "display_name": "Python 3 (ipykernel)", "language": "python"}


def build(lesson: Lesson, solved: bool = False) -> str:
    """Builds a lesson's notebook, with no outputs. The same sources always give the same text.

    Args:
        lesson: The lesson.
        solved: Whether the notebook has the reference answers in place of the starters.

    Returns:
        The text of the .ipynb file.
    """
    cells = []
    for index, cell in enumerate(jupytext.reads(lesson.source, "py:percent").cells):
        if exercise_id := cell.metadata.get("exercise"):
            number = lesson.exercise_ids.index(exercise_id) + 1
            cells += _exercise_cells(lesson.exercise(exercise_id), number, solved)
        else:
            new_cell = new_markdown_cell if cell.cell_type == "markdown" else new_code_cell
            cells.append(new_cell(cell.source.strip("\n"), id=f"cell-{index}"))
    metadata = {
        "kernelspec": _KERNEL,
        "jaxtutor": {"format": FORMAT, "lesson": lesson.name, "course_version": lesson.version},
    }
    return nbformat.writes(new_notebook(cells=cells, metadata=metadata)) + "\n"


def _exercise_cells(exercise: Exercise, number: int, solved: bool) -> list[NotebookNode]:
    """Returns an exercise's three cells: the task, the answer and the check."""
    name = exercise.id
    title, _, task = exercise.task.partition("\n")
    heading = f"### Exercise {number}: {title.rstrip('.')}"
    answer = exercise.source("reference" if solved else "starter")
    check = f'jt.check("{name}", {name})  # Stuck? Run jt.hint("{name}")'
    return [
        new_markdown_cell(f"{heading}\n{task}", id=f"{name}-task"),
        new_code_cell(answer, id=f"{name}-answer"),
        new_code_cell(check, id=f"{name}-check"),
    ]
