"""Works out which axes of an activation are its positions, its heads and its features.

The names describe the last axes of an array. Any axes before those are batch axes. Where no layer
names the axes, the model is assumed to pass `[..., seq, width]` from layer to layer.
"""

from jaxtyping import Array

from jaxtutor import nn
from jaxtutor.surgery.sites import is_input
from jaxtutor.transformer.model import Transformer
from jaxtutor.tree.layer import After
from jaxtutor.tree.shapes import axis_names, shape_text
from jaxtutor.tree.walk import Place


def axes_at(site: Place) -> tuple[str, ...]:
    """Returns the names of the last axes of the activation at a site."""
    return _input_axes(site) if is_input(site) else output_axes(site)


def output_axes(place: Place) -> tuple[str, ...]:
    """Returns the names of the last axes of a layer's output."""
    # A layer that was inserted after another is assumed to keep the axes of that other layer.
    place = place.outermost()
    while place.parent and isinstance(place.parent.node, After):
        place = place.parent.outermost()

    if names_from_parent := axis_names(place):
        return names_from_parent
    layer = place.chain()[-1].node
    if isinstance(layer, nn.Linear):
        return ("seq", *layer.outputs)
    return ("seq", "width")


def _input_axes(place: Place) -> tuple[str, ...]:
    """Returns the names of the last axes of a layer's input."""
    layer = place.chain()[-1].node
    if isinstance(layer, nn.Embed | Transformer):
        return ("seq",)
    if isinstance(layer, nn.Linear):
        return ("seq", *layer.inputs)
    if isinstance(layer, nn.Unembed):
        return ("seq", "width")
    return output_axes(place)


def find_axis(names: tuple[str, ...], wanted: str) -> int | None:
    """Returns the index of a named axis, counted from the end, or None if there is no such axis.

    Args:
        names: The names of the last axes of an array.
        wanted: The name to look for. "position" finds an axis named "seq" or "query".

    >>> from jaxtutor.surgery.axes import find_axis
    >>> find_axis(("head", "query", "key"), "position")
    -2
    """
    accepted = ("seq", "query") if wanted == "position" else (wanted,)
    for index, name in enumerate(names):
        if name in accepted:
            return index - len(names)
    return None


def along_axis(vector: Array, axis: int) -> Array:
    """Reshapes a vector so that it broadcasts along one axis, which is counted from the end."""
    later_axes = (1,) * (-axis - 1)
    return vector.reshape(-1, *later_axes)


def check_has_axes(layer: nn.Layer, output: Array, names: tuple[str, ...]) -> None:
    """Raises a `ShapeError` if a layer's output has fewer axes than there are names."""
    if output.ndim < len(names):
        problem = (
            f"gives {shape_text(output)}, whose axes are not {names}. A layer inside a vmap over "
            "positions sees one at a time: patch a layer outside that vmap."
        )
        raise nn.ShapeError(layer, problem)
