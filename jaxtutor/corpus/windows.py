"""Cuts a corpus, in any of its forms, into the windows of tokens that a model is run on."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxtutor.data.special_tokens import encode_prompt
from jaxtutor.data.text import ChatData, TaskData, TextData
from jaxtutor.data.token_storage import copy_ids
from jaxtutor.tree.arrays import is_array, is_tracer
from jaxtutor.tree.shapes import shape_text

_FORMS = "a TextData, a text, an array of token ids, or an iterable of texts or of such arrays"


class TokenWindow(NamedTuple):
    """Holds some consecutive tokens of one text.

    Attributes:
        ids: The tokens.
        text: The number of the text in the corpus.
        start: The position of the first token in that text.
    """

    ids: np.ndarray
    text: int
    start: int


class Corpus:
    """Reads the texts of a corpus, one at a time.

    Args:
        source: What the user gave as the corpus.
        tokenizer: It encodes any text that is a string. It may be None if there is none.
        vocab: The number of tokens that the model has, or None if that is not known.
    """

    def __init__(self, source: Any, tokenizer: Any, vocab: int | None) -> None:
        if isinstance(source, os.PathLike) or (isinstance(source, str) and _is_file(source)):
            raise TypeError(f"{source} is a path. To read it, use jt.TextData.from_file.")
        is_iterable = isinstance(source, Iterable | TextData)
        if not is_iterable or isinstance(source, Mapping | bytes):
            raise TypeError(f"A corpus is {_FORMS}, not {shape_text(source)}.")
        self._source = source
        self._tokenizer = tokenizer
        self._vocab = vocab

    @property
    def row_length(self) -> int | None:
        """The length of the rows, if the corpus is one array of several texts."""
        tokens = self._source[0] if _is_padded_batch(self._source) else self._source
        shape: tuple[int, ...] = getattr(tokens, "shape", ())
        return shape[1] if len(shape) == 2 else None

    @property
    def token_count(self) -> int | None:
        """The number of tokens, if it is known without reading the corpus."""
        if isinstance(self._source, TextData):
            return len(self._source.train) + len(self._source.validation)
        return self._source.size if is_array(self._source) else None

    @property
    def text_count(self) -> int | None:
        """The number of texts, if the corpus is a list of strings or the like."""
        source = self._source
        is_list = isinstance(source, list | tuple)
        return len(source) if is_list and all(isinstance(text, str) for text in source) else None

    def windows(self, context: int) -> Iterator[TokenWindow]:
        """Yields each token once, in windows of `context` tokens. A text's last may be shorter."""
        for number, ids in enumerate(self._texts()):
            for start in range(0, len(ids), context):
                window = copy_ids(ids[start : start + context])
                self._check_in_vocabulary(window, number)
                yield TokenWindow(window.astype(np.int32), number, start)

    def _texts(self) -> Iterator[np.ndarray]:
        source = self._source
        if isinstance(source, TextData):
            yield from _texts_of_data(source)
        elif _is_one_item(source):
            yield from self._texts_in(source)
        else:
            for item in source:
                yield from self._texts_in(item)

    def _texts_in(self, item: Any) -> Iterator[np.ndarray]:
        """Yields the texts of a string, an array of ids, or a batch with its padding mask."""
        if isinstance(item, str):
            if self._tokenizer is None:
                raise TypeError("A corpus of texts needs a tokenizer, as in tokenizer=tokenizer.")
            yield np.array(encode_prompt(self._tokenizer, item) if item else [], np.int64)
        elif _is_padded_batch(item):
            tokens, padding_mask = item
            for row, is_real in zip(_as_ids(tokens), np.asarray(padding_mask, bool), strict=True):
                yield row[is_real]
        else:
            ids = _as_ids(item)
            yield from [ids] if ids.ndim == 1 else ids

    def _check_in_vocabulary(self, ids: np.ndarray, text: int) -> None:
        # Compiled code can't raise an error for such an id. It would give NaN.
        is_outside = ids < 0 if self._vocab is None else (ids < 0) | (ids >= self._vocab)
        if is_outside.any():
            size = "" if self._vocab is None else f" of {self._vocab} tokens"
            raise ValueError(
                f"Text {text} of the corpus has the token id {ids[is_outside][0]}, which is "
                f"outside the model's vocabulary{size}."
            )


def _texts_of_data(data: TextData) -> Iterator[np.ndarray]:
    """Yields the training ids and then the held-out ids. An example or a chat is a text."""
    if isinstance(data, ChatData):
        for rows in (data.chats.training, data.chats.held_out):
            for start, length in zip(rows.starts, rows.lengths, strict=True):
                yield rows.ids[start : start + length]
        return
    for ids in (data.train, data.validation):
        if isinstance(data, TaskData):
            yield from ids.reshape(-1, data.width)
        else:
            yield ids


def _is_file(text: str) -> bool:
    # `Path.is_file` is not used, because it can raise an error for a text that is no path.
    return os.path.isfile(text)  # noqa: PTH113


def _is_one_item(source: Any) -> bool:
    """Returns whether a corpus is one text or one batch, and not an iterable of those."""
    if isinstance(source, str) or _is_padded_batch(source):
        return True
    if is_array(source):
        return source.dtype.kind not in "OUT"  # those hold texts
    is_list = isinstance(source, list | tuple | range) and len(source) > 0
    return is_list and _is_number(source[0])


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number) or getattr(value, "shape", None) == ()


def _is_padded_batch(item: Any) -> bool:
    """Returns whether an item is a pair of tokens and their padding mask, as `jt.pad` returns."""
    if not isinstance(item, tuple) or len(item) != 2:
        return False
    token_shape, mask_shape = (getattr(array, "shape", ()) for array in item)
    if len(token_shape) != 2 or token_shape != mask_shape:
        return False
    tokens = _as_ids(item[0])
    padding_mask = np.asarray(item[1])
    if padding_mask.dtype == bool:
        return True
    # Other libraries' masks are 0 and 1. If the first array is too, these are two batches of ids.
    return bool(np.isin(padding_mask, (0, 1)).all() and (tokens > 1).any())


def _as_ids(item: Any) -> np.ndarray:
    """Returns one text's ids or a batch of them as NumPy, or raises a TypeError."""
    if is_tracer(item):
        raise TypeError("A corpus needs real token ids, so read it outside jit, grad or vmap.")
    try:
        ids = np.asarray(item)
    except ValueError:  # a list of lists of different lengths
        ids = np.array(None)
    if ids.ndim not in (1, 2) or (ids.size and ids.dtype.kind not in "iu"):
        raise TypeError(
            f"A corpus is {_FORMS}. An array is [seq] or [text, seq], of integers. But this corpus "
            f"holds {shape_text(item)}."
        )
    return ids
