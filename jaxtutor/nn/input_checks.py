"""Checks a layer's input, so that a wrong size gives an error that names the axis."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxtutor.tree.arrays import is_tracer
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


def padding_mask_for(layer: Any, vectors: Array, given: Any) -> Bool[Array, "*batch seq"] | None:
    """Returns which positions of a layer's input are real, or None if nothing marks any as padding.

    Args:
        layer: A layer whose field `padding_mask` is an Ask or None.
        vectors: The input that the mask is about, `[..., seq, width]`.
        given: The mask that the layer was called with, or None. It comes before the Ask's answer.
    """
    if given is None and layer.padding_mask is not None:
        given = layer.padding_mask()
    if given is None:
        return None
    mask = jnp.asarray(given)
    shape = vectors.shape[:-1]
    if mask.ndim == 0 or mask.shape != shape[-mask.ndim :]:
        problem = f"needs a padding mask of shape {shape}, but got {shape_text(mask)}."
        raise ShapeError(layer, problem)
    if mask.dtype != bool and not is_tracer(mask) and not np.isin(mask, [0, 1]).all():
        raise ShapeError(layer, "takes a padding mask of 1 at real tokens and 0 at padding.")
    return mask.astype(bool)
