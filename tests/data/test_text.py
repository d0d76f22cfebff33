import collections
import errno
import itertools
import math
import os
import random
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tokenizers

import jaxtutor as jt
from jaxtutor.data import bigrams, long_texts, reading, splitting, token_storage
from jaxtutor.data.tokenizers import ByteTokenizer, CharTokenizer, PretrainedTokenizer
from tests.data.support import TEXT, ids_of, whole


def jumble(count):
    words = ["the", " fox", "it's", " don't", "  ", "\n\n\n", "\t", "12345", "...\n", "é", "😀"]
    words += ["<|endoftext|>", "日本語。", "हिन्दी "]
    return "".join(random.Random(0).choices(words, k=count))


def counting(train, validation):
    """Returns data whose ids are their own positions."""
    ids = np.arange(train + validation)
    return jt.TextData(ids[:train], ids[train:], ByteTokenizer())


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


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer": "gpt2"}, "'char', 'byte', 'bpe' or a model's own, not 'gpt2'"),
        ({"tokenizer": (1, 2)}, "not a tuple"),
        ({"tokenizer": "byte", "vocab_size": 300}, "Add tokenizer='bpe'"),
        ({"tokenizer": "bpe", "vocab_size": 100}, "256 or more"),
    ],
)
def test_a_wrong_choice_of_vocabulary_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jt.TextData.from_text(TEXT, **options)


def test_character_ids_are_places_in_the_sorted_alphabet():
    source = jumble(100)
    data, alphabet = jt.TextData.from_text(source, "char"), sorted(set(source))
    assert ids_of(data) == [alphabet.index(character) for character in source]
    assert len(data.train) == len(source) * 9 // 10


def test_byte_ids_are_utf8_and_half_a_character_decodes():
    data = jt.TextData.from_text(TEXT, "byte")
    assert ids_of(data) == list(TEXT.encode()) and data.vocab_size == 256
    assert data.tokenizer.decode([67, 97, 102, 0xC3]) == "Caf\ufffd"


def test_a_bpe_shortens_its_text_round_trips_any_other_and_is_the_same_each_time():
    source, unseen = jumble(500), " Ünseen\0\r\n  текст 🦊 "
    data, again = (jt.TextData.from_text(source, "bpe", vocab_size=280) for _ in range(2))
    assert data.vocab_size == 280 and len(ids_of(data)) < 0.7 * len(source.encode())
    assert whole(data) == source and data.tokenizer.decode(data.tokenizer.encode(unseen)) == unseen
    assert data.tokenizer == again.tokenizer
    assert data.fingerprint == jt.TextData.from_text(source, data.tokenizer).fingerprint


@pytest.mark.parametrize("ending", [" zzzz" * 60, " " + "z" * 3000], ids=["short", "most of it"])
def test_a_bpe_learns_nothing_from_the_held_out_text(ending):
    data = jt.TextData.from_text("the quick brown fox " * 100 + ending, "bpe")
    seen = data.tokenizer.decode(data.train)
    assert all(data.tokenizer.decode(token) in seen for token in range(256, data.vocab_size))


def test_a_bpe_of_a_long_text_learns_from_excerpts_all_through_it(monkeypatch):
    monkeypatch.setattr(splitting, "_BPE_SAMPLE_LENGTH", 8000)
    source = "".join(f" {letter * 3}" * 512 for letter in "abcdefghij")  # an excerpt a letter
    tokenizer = jt.TextData.from_text(source, "bpe").tokenizer
    assert [
        letter for letter in "abcdefghij" if len(tokenizer.encode(f" {letter * 3}")) == 1
    ] == list("adg")


@pytest.mark.parametrize("kind", ["char", "byte", "bpe"])
def test_each_vocabulary_is_saved_with_a_model(kind):
    data = jt.TextData.from_text(TEXT, kind)
    jt.save({"weight": np.ones(1)}, "saved.safetensors", data.tokenizer)
    assert jt.load("saved.safetensors")[1].encode(TEXT) == ids_of(data)


def test_a_pretrained_tokenizer_gives_the_ids_of_the_whole_text(gpt2, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_SIZE", 701)
    source, tokenizer = jumble(3000), gpt2[1]
    assert ids_of(jt.TextData.from_text(source, tokenizer)) == tokenizer.encode(source)


def test_a_tokenizer_that_starts_with_a_space_adds_only_one(monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_SIZE", 701)
    source, library = jumble(3000), tokenizers.SentencePieceBPETokenizer()
    library.train_from_iterator([source], vocab_size=100, show_progress=False)
    data = jt.TextData.from_text(source, PretrainedTokenizer(library.to_str().encode()))
    assert ids_of(data) == library.encode(source).ids


def test_an_endless_word_is_cut_with_a_warning(monkeypatch):
    tokenizer = jt.TextData.from_text(TEXT, "bpe").tokenizer
    monkeypatch.setattr(reading, "CHUNK_SIZE", 701)
    monkeypatch.setattr(long_texts, "_MAX_UNCUT_LENGTH", 2000)
    source = TEXT * 20 + "acgt" * 2000 + TEXT * 20
    with pytest.warns(UserWarning, match="cut inside a word"):
        assert whole(jt.TextData.from_text(source, tokenizer)) == source


def test_a_batch_is_any_run_of_training_tokens():
    batch = counting(12, 5).batch(np.random.default_rng(0), 200, 8)
    assert batch["tokens"].dtype == np.int32 and batch["scored"].shape == (200, 8)
    assert batch["scored"].all()
    assert {*map(tuple, batch["tokens"])} == {tuple(range(start, start + 9)) for start in range(4)}
    with pytest.raises(ValueError, match="has 12 training tokens, but a context of 12 takes"):
        counting(12, 5).batch(np.random.default_rng(0), 1, 12)


@pytest.mark.parametrize("held", [2, 5, 13, 14, 40])
def test_each_held_out_target_is_scored_once_in_batches_of_one_shape(held):
    batches = list(counting(10, held).held_out(3, 4))
    targets = np.concatenate([batch["tokens"][:, 1:][batch["scored"]] for batch in batches])
    inputs = np.concatenate([batch["tokens"][:, :-1][batch["scored"]] for batch in batches])
    assert targets.tolist() == list(range(11, 10 + held)) == (inputs + 1).tolist()
    assert len({(batch["tokens"].shape, batch["scored"].shape) for batch in batches}) == 1


def test_a_limit_spreads_the_windows_over_the_held_out_text():
    def starts(limit):
        batches = counting(0, 201).held_out(3, 10, limit)
        return [start for batch in batches for start in batch["tokens"][batch["scored"][:, 0], 0]]

    assert starts(40) == [0, 50, 100, 150]
    assert starts(10**9) == list(range(0, 200, 10))


def test_the_prompt_starts_the_held_out_text():
    assert counting(10, 20).prompt == list(range(10, 18))


def test_the_fingerprint_changes_with_the_ids_the_split_and_the_vocabulary():
    def fingerprint(train, validation, alphabet="ab"):
        return jt.TextData(
            np.array(train), np.array(validation), CharTokenizer(alphabet)
        ).fingerprint

    others = [([1, 1], [0, 1]), ([0, 1], [0, 0]), ([0], [1, 0, 1]), ([0, 1], [0, 1], "ac")]
    assert fingerprint([0, 1], [0, 1]) not in [fingerprint(*other) for other in others]


@pytest.mark.parametrize("block", [7, 2**20])
def test_the_bigram_loss_is_that_of_a_table_of_counts(monkeypatch, block):
    monkeypatch.setattr(token_storage, "BLOCK_SIZE", block)
    monkeypatch.setattr(bigrams, "_MAX_DISTINCT_PAIRS", block)
    monkeypatch.setattr(token_storage, "_MAX_BYTES_IN_MEMORY", 100)
    source = jumble(150)
    train, validation = source[: len(source) * 9 // 10], source[len(source) * 9 // 10 :]
    counts, size = collections.Counter(itertools.pairwise(train)), len(set(source))
    losses = [
        -math.log((counts[a, b] + 1) / (train[:-1].count(a) + size))
        for a, b in itertools.pairwise(validation)
    ]
    assert jt.TextData.from_text(source).bigram_loss() == pytest.approx(np.mean(losses))


@pytest.mark.parametrize(("size", "dtype"), [(256, np.uint8), (257, np.uint16), (65537, np.uint32)])
def test_a_long_text_keeps_its_ids_small_in_a_nameless_file(monkeypatch, tmp_path, size, dtype):
    source = "".join(map(chr, range(0x10000, 0x10000 + size)))
    in_memory = jt.TextData.from_text(source)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(token_storage, "_MAX_BYTES_IN_MEMORY", 100)
    data = jt.TextData.from_text(source)
    assert data.train.dtype == dtype and ids_of(data) == list(range(size))
    assert data.fingerprint == in_memory.fingerprint
    assert os.name == "nt" or not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_reading_a_long_text_leaves_none_of_it_resident(monkeypatch, tmp_path):
    def resident_kb():
        pattern = re.escape(str(tmp_path.resolve())) + r".*?\nRss: +(\d+)"
        return int(re.findall(pattern, Path("/proc/self/smaps").read_text(), re.S)[0])

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(token_storage, "_MAX_BYTES_IN_MEMORY", 100)
    data = jt.TextData.from_text("abcd" * 100_000)
    data.batch(np.random.default_rng(0), 100, 8)
    assert resident_kb() == 0
    assert list(data.held_out(4, 1000)) and data.bigram_loss() and data.fingerprint
    assert resident_kb() == 0
    assert data.train.max() == 3 and resident_kb() > 300


def test_a_full_disk_is_named(monkeypatch):
    def write(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", write)
    with pytest.raises(OSError, match="no room in .* set TMPDIR"):
        jt.TextData.from_text(TEXT)
