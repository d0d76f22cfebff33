import codecs
from pathlib import Path

import pytest

from jaxtutor.system.decoding import decode_text, marked_encoding

MARKS = {
    "utf-8": codecs.BOM_UTF8,
    "utf-16le": codecs.BOM_UTF16_LE,
    "utf-16be": codecs.BOM_UTF16_BE,
    "utf-32le": codecs.BOM_UTF32_LE,
    "utf-32be": codecs.BOM_UTF32_BE,
}
# Decoders that judge by statistics misread the last two.
SHORT_TEXTS = ["é", "ID,Name\n1,Zoë Müller\n", "ID,Price\n1,½ €\n", "±×÷§¶"]


@pytest.mark.parametrize("encoding", MARKS)
def test_a_byte_order_mark_names_the_encoding(encoding):
    decoded = decode_text(MARKS[encoding] + "Zoë 😀".encode(encoding))
    assert decoded == ("Zoë 😀", encoding, MARKS[encoding])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("text", SHORT_TEXTS)
def test_a_short_text_with_no_mark_is_read_correctly(text, encoding):
    assert decode_text(text.encode(encoding)) == (text, encoding, b"")


def test_a_declaration_inside_the_text_is_ignored():
    text = '<?xml version="1.0" encoding="koi8-r"?> café'
    assert decode_text(text.encode("cp1252")).text == text


@pytest.mark.parametrize(
    "content",
    [
        bytes(range(256)),
        "Åsa Øst".encode("mac-roman"),
        "Ѓорѓи".encode("cp1251"),
        "表計算、。".encode("shift-jis"),
        codecs.BOM_UTF8 + b"caf\xe9",
    ],
)
def test_any_bytes_can_be_written_back_unchanged(content):
    decoded = decode_text(content)
    assert decoded.mark + decoded.text.encode(decoded.encoding) == content


def test_an_empty_text_logs_no_warning(caplog):
    assert decode_text(b"").text == ""
    assert not caplog.records


@pytest.mark.parametrize("encoding", MARKS)
def test_the_mark_of_an_empty_file_is_found(encoding):
    Path("empty").write_bytes(MARKS[encoding])
    assert marked_encoding(Path("empty")) == encoding
