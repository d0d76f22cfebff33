"""Turns text into token ids and back."""

import dataclasses
import functools
import inspect
import itertools
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from jaxtutor.data.errors import ArgumentAdvice
from jaxtutor.tree.registry import saveable

MOST_SPARE_TOKENS = 1024
"""How far a model may pad its vocabulary. A far larger one is some other tokenizer's."""

_REPLACEMENT = "\ufffd"  # what a spare token decodes as
_WORD_END = re.compile(r"(?<=\w)\W")
_MARGIN = 256  # the characters on each side of a cut that a tokenizer gets to see
_LONGEST_UNCUT = 2**20


class Tokenizer(Protocol):
    """What training and streaming need of a tokenizer."""

    @property
    def vocab_size(self) -> int: ...

    def encode(self, text: str) -> list[int]: ...

    def decode(self, ids: Any) -> str: ...


def _check_text(text: Any) -> None:
    if not isinstance(text, str):
        raise TypeError(f"encode takes one string, not a {type(text).__name__}.")


def _checked_ids(ids: Any, vocab_size: int) -> list[int]:
    """The ids as a list. They may include the spare tokens of a padded vocabulary."""
    array = np.atleast_1d(np.asarray(ids))
    if array.ndim > 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(f"decode takes one sequence of integers, not {array.dtype}{array.shape}.")
    if (outside := array[(array < 0) | (array >= vocab_size + MOST_SPARE_TOKENS)]).size:
        raise ValueError(f"Token id {outside[0]} is outside this vocabulary of {vocab_size}.")
    return array.tolist()


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


@saveable
@dataclasses.dataclass(frozen=True)
class CharTokenizer:
    """One token for each character of an alphabet.

    >>> tokenizer = jt.TextData.from_text("abracadabra" * 9).tokenizer
    >>> tokenizer.alphabet, tokenizer.encode("cab"), tokenizer.decode([1, 0, 4])
    ('abcdr', [2, 0, 1], 'bar')
    """

    alphabet: str

    @functools.cached_property
    def _ids(self) -> np.ndarray:
        """Each code point's id, or -1. The last entry stands for all higher code points."""
        points = _code_points(self.alphabet)
        ids = np.full(points.max(initial=0) + 2, -1, np.int32)
        ids[points] = np.arange(len(points))
        return ids

    @property
    def vocab_size(self) -> int:
        """The number of tokens. Ids run from 0 to one less."""
        return len(self.alphabet)

    def encode(self, text: str) -> list[int]:
        """The token ids of a text."""
        _check_text(text)
        return self._encode_array(text).tolist()

    def _encode_array(self, text: str) -> np.ndarray:
        ids = self._ids.take(_code_points(text), mode="clip")
        if (ids < 0).any():
            raise ArgumentAdvice(
                f"The character {text[ids.argmin()]!r} is not in this tokenizer's alphabet. "
                "Remove it, or train a new model with ",
                "tokenizer",
                "byte",
                " or 'bpe'.",
            )
        return ids

    def decode(self, ids: Any) -> str:
        """The text of one token id, or of a sequence of them."""
        ids = _checked_ids(ids, self.vocab_size)
        characters = self.alphabet + _REPLACEMENT * MOST_SPARE_TOKENS
        return "".join(characters[token] for token in ids)


@saveable
@dataclasses.dataclass(frozen=True)
class ByteTokenizer:
    """One token for each byte of the text's UTF-8.

    >>> jt.TextData.from_text("abracadabra" * 9, tokenizer="byte").tokenizer.encode("né")
    [110, 195, 169]
    """

    @property
    def vocab_size(self) -> int:
        """The number of tokens. Ids run from 0 to one less."""
        return 256

    def encode(self, text: str) -> list[int]:
        """The token ids of a text."""
        _check_text(text)
        return self._encode_array(text).tolist()

    def _encode_array(self, text: str) -> np.ndarray:
        return np.frombuffer(text.encode(), np.uint8)

    def decode(self, ids: Any) -> str:
        """The text of one token id, or of a sequence of them."""
        # A spare token becomes the byte 255, which is never part of a character in UTF-8.
        content = bytes(min(token, 255) for token in _checked_ids(ids, self.vocab_size))
        # A model may also stop in the middle of a character, or write bytes that make none.
        return content.decode(errors="replace")


@saveable
@dataclasses.dataclass(frozen=True, repr=False)
class PretrainedTokenizer:
    """The tokenizer that `jt.load_pretrained` returns, or a BPE that was learned from a text.

    >>> tokenizer = jt.TextData.from_text("the cat sat " * 50, "bpe", vocab_size=300).tokenizer
    >>> [tokenizer.decode(it) for it in tokenizer.encode(" the cat")]
    [' the', ' cat']
    """

    json: bytes = dataclasses.field(repr=False)  # the contents of its tokenizer.json

    @classmethod
    def _from_file(cls, path: Path) -> Self:
        tokenizer = cls(path.read_bytes())
        try:
            tokenizer.encode("")
        except Exception as error:  # the library raises no narrower type
            raise ValueError(f"{path} is not a readable tokenizer: {error}") from error
        return tokenizer

    @functools.cached_property
    def _tokenizer(self) -> Any:
        import tokenizers

        loaded: Any = tokenizers.Tokenizer.from_str(self.json.decode("utf-8-sig"))
        # A file saved after fine-tuning may ask to pad or cut texts, which would lose tokens.
        if hasattr(loaded, "compile"):  # tokenizers 1.0 and later
            loaded.padding = loaded.truncation = None
            loaded = loaded.compile()
        else:
            loaded.no_padding()
            loaded.no_truncation()
        return loaded

    @property
    def vocab_size(self) -> int:
        """The number of tokens. Ids run from 0 to one less."""
        return self._tokenizer.get_vocab_size()

    def encode(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        """The token ids of a text. Only `add_special_tokens` adds any, such as Llama's first."""
        _check_text(text)
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def decode(self, ids: Any) -> str:
        """The text of one token id, or of a sequence of them."""
        vocab_size = self.vocab_size
        ids = _checked_ids(ids, vocab_size)
        if max(ids, default=0) < vocab_size:
            return self._tokenizer.decode(ids, skip_special_tokens=False)
        # The library would drop the spare tokens, so its two steps are taken here.
        tokens = [self._tokenizer.id_to_token(token) or _REPLACEMENT for token in ids]
        decoder = self._tokenizer.decoder
        return " ".join(tokens) if decoder is None else decoder.decode(tokens)

    def __repr__(self) -> str:
        return f"PretrainedTokenizer(vocab_size={self.vocab_size})"


class SpecialTokens(NamedTuple):
    """The ids that a tokenizer puts around a text, such as Llama's "<s>" before it."""

    before: list[int]
    after: list[int]

    def missing_from(self, ids: Any) -> "SpecialTokens":
        """Those that a text's ids do not already start or end with."""
        has_start = list(ids[: len(self.before)]) == self.before
        has_end = list(ids[len(ids) - len(self.after) :]) == self.after
        return SpecialTokens([] if has_start else self.before, [] if has_end else self.after)


def encode_prompt(tokenizer: Any, text: str) -> list[int]:
    """The ids that a model should get for a text: with the tokenizer's special tokens, once.

    The tokenizer may be another library's. A special token that the text spells out in its place
    is not added again.
    """
    ids = encode_plain(tokenizer, text)
    missing = special_tokens(tokenizer, text).missing_from(ids)
    return missing.before + ids + missing.after


def decode_prompt(tokenizer: Any, ids: list[int]) -> str:
    """The text of a prompt's ids, without the special tokens that `encode_prompt` adds."""
    special = special_tokens(tokenizer, tokenizer.decode(ids))
    missing = special.missing_from(ids)
    start = len(special.before) - len(missing.before)
    end = len(ids) - len(special.after) + len(missing.after)
    return tokenizer.decode(ids[start:end])


def special_ids(tokenizer: Any) -> set[int]:
    """The ids of the tokens that mark a text and are no part of it, such as "<s>" and "<pad>"."""
    if isinstance(tokenizer, PretrainedTokenizer):
        tokenizer = tokenizer._tokenizer
    if hasattr(tokenizer, "get_added_tokens_decoder"):  # the tokenizers library
        added = tokenizer.get_added_tokens_decoder()
    else:  # transformers
        added = getattr(tokenizer, "added_tokens_decoder", {})
    return {token for token, details in added.items() if details.special}


def is_spare(tokenizer: Any, token: int) -> bool:
    """Whether an id lies past the vocabulary of one of our tokenizers."""
    is_ours = isinstance(tokenizer, CharTokenizer | ByteTokenizer | PretrainedTokenizer)
    return is_ours and token >= tokenizer.vocab_size


def encode_plain(tokenizer: Any, text: str) -> list[int]:
    """The ids of a text with no special tokens added, by any library's tokenizer."""
    return _encode(tokenizer, text, add_special_tokens=False)


def special_tokens(tokenizer: Any, text: str) -> SpecialTokens:
    """What a tokenizer adds to any text, found by encoding this one with and without it."""
    if not _has_special_tokens(tokenizer):
        return SpecialTokens([], [])
    plain = _encode(tokenizer, text, add_special_tokens=False)
    whole = _encode(tokenizer, text, add_special_tokens=True)
    # The latest match is taken, so that the lone token of an empty text counts as its start.
    for start in reversed(range(len(whole) - len(plain) + 1)):
        end = start + len(plain)
        if whole[start:end] == plain:
            return SpecialTokens(whole[:start], whole[end:])
    raise ValueError(
        "This tokenizer drops part of the text when it adds its special tokens. "
        "Turn off its truncation and its padding."
    )


def _has_special_tokens(tokenizer: Any) -> bool:
    """Whether `encode` takes `add_special_tokens`, as in transformers and in tokenizers."""
    try:
        return "add_special_tokens" in inspect.signature(tokenizer.encode).parameters
    except ValueError:  # a compiled function may not publish its parameters
        return False


def _encode(tokenizer: Any, text: str, *, add_special_tokens: bool) -> list[int]:
    if _has_special_tokens(tokenizer):
        encoding = tokenizer.encode(text, add_special_tokens=add_special_tokens)
    else:
        encoding = tokenizer.encode(text)
    ids = getattr(encoding, "ids", encoding)  # the tokenizers library wraps them in an Encoding
    return ids if isinstance(ids, list) else np.asarray(ids).tolist()


def same_vocabulary(first: Any, second: Any) -> bool:
    """Whether two tokenizers have the same tokens under the same ids."""
    if first is second:
        return True
    first_table, second_table = _token_table(first), _token_table(second)
    if first_table is not None and second_table is not None:
        return first_table == second_table
    if first.vocab_size != second.vocab_size:
        return False
    ids = range(first.vocab_size)
    return all(first.decode([token]) == second.decode([token]) for token in ids)


def _token_table(tokenizer: Any) -> dict[str, int] | None:
    """Each token's id, if the tokenizer lists them. Unlike `decode`, it tells lone bytes apart."""
    if isinstance(tokenizer, PretrainedTokenizer):
        tokenizer = tokenizer._tokenizer
    return tokenizer.get_vocab() if hasattr(tokenizer, "get_vocab") else None


def learn_alphabet(chunks: Iterable[str]) -> CharTokenizer:
    """The distinct characters of a text, in order."""
    seen = np.zeros(sys.maxunicode + 1, bool)
    for chunk in chunks:
        seen[_code_points(chunk)] = True
    return CharTokenizer("".join(map(chr, np.flatnonzero(seen))))


def learn_bpe(chunks: Iterable[str], vocab_size: int) -> PretrainedTokenizer:
    """Starts from the 256 bytes, and merges the most common pair until the vocabulary is full."""
    try:
        from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    except ImportError as error:
        raise ImportError(
            "Learning a BPE takes the trainers that the tokenizers library dropped in version 1.0. "
            'Run pip install "tokenizers<1", or use tokenizer="byte".'
        ) from error
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        min_frequency=2,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator(chunks, trainer)
    return PretrainedTokenizer(bpe.to_str().encode())


def encode_chunks(tokenizer: Tokenizer, chunks: Iterable[str]) -> Iterator[np.ndarray | list[int]]:
    """The ids of a long text, a part at a time. Joined, they are what `encode_plain` gives."""
    if isinstance(tokenizer, CharTokenizer | ByteTokenizer):
        return map(tokenizer._encode_array, chunks)
    return _encode_between_words(tokenizer, chunks)


def _encode_between_words(tokenizer: Tokenizer, chunks: Iterable[str]) -> Iterator[list[int]]:
    text, done = "", 0
    for chunk in chunks:
        if cut := _safe_cut(tokenizer, text):
            yield encode_plain(tokenizer, text[:cut])[done:]
            # Some tokenizers put a space before a text. It lands in this margin, which is dropped.
            text = text[cut - _MARGIN :]
            done = len(encode_plain(tokenizer, text[:_MARGIN]))
        elif len(text) > _LONGEST_UNCUT:
            warnings.warn(
                f"The text has no break between words for over {_LONGEST_UNCUT:,} characters, so "
                "it was cut inside a word. The tokens there may differ from the whole text's.",
                stacklevel=2,
            )
            yield encode_plain(tokenizer, text)[done:]
            text, done = "", 0
        text += chunk
    yield encode_plain(tokenizer, text)[done:]


def _safe_cut(tokenizer: Tokenizer, text: str) -> int | None:
    """The end of a word, late in the text, where the tokens before don't depend on those after."""
    for start in reversed(range(2 * _MARGIN, len(text) - _MARGIN, 16 * _MARGIN)):
        end = min(start + 16 * _MARGIN, len(text) - _MARGIN)
        for word in itertools.islice(_WORD_END.finditer(text, start, end), 8):
            cut = word.start()
            before = encode_plain(tokenizer, text[cut - _MARGIN : cut])
            across = encode_plain(tokenizer, text[cut - _MARGIN : cut + _MARGIN])
            if across[: len(before)] == before:
                return cut
    return None
