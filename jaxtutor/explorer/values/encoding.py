"""Turns numbers and arrays into values that JSON can hold."""

import base64
import math
from typing import SupportsFloat

import numpy as np


def json_float(value: SupportsFloat) -> float | None:
    """Returns a number as a float, or None if it is NaN or infinite."""
    return float(value) if math.isfinite(value) else None


def as_base64(array: np.ndarray) -> str:
    """Returns an array's bytes, row by row, in base64."""
    return base64.b64encode(array.tobytes()).decode()
