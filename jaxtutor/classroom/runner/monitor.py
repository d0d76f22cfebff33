"""Talks to one worker, and stops it when it passes a limit."""

import contextlib
import dataclasses
import json
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import psutil

from jaxtutor.classroom import limits
from jaxtutor.classroom.limits import MB, Limits
from jaxtutor.classroom.marks import State
from jaxtutor.classroom.runner import channel, processes
from jaxtutor.classroom.runner.job import Job
from jaxtutor.classroom.runner.sandbox import Unavailable

_STARTING_SECONDS = 300
_POLL_SECONDS = 0.02
_SLOW_POLL_SECONDS = 0.5  # for the folder's size and for child processes, which take long to find


class Cancelled(BaseException):
    """The batch is being stopped, so this notebook has no marks."""


class Stopped(BaseException):
    """The worker can't go on. It is no `Exception`, so that a rule can't catch it by accident."""

    def __init__(self, state: State, reason: str) -> None:
        self.state = state
        self.reason = reason  # it completes a sentence that starts with "It"


@dataclasses.dataclass
class Clock:
    """The time that one statement or one check has had."""

    wall_limit: float  # which no busy machine stretches
    elapsed: float = 0
    computed: float = 0


class Monitor:
    """A running worker. Leaving its `with` block ends the process."""

    def __init__(self, job: Job, allowed: Limits, cancel: threading.Event) -> None:
        self._job = job
        self._allowed = allowed
        self._cancel = cancel
        self._process = processes.start()
        self._stats = psutil.Process(self._process.pid)
        self._family = [self._stats]
        self._pipes = ThreadPoolExecutor(1)  # on Windows, only a thread can wait for a pipe
        self._exit_code: int | None = None
        self._next_slow_poll = time.monotonic() + _SLOW_POLL_SECONDS
        self._written_before = _folder_bytes(job.home)

    def __enter__(self) -> "Monitor":
        try:
            self._wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._end()
        self._pipes.shutdown()
        for pipe in (self._process.requests, self._process.replies):
            with contextlib.suppress(OSError):
                pipe.close()

    def exchange(self, clock: Clock, *request: Any) -> dict[str, Any]:
        """Sends a request, if one is given, and returns the worker's next message."""
        message = self._exchange(clock, self._allowed.seconds, request)
        match message:
            case {"event": "flood"}:
                raise Stopped(State.OUTPUT, f"prints over {limits.OUTPUT_BYTES // MB} MB")
            case {"event": "fault", "message": str(text)}:
                raise Stopped(State.ERROR, text)
        return message

    def memory(self) -> int:
        """Returns the bytes that the worker and its children hold."""
        return sum(self._measure(lambda process: process.memory_info().rss))

    def _wait_until_ready(self) -> None:
        try:
            message = self._exchange(
                Clock(_STARTING_SECONDS), _STARTING_SECONDS, ("job", self._job)
            )
        except Stopped as stop:  # none of the learner's code has run yet
            raise ChildProcessError(f"The worker did not start. It {stop.reason}.") from None
        if message["event"] == "unavailable":
            raise Unavailable(message["message"])
        if message["event"] != "ready":
            raise ChildProcessError(message["message"])

    def _exchange(self, clock: Clock, seconds: float, request: tuple[Any, ...]) -> dict[str, Any]:
        began, computed = time.monotonic() - clock.elapsed, self._computed() - clock.computed
        reading = self._pipes.submit(self._send_and_read, request)
        while True:
            is_done = bool(wait([reading], _POLL_SECONDS).done)
            clock.elapsed = time.monotonic() - began
            clock.computed = self._computed() - computed
            self._enforce_sizes()
            if clock.elapsed > clock.wall_limit:
                raise Stopped(State.TIMEOUT, f"was stopped after {max(clock.wall_limit, 0):.0f} s")
            if is_done:
                return self._parse(reading.result())
            if limits.is_out_of_time(seconds, clock.elapsed, clock.computed):
                raise Stopped(State.TIMEOUT, f"was stopped after {seconds:g} s")

    def _send_and_read(self, request: tuple[Any, ...]) -> bytes:
        with contextlib.suppress(OSError):  # the worker has died
            if request:
                channel.send_request(self._process.requests, *request)
            return self._process.replies.readline(limits.RESULT_BYTES)
        return b""

    def _parse(self, line: bytes) -> dict[str, Any]:
        if len(line) == limits.RESULT_BYTES:
            raise Stopped(State.OUTPUT, f"returns over {limits.RESULT_BYTES // MB} MB")
        with contextlib.suppress(ValueError, RecursionError):
            match json.loads(line):
                case {"event": str()} as message:
                    return dict(message)
        raise Stopped(State.CRASHED, f"ended Python itself (exit code {self._end()})")

    def _enforce_sizes(self) -> None:
        if self._cancel.is_set():
            raise Cancelled
        if time.monotonic() > self._next_slow_poll:
            with contextlib.suppress(psutil.Error):
                self._family = [self._stats, *self._stats.children(recursive=True)]
            if _folder_bytes(self._job.home) - self._written_before >= limits.WRITTEN_BYTES:
                raise Stopped(State.OUTPUT, f"writes over {limits.WRITTEN_BYTES // MB:,} MB")
            self._next_slow_poll = time.monotonic() + _SLOW_POLL_SECONDS
        if self.memory() > self._allowed.gigabytes * 1e9:
            raise Stopped(State.MEMORY, f"was stopped at {self._allowed.gigabytes:g} GB of memory")

    def _computed(self) -> float:
        """Returns the seconds that the worker has had on a core."""
        return sum(self._measure(lambda process: sum(process.cpu_times()[:2])))

    def _measure(self, read: Callable[[psutil.Process], Any]) -> list[Any]:
        found = []
        for process in self._family:
            with contextlib.suppress(psutil.Error):
                found.append(read(process))
        return found

    def _end(self) -> int:
        if self._exit_code is None:
            self._exit_code = self._process.end()
        return self._exit_code


def _folder_bytes(folder: Path) -> int:
    """Counts a block of 4 kB for each entry too, so that countless empty files reach the limit."""
    total = 0
    waiting = [os.fspath(folder)]
    while waiting:
        with contextlib.suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                total += 4096 + entry.stat(follow_symlinks=False).st_size
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
    return total
