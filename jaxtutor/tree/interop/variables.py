"""Recognises the mutable variables, mutable modules and running statistics of other libraries.

A variable is a box that holds one array, as `nnx.Param` does. A model can change it in place.
"""

import sys
from collections.abc import Mapping
from typing import Any

_LINEN_STATE_COLLECTIONS = ("cache", "constants", "intermediates", "spectral_stats")
_KEYS_OF_HAIKU_AVERAGE = {"average", "counter", "hidden"}


def loaded_classes(module: str, *names: str) -> tuple[type, ...]:
    """Returns the named classes of a module, or nothing if the module has not been imported."""
    found = (getattr(sys.modules.get(module), name, None) for name in names)
    return tuple(cls for cls in found if cls)


def leaf_variable_classes() -> Any:
    """Returns the classes of variables that JAX takes for leaves. Their array is in `.value`."""
    return loaded_classes("penzai.core.variables", "Parameter", "StateVariable")


def variable_classes() -> tuple[type, ...]:
    """Returns the classes of all variables."""
    return loaded_classes("flax.nnx", "Variable") + leaf_variable_classes()


def mutable_module_classes() -> tuple[type, ...]:
    """Returns the classes of the layers whose attributes can be set, which are NNX's."""
    return loaded_classes("flax.nnx", "Pytree", "Object")


def mutable_node_classes() -> tuple[type, ...]:
    """Returns the classes of the nodes, other than variables, that two models must not share."""
    return (
        *mutable_module_classes(),
        *loaded_classes("equinox.nn", "State"),  # which can't be used again once it is set
        *loaded_classes("flax.nnx.pytreelib", "PytreeState"),  # says which trace may set a module
    )


def mutable_model_classes() -> tuple[type, ...]:
    """Returns the classes of all objects that can change while a model runs."""
    return (
        *mutable_module_classes(),
        *variable_classes(),
        *loaded_classes("equinox.nn", "State"),
        *loaded_classes("flax.nnx", "Rngs"),
        *loaded_classes("torch.nn", "Module"),
    )


def clone_modules(modules: list[Any]) -> list[Any]:
    """Returns copies of some NNX modules. If two share a variable, their copies share one too."""
    return sys.modules["flax.nnx"].clone(modules) if modules else []


def is_callable(node: object) -> bool:
    """Returns whether a node is a layer or a function. An NNX variable only looks like one."""
    return callable(node) and not isinstance(node, variable_classes())


def is_state_variable(node: object) -> bool:
    """Returns whether a node is a variable that is not trained, such as a running mean."""
    trained_classes = (
        *loaded_classes("flax.nnx", "Param"),
        *loaded_classes("penzai.core.variables", "Parameter"),
    )
    return isinstance(node, variable_classes()) and not isinstance(node, trained_classes)


def holds_statistics(parent: object, key: Any, node: object) -> bool:
    """Returns whether a node is where Linen, Equinox or Haiku keeps running statistics.

    Args:
        parent: The node that holds `node`, or None at the root.
        key: The key of `node` in its parent.
        node: The node to test.
    """
    if key == "batch_stats":  # Linen's
        return True
    if isinstance(node, loaded_classes("equinox.nn", "State", "StateIndex")):
        return True
    if not isinstance(node, Mapping):
        return False
    if isinstance(parent, Mapping) and "params" in parent:
        is_haiku_state = key == "state" and all(isinstance(part, Mapping) for part in node.values())
        if is_haiku_state or key in _LINEN_STATE_COLLECTIONS:
            return True
    return node.keys() == _KEYS_OF_HAIKU_AVERAGE
