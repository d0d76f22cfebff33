"""Sets up the folder that a learner works in."""

from pathlib import Path

from jaxtutor.course import catalog, progress


def write_lessons(folder: Path, solved: bool = False) -> dict[Path, bool]:
    """Adds the notebooks that the folder lacks. Returns each one's path, and whether it is new."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / progress.FILE_NAME).exists():  # this file marks the folder as a workspace
        with progress.updating(folder):
            pass
    paths = {folder / lesson.notebook.name: lesson for lesson in catalog.lessons()}
    return {path: _create(path, _content(lesson, solved)) for path, lesson in paths.items()}


def _content(lesson: catalog.Lesson, solved: bool) -> bytes:
    if not solved:
        return lesson.notebook.read_bytes()
    from jaxtutor.course.notebook import build  # loads the exercises, and so JAX

    return build(lesson, solved=True).encode()


def _create(path: Path, content: bytes) -> bool:
    try:
        file = path.open("xb")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(content)
    except BaseException:  # half a notebook would be kept for ever, as if it were someone's work
        path.unlink()
        raise
    return True
