"""Decides which of a tree's arrays are parameters: the arrays that training may change."""

from collections.abc import Hashable, Iterable

from jaxtutor.tree import patterns
from jaxtutor.tree.arrays import is_array, is_inexact
from jaxtutor.tree.interop.variables import (
    holds_statistics,
    is_state_variable,
    mutable_module_classes,
    variable_classes,
)
from jaxtutor.tree.node import Node
from jaxtutor.tree.walk import Place


def parameters(places: Iterable[Place]) -> list[Place]:
    """Returns the places of the parameters at or below some places."""
    below = (place for top in places for place in top.walk())
    return patterns.in_order(place for place in below if is_parameter(place))


def is_parameter(place: Place) -> bool:
    """Returns whether a place holds a floating-point array that is not a statistic or a buffer."""
    if not (is_array(place.node) and is_inexact(place.node.dtype)):
        return False
    return not (is_statistic(place) or _is_outside_any_variable(place) or _is_buffer(place))


def is_statistic(place: Place) -> bool:
    """Returns whether another library updates this array as the model runs, like a running mean."""
    for ancestor in place.ancestors():
        holder = ancestor.parent.node if ancestor.parent else None
        if is_state_variable(ancestor.node):
            return True
        if holds_statistics(holder, ancestor.key, ancestor.node):
            return True
    return False


def weight_identity(place: Place) -> Hashable:
    """Returns a value that is equal for two places only if they hold one tied weight.

    Two places are tied if they are inside the same variable of another library.
    """
    variable_types = variable_classes()
    for ancestor in place.ancestors():
        if isinstance(ancestor.node, variable_types):
            return id(ancestor.node), id(place.node)
    return place


def _is_buffer(place: Place) -> bool:
    """Returns whether a layer above lists this array, or something that holds it, in `buffers`."""
    keys: tuple[object, ...] = (place.key,)  # the way from the ancestor down to the array
    for ancestor in place.ancestors():
        buffers = ancestor.node.buffers() if isinstance(ancestor.node, Node) else ()
        if any(keys[: len(buffer)] == buffer for buffer in buffers):
            return True
        keys = (ancestor.key, *keys)
    return False


def _is_outside_any_variable(place: Place) -> bool:
    """Returns whether a mutable module holds this array directly, as it may a table of positions.

    Such a module trains only the arrays in its variables.
    """
    module_types = mutable_module_classes()
    if not module_types:
        return False
    for ancestor in place.ancestors():
        if type(ancestor.node) not in (list, tuple, dict):
            return issubclass(type(ancestor.node), module_types)
    return False
