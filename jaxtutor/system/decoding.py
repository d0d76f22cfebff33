"""Turns bytes into text, for tables and text files alike. Beautiful Soup does the work.

Libraries that judge by the statistics of a text are not used, because they misread short files.
Beautiful Soup is imported late, because the import is slow and most commands read no text.
"""

from pathlib import Path
from typing import NamedTuple

# The first that fits is taken. Excel's plain "CSV" is cp1252 in Western Europe and the Americas.
# Latin-1 fits any bytes, so a file in another encoding can still be written back unchanged.
_ENCODINGS = ["utf-8", "cp1252", "latin-1"]
_LONGEST_MARK = 4  # bytes


class DecodedText(NamedTuple):
    """Holds a text, and what is needed to turn it back into the same bytes.

    Attributes:
        text: The text, without a byte order mark.
        encoding: The encoding that gave the text.
        mark: The byte order mark at the start of the bytes. It is empty if there was none.
    """

    text: str
    encoding: str
    mark: bytes


def decode_text(content: bytes) -> DecodedText:
    """Decodes any bytes: in the encoding that their mark names, or else in the first that fits."""
    from bs4 import UnicodeDammit

    if not content:  # the library would report that it could not decode this
        return DecodedText("", "utf-8", b"")
    decoded = UnicodeDammit(content, user_encodings=_ENCODINGS)
    assert decoded.unicode_markup is not None and decoded.original_encoding is not None
    mark = content.removesuffix(decoded.markup)
    return DecodedText(decoded.unicode_markup, decoded.original_encoding, mark)


def marked_encoding(path: Path) -> str | None:
    """Returns the encoding that a file's byte order mark names, or None.

    This is for a file that is too long for `decode_text`, and is read as a stream.
    """
    from bs4.dammit import EncodingDetector

    with path.open("rb") as file:
        start = file.read(_LONGEST_MARK)
    # Without the added spaces, the library would miss the mark of an empty UTF-16 file.
    _, encoding = EncodingDetector.strip_byte_order_mark(start.ljust(_LONGEST_MARK))
    return encoding


def valid_unicode(text: str) -> str:
    """Replaces with `?` each character that UTF-8 can't encode, which is an unpaired surrogate."""
    return text.encode(errors="replace").decode()
