"""Notices when code asks a question about a symbolic size, to which JAX would guess the answer."""

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

# The methods of a symbolic size that give an answer even if the true answer depends on its value.
_METHODS_THAT_GUESS = {
    "__eq__",
    "__ne__",
    "__hash__",
    "__mod__",
    "__floordiv__",
    "__sub__",
    "__rsub__",
}


@contextlib.contextmanager
def refusing_to_inspect(symbolic_size: Any) -> Iterator[None]:
    """Raises a ValueError at the end, if the user's code inspected a symbolic size in the block.

    JAX raises an error for `length > 3`, but it takes `length == 3` to be false. Code that tests
    that would be traced along one branch only, and would seem not to depend on the length. JAX has
    no option to refuse such a test, so we watch the Python calls with `sys.setprofile`.

    Args:
        symbolic_size: A size from `jax.export.symbolic_shape`.
    """
    was_inspected = False

    def watch(frame: FrameType, event: str, _: Any) -> None:
        nonlocal was_inspected
        if event != "call" or frame.f_code.co_name not in _METHODS_THAT_GUESS:
            return
        if not _is_called_by_user(frame):
            return
        if isinstance(frame.f_locals.get("self"), type(symbolic_size)):
            was_inspected = True

    if sys.getprofile() is not None:
        raise RuntimeError("A profiler is running, and only one can.")
    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None)
    if was_inspected:
        raise ValueError("The function asks about the length.")


def _is_called_by_user(frame: FrameType) -> bool:
    """Returns whether a call came from outside JAX and jaxtutor, which both compare shapes."""
    module = frame.f_back.f_globals.get("__name__", "") if frame.f_back else ""
    package, _, _ = module.partition(".")
    return package not in ("jax", "jaxtutor")
