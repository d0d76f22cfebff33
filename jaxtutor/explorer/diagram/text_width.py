"""Estimates how wide a text is in Helvetica or Arial, since the kernel has no browser to ask."""

import functools
import unicodedata

_WIDTHS = {  # as shares of the font's size
    "ijl.,:;'|! ": 0.27,
    "ftrI[]()/-·": 0.33,
    "mwMW%…→@": 0.9,
    "ABCDEGHKNOPQRSUVXY&": 0.72,
}
_USUAL_WIDTH = 0.56
_BOLD_FACTOR = 1.09


@functools.lru_cache(4096)
def text_width(text: str, font_size: float, *, is_bold: bool = False) -> float:
    """Returns the width of a text in pixels."""
    width = font_size * sum(_width_of(character) for character in text)
    return width * _BOLD_FACTOR if is_bold else width


def _width_of(character: str) -> float:
    if unicodedata.east_asian_width(character) in "WF":
        return 1.1
    return next((width for group, width in _WIDTHS.items() if character in group), _USUAL_WIDTH)


def fitted(text: str, max_length: int) -> str:
    """Returns a text on one line, without characters that XML forbids, and cut short if long."""
    shown = "".join(
        character if character.isprintable() else repr(character)[1:-1]
        for character in text[: max_length + 1]
    )
    return shown if len(shown) <= max_length else f"{shown[: max_length - 1]}…"
