"""Switches the layers of other libraries from training to inference.

An Equinox or Penzai layer is frozen, so it is replaced by a new one. An NNX module changes itself.
"""

import dataclasses
import sys
from typing import Any

from jaxtutor.tree.interop.variables import loaded_classes
from jaxtutor.tree.node import with_fields
from jaxtutor.tree.walk import Place

_PENZAI_DROPOUT_MODULE = "penzai.nn.dropout"


def has_training_mode(node: Any) -> bool:
    """Returns whether a node is a frozen layer that `for_inference` can switch."""
    node_class = type(node)  # `isinstance` would also accept a wrapper around such a layer
    if issubclass(node_class, loaded_classes("equinox", "Module")):
        return any(field.name == "inference" for field in dataclasses.fields(node))
    return issubclass(node_class, loaded_classes(_PENZAI_DROPOUT_MODULE, "StochasticDropout"))


def for_inference(layer: Any) -> Any:
    """Returns the replacement, in inference mode, for a layer that `has_training_mode`."""
    if isinstance(layer, loaded_classes("equinox", "Module")):
        return with_fields(layer, inference=True)
    penzai_dropout = sys.modules[_PENZAI_DROPOUT_MODULE]
    return penzai_dropout.DisabledDropout(layer.drop_rate, layer.share_across_axes)


def switch_mutable_modules(model: Any) -> None:
    """Puts every NNX module of a model in inference mode. This changes the modules in place."""
    module_classes = loaded_classes("flax.nnx", "Module")
    if not module_classes:
        return
    stack = [Place(model)]
    while stack:
        place = stack.pop()
        if issubclass(type(place.node), module_classes):
            place.node.eval()  # which also switches the modules inside it
        else:
            stack.extend(place.children())
