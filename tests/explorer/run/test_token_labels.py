"""Different tokens get different labels, and a label says what its token holds."""

import pytest
import tokenizers
from tokenizers import decoders, models, pre_tokenizers

from jaxtutor.data.tokenizers import ByteTokenizer, CharTokenizer, PretrainedTokenizer
from jaxtutor.explorer.run.token_labels import token_label, token_labels, with_visible_spaces


def packed(backend):
    return PretrainedTokenizer(backend.to_str().encode())


def byte_level():
    """Returns a tokenizer like GPT-2's, in which a space and half of an emoji make one token."""
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "Ġð", "ĠðŁ", "Âł", "Â·", "ï¿", "ï¿½"]
    merges = [("Ġ", "ð"), ("Ġð", "Ł"), ("Â", "ł"), ("Â", "·"), ("ï", "¿"), ("ï¿", "½")]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    backend = tokenizers.Tokenizer(models.BPE(vocabulary, merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.decoder = decoders.ByteLevel()
    return backend


def sentence_piece(decoder, with_bytes):
    pieces = ["▁", "▁▁", "b", "▁b", "\xa0"]
    if with_bytes:
        pieces += [f"<0x{byte:02X}>" for byte in range(256)]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    backend = tokenizers.Tokenizer(models.BPE(vocabulary, [], byte_fallback=with_bytes))
    backend.decoder = decoder
    return backend


LLAMA_STEPS = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
LLAMA = sentence_piece(decoders.Sequence([*LLAMA_STEPS, decoders.Strip(" ", 1, 0)]), True)
METASPACE = sentence_piece(decoders.Metaspace(), False)


@pytest.mark.parametrize("wrap", [packed, lambda backend: backend])
def test_part_of_a_character_is_written_as_bytes(wrap):
    ids = byte_level().encode("a 😀\xa0·\ufffd").ids
    expected = ["a", r" \xf0\x9f", r"\x98", r"\x80", r"\u00a0", r"\u00b7", r"\ufffd"]
    assert token_labels(wrap(byte_level()), ids) == expected


def test_each_byte_of_japanese_is_labelled_by_its_value():
    expected = [f"\\x{byte:02x}" for byte in "日本".encode()]
    for tokenizer in (ByteTokenizer(), packed(byte_level()), packed(LLAMA)):
        assert token_labels(tokenizer, tokenizer.encode("日本")) == expected


@pytest.mark.parametrize("backend", [LLAMA, METASPACE])
def test_a_sentencepiece_token_keeps_its_space(backend):
    assert token_labels(packed(backend), range(5)) == [" ", "  ", "b", " b", r"\u00a0"]


@pytest.mark.parametrize(
    "tokenizer",
    [
        ByteTokenizer(),
        CharTokenizer(" ·\n↵\t⇥∅\r\xa0\u200b\u3000\ufe0f\ufffd\x00"),
        packed(byte_level()),
        packed(LLAMA),
        packed(METASPACE),
    ],
)
def test_no_two_tokens_look_alike_and_none_is_blank(tokenizer):
    labels = token_labels(tokenizer, range(tokenizer.vocab_size + 2))
    shown = [with_visible_spaces(label) for label in labels]
    assert len(set(shown)) == len(shown)
    assert all(label.isprintable() and label.strip(" \ufe0f") for label in shown)


def test_a_token_with_no_known_text_is_labelled_by_its_id():
    class Opaque:
        def decode(self, ids):
            return "".join("a\ufffd"[token_id] for token_id in ids)

    assert token_labels(Opaque(), [0, 1, 2]) == ["a", "#1", "#2"]
    assert token_label(CharTokenizer("ab"), 5) == "#5"
    assert token_label(None, 5) == "5"
