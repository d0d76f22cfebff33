"""Decides which lesson a notebook means, when two lessons have an exercise with the same id."""

import contextlib
import json
import os
from pathlib import Path

from jaxtutor.course.course import Course
from jaxtutor.course.lesson import Lesson
from jaxtutor.system.jupyter import current_shell
from jaxtutor.system.jupyter_internals import sources_of_run_cells


def lesson_of(exercise_id: str, course: Course) -> Lesson:
    """Returns the lesson that the running notebook means when it names this exercise.

    If several lessons have such an exercise, these rules are tried in order:

    1. Take the lesson that the notebook's metadata names, if the kernel knows the notebook's file.
    2. Take the lesson of which the kernel has run the most cells.
    3. Take the course's own lesson, and not the built-in one.
    """
    if not isinstance(exercise_id, str):
        raise TypeError('Name the exercise first, in quotes, as in jt.check("softmax", softmax).')
    lessons = course.lessons_with_exercise(exercise_id)
    if len(lessons) == 1:
        return lessons[0]
    name_in_metadata = _lesson_name_in_metadata()

    def rank(lesson: Lesson) -> tuple[bool, int, bool]:
        return lesson.name == name_in_metadata, _count_cells_run(lesson), not lesson.is_built_in

    return max(lessons, key=rank)


def _lesson_name_in_metadata() -> str | None:
    with contextlib.suppress(OSError, ValueError):
        match json.loads(_path_of_running_notebook().read_bytes()):
            case {"metadata": {"jaxtutor": {"lesson": str(name)}}}:
                return name
    return None


def _path_of_running_notebook() -> Path:
    """Returns the path that VS Code or Jupyter gave to the kernel. The file may not exist."""
    shell = current_shell()
    if shell and (path_from_vs_code := shell.user_ns.get("__vsc_ipynb_file__")):
        return Path(path_from_vs_code)
    return Path(os.environ.get("JPY_SESSION_NAME", ""))


def _count_cells_run(lesson: Lesson) -> int:
    """Counts the cells of the lesson's notebook that this kernel has run unchanged."""
    shell = current_shell()
    if shell is None or not lesson.notebook.exists():
        return 0
    sources_run = {source.strip() for source in sources_of_run_cells(shell)}
    cells = json.loads(lesson.notebook.read_bytes())["cells"]
    sources_in_lesson = {"".join(cell["source"]).strip() for cell in cells}
    return len(sources_run & sources_in_lesson)
