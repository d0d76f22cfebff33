"""Reads from Python's call stack what JAX has no public way to tell.

The names of JAX's own functions and variables are used only here. If a version of JAX renames one,
these functions find nothing, and the tests of the refusals fail.
"""

import inspect
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

# JAX's functions that call a function with custom derivatives, or one of its rules.
_CUSTOM_RULES = {
    "custom_vjp.__call__": "custom_vjp",
    "_flatten_fwd": "custom_vjp",
    "_flatten_bwd": "custom_vjp",
    "custom_jvp.__call__": "custom_jvp",
    "_flatten_jvp": "custom_jvp",
    "custom_root": "custom_root",
}

# JAX's functions that remember traces, with the variables that hold the user's functions.
_TRACING_FUNCTIONS = {
    "cache_miss": ["fun"],  # jax.jit
    "scan": ["f"],
    "cond": ["true_fun", "false_fun"],
    "switch": ["branches"],
    "while_loop": ["cond_fun", "body_fun"],
}


def frames() -> Iterator[FrameType]:
    """The running frames, from the innermost outwards."""
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_in_jax(frame: FrameType) -> bool:
    return bool(frame.f_globals.get("__name__", "").startswith("jax."))


def _names_in_jax(frames: Iterable[FrameType]) -> Iterator[str]:
    return (frame.f_code.co_qualname for frame in frames if _is_in_jax(frame))


def is_in_jacfwd(frames: Iterable[FrameType]) -> bool:
    """Whether one of these frames is that of `jax.jacfwd`."""
    return any(name.startswith("jacfwd.<locals>.") for name in _names_in_jax(frames))


def is_axis_of_jacfwd(axis: Any) -> bool:
    """Whether a vmap's axis is the one that `jax.jacfwd` made, and not one of the user's."""
    is_next_vmap = False
    for frame in reversed(list(filter(_is_in_jax, frames()))):
        if is_in_jacfwd([frame]):
            is_next_vmap = True
        elif frame.f_code.co_name == "vmap_f":
            if is_next_vmap and frame.f_locals.get("axis_data") is axis:
                return True
            is_next_vmap = False
    return False


def custom_rule_in(frames: Iterable[FrameType]) -> str | None:
    """Returns "custom_vjp" or "custom_jvp" if these frames run such a function or its rules."""
    for name in _names_in_jax(frames):
        if name in _CUSTOM_RULES:
            return _CUSTOM_RULES[name]
    return None


def branches_of_failed_cond(error: Exception) -> tuple[Any, ...]:
    """The jaxprs of a `cond` that raised this error because its lanes take different branches."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name == "_cond_batching_rule" and _is_in_jax(frame):
            axis_of_condition = frame.f_locals["dims"][0]
            if axis_of_condition is not None:
                return tuple(frame.f_locals["branches"])
    return ()


def functions_being_traced() -> list[Callable[..., Any]]:
    """The functions that JAX is tracing, and whose traces it will keep. The outermost is first."""
    functions: list[Callable[..., Any]] = []
    for frame in reversed(list(filter(_is_in_jax, frames()))):
        for name in _TRACING_FUNCTIONS.get(frame.f_code.co_name, ()):
            value = frame.f_locals.get(name)
            functions += filter(callable, value if isinstance(value, list | tuple) else [value])
    return functions
