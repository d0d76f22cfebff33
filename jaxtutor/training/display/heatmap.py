"""Paints norms as a PNG. Importing a plotting library would cost more than the whole display."""

import base64
import struct
import zlib

import numpy as np
from jaxtyping import Float

from jaxtutor.training.display.axes import Axis

# Stops along viridis, whose order is plain on light and on dark, and without colour vision.
_STOPS = np.array([(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)])
_SHADES = 64
_RAMP = [np.interp(np.linspace(0, 4, _SHADES), range(5), channel) for channel in _STOPS.T]
_ZERO, _NOT_FINITE = (136, 136, 136), (255, 64, 56)
_PALETTE = np.vstack([np.transpose(_RAMP), _ZERO, _NOT_FINITE]).astype(np.uint8).tobytes()


def heatmap(values: Float[np.ndarray, "row column"], axis: Axis, zoom: int = 1) -> str:
    """A data URI, with a square of `zoom` pixels a side for each value."""
    shades = np.clip(np.nan_to_num(axis.place(values)), 0, 1) * (_SHADES - 1)
    shades = np.select([values == 0, ~np.isfinite(values)], [_SHADES, _SHADES + 1], shades.round())
    return _png(shades.repeat(zoom, axis=0).repeat(zoom, axis=1))


def ramp() -> str:
    return _png(np.arange(_SHADES)[None])


def _png(shades: np.ndarray) -> str:
    height, width = shades.shape
    rows = np.zeros((height, 1 + width), np.uint8)  # each starts with 0, for "not filtered"
    rows[:, 1:] = shades
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 3, 0, 0, 0),  # 8 bits, with a palette
        b"PLTE" + _PALETTE,
        b"IDAT" + zlib.compress(rows.tobytes(), 3),
        b"IEND",
    ]
    file = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
    return f"data:image/png;base64,{base64.b64encode(file).decode()}"
