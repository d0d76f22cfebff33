"""Counts the parameters of a tree."""

import math
from typing import Any

from jaxtutor.tree.freezing import trainable_parameters
from jaxtutor.tree.parameters import parameters, weight_identity
from jaxtutor.tree.quantized import quantized_arrays
from jaxtutor.tree.walk import Place


def count_params(tree: Any, *, trainable: bool = False) -> int:
    """Counts the parameters of any pytree. A tied weight counts once.

    These are not parameters: integer arrays, random keys, State, batch statistics, patches and the
    `fixed` values of a Provide. A quantized weight counts as its matrix does, but is not trainable.

    Args:
        tree: A model, or any other pytree.
        trainable: Whether to leave out the frozen parameters too.

    Returns:
        The total number of elements in the parameter arrays.

    >>> jt.count_params({"weight": jnp.ones((3, 4)), "bias": jnp.ones(3), "step": jnp.array(0)})
    15
    """
    places = trainable_parameters(tree) if trainable else parameters([Place(tree)])
    if not trainable:
        places += quantized_arrays([Place(tree)])
    sizes = {weight_identity(place): math.prod(place.node.shape) for place in places}
    return sum(sizes.values())
