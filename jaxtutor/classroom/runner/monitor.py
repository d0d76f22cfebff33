"""Exchanges messages with one worker, and enforces its limits on time, memory and output."""

import contextlib
import dataclasses
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import psutil

from jaxtutor.classroom import limits
from jaxtutor.classroom.limits import MB, Limits
from jaxtutor.classroom.marks import MarkState
from jaxtutor.classroom.runner import pipes, processes, sandbox
from jaxtutor.classroom.runner.pipe_messages import (
    GraderError,
    GraderMessage,
    NoSandbox,
    TooMuchOutput,
    WorkerJob,
    WorkerMessage,
    WorkerReady,
)

UNREADABLE_REPLY = "gives the grader a reply that can't be read"
"""The reason for stopping a worker that sends a malformed message, or one out of turn."""

_STARTUP_SECONDS = 300
_POLL_SECONDS = 0.02
_SLOW_POLL_SECONDS = 0.5  # for the folder's size and the child processes, which are slow to find
_BYTES_PER_GIGABYTE = 1e9
_DISK_BLOCK_BYTES = 4096


class Cancelled(BaseException):
    """The signal that the whole batch is being stopped. The current notebook then gets no marks."""


class WorkerStopped(BaseException):
    """The signal that a worker can't go on, because it crashed or passed a limit.

    It is not an `Exception`, so that a rule with `except Exception` can't catch it by accident.

    Attributes:
        state: The mark for an answer that causes this.
        reason: The rest of a sentence that starts with "It", such as "was stopped after 60 s". If
            `state` is ERROR, this is a whole sentence.
    """

    def __init__(self, state: MarkState, reason: str) -> None:
        self.state = state
        self.reason = reason


@dataclasses.dataclass
class Stopwatch:
    """The time that one statement or one attempt has used so far.

    Attributes:
        wall_limit: The most seconds that may pass. Unlike the usual time limit, this one is not
            extended on a busy machine.
        wall_seconds: The seconds that have passed.
        cpu_seconds: The seconds that the worker has spent on a core.
    """

    wall_limit: float
    wall_seconds: float = 0
    cpu_seconds: float = 0


class WorkerMonitor:
    """A context manager that starts a worker, watches it, and kills it when the block ends.

    Entering the block sends the job, and waits until the worker is ready. That raises
    `sandbox.Unavailable` if the worker can't be confined, and ChildProcessError for other failures.

    Args:
        job: The job for the worker.
        allowed: The time and the memory that the worker may use.
        cancel: An event that another thread can set, to make this object raise `Cancelled`.
    """

    def __init__(self, job: WorkerJob, allowed: Limits, cancel: threading.Event) -> None:
        self._job = job
        self._allowed = allowed
        self._cancel = cancel
        self._process = processes.start_worker()
        self._usage = _ResourceUsage(self._process.pid)
        self._pipe_thread = ThreadPoolExecutor(1)  # on Windows, only a thread can wait for a pipe
        self._exit_code: int | None = None
        self._next_slow_poll = time.monotonic() + _SLOW_POLL_SECONDS
        self._folder_bytes_at_start = _folder_bytes(job.home)

    def __enter__(self) -> "WorkerMonitor":
        try:
            self._send_job()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._kill()
        self._pipe_thread.shutdown()
        for pipe in (self._process.requests, self._process.replies):
            with contextlib.suppress(OSError):
                pipe.close()

    def exchange(self, stopwatch: Stopwatch, request: GraderMessage | None) -> WorkerMessage:
        """Sends a request, if there is one, and returns the worker's next message.

        Args:
            stopwatch: The time spent waiting is added to this.
            request: The message to send first.

        Raises:
            WorkerStopped: If the worker crashes or passes a limit before it replies.
        """
        message = self._exchange(stopwatch, request, self._allowed.seconds)
        if isinstance(message, TooMuchOutput):
            raise WorkerStopped(MarkState.OUTPUT, f"prints over {limits.OUTPUT_BYTES // MB} MB")
        if isinstance(message, GraderError):
            raise WorkerStopped(MarkState.ERROR, message.text)
        return message

    def memory(self) -> int:
        """Returns the bytes of memory that the worker and its child processes hold."""
        return self._usage.memory()

    def _send_job(self) -> None:
        """Sends the worker its job, and waits until it is ready."""
        try:
            reply = self._exchange(Stopwatch(_STARTUP_SECONDS), self._job, _STARTUP_SECONDS)
        except WorkerStopped as stop:  # none of the learner's code has run, so it is not to blame
            raise ChildProcessError(f"The worker did not start. It {stop.reason}.") from None
        if isinstance(reply, NoSandbox):
            raise sandbox.Unavailable(reply.reason)
        if isinstance(reply, GraderError):
            raise ChildProcessError(reply.text)
        if not isinstance(reply, WorkerReady):
            raise ChildProcessError(f"The worker did not start. It {UNREADABLE_REPLY}.")

    def _exchange(
        self, stopwatch: Stopwatch, request: GraderMessage | None, time_limit: float
    ) -> WorkerMessage:
        """Lets another thread use the pipes, and enforces the limits until it has read a line."""
        wall_start = time.monotonic() - stopwatch.wall_seconds
        cpu_start = self._usage.cpu_seconds() - stopwatch.cpu_seconds
        line = self._pipe_thread.submit(self._send_and_read_line, request)
        while True:
            has_arrived = bool(wait([line], _POLL_SECONDS).done)
            stopwatch.wall_seconds = time.monotonic() - wall_start
            stopwatch.cpu_seconds = self._usage.cpu_seconds() - cpu_start

            if self._cancel.is_set():
                raise Cancelled
            self._enforce_disk_and_memory_limits()
            if stopwatch.wall_seconds > stopwatch.wall_limit:
                seconds = max(stopwatch.wall_limit, 0)
                raise WorkerStopped(MarkState.TIMEOUT, f"was stopped after {seconds:.0f} s")
            if has_arrived:
                return self._parse(line.result())
            if limits.is_out_of_time(time_limit, stopwatch.wall_seconds, stopwatch.cpu_seconds):
                raise WorkerStopped(MarkState.TIMEOUT, f"was stopped after {time_limit:g} s")

    def _send_and_read_line(self, request: GraderMessage | None) -> bytes:
        try:
            if request is not None:
                pipes.send_to_worker(self._process.requests, request)
            return self._process.replies.readline(limits.RESULT_BYTES)
        except OSError:  # the worker has died
            return b""

    def _parse(self, line: bytes) -> WorkerMessage:
        if len(line) == limits.RESULT_BYTES:  # `readline` cut it short
            raise WorkerStopped(MarkState.OUTPUT, f"returns over {limits.RESULT_BYTES // MB} MB")
        message = pipes.parse_worker_message(line)
        if message is None:
            exit_code = self._kill()
            raise WorkerStopped(MarkState.CRASHED, f"ended Python itself (exit code {exit_code})")
        return message

    def _enforce_disk_and_memory_limits(self) -> None:
        if time.monotonic() > self._next_slow_poll:
            self._usage.find_child_processes()
            written = _folder_bytes(self._job.home) - self._folder_bytes_at_start
            if written >= limits.WRITTEN_BYTES:
                raise WorkerStopped(
                    MarkState.OUTPUT, f"writes over {limits.WRITTEN_BYTES // MB:,} MB"
                )
            self._next_slow_poll = time.monotonic() + _SLOW_POLL_SECONDS

        gigabytes = self._allowed.gigabytes
        if self.memory() > gigabytes * _BYTES_PER_GIGABYTE:
            raise WorkerStopped(MarkState.MEMORY, f"was stopped at {gigabytes:g} GB of memory")

    def _kill(self) -> int:
        """Kills the worker, unless that has been done already, and returns its exit code."""
        if self._exit_code is None:
            self._exit_code = self._process.kill()
        return self._exit_code


class _ResourceUsage:
    """A meter for the memory and CPU time of a process and its children. Dead ones count as 0."""

    def __init__(self, pid: int) -> None:
        self._root = psutil.Process(pid)
        self._processes = [self._root]

    def find_child_processes(self) -> None:
        """Updates the list of the processes that are measured."""
        with contextlib.suppress(psutil.Error):
            self._processes = [self._root, *self._root.children(recursive=True)]

    def memory(self) -> int:
        """Returns the bytes of memory that the processes hold."""
        total = 0
        for process in self._processes:
            with contextlib.suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def cpu_seconds(self) -> float:
        """Returns the seconds that the processes have spent on a core."""
        total = 0.0
        for process in self._processes:
            with contextlib.suppress(psutil.Error):
                times = process.cpu_times()
                total += times.user + times.system
        return total


def _folder_bytes(folder: Path) -> int:
    """Returns the size of all that is in a folder, at any depth.

    Each entry also counts as one disk block, so that very many empty files reach the limit too.
    """
    total = 0
    unvisited = [os.fspath(folder)]
    while unvisited:
        with contextlib.suppress(OSError), os.scandir(unvisited.pop()) as entries:
            for entry in entries:
                total += _DISK_BLOCK_BYTES + entry.stat(follow_symlinks=False).st_size
                if entry.is_dir(follow_symlinks=False):
                    unvisited.append(entry.path)
    return total
