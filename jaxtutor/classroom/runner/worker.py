"""The process that runs one notebook. It shuts itself in before any of a learner's code runs."""

import asyncio
import gc
import io
import os
import random
import sys
import tempfile
import threading
import time
from typing import NoReturn

import jax
import numpy as np
import psutil

from jaxtutor.classroom import limits
from jaxtutor.classroom.runner import sandbox
from jaxtutor.classroom.runner.channel import GraderLine
from jaxtutor.classroom.runner.job import Job
from jaxtutor.classroom.runner.notebook_run import NotebookRun
from jaxtutor.classroom.runner.shell import NotebookShell
from jaxtutor.course.progress import WORKSPACE_VARIABLE

_RECURSION_LIMIT = 3000  # reading a long expression takes more depth than running it
_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000  # tracing makes many small objects


def serve(incoming: int, outgoing: int) -> NoReturn:
    """Runs the one job that arrives on these pipes, and then ends the process."""
    line = GraderLine(os.fdopen(incoming, "rb"), os.fdopen(outgoing, "wb"))
    try:
        _, job = line.receive()
        _move_in(job)
        shell = NotebookShell.start(job.home)
        _add_to_path(job)
        sys.stdout = sys.stderr = _Printed(line)
    except sandbox.Unavailable as error:
        line.send("unavailable", message=str(error))
    except Exception as error:
        line.send("fault", message=f"The worker did not start. {type(error).__name__}: {error}")
    else:
        line.send("ready")
        asyncio.run(NotebookRun(job, line, shell).run())  # a kernel's cells run in a loop too
    finally:
        os._exit(1)


def serve_standard_streams() -> NoReturn:
    """Is the whole of a worker on a system that can't fork."""
    incoming, outgoing = os.dup(0), os.dup(1)
    serve(incoming, outgoing)


def _move_in(job: Job) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    sys.stdin = io.StringIO()
    os.chdir(job.start)
    for name in ("HOME", "USERPROFILE", "TMPDIR", "TEMP", "TMP", WORKSPACE_VARIABLE):
        os.environ[name] = str(job.home)
    tempfile.tempdir = None
    sys.dont_write_bytecode = True
    sys.setrecursionlimit(_RECURSION_LIMIT)
    random.seed(0)
    np.random.seed(0)
    jax.config.update("jax_compilation_cache_dir", str(job.compiled))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 1e9)  # so it only reads
    jax.config.update("jax_traceback_in_locations_limit", 0)  # they only slow down compiling
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)

    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (limits.WRITTEN_BYTES, limits.WRITTEN_BYTES))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    grader = psutil.Process().parent()
    if job.is_confined:
        readable = [job.checks.parent, *job.unsealed]
        sandbox.confine(job.home, readable, job.compiled, job.private)
    if sys.platform != "linux":  # there, the fork server does this
        threading.Thread(target=_end_with, args=[grader], daemon=True).start()


def _end_with(grader: psutil.Process) -> None:
    """Ends this process if the grader is killed."""
    # On Windows an orphan keeps its parent's id. Elsewhere, a sandbox hides the parent.
    while grader.is_running() if sys.platform == "win32" else os.getppid() == grader.pid:
        time.sleep(1)
    os._exit(1)


def _add_to_path(job: Job) -> None:
    """Puts the notebook's folder where a kernel has it: after the standard library."""
    libraries = [at for at, entry in enumerate(sys.path) if entry.endswith("-packages")]
    sys.path.insert(libraries[0] if libraries else len(sys.path), "")


class _Printed(io.TextIOBase):
    """Takes what a notebook prints, and keeps none of it. A flood ends the process."""

    encoding = "utf-8"

    def __init__(self, line: GraderLine) -> None:
        self._line = line
        self._count = 0
        self._messages = 0

    def write(self, text: str) -> int:
        if self._messages != self._line.sent:  # another statement or check has begun
            self._messages, self._count = self._line.sent, 0
        self._count += len(text)
        if self._count > limits.OUTPUT_BYTES:
            self._line.send("flood")
            os._exit(0)
        return len(text)
