"""Tells what a spreadsheet does to a cell by itself, on opening and saving, from a real edit."""

import math
import re

from jaxtutor.classroom.gradebook.sheets import to_number


def is_unedited(saved: str, written: str, encoding: str) -> bool:
    """Whether a cell that was written as `written` could have been saved as `saved`, untouched."""
    if saved == written:
        return True
    number, exact = to_number(saved), to_number(written)
    if number is not None and exact is not None:
        is_shortened = "E+" in saved and math.isclose(number, exact, rel_tol=0.01)
        has_separators = re.sub(r"[.,\s](?=\d{3}\b)", "", saved) == written and len(written) > 3
        return number == exact or is_shortened or has_separators

    saved, written = _tidy(saved), _tidy(written)
    misread = written.encode(errors="replace").decode("cp1252", "replace")
    if saved in (written, misread):
        return True
    # A code page has a ? or a letter of its own wherever the text had one that is not English.
    if encoding.startswith("utf") or len(saved) != len(written):
        return False
    return all(
        new == old or (not old.isascii() and (new == "?" or not new.isascii()))
        for new, old in zip(saved, written, strict=True)
    )


def is_rounded(saved: str, written: str) -> bool:
    """Whether a number is the one written, in a column that is set to show fewer decimals."""
    number, exact = to_number(saved), to_number(written)
    decimals = re.fullmatch(r"\s*\d+[.,](\d+)\s*", saved)
    if number is None or exact is None or not decimals:
        return False
    return abs(number - exact) <= 0.5 * 10 ** -len(decimals[1])


def _tidy(text: str) -> str:
    """Drops the spaces around a text, and the quotes that keep it from being read as a formula."""
    return re.sub(r"(^|;)'", r"\1", text.strip().replace("\r\n", "\n"))
