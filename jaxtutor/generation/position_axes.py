"""Finds which axes of a layer's inputs and outputs run over the positions of the text.

The model is traced on two texts whose lengths differ by one. An axis that grows by one with the
text is an axis of positions.
"""

import dataclasses
from typing import Any

import jax

from jaxtutor.effects.standalone import with_effects_handled
from jaxtutor.generation.token_arrays import TokenArray
from jaxtutor.surgery.observe import Observer, observe
from jaxtutor.tree.partition import Skeleton, partition
from jaxtutor.tree.walk import Place

AxesOfArrays = tuple[tuple[int, ...], ...]
"""One tuple of axis numbers for each of several arrays."""

POSITION_AXES_OF_ANSWERS = {
    "mask": (-2, -1),
    "positions": (-1,),
    "slots": (-1,),
    "padding_mask": (-1,),
}
"""The axes of positions in those answers of a Transformer that have any, by the name of the Ask."""


@dataclasses.dataclass(frozen=True)
class PositionAxes:
    """The axes of a layer's arrays that are as long as the text.

    Attributes:
        inputs: Those axes, for each array among the layer's arguments.
        outputs: Those axes, for each array in the layer's output.
    """

    inputs: AxesOfArrays
    outputs: AxesOfArrays


@dataclasses.dataclass(frozen=True)
class CallShapes:
    """The shapes of the arrays that a layer took and returned in one call.

    Attributes:
        arguments: `(args, kwargs)` without their arrays.
        inputs: The shape and dtype of each array among the arguments.
        outputs: The shape and dtype of each array in the output.
    """

    arguments: Skeleton
    inputs: list[jax.ShapeDtypeStruct]
    outputs: list[jax.ShapeDtypeStruct]


def trace_calls(
    model: Any,
    layers: list[Place],
    prompt: TokenArray,
    padding_mask: TokenArray | None,
    length: int,
) -> tuple[dict[Place, list[CallShapes]], Any]:
    """Traces a model on a text of a given length, and records the calls of some layers.

    Args:
        model: A Transformer, which may be edited.
        layers: The layers whose calls to record.
        prompt: The text gets the batch axes and the dtype of this prompt.
        padding_mask: If this is not None, the model is given a padding mask too.
        length: The length of the text.

    Returns:
        The calls of each layer, and the jaxpr of the whole model.
    """
    calls: dict[Place, list[CallShapes]] = {layer: [] for layer in layers}

    def record(observer: Observer, /, *args: Any, **kwargs: Any) -> Any:
        output = observer.body(*args, **kwargs)
        inputs, arguments = partition((args, kwargs))
        outputs, _ = partition(output)
        calls[observer.label].append(CallShapes(arguments, _shapes_of(inputs), _shapes_of(outputs)))
        return output

    observed = observe(model, {layer: layer for layer in layers}, record)
    runnable = with_effects_handled(observed, jax.random.key(0))

    shape = (*prompt.shape[:-1], length)
    model_inputs = [jax.ShapeDtypeStruct(shape, prompt.dtype)]
    if padding_mask is not None:
        model_inputs.append(jax.ShapeDtypeStruct(shape, padding_mask.dtype))
    jaxpr = jax.make_jaxpr(lambda *inputs: runnable(*inputs))(*model_inputs)
    return calls, jaxpr


def _shapes_of(arrays: list[Any]) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays]


def find_position_axes(
    short_calls: list[CallShapes], long_calls: list[CallShapes], long_length: int
) -> PositionAxes | None:
    """Compares a layer's calls on two texts, and returns its axes of positions.

    Args:
        short_calls: The layer's calls on a text of `long_length - 1` tokens.
        long_calls: The layer's calls on a text of `long_length` tokens.
        long_length: The length of the longer text.

    Returns:
        The axes, or None if they can't be told. That is so unless the layer runs once on each
        text, and the two calls differ only by the one position.
    """
    if len(short_calls) != 1 or len(long_calls) != 1:
        return None
    [short] = short_calls
    [long] = long_calls
    if short.arguments != long.arguments:
        return None
    input_axes = _growing_axes(short.inputs, long.inputs, long_length)
    output_axes = _growing_axes(short.outputs, long.outputs, long_length)
    if input_axes is None or output_axes is None:
        return None
    return PositionAxes(input_axes, output_axes)


def _growing_axes(
    short: list[jax.ShapeDtypeStruct], long: list[jax.ShapeDtypeStruct], long_length: int
) -> AxesOfArrays | None:
    """Returns the axes of each array that grew with the text, or None if anything else changed."""
    if [array.ndim for array in short] != [array.ndim for array in long]:
        return None
    axes_of_arrays = []
    for short_array, long_array in zip(short, long, strict=True):
        axes = []
        for axis, sizes in enumerate(zip(short_array.shape, long_array.shape, strict=True)):
            if sizes == (long_length - 1, long_length):
                axes.append(axis)
            elif sizes[0] != sizes[1]:
                return None
        axes_of_arrays.append(tuple(axes))
    return tuple(axes_of_arrays)
