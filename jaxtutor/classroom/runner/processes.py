"""Starts and ends workers, with none of the instructor's environment."""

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

# Windows has no fork, and macOS's own libraries are not safe after one.
CAN_FORK = sys.platform == "linux"

# What it takes to start Python and to do the same arithmetic. None of them holds a secret.
_INHERITED = [
    *("HOME", "USERPROFILE", "APPDATA", "SYSTEMROOT", "LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH"),
    *("PATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "MPLCONFIGDIR"),
    *("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "XLA_FLAGS", "JAX_DISABLE_MOST_OPTIMIZATIONS"),
]
_SETTINGS = {
    "JAX_PLATFORMS": "cpu",
    "MPLBACKEND": "agg",
    "HF_HUB_OFFLINE": "1",  # so that a download fails at once
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
}


class Process(Protocol):
    """A worker, as the system sees it."""

    pid: int
    requests: IO[bytes]
    replies: IO[bytes]

    def end(self) -> int:
        """Kills it and whatever it started, and returns its exit code."""


def start() -> Process:
    """Returns a new worker, which waits for its job."""
    return _Forked() if CAN_FORK else _Spawned()


def get_ready(count: int) -> None:
    """Starts fork servers for this many workers, which then import while the grader prepares."""
    while CAN_FORK and _idle_servers.qsize() < count:
        _idle_servers.put(_ForkServer())


def _python(code: str, **streams: object) -> subprocess.Popen[bytes]:
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    # Workers must run this very jaxtutor, and find the libraries that it does.
    extra = [it for it in os.environ.get("PYTHONPATH", "").split(os.pathsep) if it]
    folders = [str(Path(it).absolute()) for it in extra]
    home = str(Path(jaxtutor.__file__).parent.parent)
    environment |= _SETTINGS | {"PYTHONPATH": os.pathsep.join(folders)}
    find_package = f"import sys; {home!r} in sys.path or sys.path.insert(0, {home!r})"
    return subprocess.Popen(  # type: ignore[call-overload]
        [sys.executable, "-P", "-c", f"{find_package}; {code}"],
        env=environment,
        cwd=sys.prefix,
        stderr=subprocess.DEVNULL,
        # Ctrl-C is for the grader, which then ends its workers.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        **streams,
    )


class _Spawned:
    def __init__(self) -> None:
        code = "from jaxtutor.classroom.runner import worker; worker.serve_standard_streams()"
        self._process = _python(code, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._process.stdin and self._process.stdout
        self.pid = self._process.pid
        self.requests, self.replies = self._process.stdin, self._process.stdout

    def end(self) -> int:
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    child.kill()
        self._process.kill()
        return self._process.wait()


class _ForkServer:
    def __init__(self) -> None:
        self.socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        code = "from jaxtutor.classroom.runner import fork_server; fork_server.main()"
        with theirs:
            self.process = _python(code, stdin=theirs, stdout=subprocess.DEVNULL)

    def read_number(self) -> int:
        if not (reply := self.socket.recv(32)):
            raise ChildProcessError("The process that starts the grader's workers has ended.")
        return int(reply)


_idle_servers: queue.SimpleQueue[_ForkServer] = queue.SimpleQueue()


@atexit.register
def _end_idle_servers() -> None:
    while not _idle_servers.empty():
        server = _idle_servers.get()
        server.socket.close()
        server.process.kill()
        server.process.wait()


class _Forked:
    def __init__(self) -> None:
        try:
            self._server = _idle_servers.get_nowait()
        except queue.Empty:
            self._server = _ForkServer()
        their_requests, requests = os.pipe()
        replies, their_replies = os.pipe()
        self.requests: IO[bytes] = os.fdopen(requests, "wb")
        self.replies: IO[bytes] = os.fdopen(replies, "rb")
        try:
            socket.send_fds(self._server.socket, [b"+"], [their_requests, their_replies])
        finally:
            os.close(their_requests)
            os.close(their_replies)
        self.pid = self._server.read_number()

    def end(self) -> int:
        self._server.socket.send(b"-")
        exit_code = self._server.read_number()
        _idle_servers.put(self._server)
        return exit_code
