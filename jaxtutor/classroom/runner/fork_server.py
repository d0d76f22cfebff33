"""On Linux, a process that has imported JAX but not started it, and forks a worker when asked.

A fork is ready in milliseconds. This process never sees a course, a notebook or the instructor's
environment, so a worker inherits none of them. It has one worker at a time.
"""

import contextlib
import gc
import importlib
import os
import signal
import socket
import sys

from jaxtutor.classroom.runner import worker
from jaxtutor.classroom.runner.shell import NotebookShell

_PRELOADED = [
    *("matplotlib.pyplot", "optax", "jaxtutor.nn", "jaxtutor.transformer.model"),
    "jaxtutor.classroom.runner.sandbox_linux",
]


def main() -> None:
    """Serves the socket that is its standard input, until the grader closes that."""
    for module in _PRELOADED:
        with contextlib.suppress(Exception):  # a worker that needs it will report the error
            importlib.import_module(module)
    NotebookShell.preload()
    gc.freeze()  # so that a worker's collector does not copy these pages
    grader = socket.socket(fileno=sys.stdin.fileno())
    while pipes := socket.recv_fds(grader, 1, 2)[1]:
        child = os.fork()
        if child == 0:
            grader.detach()  # the worker closes it, by opening its own standard input
            os.setsid()
            worker.serve(*pipes)
        for pipe in pipes:
            os.close(pipe)
        try:
            grader.send(str(child).encode())
            grader.recv(1)  # a request to end the worker, or the grader's own end
        finally:
            for kill in (os.killpg, os.kill):
                with contextlib.suppress(ProcessLookupError):
                    kill(child, signal.SIGKILL)
        _, status = os.waitpid(child, 0)
        grader.send(str(os.waitstatus_to_exitcode(status)).encode())
