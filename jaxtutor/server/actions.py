"""What the panel can change in a workspace."""

from jaxtutor.course import catalog, progress
from jaxtutor.course.workspace import COPIES, reset, write_lessons
from jaxtutor.server.workspace import Refusal, Workspace


def _require_built(lessons: list[catalog.Lesson]) -> None:
    for lesson in lessons:
        if not lesson.notebook.exists():  # building it here would import JAX
            how = "The course's author builds it with `jaxtutor verify --update`."
            raise Refusal(409, f"The course has no notebook for {lesson.name}. {how}")


def add_lessons(workspace: Workspace) -> dict[str, list[str]]:
    _require_built(catalog.current(workspace.folder).lessons)
    written = write_lessons(workspace.folder)
    return {"added": [workspace.address(path) for path, is_new in written.items() if is_new]}


def give_hint(workspace: Workspace, key: str) -> dict[str, list[str]]:
    """Shows one more hint, for the exercise whose progress is kept under `key`."""
    course, name = workspace.course(), key.rpartition("/")[2]
    try:
        homes = course.homes(name)
    except LookupError as error:
        raise Refusal(404, str(error)) from error
    keys = course.progress_keys()
    lesson = next((home for home in homes if keys[home][name] == key), None)
    if lesson is None:
        raise Refusal(404, f"There is no exercise {key!r}.")
    _, hints = lesson.outline(name)
    with progress.updating(workspace.folder, last=key) as entries:
        entry = entries.setdefault(key, dict(progress.BLANK))
        entry["hints"] = min(entry["hints"] + 1, len(hints))
    return {"hints": hints[: entry["hints"]]}


def reset_lesson(workspace: Workspace, name: str) -> dict[str, str]:
    lesson = next((it for it in workspace.course().lessons if it.name == name), None)
    if lesson is None:
        raise Refusal(404, f"There is no lesson {name!r}.")
    _require_built([lesson])
    workspace.confine(workspace.folder / lesson.notebook.name)
    workspace.confine(workspace.folder / COPIES)
    return {"copy": workspace.address(reset(workspace.folder, lesson))}
