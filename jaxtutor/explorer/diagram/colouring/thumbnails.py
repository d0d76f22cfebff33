"""Makes the small pictures of the layers' outputs."""

import base64
import io
import math

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageColor

from jaxtutor.rendering.palette import colour

THUMBNAIL_NOTE = (
    "In a thumbnail, a pixel is the value furthest from 0 of those that it covers. "
    "Blue is above 0, red is below, and purple is NaN or inf. Each has its own scale."
)

_MOST_PIXELS = 24  # along one side
_LEAST_OPACITY = 0.06  # so that a picture of zeros can be seen


def shrink(array: np.ndarray, axes: tuple[str, ...]) -> Float[np.ndarray, "row column"]:
    """Returns a small table in which each entry is the value furthest from 0 in a part of an array.

    Args:
        array: A layer's output.
        axes: The names of its last axes, if they are known.
    """
    if np.iscomplexobj(array):
        array = np.abs(array)
    elif array.dtype not in (np.float32, np.float64):
        array = array.astype(np.float32)
    array = np.atleast_2d(array)
    kept_axes = _row_and_column_axes(array.shape, axes)
    other_axes = tuple(axis for axis in range(array.ndim) if axis not in kept_axes)

    def pooled(choose: np.ufunc) -> np.ndarray:
        table = choose.reduce(array, other_axes) if other_axes else array
        for axis, length in enumerate(table.shape):
            starts = np.arange(0, length, math.ceil(length / _MOST_PIXELS))
            table = choose.reduceat(table, starts, axis)
        return table

    with np.errstate(invalid="ignore"):
        highest = pooled(np.maximum)
        lowest = pooled(np.minimum)
        return np.where(-lowest > highest, lowest, highest)


def _row_and_column_axes(shape: tuple[int, ...], names: tuple[str, ...]) -> tuple[int, int]:
    """Picks the two axes to draw: the tokens' and the last, an image's two, or the last two."""
    last_axis = len(shape) - 1
    first_named_axis = len(shape) - len(names)
    for axis, name in enumerate(names, start=first_named_axis):
        if name in ("seq", "query") and 0 <= axis < last_axis:
            return axis, last_axis
    long_axes = [axis for axis, length in enumerate(shape) if length > 1]
    for axis in reversed(long_axes[:-1]):
        if shape[axis] == shape[axis + 1]:
            return axis, axis + 1
    if len(long_axes) >= 2:
        return long_axes[-2], long_axes[-1]
    if long_axes and long_axes[0] < last_axis:
        return long_axes[0], last_axis
    return last_axis - 1, last_axis


def thumbnail_url(table: Float[np.ndarray, "row column"]) -> str:
    """Returns the data URL of a PNG. It is clear at 0, so it suits a light page and a dark one."""
    is_finite = np.isfinite(table)
    sizes = np.abs(np.where(is_finite, table, 0))
    strengths = np.where(is_finite, sizes / (sizes.max() or 1), 1)

    pixels = np.empty((*table.shape, 4), np.uint8)  # red, green, blue and opacity
    pixels[..., :3] = ImageColor.getrgb(colour("blue"))
    pixels[np.signbit(table) & (sizes > 0), :3] = ImageColor.getrgb(colour("red"))
    pixels[~is_finite, :3] = ImageColor.getrgb(colour("purple"))
    pixels[..., 3] = np.round(255 * np.maximum(strengths, _LEAST_OPACITY))

    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
