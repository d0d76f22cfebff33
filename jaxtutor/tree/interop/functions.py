"""Knows the functions that other libraries put in their layers."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from jax import lax

from jaxtutor.tree.interop.variables import loaded_classes

_REDUCING_FUNCTIONS = (lax.add, lax.mul, lax.max, lax.min)


def is_an_option(function: object) -> bool:
    """Returns whether a function only says how a layer works, and so must not be wrapped.

    A pooling layer holds `lax.max` or the like, which JAX knows by its identity.
    `eqx.filter_vmap` holds an `if_array`, which chooses the axes to map.
    """
    is_reducing = any(function is known for known in _REDUCING_FUNCTIONS)
    return is_reducing or isinstance(function, loaded_classes("equinox", "if_array"))


def default_activations() -> dict[str, Callable[..., Any]]:
    """Returns the lambda that an `eqx.nn.MLP` holds when it is given no final activation."""
    if "equinox" not in sys.modules:
        return {}
    parameters = inspect.signature(sys.modules["equinox"].nn.MLP.__init__).parameters
    return {"equinox:identity": parameters["final_activation"].default}
