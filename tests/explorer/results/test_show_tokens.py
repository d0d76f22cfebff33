"""`jt.show_tokens` colours a text by values, or by what an attention head reads."""

import html
import re

import jax
import numpy as np
import pytest

import jaxtutor as jt
from jaxtutor.data.tokenizers import ByteTokenizer

TOKEN = re.compile(r"<span title='([^']*)' style='[^']*background:([^']*)'>([^<]*)</span>")


def drawn(view):
    """Returns the hover text, the colour and the text of each token in the page."""
    return [tuple(map(html.unescape, found)) for found in TOKEN.findall(jt.to_html(view))]


def test_colour_grows_with_the_value_up_to_the_largest_and_is_clearest_at_zero():
    values = [0, 0.86, 1.89, -1.89, np.nan, np.inf, -np.inf]
    hovers, colours, _ = zip(*drawn(jt.show_tokens(list("abcdefg"), values)), strict=True)
    exact = [hover.partition(": ")[2] for hover in hovers]
    assert exact == ["0", "0.86", "1.89", "−1.89", "nan", "inf", "−inf"]
    opacities = [float(colour.rstrip(")").rpartition(",")[2]) for colour in colours[:4]]
    assert opacities[0] < opacities[1] < opacities[2] == opacities[3] == 1
    assert len(set(colours)) == len(values)


def test_any_text_stays_text_and_keeps_its_lines():
    tokens = ["<script>", " '\"", "\n", "  ", "", "\ud800"]
    view = jt.show_tokens(tokens, np.arange(6))
    assert [text for _, _, text in drawn(view)][:5] == ["<script>", " '\"", "↵", "··", "∅"]
    page = jt.to_html(view).encode()
    assert b"<script" not in page and page.count(b"<br>") == 1


def test_a_character_of_several_tokens_is_written_once_and_a_stray_byte_as_a_byte():
    ids = [*"a日".encode(), 0xFF, *"é".encode()]
    hovers, _, texts = zip(*drawn(jt.show_tokens(ids, ids, ByteTokenizer())), strict=True)
    assert texts == ("a", "⋯", "⋯", "日", "\\xff", "⋯", "é")
    assert hovers[1] == "“\\xe6” at 1: 230"


def test_attention_shows_the_row_of_the_chosen_head_and_token():
    pattern = np.arange(18.0).reshape(2, 3, 3)
    view = jt.show_tokens("abc", pattern, tokenizer=ByteTokenizer())

    def first_line():
        return [float(hover.partition(": ")[2]) for hover, _, _ in drawn(view)[:3]]

    assert first_line() == pattern[0, 2].tolist()
    view._on_message(view, {"kind": "choose", "name": "head", "index": 1}, [])
    view._on_message(view, {"kind": "choose", "name": "query", "index": 0}, [])
    assert first_line() == pattern[1, 0].tolist()
    assert "Head 1 reads, at “a”" in repr(view)


@pytest.mark.parametrize(
    ("ids", "values", "message"),
    [
        ([1, 2, 3], [0.5, 1.0], r"3 tokens.*ids\[1:\]"),
        ([1, 2, 3], np.ones((3, 4)), r"\[3, 3\]"),
        ([[1, 2], [3, 4]], np.ones((2, 2)), "one row"),
        ([0.5, 1.0], [1, 2], "ids come first"),
        ([1, -100], [1, 2], "negative"),
        ([], [], "no tokens"),
        ("text", [1], "needs a tokenizer"),
        ([1], ["a"], "real numbers"),
        ([1], {"path": np.ones(1)}, r"result\[path\]"),
        (np.zeros(100_001, int), [1], "At most 100,000"),
        (np.zeros(2049, int), np.broadcast_to(0.0, (2049, 2049)), "At most 4,194,304"),
    ],
)
def test_bad_input_is_refused_with_its_cause(ids, values, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jt.show_tokens(ids, values)


def test_it_says_that_it_cannot_draw_inside_jit():
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda values: jt.show_tokens([1, 2], values))(np.ones(2))
