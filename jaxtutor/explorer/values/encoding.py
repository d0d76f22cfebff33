"""Turns numbers and arrays into values that JSON can hold."""

import base64
import math
from typing import Any, SupportsFloat

import numpy as np

_LARGEST_WRITTEN_IN_FULL = 1e16
_DIGITS_OF_FLOAT64 = 17


def json_float(value: SupportsFloat) -> float | None:
    """Returns a number as a float, or None if it is NaN or infinite."""
    return float(value) if math.isfinite(value) else None


def as_base64(array: np.ndarray) -> str:
    """Returns an array's bytes, row by row, in base64."""
    return base64.b64encode(array.tobytes()).decode()


def number_text(number: Any) -> str:
    """Writes a NumPy scalar with the fewest digits that no other value of its dtype shares."""
    value = number.item()
    if isinstance(value, complex):
        imaginary = number_text(number.imag)
        sign = "" if imaginary.startswith("-") else "+"
        return f"{number_text(number.real)}{sign}{imaginary}j"
    if not isinstance(value, float) or not math.isfinite(value):
        return str(value)
    if value.is_integer() and abs(value) < _LARGEST_WRITTEN_IN_FULL:
        return str(int(value))
    with np.errstate(over="ignore"):
        for digits in range(1, _DIGITS_OF_FLOAT64):
            rounded = float(f"{value:.{digits}g}")
            if type(number)(rounded) == number:
                return repr(rounded)
    return repr(value)
