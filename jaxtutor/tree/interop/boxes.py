"""Recognises the nodes and keys of other libraries that the explorer shows in a special way.

A box is a node that holds one array and says something about it. It shares that array's row.
"""

from typing import Any

from jaxtutor.tree.interop.variables import loaded_classes, variable_classes

NNX_BOOKKEEPING_KEYS = ("_pytree__state", "_object__state")
"""The keys under which NNX keeps state of its own, which is no part of the model."""


def box_classes() -> tuple[type, ...]:
    """Returns the classes of all boxes: variables, and Penzai's named arrays."""
    named_arrays = loaded_classes("penzai.core.named_axes", "NamedArray", "NamedArrayView")
    frozen = loaded_classes("penzai.core.variables", "ParameterValue", "StateVariableValue")
    return variable_classes() + named_arrays + frozen


def axis_names_in_box(box: Any) -> tuple[str, ...] | None:
    """Returns the names that a box gives to its array's last axes, or None if it gives none."""
    named_array: Any = loaded_classes("penzai.core.named_axes", "NamedArray")
    if isinstance(box, named_array):
        return tuple(str(name) for name in box.named_axes)
    return None
