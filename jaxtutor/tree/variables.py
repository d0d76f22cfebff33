"""The mutable boxes in which NNX and Penzai keep their arrays. Neither library is imported here."""

import sys
from typing import Any


def kinds_in(module: str, *names: str) -> tuple[type, ...]:
    """These classes of a module, if it has been imported."""
    found = (getattr(sys.modules.get(module), name, None) for name in names)
    return tuple(kind for kind in found if kind)


def opaque_kinds() -> Any:
    """The boxes that JAX takes for leaves. We look inside, at their `value`."""
    return kinds_in("penzai.core.variables", "Parameter", "StateVariable")


def variable_kinds() -> tuple[type, ...]:
    return kinds_in("flax.nnx", "Variable") + opaque_kinds()


def is_state(node: Any) -> bool:
    """Whether this is a variable that is not trained, such as a batch norm's running mean."""
    weights = kinds_in("flax.nnx", "Param") + kinds_in("penzai.core.variables", "Parameter")
    return isinstance(node, variable_kinds()) and not isinstance(node, weights)


def is_callable(node: Any) -> bool:
    """Whether a node is a layer or a function. An NNX variable only looks like one."""
    return callable(node) and not isinstance(node, variable_kinds())
