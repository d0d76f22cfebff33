"""Tells a tree's parameters from the other arrays that it holds."""

import functools
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp

from jaxtutor.tree import patterns
from jaxtutor.tree.node import Node
from jaxtutor.tree.variables import holds_statistics, is_state, module_kinds
from jaxtutor.tree.walk import Place, is_array


@functools.cache
def is_inexact(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.inexact)


def is_statistic(place: Place) -> bool:
    """Whether another library updates this array as the model runs, as it does a running mean."""
    return any(
        is_state(above.node)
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
    modules = module_kinds()
    for above in place.ancestors() if modules else ():
        if issubclass(type(above.node), modules):
            return True
        if type(above.node) not in (list, tuple, dict):  # a variable, or another library's layer
            break
    return False


def parameters(places: Iterable[Place]) -> list[Place]:
    """The parameters at or below some places."""
    return patterns.in_order(at for place in places for at in place.walk() if is_parameter(at))
