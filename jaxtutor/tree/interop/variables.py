"""Where other libraries keep their variables and statistics. None of them is imported here."""

import sys
from collections.abc import Mapping
from typing import Any

_LINEN_COLLECTIONS = ("cache", "constants", "intermediates", "spectral_stats")


def loaded_classes(module: str, *names: str) -> tuple[type, ...]:
    """These classes of a module, if it has been imported."""
    found = (getattr(sys.modules.get(module), name, None) for name in names)
    return tuple(kind for kind in found if kind)


def leaf_variable_classes() -> Any:
    """The boxes that JAX takes for leaves. We look inside, at their `value`."""
    return loaded_classes("penzai.core.variables", "Parameter", "StateVariable")


def variable_classes() -> tuple[type, ...]:
    return loaded_classes("flax.nnx", "Variable") + leaf_variable_classes()


def mutable_module_classes() -> tuple[type, ...]:
    """The classes of pytree nodes whose attributes can be set."""
    return loaded_classes("flax.nnx", "Pytree", "Object")


def is_state_variable(node: Any) -> bool:
    """Whether this is a variable that is not trained, such as a batch norm's running mean."""
    weights = loaded_classes("flax.nnx", "Param") + loaded_classes(
        "penzai.core.variables", "Parameter"
    )
    return isinstance(node, variable_classes()) and not isinstance(node, weights)


def holds_statistics(parent: Any, key: Any, node: Any) -> bool:
    """Whether `node` is where Linen, Equinox or Haiku keeps running statistics."""
    if key == "batch_stats" or isinstance(
        node, loaded_classes("equinox.nn", "State", "StateIndex")
    ):
        return True
    if not isinstance(node, Mapping):
        return False
    is_beside_params = isinstance(parent, Mapping) and "params" in parent
    if is_beside_params and (key in _LINEN_COLLECTIONS or key == "state" and _is_by_module(node)):
        return True
    return len(node) == 3 and node.keys() == {"average", "counter", "hidden"}  # Haiku's average


def _is_by_module(collection: Mapping[Any, Any]) -> bool:
    return all(isinstance(module, Mapping) for module in collection.values())


def is_callable(node: Any) -> bool:
    """Whether a node is a layer or a function. An NNX variable only looks like one."""
    return callable(node) and not isinstance(node, variable_classes())
