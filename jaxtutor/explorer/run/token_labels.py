"""Labels tokens for people to read, so that two different tokens do not look the same.

Decoding one token is not enough for that. A token may hold only part of a character, a
SentencePiece tokenizer drops the space at the start of a text, and some characters can't be seen.
"""

import contextlib
import functools
import re
from collections.abc import Iterable
from typing import Any

from jaxtutor.data.tokenizers import ByteTokenizer, is_unused_id, library_tokenizer

_WHITE_SPACE_MARKS = {" ": "·", "\n": "↵", "\t": "⇥"}
_EMPTY_MARK = "∅"
_REPLACEMENT_CHARACTER = "\ufffd"
_RESERVED_CHARACTERS = {*_WHITE_SPACE_MARKS.values(), _EMPTY_MARK, _REPLACEMENT_CHARACTER}

# Python calls these printable, but they are drawn as nothing: fillers and variation selectors.
_BLANK_CHARACTER = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
_BYTE_PIECE = re.compile(r"<0x([0-9A-Fa-f]{2})>")  # how SentencePiece names the token of one byte
_ESCAPED_BYTES = range(0xDC80, 0xDD00)  # where "surrogateescape" puts bytes that make no character
_MOST_TOKENS_DECODED_TOGETHER = 8  # several characters in a row may each span two tokens


def token_labels(tokenizer: Any, token_ids: Iterable[Any]) -> list[str]:
    """Returns the `token_label` of each id."""
    return [token_label(tokenizer, int(token_id)) for token_id in token_ids]


def token_label(tokenizer: Any, token_id: int) -> str:
    r"""Returns the text that a token adds in the middle of a text, with any space before it.

    Part of a character is written as bytes, such as `\xf0\x9f`, and a character that can't be seen
    by its number, such as `\u00a0`. Spaces, tabs and newlines stay: see `with_visible_spaces`.

    Args:
        tokenizer: A tokenizer of any library. With None, the label is the id itself.
        token_id: The token. One that the tokenizer lacks is labelled by its id, as in "#50300".
    """
    if tokenizer is None:
        return str(token_id)
    if is_unused_id(tokenizer, token_id):
        return f"#{token_id}"
    try:
        return _label_of_known_token(tokenizer, token_id)
    except Exception:  # another library's tokenizer may refuse an unused id, with any error
        return f"#{token_id}"


def with_visible_spaces(label: str) -> str:
    """Returns a label with marks for its white space, as `formatToken` does in the browser."""
    return label.translate(str.maketrans(_WHITE_SPACE_MARKS)) or _EMPTY_MARK


def with_real_spaces(text: str) -> str:
    """Returns the label that a text with marks for its white space stands for."""
    for character, mark in _WHITE_SPACE_MARKS.items():
        text = text.replace(mark, character)
    return text


def added_text(tokenizer: Any, earlier_ids: list[int], new_ids: list[int]) -> str:
    """Returns the text that some tokens add to earlier ones. Broken characters show as bytes."""
    if tokenizer is None:
        return "".join(f" {token_id}" for token_id in new_ids)
    whole = _decoded_after(tokenizer, earlier_ids, new_ids)
    if whole is not None:
        return whole

    texts = []
    start = 0
    while start < len(new_ids):
        upcoming = new_ids[start : start + _MOST_TOKENS_DECODED_TOGETHER]
        piece, token_count = _first_readable_piece(tokenizer, earlier_ids, upcoming)
        texts.append(piece)
        start += token_count
    return "".join(texts)


def whole_character_count(tokenizer: Any, ids: list[int]) -> int:
    """Returns how many of some tokens are left without any unfinished character at their end."""
    if tokenizer is None:
        return len(ids)
    fewest = max(len(ids) - _MOST_TOKENS_DECODED_TOGETHER, 0)
    for count in range(len(ids), fewest - 1, -1):
        with contextlib.suppress(Exception):  # another library's tokenizer may refuse an unused id
            if not tokenizer.decode(ids[:count]).endswith(_REPLACEMENT_CHARACTER):
                return count
    return len(ids)


def _first_readable_piece(
    tokenizer: Any, earlier_ids: list[int], upcoming: list[int]
) -> tuple[str, int]:
    """Returns the text and number of the fewest tokens that make whole characters, or one label."""
    for token_count in range(1, len(upcoming) + 1):
        text = _decoded_after(tokenizer, earlier_ids, upcoming[:token_count])
        if text is not None:
            return text, token_count
    return token_label(tokenizer, upcoming[0]), 1


def _decoded_after(tokenizer: Any, earlier_ids: list[int], new_ids: list[int]) -> str | None:
    """Decodes tokens as they read after others. Returns None unless they are whole characters."""
    context = earlier_ids[-_MOST_TOKENS_DECODED_TOGETHER:]
    try:
        start = tokenizer.decode(context)
        text = tokenizer.decode(context + new_ids)
        text = text.removeprefix(start) if text.startswith(start) else tokenizer.decode(new_ids)
    except Exception:  # another library's tokenizer may refuse an unused id, with any error
        return None
    return None if _REPLACEMENT_CHARACTER in text else text


def _label_of_known_token(tokenizer: Any, token_id: int) -> str:
    text = tokenizer.decode([token_id])
    piece = _vocabulary_entry(tokenizer, token_id)
    one_byte = _BYTE_PIECE.fullmatch(piece or "")
    if one_byte and text != piece:
        # It stays a byte even if it is a whole character, since that has a token of its own too.
        return f"\\x{one_byte[1].lower()}"

    if _REPLACEMENT_CHARACTER not in text:
        text = _text_after_another_token(tokenizer, token_id, text)
    elif content := _bytes_of_token(tokenizer, token_id, piece):
        text = content.decode(errors="surrogateescape")
    elif piece is None:  # nothing else can tell it from the other parts of characters
        return f"#{token_id}"
    return "".join(_readable(character) for character in text) or piece or f"#{token_id}"


def _text_after_another_token(tokenizer: Any, token_id: int, text_alone: str) -> str:
    """Returns a token's text with the leading space that some tokenizers drop from a first one."""
    twice = tokenizer.decode([token_id, token_id])
    if twice.startswith(text_alone) and twice != text_alone:
        return twice.removeprefix(text_alone)
    return text_alone


def _vocabulary_entry(tokenizer: Any, token_id: int) -> str | None:
    """Returns a token as its vocabulary spells it, such as "Ġthe", or None if that is unknown."""
    backend = library_tokenizer(tokenizer)
    # These are the methods of the tokenizers, transformers and sentencepiece libraries.
    for method_name in ("id_to_token", "convert_ids_to_tokens", "id_to_piece"):
        if hasattr(backend, method_name):
            return getattr(backend, method_name)(token_id)
    return None


def _bytes_of_token(tokenizer: Any, token_id: int, piece: str | None) -> bytes | None:
    """Returns the bytes of a byte-level tokenizer's token, and None for any other token."""
    if isinstance(tokenizer, ByteTokenizer):
        return bytes([token_id])
    if hasattr(tokenizer, "decode_single_token_bytes"):  # tiktoken
        return tokenizer.decode_single_token_bytes(token_id)
    byte_of = _bytes_by_stand_in()
    if piece is not None and all(character in byte_of for character in piece):
        return bytes(byte_of[character] for character in piece)
    return None


@functools.cache
def _bytes_by_stand_in() -> dict[str, int]:
    """Returns the byte that each character stands for in a vocabulary such as GPT-2's.

    A byte that is a visible character stands for itself. The rest are numbered from 256 up.
    """
    visible = [byte for byte in range(256) if chr(byte).isprintable() and chr(byte) != " "]
    others = [byte for byte in range(256) if byte not in visible]
    table = {chr(byte): byte for byte in visible}
    table.update({chr(256 + index): byte for index, byte in enumerate(others)})
    return table


def _readable(character: str) -> str:
    """Returns a character itself, or its number if it can't be seen or could pass for a mark."""
    number = ord(character)
    if character in _WHITE_SPACE_MARKS:
        return character
    if number in _ESCAPED_BYTES:
        return f"\\x{number & 0xFF:02x}"
    if character == "\r":
        return "\\r"
    is_visible = character.isprintable() and not _BLANK_CHARACTER.match(character)
    if is_visible and character not in _RESERVED_CHARACTERS:
        return character
    return f"\\u{number:04x}" if number <= 0xFFFF else f"\\U{number:08x}"
