"""Text to train on."""

import dataclasses
import errno
import functools
import hashlib
import itertools
import math
import mmap
import os
import re
import string
import tempfile
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from jaxtutor.data import reading, tasks
from jaxtutor.data.errors import ArgumentAdvice
from jaxtutor.data.tokenizers import (
    ByteTokenizer,
    CharTokenizer,
    Tokenizer,
    encode_chunks,
    learn_alphabet,
    learn_bpe,
    special_tokens,
)
from jaxtutor.validation import check_count

Batch = dict[str, np.ndarray]
"""`tokens` is int32[size, n + 1]. `scored` is bool[size, n], true at the targets that count."""

Source = Callable[[], Iterable[str]]
"""Each call reads a text again from its start, in chunks."""

_ALPHABET = "".join(sorted(string.ascii_letters + string.digits + string.punctuation + " \n"))
_PLAIN = str.maketrans("‘’“”–—", "''\"\"--")
_BPE_SIZE = 1024
_BPE_SAMPLE = 2**23  # characters
_IN_MEMORY = 2**24  # bytes of ids, past which they go to a file
_BLOCK = 2**20  # ids that are worked on at once


class _Encoded(NamedTuple):
    """A text's ids, and how many special tokens were added before and after them."""

    train: np.ndarray
    validation: np.ndarray
    tokenizer: Tokenizer
    added: tuple[int, int]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TextData:
    """A text as token ids. The last tenth is held out for validation.

    `tokenizer` is "char" (the default), "byte", "bpe" or a model's own. `vocab_size` is for "bpe".

    >>> data = jt.TextData.from_text("abracadabra " * 10)
    >>> data.vocab_size, data.tokenizer.decode(data.train[:4])
    (6, 'abra')
    """

    train: np.ndarray
    """The ids to train on."""
    validation: np.ndarray
    """The ids that are held out."""
    tokenizer: Tokenizer
    """What turns text into these ids, and back."""

    _added = (0, 0)  # how many special tokens were put before `train`, and after `validation`

    @classmethod
    def _from_encoded(cls, encoded: _Encoded) -> Self:
        data = cls(encoded.train, encoded.validation, encoded.tokenizer)
        object.__setattr__(data, "_added", encoded.added)
        return data

    @classmethod
    def from_text(
        cls, text: str, tokenizer: Tokenizer | str | None = None, *, vocab_size: int | None = None
    ) -> Self:
        """Takes a string exactly as it is."""
        if not isinstance(text, str):
            raise TypeError(f"from_text takes a string, not a {type(text).__name__}.")
        if len(text) < 256 and os.path.isfile(text):  # noqa: PTH113, since pathlib's can raise
            warnings.warn(f"{text} is a file. To read it, use from_file.", stacklevel=2)
        return cls._from_encoded(_tokenized(lambda: [text], tokenizer, vocab_size))

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        tokenizer: Tokenizer | str | None = None,
        *,
        encoding: str | None = None,
        vocab_size: int | None = None,
    ) -> Self:
        """Reads a file or a folder of any size. Name an `encoding` other than UTF-8.

        A file that starts with a byte order mark names its own.
        """
        files = reading.text_files(Path(path).expanduser(), encoding)
        source = functools.partial(reading.read, files)
        return cls._from_encoded(_tokenized(source, tokenizer, vocab_size))

    @classmethod
    def builtin(
        cls, tokenizer: Tokenizer | str | None = None, *, vocab_size: int | None = None
    ) -> Self:
        """Python's language reference, which needs no download, in an alphabet of 96 characters."""
        tokenizer = CharTokenizer(_ALPHABET) if tokenizer in (None, "char") else tokenizer
        return cls.from_text(_language_reference(), tokenizer, vocab_size=vocab_size)

    @staticmethod
    def task(name: str, length: int | None = None, *, seed: int = 0) -> "TaskData":
        """Examples of how to "copy" or "sort" `length` digits, or "add" two such numbers.

        >>> data = jt.TextData.task("sort", length=4)
        >>> data.tokenizer.decode(data.train[:10])
        '6311=1136\\n'
        """
        lines, tokenizer = tasks.examples(name, length, seed), CharTokenizer(tasks.ALPHABET)
        ids, width = tokenizer._encode_array("".join(lines)), len(lines[0])
        split = len(lines) * 9 // 10 * width
        return TaskData(ids[:split], ids[split:], tokenizer, width, lines[0].index("=") + 1)

    @property
    def vocab_size(self) -> int:
        """How many tokens there are, which is the `vocab` to give a new model."""
        return self.tokenizer.vocab_size

    @property
    def prompt(self) -> list[int]:
        """A few held-out tokens for a model to continue. They start a line, if one is near."""
        ids = self.validation[:400].tolist()
        texts = [self.tokenizer.decode([it]) for it in ids]
        starts = (at for at in range(1, len(ids) - 8) if texts[at - 1].endswith("\n"))
        start = next((at for at in starts if texts[at][:1].isalnum()), 0)
        return ids[start : start + 8]

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the ids, the split and the vocabulary, however the text was stored."""
        # Checkpoints store this hash. It is of the text's own ids, with no special tokens added.
        added_before, added_after = self._added
        train = self.train[added_before:]
        validation = self.validation[: len(self.validation) - added_after]
        vocabulary = self.tokenizer.decode(list(range(self.vocab_size)))
        sizes = len(train), len(validation), self.vocab_size
        digest = hashlib.sha256(ascii((type(self).__name__, sizes, vocabulary)).encode())
        for ids in (train, validation):
            for block in _blocks(ids):
                digest.update(block.astype(_id_type(self.tokenizer)).tobytes())
        return digest.hexdigest()

    def batch(self, rng: np.random.Generator, size: int, context: int) -> Batch:
        """Random windows of the training part. Inputs are `tokens[:, :-1]`, targets `[:, 1:]`."""
        if len(self.train) <= context:
            raise ValueError(
                f"The text has {len(self.train)} training tokens, but a context of {context} takes "
                f"at least {context + 1}. Use a longer text or a shorter context."
            )
        return self._windows(
            self.train, rng.integers(len(self.train) - context, size=size), context
        )

    def held_out(self, size: int, context: int, limit: int | None = None) -> Iterator[Batch]:
        """Batches of one shape that score each held-out target once, or about `limit` of them."""
        # Windows share their end tokens, since a window's first token is not a target.
        count = math.ceil((len(self.validation) - 1) / context)
        for numbers in _spread(count, size, limit, context):
            yield self._windows(self.validation, numbers * context, context)

    def bigram_loss(self) -> float:
        """The validation loss, in nats, of counting which token follows which, plus one.

        A model that scores lower has learned to use more than the previous token.
        """
        size, total, targets = self.vocab_size, 0.0, 0.0
        # A table of every pair would be 20 GB for GPT-2, so only the held-out pairs are counted.
        for wanted, times in _tallies(self._pairs(self.validation)):
            together, first = np.zeros(len(wanted)), np.zeros(size)
            for pairs in self._pairs(self.train):
                seen, counts = np.unique(pairs, return_counts=True)
                places = np.searchsorted(wanted, seen).clip(max=len(wanted) - 1)
                found = wanted[places] == seen
                together[places[found]] += counts[found]
                first += np.bincount(seen // size, counts, size)
            total -= times @ np.log((together + 1) / (first[wanted // size] + size))
            targets += times.sum()
        return float(total / targets)

    def _windows(self, ids: np.ndarray, starts: np.ndarray, length: int) -> Batch:
        """`length` targets from each start. What lies past the end of the ids is padding."""
        tokens = np.zeros((len(starts), length + 1), np.int32)
        for row, start in zip(tokens, starts, strict=True):
            window = _copied(ids[start : start + length + 1])
            row[: len(window)] = window
        return {"tokens": tokens, "scored": starts[:, None] + np.arange(length) + 1 < len(ids)}

    def _pairs(self, ids: np.ndarray) -> Iterator[np.ndarray]:
        """Each scored target and the token before it, as one number."""
        for before, after in zip(_blocks(ids[:-1]), _blocks(ids[1:]), strict=True):
            yield before.astype(np.int64) * self.vocab_size + after

    def __repr__(self) -> str:
        return (
            f"TextData({len(self.train):,} training tokens, {len(self.validation):,} held out, "
            f"vocabulary {self.vocab_size:,})"
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TaskData(TextData):
    """Examples of one width. A question is random, so only its answer and newline are scored.

    >>> sums = jt.TextData.task("add", length=1)
    >>> sums.width, sums.question_width  # as in "3+4=07", and a newline
    (7, 4)
    """

    width: int
    """The tokens in an example, with its newline."""
    question_width: int
    """The tokens in its question, with the "=" that ends it."""

    @property
    def prompt(self) -> list[int]:
        """A held-out question."""
        return self.validation[: self.question_width].tolist()

    def batch(self, rng: np.random.Generator, size: int, context: int) -> Batch:
        """Random training examples, one a row."""
        numbers = rng.integers(len(self.train) // self.width, size=size)
        return self._examples(self.train, numbers, context)

    def held_out(self, size: int, context: int, limit: int | None = None) -> Iterator[Batch]:
        """Batches that score each held-out answer once, or about `limit` of their tokens."""
        count = len(self.validation) // self.width
        for numbers in _spread(count, size, limit, self.width - self.question_width):
            yield self._examples(self.validation, numbers, context)

    def _examples(self, ids: np.ndarray, numbers: np.ndarray, context: int) -> Batch:
        if context < self.width - 1:
            raise ValueError(
                f"An example such as {self.tokenizer.decode(ids[: self.width])!r} takes a context "
                f"of {self.width - 1}, not {context}. Use a longer context or a smaller length."
            )
        batch = self._windows(ids, numbers * self.width, self.width - 1)
        batch["scored"][:, : self.question_width - 1] = False
        return batch

    def _pairs(self, ids: np.ndarray) -> Iterator[np.ndarray]:
        answers = ids.reshape(-1, self.width)[:, self.question_width - 1 :]
        yield (answers[:, :-1] * self.vocab_size + answers[:, 1:]).ravel()


def _spread(count: int, size: int, limit: int | None, targets_each: int) -> Iterator[np.ndarray]:
    """Evenly spaced numbers of windows, `size` at a time. Those from `count` on are padding."""
    kept = count
    if limit is not None:
        check_count("limit", limit)
        kept = min(count, math.ceil(limit / targets_each))
    size = min(size, kept)
    for first in range(0, kept, size):
        yield np.arange(first, first + size) * count // kept


def _tallies(blocks: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Sorted distinct values and their counts. A tally that grows large makes way for a new one."""
    values, counts = empty = np.zeros(0, np.int64), np.zeros(0)
    for block in blocks:
        if len(values) > _BLOCK:
            yield values, counts
            values, counts = empty
        new, times = np.unique(block, return_counts=True)
        values, places = np.unique(np.concatenate([values, new]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([counts, times]))
    yield values, counts


def _tokenized(
    source: Source, tokenizer: Tokenizer | str | None, vocab_size: int | None
) -> _Encoded:
    if tokenizer == "bpe":
        return _with_new_bpe(source, _BPE_SIZE if vocab_size is None else vocab_size)
    if vocab_size is not None:
        raise ArgumentAdvice(
            "vocab_size is the size of a new BPE. Add ", "tokenizer", "bpe", ", or leave it out."
        )
    return _encoded(source, _chosen(tokenizer, source))


def _chosen(tokenizer: Any, source: Source) -> Tokenizer:
    if tokenizer in (None, "char"):
        return learn_alphabet(reading.in_pieces(source(), reading.CHUNK))
    if tokenizer == "byte":
        return ByteTokenizer()
    if not hasattr(tokenizer, "vocab_size") or not hasattr(tokenizer, "encode"):
        given = repr(tokenizer) if isinstance(tokenizer, str) else f"a {type(tokenizer).__name__}"
        raise ValueError(
            f"tokenizer must be 'char', 'byte', 'bpe' or a model's own, not {given}. "
            "Get a model's with model, tokenizer = jt.load_pretrained(name)."
        )
    return tokenizer


def _with_new_bpe(source: Source, vocab_size: int) -> _Encoded:
    check_count("vocab_size", vocab_size, least=256)
    length = start = sum(map(len, source()))
    # Where the last tenth of the tokens starts depends on the merges. So they are learned from a
    # part that stops well short of it, and again from less if they saw held-out text after all.
    while True:
        end = start * 8 // 10
        tokenizer = learn_bpe(_sample(source, end), int(vocab_size))
        encoded = _encoded(source, tokenizer)
        held_out = sum(len(tokenizer.decode(block)) for block in _blocks(encoded.validation))
        start = max(0, length - held_out)
        if end <= start:
            return encoded


def _sample(source: Source, end: int, size: int = 2048) -> list[str]:
    """Evenly spaced pieces of the text before `end`. They are all of it, unless it is long."""
    every = math.ceil(end / _BPE_SAMPLE)
    pieces = zip(range(0, end, size), reading.in_pieces(source(), size), strict=False)
    return [piece[: end - start] for start, piece in pieces if start // size % every == 0]


def _encoded(source: Source, tokenizer: Tokenizer) -> _Encoded:
    """Encodes a text as one document, with its special tokens once, and holds out its end."""
    parts = filter(len, encode_chunks(tokenizer, reading.in_pieces(source(), reading.CHUNK)))
    first_part = next(parts, [])
    special = special_tokens(tokenizer, tokenizer.decode(first_part[:8]))
    all_parts = itertools.chain([special.before, first_part], parts, [special.after])
    ids = _stored(all_parts, _id_type(tokenizer))

    start, end = len(special.before), len(ids) - len(special.after)
    length = end - start
    if length < 20:
        raise ValueError(f"The text has {length} tokens. Holding out a tenth takes 20 or more.")
    split = start + length * 9 // 10
    # The stored special tokens are left out where the text spells them itself.
    missing = special.missing_from(ids[start:end])
    added_before, added_after = len(missing.before), len(missing.after)
    train = ids[start - added_before : split]
    validation = ids[split : end + added_after]
    return _Encoded(train, validation, tokenizer, (added_before, added_after))


def _id_type(tokenizer: Tokenizer) -> np.dtype:
    return np.min_scalar_type(max(tokenizer.vocab_size - 1, 0))


def _stored(parts: Iterable[np.ndarray | list[int]], dtype: np.dtype) -> np.ndarray:
    """The ids as one array. A long one is mapped from a nameless file, which goes when it does."""
    # Many systems keep /tmp in memory, and /var/tmp on disk.
    folders = os.environ.get("TMPDIR", ""), "/var/tmp"
    folder = next((it for it in folders if os.access(it, os.W_OK)), None)
    try:
        with tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=folder) as file:
            for part in parts:
                file.write(np.asarray(part, dtype).tobytes())
            is_long = file.tell() > _IN_MEMORY
            file.seek(0)
            if is_long:
                return np.asarray(np.memmap(file, dtype, "r"))
            return np.frombuffer(file.read(), dtype).astype(np.int32)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(
            f"There is no room in {folder or tempfile.gettempdir()} for the text's token ids "
            f"({error.strerror}). Free some, or set TMPDIR to a folder on a larger disk."
        ) from error


def _copied(ids: np.ndarray) -> np.ndarray:
    """Reads some ids. The pages of a mapped file would stay resident, so they are handed back."""
    copy, owner = np.array(ids), ids.base
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap) and not ids.flags.writeable and hasattr(owner, "madvise"):
        owner.madvise(mmap.MADV_DONTNEED)
    return copy


def _blocks(ids: np.ndarray) -> Iterator[np.ndarray]:
    return (_copied(ids[start : start + _BLOCK]) for start in range(0, len(ids), _BLOCK))


def _language_reference() -> str:
    from pydoc_data.topics import topics

    text = "\n\n".join(topics[name] for name in sorted(topics)).translate(_PLAIN)
    text = re.sub(f"[^{re.escape(_ALPHABET)}]", "", unicodedata.normalize("NFKD", text))
    # Topics repeat whole sections. A repeat that crossed the split would leak into validation.
    paragraphs = dict.fromkeys(part.strip("\n") for part in text.split("\n\n") if part.strip())
    return "\n\n".join(paragraphs)
