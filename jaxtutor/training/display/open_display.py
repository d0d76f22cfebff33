"""Opens the right display for a run: a live view in a notebook, or else a progress bar."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable

from jaxtutor.system.jupyter import current_shell
from jaxtutor.training.display.progress_bar import ProgressBar
from jaxtutor.training.display.status import Display, Phase, TrainingStatus

# The time between two updates. A browser draws on the same cores that train the model.
UPDATE_SECONDS = 2
_EARLY_UPDATES = 16  # these come sooner, so that a short run is seen to move too


def open_display() -> Display:
    """Returns the best display that works in this process."""
    if not _is_in_notebook():
        # A script's standard output may be its result, so the bar stays out of it.
        return GuardedDisplay(ProgressBar(sys.stderr))
    bar = ProgressBar(sys.stdout)  # a notebook would paint stderr red
    try:
        from jaxtutor.training.display.live import LiveView
    except (ImportError, OSError):  # there are no widgets, or the front end has not been built
        return GuardedDisplay(bar)
    return GuardedDisplay(LiveView(), bar)


def _is_in_notebook() -> bool:
    return hasattr(current_shell(), "kernel")


class GuardedDisplay:
    """Keeps a display from slowing a run down with many updates, or from ending it with an error.

    It is given several displays, and uses the first that has not failed.
    """

    def __init__(self, *displays: Display) -> None:
        self.shows_samples = displays[0].shows_samples
        self._displays = list(displays)
        self._shown_phase: Phase | None = None
        self._next_update_time = 0.0
        self._update_count = 0

    def update(self, status: TrainingStatus) -> None:
        """Shows the status if its phase is new, or if enough time has passed."""
        if status.phase == self._shown_phase and time.monotonic() < self._next_update_time:
            return
        self._try_displays(lambda display: display.update(status), status)
        self._shown_phase = status.phase
        self._update_count += 1
        wait = UPDATE_SECONDS * min(self._update_count / _EARLY_UPDATES, 1)
        self._next_update_time = time.monotonic() + wait

    def close(self, status: TrainingStatus) -> None:
        """Shows the final status."""
        self._try_displays(lambda display: display.close(status), status)

    def _try_displays(self, action: Callable[[Display], None], status: TrainingStatus) -> None:
        """Applies an action to the first display. If that fails, drops it and tries the next."""
        while self._displays:
            try:
                action(self._displays[0])
                return
            except Exception as error:
                # This is logged, because a filter could turn a warning into an exception.
                message = "The display of this run failed, and the run is unharmed: %r"
                logging.getLogger("jaxtutor").warning(message, error)
                self.shows_samples = False
                broken_display = self._displays.pop(0)
                with contextlib.suppress(Exception):
                    broken_display.close(status)
