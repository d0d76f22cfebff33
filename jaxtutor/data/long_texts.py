"""Tokenizes a long text a part at a time, and gives the same ids as tokenizing it whole would.

A token can span several characters, so a cut in the wrong place would change the tokens around it.
The text is therefore cut only at the ends of words, where a test shows that no token changes.
"""

import itertools
import re
import warnings
from collections.abc import Iterable, Iterator

import numpy as np

from jaxtutor.data.special_tokens import encode_plain
from jaxtutor.data.tokenizers import ByteTokenizer, CharTokenizer, Tokenizer, encode_as_array

_WORD_END = re.compile(r"(?<=\w)\W")
_MARGIN = 256  # the number of characters on each side of a cut that the tokenizer is shown
_SEARCH_WINDOW = 16 * _MARGIN
_CUTS_TRIED_PER_WINDOW = 8
_MAX_UNCUT_LENGTH = 2**20


def encode_chunks(tokenizer: Tokenizer, chunks: Iterable[str]) -> Iterator[np.ndarray | list[int]]:
    """Returns an iterator over a text's ids, a part at a time. It adds no special tokens."""
    if isinstance(tokenizer, CharTokenizer | ByteTokenizer):  # any cut is safe for these
        return (encode_as_array(tokenizer, chunk) for chunk in chunks)
    return _encode_between_words(tokenizer, chunks)


def _encode_between_words(tokenizer: Tokenizer, chunks: Iterable[str]) -> Iterator[list[int]]:
    # After a cut, `text` starts with a margin whose tokens were already yielded, and are dropped.
    # Some tokenizers put a space before a text, and that space is then dropped with the margin.
    text = ""
    margin_tokens = 0
    for chunk in chunks:
        if cut := _find_safe_cut(tokenizer, text):
            yield encode_plain(tokenizer, text[:cut])[margin_tokens:]
            text = text[cut - _MARGIN :]
            margin_tokens = len(encode_plain(tokenizer, text[:_MARGIN]))
        elif len(text) > _MAX_UNCUT_LENGTH:
            warnings.warn(
                f"The text has no break between words for over {_MAX_UNCUT_LENGTH:,} characters, "
                "so it was cut inside a word. The tokens there may differ from the whole text's.",
                stacklevel=2,
            )
            yield encode_plain(tokenizer, text)[margin_tokens:]
            text = ""
            margin_tokens = 0
        text += chunk
    yield encode_plain(tokenizer, text)[margin_tokens:]


def _find_safe_cut(tokenizer: Tokenizer, text: str) -> int | None:
    """Returns the index of a word's end, late in the text, at which a cut is safe, or None."""
    last_allowed = len(text) - _MARGIN
    for start in reversed(range(2 * _MARGIN, last_allowed, _SEARCH_WINDOW)):
        end = min(start + _SEARCH_WINDOW, last_allowed)
        word_ends = _WORD_END.finditer(text, start, end)
        for word_end in itertools.islice(word_ends, _CUTS_TRIED_PER_WINDOW):
            if _is_safe_cut(tokenizer, text, word_end.start()):
                return word_end.start()
    return None


def _is_safe_cut(tokenizer: Tokenizer, text: str, cut: int) -> bool:
    """Returns whether the tokens before a cut are the same with and without the text after it."""
    before = encode_plain(tokenizer, text[cut - _MARGIN : cut])
    across = encode_plain(tokenizer, text[cut - _MARGIN : cut + _MARGIN])
    return across[: len(before)] == before
