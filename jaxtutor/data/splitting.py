"""Tokenizes a text with the chosen tokenizer, and splits its ids into training and validation."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from jaxtutor.data import reading
from jaxtutor.data.errors import ArgumentAdvice
from jaxtutor.data.learning_tokenizers import learn_alphabet, learn_bpe
from jaxtutor.data.long_texts import encode_chunks
from jaxtutor.data.special_tokens import special_tokens
from jaxtutor.data.token_storage import read_in_blocks, smallest_id_dtype, store_ids
from jaxtutor.data.tokenizers import ByteTokenizer, Tokenizer
from jaxtutor.system.plurals import counted
from jaxtutor.validation import check_count

ReadText = Callable[[], Iterable[str]]
"""A function that reads a text in chunks. Each call starts again from the beginning."""

_MIN_TOKENS = 20  # a tenth of this is two tokens: one input and its target
_DEFAULT_BPE_SIZE = 1024
_BPE_SAMPLE_LENGTH = 2**23  # a BPE is learned from about this many characters at most
_BPE_EXCERPT_LENGTH = 2048


class SplitText(NamedTuple):
    """A text's token ids, split into a training part and a validation part.

    Attributes:
        train: The first nine tenths of the ids.
        validation: The last tenth of the ids.
        tokenizer: The tokenizer that gave the ids.
        added_before: The number of special tokens that were added at the start of `train`.
        added_after: The number of special tokens that were added at the end of `validation`.
    """

    train: np.ndarray
    validation: np.ndarray
    tokenizer: Tokenizer
    added_before: int
    added_after: int


def training_share(count: int) -> int:
    """Returns how many of `count` tokens or examples are trained on. The last tenth is not."""
    return count * 9 // 10


def tokenize_and_split(
    read_text: ReadText, tokenizer: Tokenizer | str | None, vocab_size: int | None
) -> SplitText:
    """Turns a text into ids for training and for validation.

    Args:
        read_text: Reads the text. It is called several times if a tokenizer must be learned.
        tokenizer: A tokenizer, or "char", "byte" or "bpe" for a new one. None means "char".
        vocab_size: The size of a new BPE's vocabulary, or None for the default.
    """
    if tokenizer == "bpe":
        return _split_with_new_bpe(read_text, vocab_size)
    if vocab_size is not None:
        raise ArgumentAdvice(
            before="vocab_size is the size of a new BPE. Add ",
            argument="tokenizer",
            value="bpe",
            after=", or leave it out.",
        )
    return _split(read_text, _choose_tokenizer(tokenizer, read_text))


def _choose_tokenizer(choice: Tokenizer | str | None, read_text: ReadText) -> Tokenizer:
    if choice is None or choice == "char":
        return learn_alphabet(reading.rechunk(read_text(), reading.CHUNK_SIZE))
    if choice == "byte":
        return ByteTokenizer()
    if isinstance(choice, str):
        raise _not_a_tokenizer(repr(choice))
    if not hasattr(choice, "vocab_size") or not hasattr(choice, "encode"):
        raise _not_a_tokenizer(f"a {type(choice).__name__}")
    return choice


def _not_a_tokenizer(given: str) -> ValueError:
    return ValueError(
        f"tokenizer must be 'char', 'byte', 'bpe' or a model's own, not {given}. "
        "Get a model's with model, tokenizer = jt.load_pretrained(name)."
    )


def _split(read_text: ReadText, tokenizer: Tokenizer) -> SplitText:
    """Tokenizes a text as one document, with special tokens only at its ends, and splits it."""
    chunks = reading.rechunk(read_text(), reading.CHUNK_SIZE)
    parts = (part for part in encode_chunks(tokenizer, chunks) if len(part))
    first_part = next(parts, [])
    special = special_tokens(tokenizer, tokenizer.decode(first_part[:8]))  # any short text will do
    all_parts = itertools.chain([special.before, first_part], parts, [special.after])
    ids = store_ids(all_parts, smallest_id_dtype(tokenizer.vocab_size))

    # The text's own ids run from `start` to `end`.
    start = len(special.before)
    end = len(ids) - len(special.after)
    length = end - start
    if length < _MIN_TOKENS:
        raise ValueError(
            f"The text has {counted(length, 'token')}. "
            f"Holding out a tenth takes {_MIN_TOKENS} or more."
        )
    boundary = start + training_share(length)

    # If the text already starts or ends with its special tokens, the stored ones are left out.
    needed = special.missing_from(ids[start:end])
    return SplitText(
        train=ids[start - len(needed.before) : boundary],
        validation=ids[boundary : end + len(needed.after)],
        tokenizer=tokenizer,
        added_before=len(needed.before),
        added_after=len(needed.after),
    )


def _split_with_new_bpe(read_text: ReadText, vocab_size: int | None) -> SplitText:
    """Learns a BPE from the training part of a text, and then tokenizes and splits the text.

    The BPE must not see the held-out text, but where that text starts depends on the BPE's tokens.
    So it is learned from a part that ends well before the likely place. If that part reached into
    the held-out text after all, the BPE is learned again from a shorter part.
    """
    if vocab_size is None:
        vocab_size = _DEFAULT_BPE_SIZE
    check_count("vocab_size", vocab_size, least=256)

    # All lengths and positions here count characters.
    text_length = sum(len(chunk) for chunk in read_text())
    held_out_start = text_length
    while True:
        sample_end = held_out_start * 8 // 10
        tokenizer = learn_bpe(_sample_excerpts(read_text, sample_end), int(vocab_size))
        split = _split(read_text, tokenizer)
        held_out_blocks = read_in_blocks(split.validation)
        held_out_length = sum(len(tokenizer.decode(block)) for block in held_out_blocks)
        held_out_start = max(0, text_length - held_out_length)
        if sample_end <= held_out_start:
            return split


def _sample_excerpts(read_text: ReadText, end: int) -> list[str]:
    """Returns evenly spaced excerpts of the text before `end`. A short text is returned in full."""
    stride = math.ceil(end / _BPE_SAMPLE_LENGTH)
    sample = []
    for index, excerpt in enumerate(reading.rechunk(read_text(), _BPE_EXCERPT_LENGTH)):
        start = index * _BPE_EXCERPT_LENGTH
        if start >= end:
            break
        if index % stride == 0:
            sample.append(excerpt[: end - start])
    return sample
