"""Compares the settings of other libraries' nodes, for `jt.diff`."""

from typing import Any

from jaxtutor.tree.interop.pytorch import is_torch_module
from jaxtutor.tree.interop.variables import leaf_variable_classes


def hidden_settings(node: Any) -> str | None:
    """Returns the settings of a node that JAX can't look inside, as text. Others give None."""
    if is_torch_module(node):
        return str(node.extra_repr())
    if isinstance(node, leaf_variable_classes()):
        return repr(node.label)
    return None
