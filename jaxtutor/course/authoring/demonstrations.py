"""The code cells that a lesson itself supplies, now and in its earlier versions.

The grader uses them to tell a lesson's demonstrations from the learner's own code.
"""

import contextlib
import json
import re

from jaxtutor.course.catalog import Lesson
from jaxtutor.course.settings import CourseError

FILE_NAME = "earlier-cells.json"
FORMAT = 1


def is_lesson_cell(cell_id: object) -> bool:
    """Whether a cell has an id that `notebook.build` gives to a lesson's prose and examples."""
    return isinstance(cell_id, str) and re.fullmatch(r"cell-\d+", cell_id) is not None


def known_code(lesson: Lesson) -> list[str]:
    """Returns pieces of code that hold every demonstration that the lesson has, or once had."""
    return [lesson.source, *_built_cells(lesson), *_earlier_cells(lesson)]


def keep_replaced_cells(lesson: Lesson, new_notebook: str) -> None:
    """Records the cells that the built notebook has, and that the one to replace it lacks."""
    earlier = _earlier_cells(lesson)
    known = {*earlier, *_cells_in(new_notebook)}
    if replaced := [cell for cell in _built_cells(lesson) if cell not in known]:
        content = {"format": FORMAT, "cells": earlier + replaced}
        (lesson.folder / FILE_NAME).write_bytes(json.dumps(content, indent=1).encode() + b"\n")


def _cells_in(notebook: str | bytes) -> list[str]:
    code = [cell for cell in json.loads(notebook).get("cells", []) if cell["cell_type"] == "code"]
    return ["".join(cell["source"]) for cell in code if is_lesson_cell(cell.get("id"))]


def _built_cells(lesson: Lesson) -> list[str]:
    with contextlib.suppress(FileNotFoundError, ValueError):  # `verify --update` builds it anew
        return _cells_in(lesson.notebook.read_bytes())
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
