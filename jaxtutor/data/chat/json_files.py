"""Reads the records of a JSON Lines file, or of a file that holds one JSON array.

Each record comes with the line that it starts on, so that an error can name that line.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxtutor.data.reading import read_chunks
from jaxtutor.data.text_files import find_text_files

# Files that were joined may have a byte order mark in the middle.
_BLANK = re.compile(r"[\s\ufeff]*")
_KEY_OF_CONVERSATION = re.compile(r'"(messages|conversations?|role|from|prompt|instruction)"\s*:')
_START_OF_RECORD = re.compile(r'[\s\ufeff\[]*\{\s*"')
_CHARACTERS_TO_RECOGNISE = 2**16


def read_records(path: Path, encoding: str | None) -> Iterator[tuple[int, Any]]:
    """Yields the number of the line that each record starts on, and the record."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name one file of conversations.")
    [file] = find_text_files(path, encoding)
    # The text is not split into lines: a record may span several, and a string may hold U+2028.
    reader = _RecordReader("".join(read_chunks(file)), path)
    while reader.next_character():
        if reader.is_at_array_of_records():
            yield from reader.read_array()
        else:
            yield reader.line, reader.read_value()


def looks_like_conversations(path: Path, encoding: str | None) -> bool:
    """Returns whether a file starts as JSON does, with one of the keys that conversations have."""
    if not path.is_file():
        return False
    [file] = find_text_files(path, encoding)
    with path.open(encoding=file.encoding, errors="replace") as stream:
        start = stream.read(_CHARACTERS_TO_RECOGNISE)
    return bool(_START_OF_RECORD.match(start) and _KEY_OF_CONVERSATION.search(start))


def is_message(value: object) -> bool:
    """Returns whether a value is one message, and not a record that holds a conversation."""
    return isinstance(value, dict) and ("role" in value or "from" in value)


class _RecordReader:
    """Moves through a text of JSON values.

    Attributes:
        line: The number of the line that the reader has reached.
    """

    def __init__(self, text: str, path: Path) -> None:
        self.line = 1
        self._text = text
        self._path = path
        self._position = 0
        self._decoder = json.JSONDecoder()

    def next_character(self) -> str:
        """Skips blank space, and returns the character after it. At the end it returns ""."""
        self._move_to(self._after_blank(self._position))
        return self._text[self._position : self._position + 1]

    def is_at_array_of_records(self) -> bool:
        """Returns whether an array starts here that is not itself one list of messages."""
        if self.next_character() != "[":
            return False
        try:
            first, _ = self._decoder.raw_decode(self._text, self._after_blank(self._position + 1))
        except (ValueError, RecursionError):  # reading the whole value will report this
            return False
        return isinstance(first, dict | list) and not is_message(first)

    def read_array(self) -> Iterator[tuple[int, Any]]:
        """Yields each item of the array that starts here, with its line."""
        separator = "["
        while separator != "]":
            self._move_to(self._position + 1)
            self.next_character()
            yield self.line, self.read_value()
            separator = self.next_character()
            if separator not in (",", "]"):
                raise ValueError(f"{self._path}, line {self.line}: The array lacks a ',' or a ']'.")
        self._move_to(self._position + 1)

    def read_value(self) -> Any:
        """Returns the value that starts here, and moves past it."""
        where = f"{self._path}, line {self.line}"
        try:
            value, end = self._decoder.raw_decode(self._text, self._position)
        except json.JSONDecodeError as error:
            problem = error.msg.removesuffix(" at")
            raise ValueError(
                f"{where}: What starts here is not valid JSON. {problem} at line {error.lineno}, "
                f"column {error.colno}."
            ) from None
        except (ValueError, RecursionError) as error:  # a huge number, or very deep nesting
            raise ValueError(f"{where}: This JSON can't be read: {error}") from None
        self._move_to(end)
        return value

    def _after_blank(self, position: int) -> int:
        blank = _BLANK.match(self._text, position)
        assert blank is not None
        return blank.end()

    def _move_to(self, position: int) -> None:
        self.line += self._text.count("\n", self._position, position)
        self._position = position
