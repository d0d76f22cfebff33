"""One lesson's folder, and what can be read from it. Only loading an exercise imports JAX."""

import ast
import dataclasses
import re
import sys
from pathlib import Path
from typing import NamedTuple

from jaxtutor.course import loading
from jaxtutor.course.exercise import Exercise
from jaxtutor.course.settings import CourseError, read_settings

_PACKAGE = Path(__file__).parent.parent

BUILT_IN = _PACKAGE / "lessons" if (_PACKAGE / "lessons").is_dir() else _PACKAGE.parent / "lessons"
"""The folder of jaxtutor's own course: inside an installed package, or beside it in a checkout."""

AUDIT_EVENT = "jaxtutor.exercise"
"""The name of the audit event that reports a request for an exercise, and so for its solution.

The grader listens for this event, and looks at who called the function that raised it. So each
function that gives out an exercise must call `sys.audit` itself, and not through a helper.
"""

# In jupytext's format, a Markdown cell is either a string or a block of comments.
_FIRST_HEADING = re.compile(r'^(?:r?"""\n|# )# (.+)', re.MULTILINE)
_EXERCISE_MARKER = re.compile(r"""^# ?%% +exercise=["'](.+?)["']""", re.MULTILINE)


class TitleAndHints(NamedTuple):
    """The parts of an exercise that can be read without running its file."""

    title: str
    hints: list[str]


@dataclasses.dataclass(frozen=True)
class Lesson:
    """A folder with `lesson.py`, `exercises/`, and the notebook that is built from them."""

    folder: Path

    @property
    def name(self) -> str:
        """The name of the lesson's folder, such as "01-arrays"."""
        return self.folder.name

    @property
    def source(self) -> str:
        """The text of the lesson's `lesson.py`."""
        path = self.folder / "lesson.py"
        try:
            return path.read_text("utf-8-sig")
        except UnicodeDecodeError as error:
            raise CourseError(f"{path} is not UTF-8. Save it again in that encoding.") from error

    @property
    def title(self) -> str:
        """The lesson's first heading, or the lesson's name if it has no heading."""
        heading = _FIRST_HEADING.search(self.source)
        return heading[1] if heading else self.name

    @property
    def version(self) -> str:
        """The version of the course whose folder holds the lesson.

        Another course may list this lesson too. That does not change the lesson's version.
        """
        return read_settings(self.folder.parent).version

    @property
    def notebook(self) -> Path:
        """The path of the notebook that is built from the lesson's sources."""
        return self.folder / f"{self.name}.ipynb"

    @property
    def exercise_ids(self) -> list[str]:
        """The ids of the lesson's exercises, in the order in which the learner meets them."""
        return _EXERCISE_MARKER.findall(self.source)

    @property
    def is_handout(self) -> bool:
        """Whether the lesson is from a handout, which has stored answer keys and no solutions."""
        key_files = [self.file(name).with_suffix(".json") for name in self.exercise_ids]
        return any(path.exists() for path in key_files)

    @property
    def is_built_in(self) -> bool:
        """Whether the lesson comes with jaxtutor. A handout's copy of such a lesson counts too."""
        return (BUILT_IN / self.name).is_dir()

    def file(self, exercise_id: str) -> Path:
        """Returns the path of the Python file that defines one of the lesson's exercises."""
        return self.folder / "exercises" / f"{exercise_id}.py"

    def exercise(self, exercise_id: str) -> Exercise:
        """Returns one of the lesson's exercises. The exercise's file is run on the first call."""
        sys.audit(AUDIT_EVENT, exercise_id)
        loaded = loading.load(self.file(exercise_id))
        # `inspect` finds the source of a class through `sys.modules`. Another lesson's exercise
        # with the same id may have replaced this entry.
        sys.modules[loaded.module.__name__] = loaded.module
        return loaded.exercise

    def read_title_and_hints(self, exercise_id: str) -> TitleAndHints:
        """Reads an exercise's title and hints from the text of its file, without running it."""
        module = ast.parse(self.file(exercise_id).read_bytes())
        task = ast.get_docstring(module) or exercise_id
        first_line, _, _ = task.partition("\n")
        return TitleAndHints(first_line.rstrip("."), _hints_in(module))


def _hints_in(module: ast.Module) -> list[str]:
    """Returns the strings of the first argument that is written as `hints=[...]`."""
    for node in ast.walk(module):
        match node:
            case ast.keyword("hints", ast.List(items)):
                return [str(item.value) for item in items if isinstance(item, ast.Constant)]
    return []


def lessons_in(folder: Path) -> list[Lesson]:
    """Returns the lessons that lie directly in a folder, sorted by name."""
    return [Lesson(source.parent) for source in sorted(folder.glob("*/lesson.py"))]
