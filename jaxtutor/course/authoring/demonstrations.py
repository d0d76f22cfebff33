"""Finds a lesson's demonstrations: the code cells that it supplies, now or in an earlier version.

The grader uses them to tell the lesson's code from the learner's own.
"""

import contextlib
import json
import re

from jaxtutor.course.lesson import Lesson
from jaxtutor.course.settings import CourseError

FILE_NAME = "earlier-cells.json"
FORMAT = 1


def is_lesson_cell(cell_id: object) -> bool:
    """Returns whether `notebook.build` gives this id to a cell of a lesson's prose or examples."""
    return isinstance(cell_id, str) and re.fullmatch(r"cell-\d+", cell_id) is not None


def known_code(lesson: Lesson) -> list[str]:
    """Returns source texts that together hold every demonstration that the lesson has ever had."""
    return [lesson.source, *_cells_of_built_notebook(lesson), *_earlier_cells(lesson)]


def keep_replaced_cells(lesson: Lesson, new_notebook: str) -> None:
    """Records the demonstrations that would be lost when a new notebook replaces the lesson's.

    Args:
        lesson: The lesson, whose folder still has the old notebook.
        new_notebook: The text of the new notebook.
    """
    earlier = _earlier_cells(lesson)
    still_known = {*earlier, *_demonstrations_in(new_notebook)}
    replaced = [cell for cell in _cells_of_built_notebook(lesson) if cell not in still_known]
    if replaced:
        content = {"format": FORMAT, "cells": earlier + replaced}
        (lesson.folder / FILE_NAME).write_bytes(json.dumps(content, indent=1).encode() + b"\n")


def _demonstrations_in(notebook: str | bytes) -> list[str]:
    cells = json.loads(notebook).get("cells", [])
    code_cells = [cell for cell in cells if cell["cell_type"] == "code"]
    return ["".join(cell["source"]) for cell in code_cells if is_lesson_cell(cell.get("id"))]


def _cells_of_built_notebook(lesson: Lesson) -> list[str]:
    try:
        return _demonstrations_in(lesson.notebook.read_bytes())
    except (FileNotFoundError, ValueError):  # `jaxtutor verify --update` will build it again
        return []


def _earlier_cells(lesson: Lesson) -> list[str]:
    path = lesson.folder / FILE_NAME
    if not path.exists():
        return []
    with contextlib.suppress(ValueError):
        match json.loads(path.read_bytes()):
            case {"format": 1, "cells": list(cells)}:
                return cells
    raise CourseError(f"{path} is damaged, or is from a newer jaxtutor.")
