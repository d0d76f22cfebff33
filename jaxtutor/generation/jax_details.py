"""Holds what positionwise.py must know about JAX's internals. A new JAX may change it."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

_NAMES_OF_POSITIONWISE_PRIMITIVES = """
    abs acos acosh add add_any and argmax argmin asin asinh atan atan2 atanh broadcast_in_dim cbrt
    ceil clamp concatenate cond_output convert_element_type copy cos cosh cumlogsumexp cummax cummin
    cumprod cumsum div dot_general dynamic_slice dynamic_update_slice eq erf erf_inv erfc exp exp2
    expm1 floor gather ge gt integer_pow iota is_finite le log log1p logistic lt max min mul name ne
    neg not or pow reduce_and reduce_max reduce_min reduce_or reduce_precision reduce_prod
    reduce_sum rem reshape rev round rsqrt scatter scatter-add scatter-mul select_n sign sin sinh
    slice sort split sqrt square squeeze stack stop_gradient sub tan tanh top_k transpose unstack
"""

POSITIONWISE_PRIMITIVES = frozenset(_NAMES_OF_POSITIONWISE_PRIMITIVES.split())
"""The primitives that can keep positions apart, if their axis comes through with the same size.

A primitive that is missing here gives no wrong result. It only makes generation skip the cache.
"""

PRIMITIVES_THAT_MAY_READ_A_SIZE = frozenset({"dim_as_value", "while"})
"""The primitives that can depend on a symbolic size, even if none of their arrays has that size."""

PRIMITIVE_THAT_RESHAPES = "reshape"
PRIMITIVE_THAT_WRITES_A_SLICE = "dynamic_update_slice"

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


def also_transposes(reshape_params: Mapping[str, Any]) -> bool:
    """Returns whether a reshape changes the order of the axes before it changes the shape."""
    return reshape_params["dimensions"] is not None


def axis_counted_along(name: str, params: Mapping[str, Any]) -> int | None:
    """Returns the axis along which a primitive counts, as `jnp.arange` does, or None."""
    return params["dimension"] if name == "iota" else None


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
