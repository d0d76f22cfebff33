"""Proves that a function treats every position alike and alone, as `x + vector` does.

The function is traced with a symbol in place of the text's length. Each operation that its result
needs must then keep the positions apart. Whatever is not known to do so counts as mixing them.
"""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax

from jaxtutor.tracing.dataflow import Array, Dataflow, Operation, runs_along

# Each of these keeps the positions apart, as long as their axis comes through with the same size.
_KNOWN = """
    abs acos acosh add add_any and argmax argmin asin asinh atan atan2 atanh broadcast_in_dim cbrt
    ceil clamp concatenate cond_output convert_element_type copy cos cosh cumlogsumexp cummax cummin
    cumprod cumsum div dot_general dynamic_slice dynamic_update_slice eq erf erf_inv erfc exp exp2
    expm1 floor gather ge gt integer_pow iota is_finite le log log1p logistic lt max min mul name ne
    neg not or pow reduce_and reduce_max reduce_min reduce_or reduce_precision reduce_prod
    reduce_sum rem reshape rev round rsqrt scatter scatter-add scatter-mul select_n sign sin sinh
    slice sort split sqrt square squeeze stack stop_gradient sub tan tanh top_k transpose unstack
"""
_QUESTIONS = {"__eq__", "__ne__", "__hash__", "__mod__", "__floordiv__", "__sub__", "__rsub__"}


def is_positionwise(function: Callable[..., Any], blanks: Callable[[Any], list[Any]]) -> bool:
    """Whether each position of the result depends only on the same position of the arguments.

    `blanks(length)` gives the shapes of the arguments for a text of that length.
    """
    [length] = jax.export.symbolic_shape("length")
    arguments = blanks(length)
    try:
        with _refusing_questions_about(type(length)), jax.disable_jit(False):
            flow = Dataflow(jax.make_jaxpr(lambda *arrays: function(*arrays))(*arguments))
    except Exception:  # it needs the length, or something else that only the model can give it
        return False
    return all(_keeps_positions_apart(operation) for operation in flow.needed_for(flow.outputs))


@contextlib.contextmanager
def _refusing_questions_about(symbol: type) -> Iterator[None]:
    """JAX raises at `length > 3`, but takes `length == 3` to be false. This raises there too."""

    def watch(frame: Any, event: str, _: Any) -> None:
        if event != "call" or frame.f_code.co_name not in _QUESTIONS:
            return
        caller = frame.f_back.f_globals.get("__name__", "").partition(".")[0]
        if caller not in ("jax", "jaxtutor") and isinstance(frame.f_locals.get("self"), symbol):
            asked.append(frame.f_code.co_name)

    asked: list[str] = []
    if sys.getprofile() is not None:
        raise RuntimeError("A profiler is running, and only one can.")
    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None)
    if asked:
        raise ValueError("The function asks about the length.")


def _position_axes(array: Array) -> list[int]:
    return [axis for axis, size in enumerate(array.shape) if jax.export.is_symbolic_dim(size)]


def _keeps_positions_apart(operation: Operation) -> bool:
    inputs = [array for array in operation.inputs if _position_axes(array)]
    outputs = [array for array in operation.outputs if _position_axes(array)]
    if not (inputs or outputs):
        return operation.name not in ("dim_as_value", "while")  # which may hold the length
    if operation.name not in _KNOWN.split() or len(outputs) < len(operation.outputs):
        return False
    if any(len(_position_axes(array)) > 1 for array in inputs + outputs):
        return False
    if operation.name == "reshape":
        is_plain = operation.settings["dimensions"] is None
        return is_plain and _size_of_a_position(*inputs) == _size_of_a_position(*outputs)
    if operation.name == "iota":
        return operation.settings["dimension"] not in _position_axes(*outputs)
    if operation.name == "dynamic_update_slice" and len(inputs) < 2:
        return False  # it writes some positions only
    if operation.inputs and set(runs_along(operation)) & set(_position_axes(operation.inputs[0])):
        return False
    lengths = {array.shape[axis] for array in inputs + outputs for axis in _position_axes(array)}
    return len(lengths) == 1


def _size_of_a_position(array: Array) -> int:
    """A reshape that keeps this may merge the batch with the positions, but moves none of them."""
    [axis] = _position_axes(array)
    return math.prod(array.shape[axis + 1 :])
