"""Reads a notebook that was handed in, and finds the lesson that it answers."""

import dataclasses
import json
import re
from typing import Any

from jaxtutor.classroom import limits
from jaxtutor.classroom.intake import saved_outputs
from jaxtutor.classroom.intake.files import UnreadableFile
from jaxtutor.course.authoring.demonstrations import is_lesson_cell
from jaxtutor.course.lesson import Lesson
from jaxtutor.system.decoding import valid_unicode

# A browser may add a second ending when it downloads a notebook.
_SUFFIX = re.compile(r"\.ipynb(\.json|\.txt)?$", re.IGNORECASE)
_DEFINITION = re.compile(r"^(?:[ \t]*(?:def|class)[ \t]+(\w+)|(\w+)[ \t]*[:=])", re.MULTILINE)
_CHECK_CALL = re.compile(r"""check\(\s*(?:exercise\s*=\s*)?["'](\w+)""")
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)|import[ \t]+([\w., \t]+))", re.MULTILINE)


@dataclasses.dataclass(frozen=True)
class Cell:
    """A code cell of a notebook.

    Attributes:
        source: Its code.
        is_from_lesson: Whether it has the id of one of a lesson's demonstration cells.
        run_count: Its number in `In [n]` and `Out[n]` when the notebook was saved.
    """

    source: str
    is_from_lesson: bool = False
    run_count: int | None = None


@dataclasses.dataclass(frozen=True)
class Notebook:
    """The parts of a notebook that the grader uses. The cells' tags are ignored.

    Attributes:
        cells: Its code cells, from top to bottom.
        lesson: The lesson that its metadata names.
        course_version: The version of the course that its metadata names.
        saved_passes: The exercises that its saved outputs show as passed.
    """

    cells: list[Cell]
    lesson: str | None = None
    course_version: str | None = None
    saved_passes: frozenset[str] = frozenset()

    @property
    def code(self) -> str:
        """The code of all the cells, as one text."""
        return "\n".join(cell.source for cell in self.cells)


def has_notebook_suffix(name: str) -> bool:
    """Returns whether a file's name ends as a notebook's does."""
    return _SUFFIX.search(name) is not None


def without_notebook_suffix(name: str) -> str:
    """Returns a file's name without its `.ipynb`."""
    return _SUFFIX.sub("", name)


def read_notebook(content: bytes) -> Notebook:
    """Parses a notebook's file. Raises UnreadableFile, with the reason, if it can't be graded."""
    if not content:
        raise UnreadableFile("It is empty.")
    try:
        notebook = json.loads(content, strict=False)
    except (ValueError, RecursionError) as error:
        raise UnreadableFile(f"It is cut short, or is not a notebook: {error}") from error
    try:
        code_cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
        sources = ["".join(cell["source"]) for cell in code_cells]
    except (KeyError, TypeError) as error:
        reason = "It is JSON, but lacks the cells of a notebook of format 4."
        raise UnreadableFile(reason) from error
    if sum(map(len, sources)) > limits.CODE_BYTES:
        megabytes = limits.CODE_BYTES // limits.MB
        raise UnreadableFile(f"It has more code than the limit of {megabytes} MB.")

    cells = [
        Cell(valid_unicode(source), is_lesson_cell(cell.get("id")), _run_count(cell))
        for source, cell in zip(sources, code_cells, strict=True)
    ]
    saved_passes = saved_outputs.passed_exercises(code_cells)
    match notebook:
        case {"metadata": {"jaxtutor": {"lesson": str(lesson)} as metadata}}:
            course_version = str(metadata.get("course_version", ""))
            return Notebook(cells, lesson, course_version, saved_passes)
    return Notebook(cells, saved_passes=saved_passes)


def _run_count(cell: dict[str, Any]) -> int | None:
    count = cell.get("execution_count")
    return count if isinstance(count, int) else None


def defined_names(code: str) -> set[str]:
    """Returns the names that the code seems to define. The code need not be valid Python."""
    return {function or variable for function, variable in _DEFINITION.findall(code)}


def imported_modules(code: str) -> set[str]:
    """Returns the top-level modules that the code seems to import. It need not be valid Python."""
    modules = set()
    for after_from, after_import in _IMPORT.findall(code):
        for clause in (after_from or after_import).split(","):
            words = clause.split()  # such as ["jax.numpy", "as", "jnp"]
            if words:
                modules.add(words[0].partition(".")[0])
    return modules


def find_lesson(notebook: Notebook, exercise_ids: dict[Lesson, list[str]]) -> Lesson | None:
    """Finds the lesson that a notebook answers: the one with the most exercises in its code.

    If several lessons have equally many, the one that the notebook's metadata names is preferred.

    Args:
        notebook: The notebook that was handed in.
        exercise_ids: The exercises of each lesson of the course.

    Returns:
        The lesson, or None if the notebook answers no lesson of this course.
    """
    names = defined_names(notebook.code) | set(_CHECK_CALL.findall(notebook.code))
    found = {lesson: len(names.intersection(ids)) for lesson, ids in exercise_ids.items()}

    def evidence(lesson: Lesson) -> tuple[int, bool, int]:
        return found[lesson], lesson.name == notebook.lesson, -len(exercise_ids[lesson])

    best = max(exercise_ids, key=evidence)
    if best.name == notebook.lesson:
        return best
    if found[best] == 0:
        return None
    # A notebook of another course may have an exercise with the same id as one in this course.
    lesson_names = {lesson.name for lesson in exercise_ids}
    names_unknown_lesson = bool(notebook.lesson) and notebook.lesson not in lesson_names
    if names_unknown_lesson and found[best] < len(exercise_ids[best]):
        return None
    return best
