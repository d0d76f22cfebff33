"""Adds low-rank adapters (LoRA) to a model, and merges them into its weights.

An adapter is a pair of small matrices whose product is added to a weight. Training changes the
adapter, and the weight stays as it is.
"""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxtutor import nn
from jaxtutor.effects.random import as_key
from jaxtutor.nn.precision import at_least_float32
from jaxtutor.nn.stack import stacks_above
from jaxtutor.surgery.lora_base import ModelSource, known_source
from jaxtutor.surgery.lora_layer import LoRA
from jaxtutor.tree.freezing import Frozen, freeze_arrays, nearest_layer_of
from jaxtutor.tree.interop.variables import variable_classes
from jaxtutor.tree.interop.weight_names import is_weight_path
from jaxtutor.tree.layer import Model
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.parameters import parameters
from jaxtutor.tree.quantized import quantized_arrays
from jaxtutor.tree.rewrite import edited
from jaxtutor.tree.select import Where, select
from jaxtutor.tree.shapes import axis_names, shape_text
from jaxtutor.tree.walk import Address, Place
from jaxtutor.validation import check_count


def lora(
    model: Model,
    where: Where,
    rank: int = 8,
    *,
    key: Array,
    alpha: float | None = None,
    parts: Iterable[int] | None = None,
    freeze: bool = True,
) -> Model:
    """Returns a copy of the model with a low-rank adapter on some of its weights.

    Until the adapters are trained, the copy computes the same as the model. When its last adapter
    is merged or removed, the parameters that were frozen here become trainable again.

    Args:
        model: Any model whose layers are callable pytrees.
        where: The layers whose weight matrices to adapt, in any form that `jt.select` takes. It
            may also pick an array itself, such as the tied `embedding`.
        rank: The rank of each adapter.
        key: The random key to draw the adapters with.
        alpha: Each adapter's change is multiplied by `alpha / rank`. By default that factor is 1.
        parts: The indices to adapt along the first axis of a fused weight, or None for all. On
            `qkv`, `parts=[0, 2]` adapts the queries and the values.
        freeze: Whether to freeze all parameters other than adapters.

    Returns:
        A new model, in which a `LoRA` wraps the layer of each adapted weight.

    >>> tuned = jt.lora(model, "blocks.*.attention.qkv", rank=2, key=jax.random.key(0))
    >>> jt.count_params(tuned, trainable=True)  # in each of 2 blocks, 2 × (16 + 48)
    256
    """
    check_count("rank", rank)
    weights = _weights_at(model, where)
    part_indices = None if parts is None else tuple(parts)
    multiplier = 1.0 if alpha is None else alpha / rank
    if any(_is_in_variable(weight) for weight in weights):
        message = "Adapters are plain arrays: train them with jax.grad and optax."
        warnings.warn(message, stacklevel=2)

    weight_keys = jax.random.split(as_key(key), len(weights))
    adapters = {
        weight: _new_adapter(weight, rank, multiplier, part_indices, weight_key)
        for weight, weight_key in zip(weights, weight_keys, strict=True)
    }
    return with_adapters(model, adapters, base=recorded_source(model), freeze=freeze)


def with_adapters(
    model: Model, adapters: Mapping[Place, LoRA], *, base: ModelSource | None, freeze: bool
) -> Model:
    """Returns a copy of the model with an adapter on each of some weights.

    Args:
        model: Any model.
        adapters: The adapter for each weight, as `unattached_adapter` makes it.
        base: Where the model was loaded from, or None.
        freeze: Whether to freeze all parameters other than adapters.
    """
    # An adapter wraps the layer that holds its weight. One layer may hold several weights.
    layers = []
    adapters_by_layer: dict[Address, list[LoRA]] = defaultdict(list)
    for weight, adapter in adapters.items():
        layer, target = nearest_layer_of(weight)
        layers.append(layer)
        adapters_by_layer[layer.address].append(with_fields(adapter, target=target, base=base))

    def wrap(place: Place, layer: Any) -> Any:
        for adapter in adapters_by_layer[place.address]:
            layer = with_fields(adapter, body=layer)
        return layer

    model = edited(model, layers, wrap)
    if freeze:
        model = freeze_arrays(model, _base_parameters(model), until_merged=True)
    return model


def unattached_adapter(weight: Place, down: Array, up: Array, multiplier: float) -> LoRA:
    """Returns an adapter for a weight, from a `[rank, inputs]` and an `[outputs, rank]` matrix."""
    names = _matrix_axis_names(weight) or ()
    first_input_axis = _first_input_axis(weight)
    rank = len(down)
    return LoRA(
        body=nn.Identity(),
        down=down.reshape(rank, *weight.node.shape[first_input_axis:]),
        up=up.reshape(*weight.node.shape[:first_input_axis], rank),
        target="",
        multiplier=multiplier,
        names=(names[:first_input_axis], names[first_input_axis:]),
    )


def merge_lora(model: Model) -> Model:
    """Returns a copy of the model in which each adapter has been added into its weight.

    The parameters that `jt.lora` froze become trainable again. A bfloat16 or float16 weight becomes
    float32 if rounding would lose more than 1% of its adapter's change.

    Args:
        model: A model from `jt.lora`, usually after training.

    Returns:
        A new model that holds no adapters.

    >>> adapted = jt.lora(model, "blocks.0.attention.qkv", rank=2, key=jax.random.key(0))
    >>> tuned = jt.select(adapted, "**@LoRA.up").apply(lambda factor: factor + 0.1)  # as if trained
    >>> [change.path for change in jt.diff(model, jt.merge_lora(tuned))]
    ['blocks.0.attention.qkv.weight']
    """
    merged = select(model, LoRA).apply(LoRA.merged)
    some_became_float32 = _bytes_of_base_parameters(merged) > _bytes_of_base_parameters(model)
    if some_became_float32 and select(merged, nn.Stack, allow_empty=True):
        # Each step of a Stack's scan must return the dtype that it was given. So the residual
        # stream must be float32 from the embedding on.
        merged = select(merged).parameters().apply(at_least_float32)
        quantized = quantized_arrays([Place(merged)])
        merged = edited(merged, quantized, lambda _, weight: weight.with_dtype(jnp.float32))

    def is_no_longer_needed(frozen: Frozen) -> bool:
        return frozen.until_merged or not frozen.arrays()

    return select(merged, Frozen, allow_empty=True).where(is_no_longer_needed).remove()


def is_adaptable(array: Place, is_named: bool) -> bool:
    """Returns whether a parameter is a weight matrix that can have an adapter.

    Args:
        array: The place of the parameter.
        is_named: Whether the user picked this array by its own path. It may then have any name
            but "bias". Otherwise it must have one of the usual names of a weight.
    """
    is_weight = is_weight_path(array.path) or (is_named and array.key != "bias")
    if not is_weight or _is_adapter(array):
        return False
    own_axis_count = array.node.ndim - len(stacks_above(array))
    return own_axis_count >= 2


def takes_adapter(weight: Place) -> bool:
    """Returns whether `lora` can build an adapter for a weight. For a convolution's, it can't."""
    is_too_narrow = weight.node.dtype.itemsize < 2  # JAX adds nothing to an 8-bit float
    return _matrix_axis_names(weight) is not None and weight.node.size > 0 and not is_too_narrow


def recorded_source(model: Any) -> ModelSource | None:
    """Returns where a model was loaded from, if its adapters or this process know that."""
    for place in Place(model).walk():
        if isinstance(place.node, LoRA) and place.node.base is not None:
            return place.node.base
    return known_source(model)


def _matrix_axis_names(weight: Place) -> tuple[str, ...] | None:
    """Returns the names of a weight's own axes, or None if it is not known to be a matrix."""
    names = axis_names(weight) or ("out", "in")
    own_axis_count = weight.node.ndim - len(stacks_above(weight))
    return names if len(names) == own_axis_count else None


def _weights_at(model: Any, where: Where) -> list[Place]:
    """Returns the weight matrices at or below `where`, or raises a ValueError if there are none."""
    selection = select(model, where)
    selected_addresses = {place.address for place in selection._places}
    weights = [
        place
        for place in parameters(selection._places) + quantized_arrays(selection._places)
        if is_adaptable(place, is_named=place.address in selected_addresses)
    ]
    if not weights:
        first_paths = ", ".join(selection.paths[:3])
        raise ValueError(
            f"There is no weight matrix at {first_paths or 'the root'}. "
            "For a tied weight, give the path of the array itself, such as 'embedding'."
        )
    return weights


def _new_adapter(
    weight: Place,
    rank: int,
    multiplier: float,
    parts: tuple[int, ...] | None,
    key: Array,
) -> LoRA:
    """Returns an adapter for a weight. Its `up` is zero, and it has no body or target yet."""
    stack_shape = stacks_above(weight)
    shape = weight.node.shape[len(stack_shape) :]
    names = _matrix_axis_names(weight)
    if names is None:
        raise ValueError(
            f"{weight.path} is {shape_text(weight.node)}, and nothing says which axes are its "
            "inputs. Only a matrix, or the weight of an nn.Linear, can have an adapter."
        )

    first_input_axis = _first_input_axis(weight)
    output_shape = shape[:first_input_axis]
    input_shape = shape[first_input_axis:]
    if parts is not None:
        if not _has_parts(output_shape, parts):
            raise ValueError(
                f"{weight.path} is {shape_text(weight.node, names)}: it has no parts {parts}."
            )
        output_shape = (len(parts), *output_shape[1:])

    # Adapters are at least float32, because bfloat16 would round small updates to nothing.
    dtype = jnp.promote_types(weight.node.dtype, jnp.float32)
    std = math.prod(input_shape) ** -0.5
    return LoRA(
        body=nn.Identity(),
        down=jax.random.normal(key, (*stack_shape, rank, *input_shape), dtype) * std,
        up=jnp.zeros((*stack_shape, *output_shape, rank), dtype),
        target="",
        multiplier=multiplier,
        names=(names[:first_input_axis], names[first_input_axis:]),
        parts=parts,
    )


def _first_input_axis(weight: Place) -> int:
    """Returns where a weight's input axes start. Its output axes come before them."""
    if weight.parent and isinstance(weight.parent.node, nn.Linear):
        return len(weight.parent.node.outputs)
    return -1


def _has_parts(output_shape: tuple[int, ...], parts: tuple[int, ...]) -> bool:
    """Returns whether `parts` are distinct indices along the first of several output axes."""
    if len(output_shape) < 2 or not parts:
        return False
    are_distinct = len(set(parts)) == len(parts)
    return are_distinct and set(parts).issubset(range(output_shape[0]))


def _is_in_variable(array: Place) -> bool:
    """Returns whether another library's variable object, such as an NNX Param, holds an array."""
    return array.parent is not None and isinstance(array.parent.node, variable_classes())


def _is_adapter(array: Place) -> bool:
    return array.parent is not None and isinstance(array.parent.node, LoRA)


def _base_parameters(model: Any) -> list[Place]:
    """Returns the parameters of a model that do not belong to an adapter."""
    return [place for place in parameters([Place(model)]) if not _is_adapter(place)]


def _bytes_of_base_parameters(model: Any) -> int:
    places = _base_parameters(model) + quantized_arrays([Place(model)])
    return sum(place.node.size * place.node.dtype.itemsize for place in places)
