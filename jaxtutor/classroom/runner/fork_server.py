"""The process that makes workers on Linux. It imports JAX once, and forks a copy for each worker.

A fork is ready in milliseconds, while importing JAX takes seconds. The server imports JAX but never
starts a backend. It never sees a course, a notebook or the instructor's environment, so a worker
can't inherit any of them.

The server has one worker at a time, and repeats this exchange with `processes`:

1. The grader sends two pipes. The server forks a worker that uses them, and replies with its id.
2. The grader sends one byte. The server kills the worker, and replies with its exit code.
"""

import contextlib
import gc
import importlib
import os
import signal
import socket
import sys

from jaxtutor.classroom.runner.worker.main import serve
from jaxtutor.classroom.runner.worker.shell import NotebookShell

PRELOADED_MODULES = [
    "matplotlib.pyplot",
    "optax",
    "jaxtutor.nn",
    "jaxtutor.transformer.model",
    "jaxtutor.classroom.runner.sandbox_linux",
]
"""The modules that many workers need, besides those that the worker's own code imports."""


def main() -> None:
    """Serves the socket that is this process's standard input, until the grader closes it."""
    _preload()
    grader = socket.socket(fileno=sys.stdin.fileno())
    while True:
        _, pipes, _, _ = socket.recv_fds(grader, bufsize=1, maxfds=2)
        if not pipes:
            return
        worker_pid = _fork_worker(grader, pipes)
        try:
            grader.send(str(worker_pid).encode())
            grader.recv(1)  # this also returns if the grader has died
        finally:
            _kill_with_children(worker_pid)
        _, status = os.waitpid(worker_pid, 0)
        grader.send(str(os.waitstatus_to_exitcode(status)).encode())


def _preload() -> None:
    for module in PRELOADED_MODULES:
        with contextlib.suppress(Exception):  # a worker that needs the module will report the error
            importlib.import_module(module)
    NotebookShell.preload()
    # A worker shares the server's memory until it writes to it. Without this, the worker's garbage
    # collector would write to every object, and so copy all of that memory.
    gc.freeze()


def _fork_worker(grader: socket.socket, pipes: list[int]) -> int:
    """Forks a worker that talks to the grader over these two pipes. Returns its process id."""
    worker_pid = os.fork()
    if worker_pid == 0:  # this is the worker
        grader.detach()  # the worker closes the socket later, when it replaces its standard input
        os.setsid()  # so that it can be killed together with any process that it starts
        incoming, outgoing = pipes
        serve(incoming, outgoing)  # this never returns
    for pipe in pipes:
        os.close(pipe)
    return worker_pid


def _kill_with_children(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    with contextlib.suppress(ProcessLookupError):  # it may not have made its own group yet
        os.kill(pid, signal.SIGKILL)
