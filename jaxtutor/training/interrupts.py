"""Delays Ctrl-C while the trainer does something that must not be left half done."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


@contextlib.contextmanager
def delay_interrupts() -> Iterator[None]:
    """Lets a `with` block finish, and only then acts on an interrupt that came during it."""
    usual_handler = signal.getsignal(signal.SIGINT)
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or not callable(usual_handler):
        yield  # no KeyboardInterrupt can be raised here
        return

    interrupted_frames: list[FrameType | None] = []
    signal.signal(signal.SIGINT, lambda _, frame: interrupted_frames.append(frame))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual_handler)
    if interrupted_frames:
        usual_handler(signal.SIGINT, interrupted_frames[0])
