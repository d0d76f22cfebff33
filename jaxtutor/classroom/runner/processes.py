"""Starts and kills worker processes. A worker gets none of the secrets in the grader's environment.

This module must not import JAX. `jaxtutor grade` imports it first, so that a fork server can start
while the grader is still loading JAX.
"""

import atexit
import contextlib
import os
import queue
import socket
import subprocess
import sys
from pathlib import Path
from typing import IO, Protocol

import psutil

import jaxtutor

# Windows has no fork, and the system libraries of macOS are not safe to use after one.
CAN_FORK = sys.platform == "linux"

# The only environment variables that a worker inherits. None of them holds a secret.
_INHERITED_VARIABLES = [
    # Python and its libraries need these to start.
    "APPDATA",
    "HOME",
    "LANG",
    "LC_ALL",
    "LD_LIBRARY_PATH",
    "MPLCONFIGDIR",
    "PATH",
    "PYTHONHOME",
    "PYTHONNOUSERSITE",
    "PYTHONUSERBASE",
    "SYSTEMROOT",
    "TZ",
    "USERPROFILE",
    # With these, a worker does the same arithmetic as the grader.
    "JAX_DISABLE_MOST_OPTIMIZATIONS",
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    "XLA_FLAGS",
]
_FIXED_VARIABLES = {
    "JAX_PLATFORMS": "cpu",
    "MPLBACKEND": "agg",
    "HF_HUB_OFFLINE": "1",  # so that a download fails at once
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
}

_RUN_WORKER = "from jaxtutor.classroom.runner.worker import main; main.serve_standard_streams()"
_RUN_FORK_SERVER = "from jaxtutor.classroom.runner import fork_server; fork_server.main()"
_MAX_NUMBER_BYTES = 32  # for a process id or an exit code from the fork server, written as text


class WorkerProcess(Protocol):
    """A running worker, however it was started.

    Attributes:
        pid: The id of the process.
        requests: The pipe to the worker.
        replies: The pipe from the worker.
    """

    pid: int
    requests: IO[bytes]
    replies: IO[bytes]

    def kill(self) -> int:
        """Kills the worker and any process that it started, and returns the worker's exit code."""


def start_worker() -> WorkerProcess:
    """Starts a new worker, which waits for its job."""
    return _ForkedWorker() if CAN_FORK else _SpawnedWorker()


def start_fork_servers(count: int) -> None:
    """Starts fork servers until `count` of them are idle. It does nothing where there is no fork.

    The servers then import JAX while the grader prepares the checks.
    """
    while CAN_FORK and _idle_servers.qsize() < count:
        _idle_servers.put(_ForkServer())


class _SpawnedWorker:
    """A worker that is a new Python process. Its pipes are its standard input and output."""

    def __init__(self) -> None:
        self._process = _start_python(_RUN_WORKER, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._process.stdin and self._process.stdout
        self.pid = self._process.pid
        self.requests = self._process.stdin
        self.replies = self._process.stdout

    def kill(self) -> int:
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    child.kill()
        self._process.kill()
        return self._process.wait()


class _ForkedWorker:
    """A worker that is a copy of a fork server. That server is busy until the worker is killed."""

    def __init__(self) -> None:
        try:
            self._server = _idle_servers.get_nowait()
        except queue.Empty:
            self._server = _ForkServer()
        worker_reads, grader_writes = os.pipe()
        grader_reads, worker_writes = os.pipe()
        self.requests: IO[bytes] = os.fdopen(grader_writes, "wb")
        self.replies: IO[bytes] = os.fdopen(grader_reads, "rb")
        try:
            self.pid = self._server.fork_worker(worker_reads, worker_writes)
        finally:
            os.close(worker_reads)
            os.close(worker_writes)

    def kill(self) -> int:
        exit_code = self._server.kill_worker()
        _idle_servers.put(self._server)
        return exit_code


class _ForkServer:
    """The grader's connection to one process that runs `fork_server.main`."""

    def __init__(self) -> None:
        self._socket, server_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with server_end:
            self._process = _start_python(
                _RUN_FORK_SERVER, stdin=server_end.fileno(), stdout=subprocess.DEVNULL
            )

    def fork_worker(self, incoming: int, outgoing: int) -> int:
        """Has the server make a worker that uses these pipes. Returns the worker's process id."""
        socket.send_fds(self._socket, [b"+"], [incoming, outgoing])
        return self._receive_number()

    def kill_worker(self) -> int:
        """Has the server kill its current worker. Returns the worker's exit code."""
        self._socket.send(b"-")
        return self._receive_number()

    def shut_down(self) -> None:
        """Kills the server itself."""
        self._socket.close()
        self._process.kill()
        self._process.wait()

    def _receive_number(self) -> int:
        reply = self._socket.recv(_MAX_NUMBER_BYTES)
        if not reply:
            raise ChildProcessError("The process that starts the grader's workers has ended.")
        return int(reply)


_idle_servers: queue.SimpleQueue[_ForkServer] = queue.SimpleQueue()


@atexit.register
def shut_down_idle_servers() -> None:
    """Kills each fork server that has no worker. A new one is started when one is needed."""
    while not _idle_servers.empty():
        _idle_servers.get().shut_down()


def _start_python(code: str, stdin: int, stdout: int) -> subprocess.Popen[bytes]:
    """Starts a Python process that runs this code, with the same copy of jaxtutor as the grader."""
    package_parent = str(Path(jaxtutor.__file__).parent.parent)
    find_package = (
        f"import sys; {package_parent!r} in sys.path or sys.path.insert(0, {package_parent!r})"
    )
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"{find_package}; {code}"],
        env=_worker_environment(),
        cwd=sys.prefix,
        stdin=stdin,
        stdout=stdout,
        stderr=subprocess.DEVNULL,
        # Ctrl-C must reach only the grader, which then kills its workers.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _worker_environment() -> dict[str, str]:
    inherited = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
    # A worker must find the same libraries as the grader, although it starts in another folder.
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    folders = [str(Path(entry).absolute()) for entry in entries if entry]
    return inherited | _FIXED_VARIABLES | {"PYTHONPATH": os.pathsep.join(folders)}
