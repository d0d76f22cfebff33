"""Decides whether a model can use a KV cache, by looking for its length-sensitive layers.

With a cache, a layer sees only a part of the text in each call, and perhaps filler. A layer is
length-sensitive if that could change its result, as it does for one that counts the positions,
averages over them or picks the last one.

A class that sets `supports_kv_cache = True` is trusted. The built-in layers do so, because they
learn about positions only through the Transformer's Asks. Any other layer or function is a
suspect, and is examined by tracing it.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxtutor import nn
from jaxtutor.effects import Provide
from jaxtutor.generation.kv_cache import has_causal_mask
from jaxtutor.generation.position_axes import (
    POSITION_AXES_OF_ANSWERS,
    CallShapes,
    PositionAxes,
    find_position_axes,
    trace_calls,
)
from jaxtutor.generation.positionwise import is_positionwise
from jaxtutor.generation.token_arrays import TokenArray
from jaxtutor.surgery.activation_edit import ActivationEdit
from jaxtutor.surgery.linearize import Linearized
from jaxtutor.tracing.dataflow import Dataflow
from jaxtutor.tracing.jax_internals.jaxprs import NEEDS_VALUES
from jaxtutor.transformer.config import TransformerConfig
from jaxtutor.transformer.model import require_transformer
from jaxtutor.tree.arrays import is_array, is_tracer
from jaxtutor.tree.interop.variables import is_callable
from jaxtutor.tree.node import Node, has_original_call
from jaxtutor.tree.partition import partition
from jaxtutor.tree.registry import known_functions
from jaxtutor.tree.select import select
from jaxtutor.tree.walk import Place


@dataclasses.dataclass(frozen=True)
class SensitiveLayer:
    """A layer that must see the whole text, at its true length.

    Attributes:
        place: Where the layer is in the model.
        axes: The layer's axes of positions, or None if they could not be found.
        can_be_traced: False if the model needs the values of its arrays, so it can't be compiled.
    """

    place: Place
    axes: PositionAxes | None = None
    can_be_traced: bool = True


def may_be_sensitive(model: Any) -> bool:
    """Returns whether a model has any layer to examine. This is fast, because it traces nothing."""
    return any(_suspects_in(model))


def sensitive_layers(
    model: Any, prompt: TokenArray, padding_mask: TokenArray | None
) -> list[SensitiveLayer]:
    """Examines a model's suspects, and returns those that may be length-sensitive.

    Args:
        model: A Transformer, which may be edited. It must not hold a Stack.
        prompt: The prompt that the model will continue. Only its shape and dtype are used.
        padding_mask: The prompt's padding mask, or None.

    Returns:
        The layers that could not be shown to treat each position alone. If one of them is inside
        another, only the outer one is returned.
    """
    suspects = list(_suspects_in(model))
    attention_layers = [
        place for place in Place(model).walk() if _is_built_in_attention(place.node)
    ]
    length = min(prompt.shape[-1] + 1, require_transformer(model).config.context)
    try:
        recorded = suspects + attention_layers
        short_calls, _ = trace_calls(model, recorded, prompt, padding_mask, length - 1)
        long_calls, jaxpr = trace_calls(model, suspects, prompt, padding_mask, length)
        _, second_jaxpr = trace_calls(model, suspects, prompt, padding_mask, length)
    except NEEDS_VALUES:
        # Some code needs the values of its arrays, as `if x[0] > 0` does.
        return [SensitiveLayer(place, can_be_traced=False) for place in suspects]
    except Exception:
        # The model may run at only one length. If it can't run at all, the rerun raises the error.
        return [SensitiveLayer(place) for place in suspects]
    _check_same_constants(jaxpr, second_jaxpr)

    # A cache has room for exactly one call of each attention layer. So a suspect that calls one
    # twice, or never, can't use the cache.
    not_called_once = [place for place in attention_layers if len(short_calls[place]) != 1]
    their_callers = {above.address for place in not_called_once for above in place.ancestors()}

    found: list[SensitiveLayer] = []
    for suspect in suspects:
        if _is_inside_any(suspect, found):
            continue
        axes = find_position_axes(short_calls[suspect], long_calls[suspect], length)
        if (
            axes is None
            or suspect.address in their_callers
            or not _treats_each_position_alone(suspect, short_calls[suspect][0], axes)
        ):
            found.append(SensitiveLayer(suspect, axes))
    return found


def _is_inside_any(place: Place, layers: list[SensitiveLayer]) -> bool:
    return any(layer.place in place.ancestors() for layer in layers)


def _suspects_in(model: Any) -> Iterator[Place]:
    """Yields the layers that must be examined, outer ones first.

    A suspect is examined together with the layers inside it, so those are not yielded. The
    exception is a built-in Attention: it is left out of that examination, and any suspects inside
    it are examined on their own.
    """
    config = require_transformer(model).config
    waiting = [(Place(model), False)]
    while waiting:
        place, is_part_of_a_suspect = waiting.pop()
        if _is_built_in_attention(place.node):
            is_part_of_a_suspect = False
        elif not is_part_of_a_suspect and _is_suspect(place.node, config):
            is_part_of_a_suspect = True
            yield place
        for child in reversed(place.children()):
            waiting.append((child, is_part_of_a_suspect))


def _is_suspect(node: object, config: TransformerConfig) -> bool:
    """Returns whether a node is a layer or a function that is not trusted with a KV cache."""
    if not is_callable(node):
        return False
    if type(node) is nn.Lambda:
        return not (has_original_call(nn.Lambda) and _is_plain_activation(node.function, config))
    if isinstance(node, nn.Attention) and not (node.cross or has_causal_mask(node)):
        return True
    return _is_edit_for_one_length(node) or not _declares_kv_cache(type(node))


def _declares_kv_cache(layer_class: type) -> bool:
    """Returns whether a class says that it supports the cache, and still has its own `__call__`."""
    if not issubclass(layer_class, Node):
        return False
    return layer_class.supports_kv_cache and has_original_call(layer_class)


def _is_built_in_attention(node: object) -> bool:
    return type(node) is nn.Attention and has_causal_mask(node) and _declares_kv_cache(nn.Attention)


def _is_plain_activation(function: Callable[..., Any], config: TransformerConfig) -> bool:
    """Returns whether a function is an activation function that the user did not write.

    A Lambda can hold any function, so its class can't declare that it supports the cache.
    """
    if function not in (config.activation, jax.nn.gelu, jax.nn.relu, jax.nn.silu):
        return False
    return any(function is known for known in known_functions().values())


def _is_edit_for_one_length(node: object) -> bool:
    """Returns whether a node is one of our own edits, holding values for one length of text."""
    if isinstance(node, Provide):
        return any(name in node.values for name in POSITION_AXES_OF_ANSWERS)
    if isinstance(node, ActivationEdit):
        return not _patch_supports_cache(node)
    return isinstance(node, Linearized)


def _patch_supports_cache(patch: ActivationEdit) -> bool:
    if patch.slots is None:
        return False  # outside the Transformer, a patch can't ask where a token is
    replacement = patch.edit_value
    if not is_array(replacement):
        return callable(replacement)  # a function is examined on its own
    has_key_axis = patch.names[-1:] == ("key",)
    if not has_key_axis:
        return True

    # This patch replaces attention scores or a pattern, which have a column for every cache slot.
    if patch.has_row_per_position and replacement.shape[-1] == replacement.shape[-2]:
        return True  # it has a column for each token, and Patch adds zeros for the other slots
    # One value for all columns also reaches the slots that are still empty. Only zero is harmless.
    is_one_value_for_all_keys = replacement.shape[-1:] in ((), (1,))
    is_zero = not is_tracer(replacement) and not np.asarray(replacement).any()
    return is_one_value_for_all_keys and is_zero


def _treats_each_position_alone(suspect: Place, call: CallShapes, axes: PositionAxes) -> bool:
    """Returns whether tracing a suspect proves that it is not length-sensitive.

    Args:
        suspect: The layer to examine.
        call: The shapes of its one call, on an example text.
        axes: Its axes of positions.
    """
    if any(_is_edit_for_one_length(place.node) for place in suspect.walk()):
        return False
    if any(len(input_axes) > 1 for input_axes in axes.inputs):
        return False  # an input such as an attention pattern relates positions to each other

    # A built-in Attention mixes positions, but in a way that the cache handles.
    attention_layers = select(suspect.node, _is_built_in_attention, allow_empty=True)
    without_attention = attention_layers.set(nn.Identity())

    def call_on_arrays(*arrays: jax.Array) -> list[jax.Array]:
        args, kwargs = call.arguments.combine(arrays)
        outputs, _ = partition(without_attention(*args, **kwargs))
        return outputs

    def inputs_of_length(length: Any) -> list[jax.ShapeDtypeStruct]:
        inputs_and_axes = zip(call.inputs, axes.inputs, strict=True)
        return [_resized(array, input_axes, length) for array, input_axes in inputs_and_axes]

    return is_positionwise(call_on_arrays, inputs_of_length)


def _resized(array: jax.ShapeDtypeStruct, axes: tuple[int, ...], size: Any) -> jax.ShapeDtypeStruct:
    """Returns the shape and dtype of an array, with some of its axes set to a new size."""
    shape = list(array.shape)
    for axis in axes:
        shape[axis] = size
    return jax.ShapeDtypeStruct(tuple(shape), array.dtype)


def _check_same_constants(jaxpr: Any, second_jaxpr: Any) -> None:
    """Raises a ValueError if two traces of one call hold different Python or NumPy constants."""
    if _python_constants_in(jaxpr) != _python_constants_in(second_jaxpr):
        raise ValueError(
            "A function or layer of yours computes something else each time that it is called, as "
            "it does if it draws from np.random or counts its calls. Generation compiles it, and "
            "would repeat one of those calls. For noise, use fx.Random. For anything else, call "
            "the model in a loop of your own."
        )


def _python_constants_in(jaxpr: Any) -> list[bytes]:
    """Returns the Python and NumPy numbers that a jaxpr's result depends on, but no JAX arrays."""
    flow = Dataflow(jaxpr)
    constants = []
    for operation in flow.needed_for(flow.outputs):
        for array in operation.inputs:
            if not isinstance(array.value, jax.Array | jax.Ref | None):
                constants.append(np.asarray(array.value).tobytes())
    return constants
