"""Tells a tree's parameters from the other arrays that it holds."""

from collections.abc import Iterable
from typing import Any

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


def is_statistic(place: Place) -> bool:
    """Whether another library updates this array as the model runs, as it does a running mean."""
    return any(
        is_state_variable(above.node)
        or holds_statistics(above.parent and above.parent.node, above.key, above.node)
        for above in place.ancestors()
    )


def is_parameter(place: Place) -> bool:
    """Whether this is a floating-point array that no node above calls a buffer."""
    if not (is_array(place.node) and is_inexact(place.node.dtype)):
        return False
    if is_statistic(place) or _is_bare_in_nnx(place):
        return False
    keys = [place.key]
    for above in place.ancestors():
        buffers = above.node.buffers() if isinstance(above.node, Node) else ()
        if any(tuple(keys[: len(buffer)]) == buffer for buffer in buffers):
            return False
        keys.insert(0, above.key)
    return True


def _is_bare_in_nnx(place: Place) -> bool:
    """NNX trains only what is in a `Param`. A bare array, such as a position table, is fixed."""
    modules = mutable_module_classes()
    for above in place.ancestors() if modules else ():
        if issubclass(type(above.node), modules):
            return True
        if type(above.node) not in (list, tuple, dict):  # a variable, or another library's layer
            break
    return False


def parameters(places: Iterable[Place]) -> list[Place]:
    """The parameters at or below some places."""
    return patterns.in_order(at for place in places for at in place.walk() if is_parameter(at))


def weight_identity(place: Place) -> Any:
    """What tells one weight from another: its place, unless a variable ties it to other places."""
    kinds = variable_classes()
    box = next((up for up in place.ancestors() if isinstance(up.node, kinds)), None)
    return (id(box.node), id(place.node)) if box else place
