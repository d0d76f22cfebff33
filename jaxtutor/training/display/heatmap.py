"""Paints the norms of each layer over time as a PNG image."""

import functools
import io

import numpy as np
from jaxtyping import Float, Int
from PIL import Image, ImageColor

from jaxtutor.rendering.palette import colour
from jaxtutor.training.display.axes import ChartAxis

# Five points along the colour map viridis, from low to high. Its order is clear on a light page,
# on a dark one, and without colour vision. Importing matplotlib for it would take too long.
_VIRIDIS = np.array([(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)])
_SHADE_COUNT = 64
# Two more colours follow the shades in the image's palette.
_INDEX_OF_ZERO = _SHADE_COUNT
_INDEX_OF_NOT_FINITE = _SHADE_COUNT + 1


def heatmap_png(values: Float[np.ndarray, "row column"], axis: ChartAxis, zoom: int) -> bytes:
    """Returns an image with a square for each value. A zero is grey, and NaN or inf is red.

    Args:
        values: The numbers to paint.
        axis: The range of values that the colours span.
        zoom: The side of each square, in pixels.
    """
    fractions = np.clip(np.nan_to_num(axis.fraction_at(values)), 0, 1)
    indices = np.round(fractions * (_SHADE_COUNT - 1))
    indices[values == 0] = _INDEX_OF_ZERO
    indices[~np.isfinite(values)] = _INDEX_OF_NOT_FINITE
    return _png(indices.repeat(zoom, axis=0).repeat(zoom, axis=1))


@functools.cache
def colour_scale_png() -> bytes:
    """Returns an image of one row, which has the heatmap's colours from low to high."""
    return _png(np.arange(_SHADE_COUNT)[None, :])


def _png(indices: Int[np.ndarray, "row column"]) -> bytes:
    image = Image.fromarray(np.ascontiguousarray(indices, np.uint8))
    image.putpalette(_palette())
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=3)  # training waits for this, so speed matters most
    return file.getvalue()


@functools.cache
def _palette() -> bytes:
    """Returns the red, green and blue of each colour index."""
    positions = np.linspace(0, len(_VIRIDIS) - 1, _SHADE_COUNT)
    channels = [np.interp(positions, range(len(_VIRIDIS)), channel) for channel in _VIRIDIS.T]
    shades = np.column_stack(channels)  # [shade, 3]
    grey = ImageColor.getrgb(colour("grey"))
    red = ImageColor.getrgb(colour("red"))
    return np.vstack([shades, grey, red]).astype(np.uint8).tobytes()
