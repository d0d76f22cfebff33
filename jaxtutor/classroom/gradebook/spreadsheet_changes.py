"""Recognises the changes that a spreadsheet makes to a cell by itself, when it saves a file.

Such a change must not be taken for an edit by the instructor.
"""

import math
import re

from jaxtutor.classroom.gradebook.sheets import to_number

_THOUSANDS_SEPARATOR = re.compile(r"[.,\s](?=\d{3}\b)")
_NUMBER_WITH_DECIMALS = re.compile(r"\s*\d+[.,](?P<decimals>\d+)\s*")
_QUOTE_BEFORE_A_FORMULA = re.compile(r"(^|;)'")


def is_unedited(saved: str, written: str, encoding: str) -> bool:
    """Returns whether a cell can have come back from a spreadsheet without anyone editing it.

    Args:
        saved: The cell's text as the spreadsheet saved it.
        written: Its text as the grader wrote it.
        encoding: The encoding that the saved file was read with.
    """
    if saved == written:
        return True
    saved_number = to_number(saved)
    written_number = to_number(written)
    if saved_number is None or written_number is None:
        return _is_same_text(_normalise(saved), _normalise(written), encoding)
    if saved_number == written_number:
        return True
    # A long id such as 123456789012 comes back as 1.23457E+11, and 1002 may come back as 1.002.
    is_shortened = "E+" in saved and math.isclose(saved_number, written_number, rel_tol=0.01)
    has_gained_separators = len(written) > 3 and _THOUSANDS_SEPARATOR.sub("", saved) == written
    return is_shortened or has_gained_separators


def is_rounded(saved: str, written: str) -> bool:
    """Returns whether the saved number is the written number, shown with fewer decimals."""
    saved_number = to_number(saved)
    written_number = to_number(written)
    match = _NUMBER_WITH_DECIMALS.fullmatch(saved)
    if saved_number is None or written_number is None or match is None:
        return False
    last_place = 10 ** -len(match["decimals"])
    return abs(saved_number - written_number) <= 0.5 * last_place


def _normalise(text: str) -> str:
    """Removes the spaces around a text, and the quotes that stop it from being run as a formula."""
    return _QUOTE_BEFORE_A_FORMULA.sub(r"\1", text.strip().replace("\r\n", "\n"))


def _is_same_text(saved: str, written: str, encoding: str) -> bool:
    """Returns whether two texts differ at most by what a wrong encoding does to them."""
    # This is what Excel shows if it opens UTF-8 as Western European.
    garbled = written.encode(errors="replace").decode("cp1252", "replace")
    if saved in (written, garbled):
        return True
    if encoding.startswith("utf") or len(saved) != len(written):
        return False
    return all(map(_is_same_letter, saved, written))


def _is_same_letter(saved: str, written: str) -> bool:
    """Compares two letters. An old encoding may turn any non-ASCII letter into another, or `?`."""
    if written.isascii():
        return saved == written
    return saved == "?" or not saved.isascii()
