"""The mutable boxes in which NNX and Penzai keep their arrays. Neither library is imported here."""

import sys
from typing import Any


def _kinds(module: str, *names: str) -> tuple[type, ...]:
    found = (getattr(sys.modules.get(module), name, None) for name in names)
    return tuple(kind for kind in found if kind)


def opaque_kinds() -> Any:
    """The boxes that JAX takes for leaves. We look inside, at their `value`."""
    return _kinds("penzai.core.variables", "Parameter", "StateVariable")


def variable_kinds() -> tuple[type, ...]:
    return _kinds("flax.nnx", "Variable") + opaque_kinds()


def is_callable(node: Any) -> bool:
    """Whether a node is a layer or a function. An NNX variable only looks like one."""
    return callable(node) and not isinstance(node, variable_kinds())
