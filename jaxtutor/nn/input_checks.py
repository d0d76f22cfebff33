"""Checks a layer's input, so that a wrong size gives an error that names the axis."""

from jaxtyping import Array

from jaxtutor.tree.errors import ShapeError
from jaxtutor.tree.layer import Layer
from jaxtutor.tree.shapes import shape_text


def check_input(layer: Layer, x: Array, names: tuple[str, ...], sizes: tuple[int, ...]) -> None:
    """Raises a `ShapeError` unless the last axes of `x` have the given sizes.

    Args:
        layer: The layer that was called with `x`.
        x: Its input.
        names: The names of the last axes, for the message.
        sizes: The sizes that those axes must have.
    """
    shape = getattr(x, "shape", ())
    if shape[-len(sizes) :] != sizes:
        expected = ", ".join(f"{name} {size}" for name, size in zip(names, sizes, strict=True))
        raise ShapeError(layer, f"takes {expected}, but got {shape_text(x)}.")
