"""Notices when a notebook tries to load the course's solutions, and refuses that.

The sandbox would refuse it too. This guard also records the exercise, so that its mark is flagged.
"""

import os
import sys
from pathlib import Path
from typing import NoReturn

from jaxtutor.course.lesson import AUDIT_EVENT

# In an audit hook, frame 0 is the hook, and frame 1 is the function that raised the event.
_FRAME_OF_CALLER = 2


class SolutionGuard:
    """An audit hook that watches which files and which exercises the process loads.

    Args:
        checks_folder: The worker's own copy of the lesson. It has no solutions, and is allowed.

    Attributes:
        requested_solutions: The ids of the exercises whose solutions the notebook tried to load.
    """

    def __init__(self, checks_folder: Path) -> None:
        self._checks_folder = checks_folder
        self.requested_solutions: set[str] = set()

    def install(self) -> None:
        """Starts watching, for the rest of the process's life. Python can't remove the hook."""
        sys.addaudithook(self._on_audit_event)

    def _on_audit_event(self, event: str, args: tuple[object, ...]) -> None:
        if event == "open" and isinstance(args[0], str | os.PathLike):
            self._refuse_if_exercise_file(os.fspath(args[0]))
        elif event == AUDIT_EVENT:  # something has asked the catalog for an exercise
            caller = Path(sys._getframe(_FRAME_OF_CALLER).f_code.co_filename)
            # An exercise's own file may ask for a helper of an earlier exercise.
            if not caller.is_relative_to(self._checks_folder):
                self._refuse(str(args[0]))

    def _refuse_if_exercise_file(self, file_name: str) -> None:
        """Refuses this lesson's files `LESSON/exercises/ID.py`, except in the worker's copy."""
        if "exercises" not in file_name:  # a quick test, since this runs for every opened file
            return
        path = Path(os.path.abspath(file_name))  # noqa: PTH100 (resolving links would be slow)
        is_exercise_file = path.parts[-3:-1] == (self._checks_folder.name, "exercises")
        if is_exercise_file and not path.is_relative_to(self._checks_folder):
            self._refuse(path.stem)

    def _refuse(self, exercise_id: str) -> NoReturn:
        self.requested_solutions.add(exercise_id)
        raise PermissionError("The course's solutions can't be loaded while grading.")
