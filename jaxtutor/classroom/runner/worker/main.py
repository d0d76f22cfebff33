"""The worker's entry point. It confines the process, and only then runs the learner's notebook."""

import asyncio
import gc
import io
import os
import random
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NoReturn

import jax
import numpy as np
import psutil

from jaxtutor.classroom import limits
from jaxtutor.classroom.runner import sandbox
from jaxtutor.classroom.runner.pipe_messages import (
    GraderError,
    NoSandbox,
    TooMuchOutput,
    WorkerJob,
    WorkerReady,
)
from jaxtutor.classroom.runner.pipes import GraderConnection
from jaxtutor.classroom.runner.sandbox_paths import sandbox_paths
from jaxtutor.classroom.runner.worker.notebook_run import NotebookRun
from jaxtutor.classroom.runner.worker.shell import NotebookShell
from jaxtutor.course.progress import WORKSPACE_VARIABLE

_STDIN = 0
_STDOUT = 1
_STDERR = 2
_RECURSION_LIMIT = 3000  # analysing a long expression takes more depth than running it
_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000  # JAX makes many small objects when it traces
_NEVER_SECONDS = 1e9  # longer than any program takes to compile


def serve(incoming: int, outgoing: int) -> NoReturn:
    """Runs the one job that the grader sends, and then ends the process.

    Args:
        incoming: The file descriptor of the pipe from the grader.
        outgoing: The file descriptor of the pipe to the grader.
    """
    grader = GraderConnection(os.fdopen(incoming, "rb"), os.fdopen(outgoing, "wb"))
    try:
        job = grader.receive()
        assert isinstance(job, WorkerJob)
        _set_up_process(job)
        shell = NotebookShell.start(job.home)
        _add_current_folder_to_path()
        sys.stdout = sys.stderr = _DiscardedOutput(grader)
    except sandbox.Unavailable as error:
        grader.send(NoSandbox(str(error)))
    except Exception as error:
        grader.send(GraderError(f"The worker did not start. {type(error).__name__}: {error}"))
    else:
        grader.send(WorkerReady())
        # A real kernel runs its cells in an event loop too, which lets them use `await`.
        asyncio.run(NotebookRun(job, grader, shell).run())
    finally:
        os._exit(1)


def serve_standard_streams() -> NoReturn:
    """Runs a worker whose pipes are its standard input and output, on a system without fork."""
    serve(incoming=os.dup(_STDIN), outgoing=os.dup(_STDOUT))


def _set_up_process(job: WorkerJob) -> None:
    """Prepares this process to run a notebook, and enters the sandbox."""
    _disconnect_standard_streams()
    os.chdir(job.notebook_folder)
    _use_as_home(job.home)
    _configure_python()
    _configure_jax(job.compile_cache)
    _limit_file_sizes()

    parent = psutil.Process().parent()  # the sandbox would hide it
    if job.is_confined:
        # The course's shared files are beside the worker's copy of the lesson.
        readable = [job.checks_folder.parent, *job.unsealed_paths]
        sandbox.confine(sandbox_paths(job.home, readable, job.compile_cache, job.private_paths))
    if sys.platform != "linux":  # on Linux, the fork server kills the worker if the grader dies
        threading.Thread(target=_exit_when_grader_dies, args=[parent], daemon=True).start()


def _disconnect_standard_streams() -> None:
    null_device = os.open(os.devnull, os.O_RDWR)
    for stream in (_STDIN, _STDOUT, _STDERR):
        os.dup2(null_device, stream)
    sys.stdin = io.StringIO()


def _use_as_home(folder: Path) -> None:
    """Makes libraries keep their settings and their temporary files in this folder."""
    for name in ("HOME", "USERPROFILE", "TMPDIR", "TEMP", "TMP", WORKSPACE_VARIABLE):
        os.environ[name] = str(folder)
    tempfile.tempdir = None  # so that it reads those variables again


def _configure_python() -> None:
    sys.dont_write_bytecode = True
    sys.setrecursionlimit(_RECURSION_LIMIT)
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    # Each run of a notebook must do the same, even if the notebook sets no seed.
    random.seed(0)
    np.random.seed(0)


def _configure_jax(compile_cache: Path) -> None:
    jax.config.update("jax_compilation_cache_dir", str(compile_cache))
    # JAX stores only programs that took this long to compile. So the worker only reads the cache.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", _NEVER_SECONDS)
    # Tracebacks inside a compiled program would only make it slower to compile.
    jax.config.update("jax_traceback_in_locations_limit", 0)


def _limit_file_sizes() -> None:
    """Limits the size of any one file, and forbids core dumps. Windows has no such limits."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (limits.WRITTEN_BYTES, limits.WRITTEN_BYTES))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _exit_when_grader_dies(grader: psutil.Process) -> NoReturn:
    while _is_still_parent(grader):
        time.sleep(1)
    os._exit(1)


def _is_still_parent(grader: psutil.Process) -> bool:
    if sys.platform == "win32":  # there, a process keeps its parent's id after the parent has died
        return grader.is_running()
    return os.getppid() == grader.pid  # the sandbox does not let psutil look at the parent


def _add_current_folder_to_path() -> None:
    """Lets the notebook import the modules beside it.

    As in a real kernel, they are found after the standard library, and before installed packages.
    """
    for index, entry in enumerate(sys.path):
        if entry.endswith("-packages"):
            sys.path.insert(index, "")
            return
    sys.path.append("")


class _DiscardedOutput(io.TextIOBase):
    """A stream that discards what a notebook prints, and ends the process if that is too much."""

    encoding = "utf-8"

    def __init__(self, grader: GraderConnection) -> None:
        self._grader = grader
        self._characters = 0
        self._messages_at_last_write = 0

    def write(self, text: str) -> int:
        # The limit is for each statement or check, and a message is sent between any two of them.
        if self._messages_at_last_write != self._grader.messages_sent:
            self._messages_at_last_write = self._grader.messages_sent
            self._characters = 0
        self._characters += len(text)
        if self._characters > limits.OUTPUT_BYTES:
            self._grader.send(TooMuchOutput())
            os._exit(0)
        return len(text)
