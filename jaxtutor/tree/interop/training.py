"""What the trainer needs to know about Flax, Equinox, Haiku and Penzai. It imports none of them."""

from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Protocol

from jaxtutor.tree.interop.variables import variable_classes
from jaxtutor.tree.walk import Place, type_name

DISTRIBUTIONS = ("flax", "equinox", "dm-haiku", "penzai")
"""The names under which pip installs these libraries. Checkpoints list them in this order."""

HOW_TO_RETURN_STATISTICS = """Return them under "state", in a tree like the model's:
  Linen:    return value, {"state": {**variables, **updates}}
  Equinox:  return value, {"state": (net, new_state)}
  Haiku:    return value, {"state": (params, new_state)}
The model must hold them too. To keep them as they are, run its layers in inference mode."""
"""Advice for the author of a loss function that loses a model's running statistics."""

_PACKAGES = {"flax", "haiku", "equinox", "penzai"}
_MOST_PARTS_BELOW_SITE_PACKAGES = 5  # of the path of a library's file, such as flax/linen/linear.py


class StackFrame(Protocol):
    """One of the Python calls that were under way when JAX traced an operation."""

    file_name: str
    function_name: str


def mutable_variables(model: object) -> list[Place]:
    """Returns the places of a model's NNX and Penzai variables, which a call may write to."""
    classes = variable_classes()
    return [place for place in Place(model).walk() if isinstance(place.node, classes)]


def is_bias_or_norm_weight(place: Place) -> bool:
    """Returns whether an array is a bias, a scale or a norm's weight, going by the usual names."""
    layers = [ancestor.node for ancestor in place.ancestors() if callable(ancestor.node)]
    if layers and type_name(layers[0]).endswith("Norm"):
        return True
    path = place.path.removesuffix(".value")  # a variable holds its array under this name
    return path.endswith(("bias", "scale"))


def is_marked_as_parameter(place: Place) -> bool | None:
    """Returns whether a library's conventions say that a trainable array is a parameter.

    Returns:
        True if it is in a variable such as `nnx.Param`, or under the key "params" as in Linen.
        False if it is under another key of a dict that has "params". None if nothing marks it.
    """
    for holder in (place, *place.ancestors()):
        if isinstance(holder.node, variable_classes()):
            return True
        parent = holder.parent.node if holder.parent else None
        if isinstance(parent, Mapping) and "params" in parent:
            return bool(holder.key == "params")
    return None


def batch_norm_among(frames: Iterable[StackFrame]) -> str | None:
    """Returns the name of a library's batch norm, such as "Flax's BatchNorm", if it is a caller."""
    return _library_caller(frames, "batchnorm.")


def dropout_among(frames: list[StackFrame]) -> str | None:
    """Returns the name of a library's dropout or attention layer, if it is a caller."""
    return _library_caller(frames, "dropout") or _library_caller(frames, "dot_product_attention")


def _library_caller(frames: Iterable[StackFrame], name_part: str) -> str | None:
    """Returns the first of a library's functions whose name, in lower case, has `name_part`."""
    for frame in frames:
        folders = PurePath(frame.file_name).parts[-_MOST_PARTS_BELOW_SITE_PACKAGES:]
        packages = _PACKAGES.intersection(folders)
        if packages and name_part in frame.function_name.lower():
            class_or_function = frame.function_name.partition(".")[0]
            return f"{packages.pop().title()}'s {class_or_function}"
    return None
