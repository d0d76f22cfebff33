"""Explains in plain words why a call that needs its values can't be traced, and names the line."""

import contextlib
import linecache
import sysconfig
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

import jax

from jaxtutor.explorer.run.errors import ExplainedError
from jaxtutor.explorer.run.model_input import ModelInput

# By the class of JAX's error, what the line does and what to write instead. A subclass comes first.
_CAUSES: dict[type, tuple[str, str]] = {
    jax.errors.TracerBoolConversionError: (
        "branches on the values of an array",
        "use jnp.where, jax.lax.cond or jax.lax.while_loop there",
    ),
    jax.errors.TracerArrayConversionError: (
        "turns an array into a NumPy array",
        "use jax.numpy in place of NumPy there",
    ),
    jax.errors.TracerIntegerConversionError: (
        "uses an array as a Python integer",
        "pass a Python integer, or use jax.lax.fori_loop or an array's own indexing there",
    ),
    jax.errors.NonConcreteBooleanIndexError: (
        "indexes with a mask, so the shape of its result depends on the mask's values",
        "use jnp.where there, which keeps the shape",
    ),
    jax.errors.ConcretizationTypeError: (
        "needs the value of an array in Python",
        "keep that value as an array, or pass it as a Python number",
    ),
}
_OTHER_CAUSE = (
    "runs on real arrays, but not without their values",
    "make sure that no shape and no Python code depends on those values",
)
_TRACING_PACKAGES = ("jax", "jaxlib", "jaxtutor", "numpy", "contextlib")


@contextlib.contextmanager
def explaining_untraceable(model: Any, model_input: ModelInput) -> Iterator[None]:
    """Turns the failure to trace a call into an `ExplainedError`, if the call needs its values."""
    try:
        yield
    except Exception:
        error = _error_from_trace(model, model_input)  # with no observers, which could be the cause
        if error is None:
            raise
        cause = next((text for kind, text in _CAUSES.items() if isinstance(error, kind)), None)
        if cause is None and not _can_run(model, model_input):
            raise error from None
        raise ExplainedError(_explanation(error, *(cause or _OTHER_CAUSE))) from None


def _error_from_trace(model: Any, model_input: ModelInput) -> Exception | None:
    call = model_input.as_function_of_arrays(model)
    try:
        jax.make_jaxpr(call.function())(*call.array_types)
    except Exception as error:
        return error
    return None


def _can_run(model: Any, model_input: ModelInput) -> bool:
    try:
        model_input.run(model)
    except Exception:
        return False
    return True


def _explanation(error: Exception, cause: str, remedy: str) -> str:
    lines = [f"This can't be compiled, because it {cause}."]
    if found := _users_frame(error):
        frame, line_number = found
        source = linecache.getline(frame.f_code.co_filename, line_number, frame.f_globals).strip()
        where = f"In {frame.f_code.co_qualname.rpartition('<locals>.')[2]}, line {line_number}"
        lines.append(f"{where}:\n    {source}" if source else f"{where}.")
    lines.append(
        "To compile a call, JAX goes through it once with shapes but no values. "
        f"For that to work, {remedy}."
    )
    return "\n\n".join(lines)


def _users_frame(error: Exception) -> tuple[FrameType, int] | None:
    """Returns the innermost frame of the user's own code, or else of another library's layer."""
    frames = [
        (frame, line_number)
        for frame, line_number in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _TRACING_PACKAGES
    ]
    library_folders = (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"))
    own = [found for found in frames if not found[0].f_code.co_filename.startswith(library_folders)]
    return (own or frames)[-1] if frames else None
