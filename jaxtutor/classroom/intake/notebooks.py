"""Reads a notebook that was handed in, and finds the lesson that it answers."""

import dataclasses
import json
import re
from collections.abc import Iterator
from typing import Any

from jaxtutor.classroom import limits
from jaxtutor.classroom.intake.files import Unreadable
from jaxtutor.course.authoring.demonstrations import is_lesson_cell
from jaxtutor.course.catalog import Lesson

SUFFIX = re.compile(r"\.ipynb(\.json|\.txt)?$", re.IGNORECASE)  # a browser may add an ending

# A notebook stores only the words of a check's result, so here they have to be read.
_SAVED_PASS = re.compile(r"^✓ (\w+): .*\bpassed\b", re.MULTILINE)
_DEFINITION = re.compile(r"^(?:[ \t]*(?:def|class)[ \t]+(\w+)|(\w+)[ \t]*[:=])", re.MULTILINE)
_CHECK = re.compile(r"""check\(\s*(?:exercise\s*=\s*)?["'](\w+)""")
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)|import[ \t]+([\w., \t]+))", re.MULTILINE)


@dataclasses.dataclass(frozen=True)
class Cell:
    """A code cell."""

    source: str
    is_from_lesson: bool = False  # whether it has the id of one of a lesson's demonstrations
    run_count: int | None = None  # the number that `Out` had its value under


@dataclasses.dataclass(frozen=True)
class Notebook:
    """What the grader takes from a notebook. Tags play no part."""

    cells: list[Cell]
    lesson: str | None = None  # as its metadata has it
    course_version: str | None = None
    saved_passes: frozenset[str] = frozenset()  # the exercises that its outputs show as passed

    @property
    def code(self) -> str:
        return "\n".join(cell.source for cell in self.cells)


def read_notebook(content: bytes) -> Notebook:
    """Parses a notebook's file. Raises Unreadable, with the reason, if it can't be graded."""
    try:
        notebook = json.loads(content, strict=False)
    except (ValueError, RecursionError) as error:
        why = f"It is cut short, or is not a notebook: {error}" if content else "It is empty."
        raise Unreadable(why) from error
    try:
        code = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
        sources = ["".join(cell["source"]) for cell in code]
    except (KeyError, TypeError) as error:
        raise Unreadable("It is JSON, but lacks the cells of a notebook of format 4.") from error
    if sum(map(len, sources)) > limits.CODE_BYTES:
        raise Unreadable(f"It has more code than the limit of {limits.CODE_BYTES // limits.MB} MB.")

    cells = [
        Cell(
            source.encode(errors="replace").decode(),
            is_lesson_cell(cell.get("id")),
            _run_count(cell),
        )
        for source, cell in zip(sources, code, strict=True)
    ]
    printed = "\n".join(text for cell in code for text in _output_texts(cell))
    passes = frozenset(_SAVED_PASS.findall(printed))
    match notebook:
        case {"metadata": {"jaxtutor": {"lesson": str(lesson)} as ours}}:
            return Notebook(cells, lesson, str(ours.get("course_version", "")), passes)
    return Notebook(cells, saved_passes=passes)


def _run_count(cell: dict[str, Any]) -> int | None:
    count = cell.get("execution_count")
    return count if isinstance(count, int) else None


def _output_texts(cell: dict[str, Any]) -> Iterator[str]:
    outputs = cell.get("outputs")
    for output in outputs if isinstance(outputs, list) else []:
        match output:
            case {"text": str() | list() as text} | {
                "data": {"text/plain": str() | list() as text}
            }:
                yield "".join(map(str, text)) if isinstance(text, list) else text


def defined_names(code: str) -> set[str]:
    """Returns the names that code seems to define. It need not be valid Python."""
    return {function or value for function, value in _DEFINITION.findall(code)}


def imported_modules(code: str) -> set[str]:
    """Returns the top-level modules that code seems to import."""
    imports = (source or names for source, names in _IMPORT.findall(code))
    words = (name.split() for names in imports for name in names.split(","))
    return {name[0].partition(".")[0] for name in words if name}


def lesson_of(notebook: Notebook, ids: dict[Lesson, list[str]]) -> Lesson | None:
    """Returns the lesson with the most exercises in the code. Metadata only settles a doubt."""
    names = defined_names(notebook.code) | set(_CHECK.findall(notebook.code))
    hits = {lesson: len(names.intersection(own)) for lesson, own in ids.items()}

    def evidence(lesson: Lesson) -> tuple[int, bool, int]:
        return hits[lesson], lesson.name == notebook.lesson, -len(ids[lesson])

    best = max(ids, key=evidence)
    if best.name == notebook.lesson:
        return best
    # It may be for another course, whose exercise has the id of one here.
    names_unknown_lesson = notebook.lesson and all(it.name != notebook.lesson for it in ids)
    if not hits[best] or (names_unknown_lesson and hits[best] < len(ids[best])):
        return None
    return best
