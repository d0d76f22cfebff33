"""Learns a new tokenizer from a text: its alphabet, or a byte-pair encoding (BPE)."""

import sys
from collections.abc import Iterable

import numpy as np

from jaxtutor.data.tokenizers import CharTokenizer, PretrainedTokenizer, code_points


def learn_alphabet(chunks: Iterable[str]) -> CharTokenizer:
    """Returns a tokenizer with one token for each distinct character of a text, in sorted order."""
    occurs = np.zeros(sys.maxunicode + 1, bool)
    for chunk in chunks:
        occurs[code_points(chunk)] = True
    alphabet = "".join(chr(point) for point in np.flatnonzero(occurs))
    return CharTokenizer(alphabet)


def learn_bpe(chunks: Iterable[str], vocab_size: int) -> PretrainedTokenizer:
    """Returns a BPE tokenizer that is learned from a text.

    It starts with the 256 bytes as its tokens. It then merges the most common pair of tokens into a
    new token, again and again, until it has `vocab_size` tokens or no pair occurs twice.
    """
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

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
