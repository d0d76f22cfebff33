"""Chooses how to show a run: a live view in a notebook, and a progress bar anywhere else."""

import contextlib
import logging
import sys
import time
from typing import Any

from tqdm import tqdm

from jaxtutor.system.jupyter import current_shell
from jaxtutor.training.display.formatting import summary
from jaxtutor.training.display.status import Display, Status

UPDATE_SECONDS = 2  # apart, within one phase, since a browser draws on the cores that train


def open_display() -> Display:
    if _kernel_shell() is None:
        return Guarded(Bar())
    try:
        from jaxtutor.training.display.live import LiveView
    except (ImportError, OSError):  # no widgets, or a checkout whose front end is not built
        return Guarded(Bar())
    return Guarded(LiveView(), Bar())


def _kernel_shell() -> Any:
    shell = current_shell()
    return shell if hasattr(shell, "kernel") else None


class Bar:
    """One line in a terminal."""

    shows_samples = False

    def __init__(self) -> None:
        self._bar: Any = None

    def update(self, status: Status) -> None:
        if self._bar is None:
            self._bar = _new_bar(status)
        else:
            self._bar.n, self._bar.desc = status.step, status.phase
            self._bar.set_postfix_str(summary(status))

    def close(self, status: Status) -> None:
        self.update(status)
        self._bar.close()


def _new_bar(status: Status) -> Any:
    return tqdm(
        desc=status.phase,
        initial=status.step,
        total=status.steps,
        postfix=summary(status),
        bar_format="{desc:<10} |{bar}| {n}/{total}{postfix}",
        dynamic_ncols=True,
        # A notebook paints stderr red, and a script's stdout may be its result.
        file=sys.stderr if _kernel_shell() is None else sys.stdout,
    )


class Guarded:
    """Keeps a run from being slowed by many updates, or ended by a fault in one.

    It uses the first of its displays that still works.
    """

    def __init__(self, *displays: Display) -> None:
        self._displays = list(displays)
        self.shows_samples = displays[0].shows_samples
        self._phase, self._due_at, self._updates = "", 0.0, 0

    def update(self, status: Status) -> None:
        if status.phase != self._phase or time.monotonic() >= self._due_at:
            self._call("update", status)
            self._updates += 1
            wait = UPDATE_SECONDS * min(self._updates / 16, 1)  # a short run should move too
            self._phase, self._due_at = status.phase, time.monotonic() + wait

    def close(self, status: Status) -> None:
        self._call("close", status)

    def _call(self, method: str, status: Status) -> None:
        while self._displays:
            try:
                getattr(self._displays[0], method)(status)
                return
            except Exception as error:
                # A filter can turn a warning into an exception. A log record never raises.
                message = "The display of this run failed, and the run is unharmed: %r"
                logging.getLogger("jaxtutor").warning(message, error)
                self.shows_samples = False
                with contextlib.suppress(Exception):
                    self._displays.pop(0).close(status)
