"""Refuses an edit that would break a model, with an error that names the node."""

import dataclasses
from typing import Any

import numpy as np

from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.interop.variables import is_callable
from jaxtutor.tree.shapes import axis_names, shape_text
from jaxtutor.tree.walk import Place


def check_hashable(setting: Place, new_value: Any) -> None:
    """Raises a TypeError if the new value of a static field can't be hashed."""
    try:
        hash(new_value)
    except TypeError:
        raise TypeError(
            f"{setting.path} is a static field, which jax.jit must hash, so it can't be "
            f"{shape_text(new_value)}."
        ) from None


def check_same_shapes(place: Place, new_node: Any) -> None:
    """Raises a ValueError if replacing a node would change the shape of one of its arrays."""
    for old_array, new_value in _matching_arrays(place, new_node):
        if _is_like_an_array(new_value) and np.shape(new_value) != old_array.node.shape:
            old_shape = shape_text(old_array.node, axis_names(old_array))
            raise ValueError(
                f"{old_array.path or 'The root'} is {old_shape}, but its replacement "
                f"is {shape_text(new_value)}. Pass resize=True if that is what you want."
            )


def _matching_arrays(place: Place, new_node: Any) -> list[tuple[Place, Any]]:
    """Pairs each array of a node with what replaces it.

    If the new node has another type there are no pairs, unless one of the two nodes is an array.
    """
    old_arrays = place.arrays()
    holds_one_array = len(old_arrays) == 1 and not is_callable(place.node)  # as an NNX Param does
    if is_array(new_node) and holds_one_array:
        return [(old_arrays[0], new_node)]
    if is_array(place.node) or type(new_node) is type(place.node):
        new_place = dataclasses.replace(place, node=new_node)
        new_values = {below.path: below.node for below in new_place.walk()}
        return [(old_array, new_values.get(old_array.path)) for old_array in old_arrays]
    return []


def _is_like_an_array(value: object) -> bool:
    if isinstance(value, list):
        return all(isinstance(item, int | float) for item in value)
    return is_array(value) or isinstance(value, int | float)
