"""Tells which lesson a kernel is working on, where two lessons have an exercise of one name."""

import contextlib
import json
import os
from pathlib import Path

from jaxtutor.course.catalog import Course, Lesson
from jaxtutor.system.jupyter import current_shell


def lesson_of(exercise: str, course: Course) -> Lesson:
    """Returns the lesson that has this exercise, as the running notebook means it.

    The notebook's own metadata decides, if the kernel knows its file. Otherwise the cells that
    have been run do. With no evidence either way, the course's own lesson is meant.
    """
    if not isinstance(exercise, str):
        raise TypeError('Name the exercise first, in quotes, as in jt.check("softmax", softmax).')
    lessons = course.homes(exercise)
    if len(lessons) == 1:
        return lessons[0]
    named = _lesson_in_metadata()
    return max(
        lessons,
        key=lambda lesson: (lesson.name == named, _cells_run(lesson), not lesson.is_built_in),
    )


def _lesson_in_metadata() -> str | None:
    shell = current_shell()
    from_vs_code = shell and shell.user_ns.get("__vsc_ipynb_file__")
    path = from_vs_code or os.environ.get("JPY_SESSION_NAME", "")
    with contextlib.suppress(OSError, ValueError):
        match json.loads(Path(path).read_bytes()):
            case {"metadata": {"jaxtutor": {"lesson": str(name)}}}:
                return name
    return None


def _cells_run(lesson: Lesson) -> int:
    """Counts the cells of the lesson's notebook that this kernel has run unchanged."""
    shell = current_shell()
    if shell is None or not lesson.notebook.exists():
        return 0
    history = {source.strip() for source in shell.history_manager.input_hist_raw}
    cells = json.loads(lesson.notebook.read_bytes())["cells"]
    return len(history & {"".join(cell["source"]).strip() for cell in cells})
