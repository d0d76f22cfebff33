"""Runs `jaxtutor grade` in a process of its own, one notebook at a time."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from typing import IO, Any

from jaxtutor.course.progress import OWN_WORK_VARIABLE, WORKSPACE_VARIABLE
from jaxtutor.server.workspace import Refusal, Workspace

GRADER = [sys.executable, "-m", "jaxtutor", "grade"]
PATIENCE = 10.0
"""The seconds that a grader has to end its kernel, before it is killed."""


def grading_command(workspace: Workspace, address: str) -> list[str]:
    notebook = workspace.confine(workspace.root / address)
    if notebook.suffix != ".ipynb" or not notebook.is_file():
        raise Refusal(404, f"There is no notebook at {address}.")
    return [*GRADER, str(notebook.resolve()), "--json", "--course", str(workspace.course().folder)]


class Grader:
    """No request waits for a grade, which can take minutes, since a proxy would give up."""

    def __init__(self) -> None:
        self.latest: dict[str, Any] | None = None
        self._job: tuple[subprocess.Popen[bytes], asyncio.Task[None]] | None = None

    def start(self, address: str, command: list[str]) -> None:
        if self._job:
            raise Refusal(409, "A notebook is being graded. Wait for it, or stop it.")
        # Not pipes, which a kernel that outlived its grader would keep open for ever.
        output, errors = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        environment = {key: it for key, it in os.environ.items() if key != WORKSPACE_VARIABLE}
        process = subprocess.Popen(
            command,
            # Away from the workspace, where a learner's random.py would stand in for Python's.
            cwd=sys.prefix,
            env=environment | {OWN_WORK_VARIABLE: "1"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            start_new_session=True,  # at Ctrl+C, Jupyter asks before it stops anything
        )
        self.latest = {"path": address, "running": True}
        self._job = process, asyncio.create_task(self._collect(process, output, errors))

    async def _collect(
        self, process: subprocess.Popen[bytes], output: IO[bytes], errors: IO[bytes]
    ) -> None:
        while process.poll() is None:
            await asyncio.sleep(0.1)
        self._job = None
        with output, errors:
            if self.latest:
                report = _report(_text(output), _text(errors), process.returncode)
                self.latest |= {"running": False, "report": report}

    async def clear(self) -> None:
        """Stops the grader if it is running, and forgets its report."""
        self.latest = None
        if self._job:
            process, collecting = self._job
            process.terminate()
            await asyncio.wait([collecting], timeout=PATIENCE)
            process.kill()  # which does nothing to one that has ended
            await asyncio.wait([collecting])


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace").strip()


def _report(output: str, errors: str, code: int) -> dict[str, Any]:
    """The grader's row, or one like it that says why there is none."""
    with contextlib.suppress(ValueError):
        match json.loads(output):
            case [{"exercises": list()} as row]:
                return row
    reason = errors.splitlines()[-1] if errors else f"It ended with code {code}."
    note = f"The grader gave no report. {reason}"
    return {"status": "grader error", "score": None, "note": note, "exercises": []}
