"""Makes the colour scale of a picture, and writes its numbers."""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from jaxtutor.explorer.results.protocol import ScaleData, ShownNumber


def scale_for(values: ArrayLike, label: str = "", at_least: float = 0.0) -> ScaleData:
    """Returns a scale that is centred on zero, and that reaches the largest finite value.

    Args:
        values: Every number that will be coloured.
        label: What the numbers stand for.
        at_least: A radius to use if the values are all smaller, such as 1 for probabilities.
    """
    numbers = np.asarray(values)
    finite = numbers[np.isfinite(numbers)]
    tests: dict[Literal["nan", "inf", "-inf"], np.ndarray] = {
        "nan": np.isnan(numbers),
        "-inf": numbers == -math.inf,
        "inf": numbers == math.inf,
    }
    return {
        "radius": max(float(np.abs(finite).max(initial=0)), at_least),
        "isSigned": bool((finite < 0).any()),
        "label": label,
        "specials": [name for name, is_special in tests.items() if is_special.any()],
    }


def shown_number(value: float) -> ShownNumber:
    """Returns a number in a form that JSON can hold."""
    if math.isnan(value):
        return "nan"
    if math.isinf(value):
        return "inf" if value > 0 else "-inf"
    return float(value)


def exact_text(value: float) -> str:
    """Writes a number with the fewest digits that tell it from every other of its precision."""
    if math.isfinite(value) and value == round(value) and abs(value) < 2**53:
        return str(round(value)).replace("-", "−")
    with np.errstate(over="ignore"):
        as_float32 = np.float32(value)
    text = str(as_float32) if float(as_float32) == value else repr(float(value))
    return text.replace("-", "−")


def rounded_text(value: float) -> str:
    """Writes a number with about three digits."""
    text = str(round(value)) if 1000 <= abs(value) < 1e6 else f"{value:.3g}"
    return text.replace("-", "−")
