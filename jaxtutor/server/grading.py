"""Runs `jaxtutor grade` in a process of its own, on one notebook at a time."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from http import HTTPStatus
from typing import IO, NamedTuple, cast

from jaxtutor.course.progress import OWN_WORK_VARIABLE, WORKSPACE_VARIABLE
from jaxtutor.server.protocol import GradeReport, GradingStatus
from jaxtutor.server.workspace import RequestRefused, Workspace

GRADE_COMMAND = [sys.executable, "-m", "jaxtutor", "grade"]

SECONDS_TO_STOP = 10.0
"""How long a grader that is asked to stop may take to end its kernel, before it is killed."""

_SECONDS_BETWEEN_POLLS = 0.1


def grading_command(workspace: Workspace, jupyter_path: str) -> list[str]:
    """Returns the command that grades a notebook. The notebook must be in the workspace."""
    notebook = workspace.root / jupyter_path
    workspace.require_inside(notebook)
    if notebook.suffix != ".ipynb" or not notebook.is_file():
        raise RequestRefused(HTTPStatus.NOT_FOUND, f"There is no notebook at {jupyter_path}.")
    course_folder = workspace.course().folder
    return [*GRADE_COMMAND, str(notebook.resolve()), "--json", "--course", str(course_folder)]


class _RunningGrader(NamedTuple):
    process: subprocess.Popen[bytes]
    report_task: asyncio.Task[None]  # ends after the process has, once its report has been read


class BackgroundGrader:
    """Grades a notebook in the background, while the panel asks for the status from time to time.

    Grading can take minutes, and a proxy would give up on a request that waited so long.

    Attributes:
        status: The grading that is running or that ended last, or None after `clear`.
    """

    def __init__(self) -> None:
        self.status: GradingStatus | None = None
        self._running: _RunningGrader | None = None

    def start(self, jupyter_path: str, command: list[str]) -> None:
        """Starts the command that grades a notebook. It refuses if another is still running."""
        if self._running:
            message = "A notebook is being graded. Wait for it, or stop it."
            raise RequestRefused(HTTPStatus.CONFLICT, message)
        # These are files and not pipes. A kernel that outlived its grader would keep a pipe open.
        stdout = tempfile.TemporaryFile()  # noqa: SIM115 (`_wait_for_report` closes both)
        stderr = tempfile.TemporaryFile()  # noqa: SIM115
        environment = {**os.environ, OWN_WORK_VARIABLE: "1"}
        environment.pop(WORKSPACE_VARIABLE, None)
        process = subprocess.Popen(
            command,
            # In the workspace, a learner's random.py would be imported in place of Python's own.
            cwd=sys.prefix,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            # Ctrl+C must not reach the grader, because Jupyter asks before it stops anything.
            start_new_session=True,
        )
        self.status = {"path": jupyter_path, "running": True}
        report_task = asyncio.create_task(self._wait_for_report(process, stdout, stderr))
        self._running = _RunningGrader(process, report_task)

    async def clear(self) -> None:
        """Stops the grader if it is running, and forgets its report."""
        self.status = None
        if self._running is None:
            return
        process, report_task = self._running
        process.terminate()
        await asyncio.wait([report_task], timeout=SECONDS_TO_STOP)
        process.kill()  # this does nothing to a process that has ended
        await asyncio.wait([report_task])

    async def _wait_for_report(
        self, process: subprocess.Popen[bytes], stdout: IO[bytes], stderr: IO[bytes]
    ) -> None:
        while process.poll() is None:
            await asyncio.sleep(_SECONDS_BETWEEN_POLLS)
        self._running = None
        with stdout, stderr:
            if self.status is None:  # the learner has stopped it
                return
            report = _parse_report(_read_text(stdout), _read_text(stderr), process.returncode)
            self.status = {"path": self.status["path"], "running": False, "report": report}


def _read_text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace").strip()


def _parse_report(stdout: str, stderr: str, exit_code: int) -> GradeReport:
    """Returns the report that the grader printed, or else one that says why there is none."""
    with contextlib.suppress(ValueError):
        match json.loads(stdout):
            case [{"exercises": list()} as row]:
                return cast(GradeReport, row)
    reason = stderr.splitlines()[-1] if stderr else f"It ended with code {exit_code}."
    note = f"The grader gave no report. {reason}"
    return {
        "status": "grader error",
        "score": None,
        "note": note,
        "general_note": note,
        "exercises": [],
    }
