"""Reads text files a chunk at a time, so that a text of any size takes little memory.

The text comes out the same however it was saved: it has no byte order mark, each line ends in a
plain newline, and a letter with an accent is one character.
"""

import io
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from jaxtutor.data.errors import ArgumentAdvice

CHUNK_SIZE = 2**18
"""The number of characters that are read at once."""

_BINARY_CHECK_BYTES = 8192
_BYTE_ORDER_MARK = "\ufeff"


class TextFile(NamedTuple):
    """Holds a file's path and the encoding to read it in."""

    path: Path
    encoding: str


def read_files(files: list[TextFile]) -> Iterator[str]:
    """Yields the text of the files in chunks, with a blank line between one file and the next."""
    separator = ""
    for file in files:
        last_chunk = ""
        for chunk in _compose_accents(read_chunks(file)):
            if chunk:
                yield separator + chunk
                separator = ""
                last_chunk = chunk
        if last_chunk:
            separator = "\n" if last_chunk.endswith("\n") else "\n\n"


def rechunk(chunks: Iterable[str], size: int) -> Iterator[str]:
    """Yields the same text in chunks of exactly `size` characters. Only the last may be shorter.

    Later steps then give the same result, however the text was divided when it was read.
    """
    text = ""
    for chunk in chunks:
        text += chunk
        end = len(text) - len(text) % size
        for start in range(0, end, size):
            yield text[start : start + size]
        text = text[end:]
    if text:
        yield text


def is_binary(file: TextFile) -> bool:
    """Returns whether the start of a file holds the character zero, which no text does."""
    with file.path.open("rb") as stream:
        start = stream.read(_BINARY_CHECK_BYTES)
    return "\0" in start.decode(file.encoding, "replace")


def read_chunks(file: TextFile) -> Iterator[str]:
    """Yields a file's text without its byte order mark. Python turns CRLF and CR into newlines."""
    if is_binary(file):
        raise _binary_file_error(file)
    with (
        file.path.open("rb") as byte_stream,
        io.TextIOWrapper(byte_stream, file.encoding) as stream,
    ):
        try:
            yield stream.read(1).removeprefix(_BYTE_ORDER_MARK)
            while chunk := stream.read(CHUNK_SIZE):
                if "\0" in chunk:
                    raise _binary_file_error(file)
                yield chunk
        except UnicodeDecodeError as error:
            # `error.start` counts from the last bytes that were read, not from the file's start.
            offset = byte_stream.tell() - len(error.object) + error.start
            problem = f"{file.path} is not {file.encoding} at byte {offset}."
            raise _encoding_error(problem) from error
        except UnicodeError as error:  # the encoding is "utf-16", and no mark gives the byte order
            raise _encoding_error(f"{file.path} is not {file.encoding}: {error}.") from error


def _binary_file_error(file: TextFile) -> ArgumentAdvice:
    return _encoding_error(
        f"{file.path} holds zero bytes, so it looks binary and not like {file.encoding} text.",
        more_advice=" Or remove the zero bytes.",
    )


def _encoding_error(problem: str, more_advice: str = "") -> ArgumentAdvice:
    return ArgumentAdvice(
        before=f"{problem} If it is text, name its encoding, as in ",
        argument="encoding",
        value="cp1252",
        after=f" or 'utf-16-le'.{more_advice}",
    )


def _compose_accents(chunks: Iterable[str]) -> Iterator[str]:
    """Yields the text in Unicode's form NFC, in which a letter and its accent are one character."""
    held_back = ""
    for chunk in chunks:
        text = unicodedata.normalize("NFC", held_back + chunk)
        # The last letter is held back, since the next chunk may start with its accent.
        last_letter = len(text) - 1
        while last_letter > 0 and unicodedata.combining(text[last_letter]):
            last_letter -= 1
        yield text[:last_letter]
        held_back = text[last_letter:]
    yield held_back
