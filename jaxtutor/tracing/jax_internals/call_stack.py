"""Reads from Python's call stack, and from JAX's errors, what JAX has no public way to tell.

If a version of JAX renames one of its functions or variables, the search for it finds nothing.
"""

import inspect
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

# JAX's functions that call a function with a custom derivative, or call one of its rules.
_CUSTOM_DERIVATIVE_CALLERS = {
    "custom_vjp.__call__": "custom_vjp",
    "_flatten_fwd": "custom_vjp",
    "_flatten_bwd": "custom_vjp",
    "custom_jvp.__call__": "custom_jvp",
    "_flatten_jvp": "custom_jvp",
    "custom_root": "custom_root",
}


def running_frames() -> Iterator[FrameType]:
    """Yields the frames of the call stack, with the innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def running_jax_frames() -> list[FrameType]:
    """Returns the frames of JAX's own functions, with the outermost first."""
    frames = [frame for frame in running_frames() if _is_in_jax(frame)]
    return frames[::-1]


def _is_in_jax(frame: FrameType) -> bool:
    module: str = frame.f_globals.get("__name__", "")
    return module.startswith("jax.")


def is_in_jacfwd(frames: Iterable[FrameType]) -> bool:
    """Returns whether one of these frames belongs to `jax.jacfwd`, which `jax.hessian` uses too."""
    return any(_is_jacfwd(frame) for frame in frames)


def _is_jacfwd(frame: FrameType) -> bool:
    return _is_in_jax(frame) and frame.f_code.co_qualname.startswith("jacfwd.<locals>.")


def is_axis_of_jacfwd(axis: Any) -> bool:
    """Returns whether the axis that a vmap rule was given is from the vmap inside `jax.jacfwd`."""
    is_first_vmap_in_jacfwd = False
    for frame in running_jax_frames():
        if _is_jacfwd(frame):
            is_first_vmap_in_jacfwd = True
        elif frame.f_code.co_name == "vmap_f":
            if is_first_vmap_in_jacfwd and frame.f_locals.get("axis_data") is axis:
                return True
            is_first_vmap_in_jacfwd = False  # any vmap further in is the user's
    return False


def custom_derivative_in(frames: Iterable[FrameType]) -> str | None:
    """Returns the kind of custom derivative whose function or rule these frames are running.

    The result is "custom_vjp", "custom_jvp" or "custom_root", or None if there is none.
    """
    for frame in frames:
        if _is_in_jax(frame) and frame.f_code.co_qualname in _CUSTOM_DERIVATIVE_CALLERS:
            return _CUSTOM_DERIVATIVE_CALLERS[frame.f_code.co_qualname]
    return None


def branches_of_failed_cond(error: Exception) -> tuple[Any, ...]:
    """Returns the jaxprs of a `cond`'s branches, if the error came from a vmap over its condition.

    Call this before the error leaves the traced function. After that, JAX hides its own frames.
    """
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name == "_cond_batching_rule" and _is_in_jax(frame):
            mapped_axis_of_condition = frame.f_locals["dims"][0]
            if mapped_axis_of_condition is not None:
                return tuple(frame.f_locals["branches"])
    return ()


def is_about_mapped_output(error: ValueError) -> bool:
    """Returns whether a vmap raised the error because an output with `out_axes=None` was mapped."""
    return "got axis spec None but output was batched" in str(error)


def is_note_about_hidden_frames(note: str) -> bool:
    """Returns whether a note on an error is JAX's remark that it has shortened the traceback."""
    return "For simplicity, JAX" in note
