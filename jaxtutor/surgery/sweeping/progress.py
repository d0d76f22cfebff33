"""Measures all the patches of a sweep, and shows a progress bar if that takes long."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from jaxtutor.system.jupyter import current_shell
from jaxtutor.system.jupyter_internals import has_a_viewer, is_in_a_kernel
from jaxtutor.tree.arrays import is_tracer

SECONDS_BEFORE_A_BAR = 2.0

_BAR_WIDTH_IN_A_NOTEBOOK = 80

_open_bar: ContextVar[tqdm | None] = ContextVar("open_bar", default=None)


def measure_all(measure: Callable[[int], Sequence[Any]], patch_count: int, label: str) -> list[Any]:
    """Returns the metric for each patch.

    Args:
        measure: Takes the index of a patch, and returns the metric for it and perhaps later ones.
        patch_count: The number of patches.
        label: The words in front of the bar.
    """
    scores: list[Any] = []
    with progress_bar(patch_count, label, " patches") as bar:
        earlier_bar = _open_bar.set(bar)
        try:
            while len(scores) < patch_count:
                new_scores = measure(len(scores))
                scores.extend(new_scores)
                bar.update(len(new_scores))
        finally:
            _open_bar.reset(earlier_bar)
    return scores


def wait_for(result: Any) -> Any:
    """Returns the result of a compiled call once it is ready, and keeps the bar's clock running.

    Otherwise JAX would queue all the calls of a sweep at once, and could not be interrupted.
    """
    jax.block_until_ready(result)
    bar = _open_bar.get()
    if bar is not None:
        bar.update(0)
    return result


def as_score_array(scores: Sequence[Any]) -> Any:
    """Returns some values of a metric as one array of floats, even if they are integers.

    Unless they are traced, it is a NumPy array. Cutting that into pieces compiles nothing.
    """
    is_traced = any(is_tracer(score) for score in scores)
    array = jnp.array(scores) if is_traced else np.array(jax.device_get(scores))
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    return array.astype(jnp.promote_types(dtype, jnp.result_type(float)))


@contextlib.contextmanager
def progress_bar(total: int | None, label: str, unit: str) -> Iterator[tqdm]:
    """Opens a bar that appears after a while, and that leaves nothing behind when it is closed."""
    options: dict[str, Any] = {"total": total, "desc": label, "unit": unit}
    options |= {"delay": SECONDS_BEFORE_A_BAR, "leave": False, "miniters": 0, "smoothing": 0}
    shell = current_shell()
    if not is_in_a_kernel(shell):
        # With `disable=None`, a log file or a pipe gets no bar.
        with tqdm(file=sys.stderr, disable=None, dynamic_ncols=True, **options) as bar:
            yield bar
        return

    line = _NotebookLine()
    is_unwatched = not has_a_viewer(shell)  # as when a lesson's outputs are made
    try:
        with tqdm(
            file=line, disable=is_unwatched, ncols=_BAR_WIDTH_IN_A_NOTEBOOK, **options
        ) as bar:
            yield bar
    finally:
        line.clear()


class _NotebookLine:
    """A file for tqdm to write to, which shows only the latest line in the running cell.

    Printed text would stay in the saved notebook, and so would a dead widget.
    """

    encoding = "utf-8"

    def __init__(self) -> None:
        self._handle: Any = None

    def write(self, text: str) -> None:
        """Shows a new line in place of the old one."""
        from IPython.display import display

        line = text.strip()
        if not line:
            return
        if self._handle is None:
            self._handle = display({"text/plain": line}, raw=True, display_id=True)
        else:
            self._handle.update({"text/plain": line}, raw=True)

    def clear(self) -> None:
        """Removes the line, if one was shown."""
        if self._handle is not None:
            self._handle.update({"text/plain": ""}, raw=True)
