"""Shows a run as one line of text, with tqdm."""

from typing import TextIO

from tqdm import tqdm

from jaxtutor.training.display.formatting import one_line_summary
from jaxtutor.training.display.status import TrainingStatus


class ProgressBar:
    """A display for a terminal, or for a notebook in which the live view does not work."""

    shows_samples = False

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._bar: tqdm | None = None

    def update(self, status: TrainingStatus) -> None:
        """Draws the bar, which appears at the first call."""
        if self._bar is None:
            self._bar = tqdm(
                desc=status.phase,
                initial=status.step,
                total=status.steps,
                postfix=one_line_summary(status),
                bar_format="{desc:<10} |{bar}| {n}/{total}{postfix}",
                dynamic_ncols=True,
                file=self._stream,
            )
        else:
            self._bar.n = status.step
            self._bar.desc = status.phase
            self._bar.set_postfix_str(one_line_summary(status))

    def close(self, status: TrainingStatus) -> None:
        """Draws the bar for the last time, and ends its line."""
        self.update(status)
        if self._bar is not None:
            self._bar.close()
