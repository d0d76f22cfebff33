"""Counts the parameters of a tree."""

import math
from typing import Any

from jaxtutor.tree.freezing import trainable_parameters
from jaxtutor.tree.parameters import parameters, weight_identity
from jaxtutor.tree.walk import Place


def count_params(tree: Any, *, trainable: bool = False) -> int:
    """The number of parameters in any pytree. A tied weight is one leaf, so it counts once.

    Integer arrays, random keys, State, batch statistics, patches and a Provide's `fixed` values are
    not parameters. `trainable` leaves out the frozen ones too.

    >>> jt.count_params({"weight": jnp.ones((3, 4)), "bias": jnp.ones(3), "step": jnp.array(0)})
    15
    """
    places = trainable_parameters(tree) if trainable else parameters([Place(tree)])
    return sum({weight_identity(place): math.prod(place.node.shape) for place in places}.values())
