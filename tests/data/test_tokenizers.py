"""Special tokens, unused ids, and comparing vocabularies."""

import hashlib
from pathlib import Path

import jax
import numpy as np
import pytest
import tokenizers
from tokenizers import decoders, models, pre_tokenizers, processors

import jaxtutor as jt
from jaxtutor.data import reading
from jaxtutor.data.special_tokens import encode_prompt, special_ids
from jaxtutor.data.tokenizers import (
    ByteTokenizer,
    CharTokenizer,
    PretrainedTokenizer,
    same_vocabulary,
)
from jaxtutor.explorer.session import ExplorerSession
from jaxtutor.training.display import samples
from tests.support import lacking

WORDS = ["<unk>", "<s>", "</s>", "▁a", "▁cat", "▁sat"]
START, END, A, CAT, SAT = range(1, 6)


def library_tokenizer(template="<s> $A"):
    made = tokenizers.Tokenizer(models.WordLevel({w: i for i, w in enumerate(WORDS)}, "<unk>"))
    made.pre_tokenizer, made.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    made.add_special_tokens(WORDS[:3])
    special = [("<s>", START), ("</s>", END)]
    made.post_processor = processors.TemplateProcessing(template, special_tokens=special)
    return made


def our_tokenizer(template="<s> $A"):
    return PretrainedTokenizer(library_tokenizer(template).to_str().encode())


@pytest.fixture(scope="module")
def small():
    config = jt.TransformerConfig(vocab=8, context=16, layers=1, heads=1, width=4)
    return jt.Transformer.init(config, jax.random.key(0))


@pytest.mark.parametrize("make", [our_tokenizer, library_tokenizer])
@pytest.mark.parametrize(
    "template, text, expected",
    [
        ("<s> $A", "a cat", [START, A, CAT]),
        ("<s> $A", "<s>a cat", [START, A, CAT]),
        ("<s> $A", "<s>", [START]),
        ("<s> $A", "", [START]),
        ("<s> $A", "a<s>", [START, A, START]),
        ("<s> $A </s>", "<s>a", [START, A, END]),
        ("<s> $A </s>", "a</s>", [START, A, END]),
        ("$A", "a cat", [A, CAT]),
    ],
)
def test_a_prompt_gets_each_special_token_once(make, template, text, expected):
    assert encode_prompt(make(template), text) == expected


def test_the_special_ids_are_those_that_the_tokenizer_marks():
    assert special_ids(our_tokenizer()) == special_ids(library_tokenizer()) == {0, START, END}
    assert special_ids(ByteTokenizer()) == set()


def test_encode_adds_special_tokens_only_when_asked():
    assert our_tokenizer().encode("a cat") == [A, CAT]
    assert our_tokenizer().encode("a cat", add_special_tokens=True) == [START, A, CAT]


@pytest.mark.reference
@pytest.mark.parametrize("template", ["<s> $A", "<s> $A </s>"])
def test_prompts_and_long_texts_get_the_ids_that_transformers_gives(template, monkeypatch):
    try:
        from transformers import PreTrainedTokenizerFast
    except ImportError:
        lacking("needs the `reference` extra")
    theirs = PreTrainedTokenizerFast(tokenizer_object=library_tokenizer(template))
    monkeypatch.setattr(reading, "CHUNK_SIZE", 1000)
    text = "a cat sat " * 500
    for tokenizer in (theirs, our_tokenizer(template)):
        assert encode_prompt(tokenizer, "a cat") == theirs("a cat").input_ids
        data = jt.TextData.from_text(text, tokenizer)
        assert [*data.train, *data.validation] == theirs(text).input_ids
    assert same_vocabulary(theirs, our_tokenizer())
    assert special_ids(theirs) == {0, START, END}


def test_the_explorer_adds_the_start_token_and_leaves_it_out_of_its_box(small):
    session = ExplorerSession(small, ("a cat",), tokenizer=our_tokenizer())
    assert session.inspection.require_language().prompt.ids.tolist() == [START, A, CAT]
    session.set_prompt("<s>a sat")
    prompt = session.inspection.require_language().prompt
    assert (prompt.ids.tolist(), prompt.text) == ([START, A, SAT], "a sat")


def test_the_explorer_labels_an_unused_id_with_its_number(small):
    session = ExplorerSession(small, (np.array([CAT, 7]),), tokenizer=our_tokenizer())
    assert session.inspection.require_language().prompt.labels == [" cat", "#7"]


@pytest.mark.parametrize("typed", ["", "<s>"])
def test_a_text_to_train_on_gets_each_special_token_once(typed, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_SIZE", 1000)
    Path("text").write_text(typed + " ".join(["a cat sat"] * 400))
    data = jt.TextData.from_file("text", our_tokenizer("<s> $A </s>"))
    assert [*data.train, *data.validation] == [START, *[A, CAT, SAT] * 400, END]


@pytest.mark.parametrize("typed", ["", "<s>"])
def test_special_tokens_leave_alone_the_fingerprint_that_checkpoints_store(typed):
    data = jt.TextData.from_text(typed + " ".join(["a cat sat"] * 13), our_tokenizer("<s> $A </s>"))
    ids = ([START] if typed else []) + [A, CAT, SAT] * 13
    split = len(ids) * 9 // 10
    header = "TextData", (split, len(ids) - split, 6), "<unk><s></s> a cat sat"
    assert data.fingerprint == hashlib.sha256(ascii(header).encode() + bytes(ids)).hexdigest()


def test_a_live_sample_continues_a_prompt_that_has_the_start_token():
    def model(tokens):  # it writes "cat" if the first token is the start, and otherwise "a"
        choice = jax.numpy.where(tokens[:, :1] == START, CAT, A) + 0 * tokens
        return 100 * jax.nn.one_hot(choice, len(WORDS))

    data = jt.TextData.from_text(" ".join(["a sat"] * 50), our_tokenizer("<s> $A </s>"))
    writer = samples.SampleWriter(data, 16, can_shorten=True)
    assert writer.write(jt.nn.Lambda(model)).startswith("cat cat") and "<s>" not in writer.prompt


@pytest.mark.parametrize(
    "tokenizer, ids, expected",
    [
        (CharTokenizer("ab"), [0, 2, 1025, 1], "a��b"),
        (ByteTokenizer(), [97, 256, 195, 169, 300], "a�é�"),
        (our_tokenizer(), [A, 6, CAT], "a� cat"),
        (our_tokenizer(), 700, "�"),
    ],
)
def test_an_unused_id_decodes_as_the_replacement_character(tokenizer, ids, expected):
    assert tokenizer.decode(ids) == expected
    for outside in (-1, tokenizer.vocab_size + 1024):
        with pytest.raises(ValueError, match=f"{outside} is outside"):
            tokenizer.decode([outside])


def test_vocabularies_are_the_same_only_if_each_id_means_the_same_token():
    def learned(text, kind):
        options = {"vocab_size": 258} if kind == "bpe" else {}
        return jt.TextData.from_text(text * 40, kind, **options).tokenizer

    for kind in ("char", "bpe"):
        first, other = learned("the cat ", kind), learned("big dot ", kind)
        jt.save({}, "model", first)
        assert same_vocabulary(first, jt.load("model")[1])
        assert same_vocabulary(first, learned("the cat ", kind))
        assert not same_vocabulary(first, other) and not same_vocabulary(first, ByteTokenizer())
    assert not same_vocabulary(CharTokenizer("ab"), CharTokenizer("ac"))
    assert same_vocabulary(ByteTokenizer(), ByteTokenizer())
