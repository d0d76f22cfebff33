"""Tells a tree's parameters from the other things that it holds."""

import math
from typing import Any

import jax.numpy as jnp

from jaxtutor.tree.node import Node
from jaxtutor.tree.walk import Place, is_array


def is_parameter(place: Place) -> bool:
    """Whether this is a floating-point array that no node above calls a buffer."""
    if not (is_array(place.node) and jnp.issubdtype(place.node.dtype, jnp.inexact)):
        return False
    keys = [place.key]
    for above in place.ancestors():
        buffers = above.node.buffers() if isinstance(above.node, Node) else ()
        if any(tuple(keys[: len(buffer)]) == buffer for buffer in buffers):
            return False
        keys.insert(0, above.key)
    return True


def count_params(tree: Any) -> int:
    """The number of parameters in any pytree. A tied weight is one leaf, so it counts once.

    Integer arrays, random keys, State and a Provide's `fixed` values are not parameters.

    >>> jt.count_params({"weight": jnp.ones((3, 4)), "bias": jnp.ones(3), "step": jnp.array(0)})
    15
    """
    return sum(math.prod(place.node.shape) for place in Place(tree).walk() if is_parameter(place))
