"""Turns numbers into shades. A scale reaches to the furthest value, so it cuts nothing off."""

import math
from collections.abc import Callable, Iterable

from jaxtutor.explorer.diagram.overlay import Shade

NAN_SHADE = Shade("purple", 1.0, "NaN")

_RATIO_FOR_LOG_SCALE = 20
_FAINTEST = 0.12  # on a log scale, the smallest value must not look like 0
_SUFFIXES = ("", "K", "M", "G", "T", "P")


def number_text(value: float) -> str:
    """Returns a number with three significant digits, as in 0.0123 or 1.23e-5."""
    if math.isnan(value):
        return "NaN"
    digits, _, exponent = f"{value or 0:.3g}".partition("e")
    return f"{digits}e{int(exponent)}" if exponent else digits


def count_text(count: float) -> str:
    """Returns a count with three significant digits, as in 768 or 7.09M."""
    rounded = float(f"{count:.3g}")
    thousands = min(int(math.log10(rounded)) // 3, len(_SUFFIXES) - 1) if rounded >= 1 else 0
    return f"{rounded / 1000**thousands:.3g}{_SUFFIXES[thousands]}"


class ShadeScale:
    """Gives shades to some numbers.

    If any is below zero, the scale is linear and centred on zero, with blue above and red below.
    Otherwise it is linear from zero, or logarithmic if the numbers span more than a factor of 20.

    Args:
        values: All the numbers.
        colour: The colour of the numbers above zero.
        as_text: Writes a number.
        is_centred: Whether to centre the scale on zero even if no number is below it.
    """

    def __init__(
        self,
        values: Iterable[float],
        colour: str = "blue",
        as_text: Callable[[float], str] = number_text,
        is_centred: bool = False,
    ) -> None:
        values = list(values)
        finite = [value for value in values if math.isfinite(value)]
        sizes = [abs(value) for value in finite if value]
        self._colour = colour
        self._as_text = as_text
        self._has_finite_values = bool(finite)
        self._has_zero = len(sizes) < len(finite)
        self._odd_texts = sorted(
            {number_text(value) for value in values if not math.isfinite(value)}
        )
        self._smallest = min(sizes, default=0.0)
        self._largest = max(sizes, default=0.0)
        self.is_signed = is_centred or any(value < 0 for value in finite)
        self.is_log = not self.is_signed and self._largest > _RATIO_FOR_LOG_SCALE * self._smallest

    def shade(self, value: float) -> Shade:
        """Returns the shade of one of the numbers."""
        if not math.isfinite(value):
            return NAN_SHADE._replace(text=number_text(value))
        if value == 0 or not self._largest:
            strength = 0.0
        elif self.is_log:
            span = math.log(self._largest) - math.log(self._smallest)
            fraction = (math.log(value) - math.log(self._smallest)) / span
            strength = _FAINTEST + (1 - _FAINTEST) * fraction
        else:
            strength = abs(value) / self._largest
        colour = "red" if value < 0 else self._colour
        return Shade(colour, min(max(strength, 0.0), 1.0), self._as_text(value))

    def samples(self) -> list[Shade]:
        """Returns the shades for a legend, with both ends of the scale among them."""
        largest = self._largest
        values: list[float]
        if not largest:
            values = [0] if self._has_finite_values else []
        elif self.is_signed:
            values = [-largest, -largest / 2, 0, largest / 2, largest]
        elif self.is_log:
            steps = [self._smallest ** (1 - step / 3) * largest ** (step / 3) for step in range(4)]
            values = [0, *steps] if self._has_zero else steps
        else:
            values = [0, largest / 2, largest]
        odd_shades = [NAN_SHADE._replace(text=" or ".join(self._odd_texts))]
        return [self.shade(value) for value in values] + (odd_shades if self._odd_texts else [])

    def title(self, subject: str) -> str:
        """Returns the title of a legend. It says so if the scale is logarithmic."""
        return f"{subject} (log scale)" if self.is_log else subject
