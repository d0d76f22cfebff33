"""Finds the pure functions that other libraries put in their layers by default."""

import inspect
import sys
from collections.abc import Callable
from typing import Any


def default_activations() -> dict[str, Callable[..., Any]]:
    """Returns the lambda that an `eqx.nn.MLP` holds when it is given no final activation."""
    if "equinox" not in sys.modules:
        return {}
    parameters = inspect.signature(sys.modules["equinox"].nn.MLP.__init__).parameters
    return {"equinox:identity": parameters["final_activation"].default}
