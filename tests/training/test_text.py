import math
import unicodedata

import numpy as np
import pytest

import jaxtutor as jt

TEXT = "Café au lait,\ns'il vous plaît.\n" * 3


def whole(data):
    return data.tokenizer.decode(np.concatenate([data.train, data.validation]))


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        unicodedata.normalize("NFD", TEXT).encode(),
    ],
    ids=["utf-8", "bom", "utf-16", "crlf", "decomposed"],
)
def test_a_file_gives_the_same_text_however_it_was_saved(tmp_path, content):
    (tmp_path / "text").write_bytes(content)
    assert whole(jt.TextData.from_file(tmp_path / "text")) == TEXT


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_an_encoding_that_cannot_be_told_must_be_named(tmp_path, encoding):
    (tmp_path / "text").write_text(TEXT, encoding)
    with pytest.raises(ValueError, match="name its encoding"):
        jt.TextData.from_file(tmp_path / "text")
    assert whole(jt.TextData.from_file(tmp_path / "text", encoding=encoding)) == TEXT


def test_too_little_text_and_unknown_characters_are_refused():
    with pytest.raises(ValueError, match="has 0 tokens"):
        jt.TextData.from_text("")
    with pytest.raises(ValueError, match="'☃' is not in"):
        jt.TextData.from_text(TEXT).tokenizer.encode("☃")


def test_the_bigram_loss_of_an_alternating_text():
    # Training has a->b 9 times and b->a 8 times. The one held-out pair is a->b.
    assert jt.TextData.from_text("ab" * 10).bigram_loss() == pytest.approx(-math.log(10 / 11))


def test_the_builtin_corpus_has_a_fixed_alphabet_and_no_repeated_paragraph():
    data = jt.TextData.builtin()
    paragraphs = whole(data).split("\n\n")
    assert data.vocab_size == 96 and len(data.train) > 250_000
    assert len(set(paragraphs)) == len(paragraphs)
