"""Proves that a function is positionwise: that it does the same to each position, and to it alone.

`x + vector` is positionwise. `x - x.mean(axis=-2)` is not, and nor is `x.at[-1].set(0)`.

The function is traced with a symbol in place of the length of the text. Each operation that its
result needs must then keep the positions apart. An operation that we don't know counts as mixing.
"""

import math
from collections.abc import Callable
from typing import Any

import jax

from jaxtutor.tracing.dataflow import Array, Dataflow, Operation, runs_along
from jaxtutor.tracing.jax_internals import primitive_names
from jaxtutor.tracing.jax_internals.symbolic_sizes import refusing_to_inspect


def is_positionwise(
    function: Callable[..., Any], inputs_of_length: Callable[[Any], list[jax.ShapeDtypeStruct]]
) -> bool:
    """Returns whether each position of a result depends only on that position of the arguments.

    Args:
        function: A function of arrays.
        inputs_of_length: Takes the length of a text, and returns the shapes of the arguments.
    """
    [length] = jax.export.symbolic_shape("length")
    inputs = inputs_of_length(length)
    try:
        with refusing_to_inspect(length), jax.disable_jit(False):
            flow = Dataflow(jax.make_jaxpr(lambda *arrays: function(*arrays))(*inputs))
    except Exception:
        # The function needs the length, or something else that only the whole model can give it.
        return False
    return all(_keeps_positions_apart(operation) for operation in flow.needed_for(flow.outputs))


def _position_axes(array: Array) -> list[int]:
    """Returns the axes of an array whose size depends on the length of the text."""
    return [axis for axis, size in enumerate(array.shape) if jax.export.is_symbolic_dim(size)]


def _keeps_positions_apart(operation: Operation) -> bool:
    # Only the arrays that have an axis of positions matter here.
    inputs = [array for array in operation.inputs if _position_axes(array)]
    outputs = [array for array in operation.outputs if _position_axes(array)]
    if not inputs and not outputs:
        return operation.name not in primitive_names.MAY_READ_A_SIZE
    if operation.name not in primitive_names.POSITIONWISE:
        return False
    if len(outputs) < len(operation.outputs):
        return False  # the positions are gone from an output, as they are after a sum over them
    if any(len(_position_axes(array)) > 1 for array in inputs + outputs):
        return False  # an array relates positions to each other, as attention scores do

    if operation.name == primitive_names.RESHAPE:
        return _reshape_keeps_positions_apart(operation, inputs, outputs)
    counted_axis = primitive_names.axis_counted_along(operation.name, operation.settings)
    if counted_axis is not None:  # an `arange` must not number the positions
        return counted_axis not in _position_axes(*outputs)
    if operation.name == primitive_names.WRITE_SLICE and len(inputs) < 2:
        return False  # the update is not as long as the text, so it changes only some positions
    if _moves_values_between_positions(operation):
        return False
    lengths = {array.shape[axis] for array in inputs + outputs for axis in _position_axes(array)}
    return len(lengths) == 1  # otherwise some positions were cut off or added


def _moves_values_between_positions(operation: Operation) -> bool:
    """Returns whether an operation sorts, reverses, indexes or accumulates along the positions."""
    if not operation.inputs:
        return False
    position_axes = _position_axes(operation.inputs[0])
    return any(axis in position_axes for axis in runs_along(operation))


def _reshape_keeps_positions_apart(
    operation: Operation, inputs: list[Array], outputs: list[Array]
) -> bool:
    """Returns whether each position keeps its own elements. The batch may merge with positions."""
    if primitive_names.also_transposes(operation.settings):
        return False
    return _elements_per_position(*inputs) == _elements_per_position(*outputs)


def _elements_per_position(array: Array) -> int:
    [axis] = _position_axes(array)
    return math.prod(array.shape[axis + 1 :])
