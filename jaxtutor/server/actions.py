"""The changes that the course panel can make in a workspace."""

from http import HTTPStatus

from jaxtutor.course import catalog, progress
from jaxtutor.course.lesson import Lesson
from jaxtutor.course.workspace import COPIES_FOLDER, reset_lesson, write_lessons
from jaxtutor.server.protocol import AddedLessons, HintReply, ResetReply
from jaxtutor.server.workspace import RequestRefused, Workspace


def add_lessons(workspace: Workspace) -> AddedLessons:
    """Sets up the workspace, or writes the notebooks that it lacks."""
    _require_built_notebooks(catalog.current(workspace.folder).lessons)
    notebooks = write_lessons(workspace.folder)
    return {"added": [workspace.jupyter_path(path) for path, is_new in notebooks.items() if is_new]}


def give_hint(workspace: Workspace, key: str) -> HintReply:
    """Shows one more hint for the exercise that has this key in the progress file."""
    course = workspace.course()
    try:
        lesson, exercise_id = course.find_progress_key(key)
    except LookupError as error:
        raise RequestRefused(HTTPStatus.NOT_FOUND, str(error)) from error
    hints = lesson.read_title_and_hints(exercise_id).hints
    with progress.editing_entry(workspace.folder, key) as entry:
        progress.count_hint(entry, available=len(hints))
    return {"hints": hints[: entry["hints"]]}


def reset(workspace: Workspace, lesson_name: str) -> ResetReply:
    """Gives the learner a fresh notebook for a lesson, and keeps a copy of the old one."""
    lessons = {lesson.name: lesson for lesson in workspace.course().lessons}
    if lesson_name not in lessons:
        raise RequestRefused(HTTPStatus.NOT_FOUND, f"There is no lesson {lesson_name!r}.")
    lesson = lessons[lesson_name]
    _require_built_notebooks([lesson])
    workspace.require_inside(workspace.folder / lesson.notebook.name)
    workspace.require_inside(workspace.folder / COPIES_FOLDER)
    copy = reset_lesson(workspace.folder, lesson)
    return {"copy": workspace.jupyter_path(copy)}


def _require_built_notebooks(lessons: list[Lesson]) -> None:
    """Refuses the request if a lesson has no notebook. Building one here would import JAX."""
    for lesson in lessons:
        if not lesson.notebook.exists():
            raise RequestRefused(
                HTTPStatus.CONFLICT,
                f"The course has no notebook for {lesson.name}. "
                "The course's author builds it with `jaxtutor verify --update`.",
            )
