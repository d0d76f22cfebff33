import codecs
import random
import re
import unicodedata
from pathlib import Path

import pytest

import jaxtutor as jt
from jaxtutor.data import reading
from tests.data.support import TEXT, whole


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        TEXT.encode("utf-32"),
        codecs.BOM_UTF32_BE + TEXT.encode("utf-32-be"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        unicodedata.normalize("NFD", TEXT).encode(),
    ],
    ids=["utf-8", "bom", "utf-16", "16-be", "utf-32", "32-be", "crlf", "cr", "decomposed"],
)
def test_a_file_gives_the_same_text_however_it_was_saved(tmp_path, content):
    (tmp_path / "text").write_bytes(content)
    data = jt.TextData.from_file(tmp_path / "text")
    assert whole(data) == TEXT
    assert data.fingerprint == jt.TextData.from_text(TEXT).fingerprint


@pytest.mark.parametrize("chunk", [1, 2, 3, 7])
@pytest.mark.parametrize("newlines", ["", "\r\n"])
def test_the_text_does_not_depend_on_where_chunks_fall(monkeypatch, chunk, newlines):
    # Accents that reorder, Hangul and Tamil letters that join, and a mark that is not the first.
    letters = "ae\u0301\u0323\u0302\u1100\u1161\u11a8\u0bc6\u0bbe\u212b\ufeff😀" + newlines
    raw = "a" + "".join(random.Random(0).choices(letters, k=1500))
    Path("text").write_bytes(raw.encode("utf-16"))
    monkeypatch.setattr(reading, "CHUNK_SIZE", chunk)
    clean = unicodedata.normalize("NFC", re.sub("\r\n?", "\n", raw))
    assert whole(jt.TextData.from_file("text")) == clean


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_an_encoding_that_cannot_be_told_must_be_named(tmp_path, encoding):
    (tmp_path / "text").write_text(TEXT, encoding)
    with pytest.raises(ValueError, match="name its encoding"):
        jt.TextData.from_file(tmp_path / "text")
    assert whole(jt.TextData.from_file(tmp_path / "text", encoding=encoding)) == TEXT


@pytest.mark.parametrize(
    ("encoding", "bad"),
    [("utf-8", b"\xe9 and more"), ("utf-8-sig", b"\xe2\x82"), ("utf-16", b"\xdc\xdc and more!")],
)
@pytest.mark.parametrize("count", [0, 300_000])
def test_undecodable_text_is_reported_at_its_byte(encoding, bad, count):
    good = ("é" + "€" * count).encode(encoding)
    Path("text").write_bytes(good + bad)
    with pytest.raises(ValueError, match=f"at byte {len(good)}\\. .*name its encoding"):
        jt.TextData.from_file("text")


@pytest.mark.parametrize("content", [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"a" * 9000 + b"\0"])
def test_a_binary_file_is_called_one(content):
    Path("file").write_bytes(content)
    with pytest.raises(ValueError, match="file holds zero bytes, so it looks binary"):
        jt.TextData.from_file("file")
