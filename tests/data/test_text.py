import codecs
import collections
import errno
import itertools
import math
import os
import random
import re
import shutil
import sys
import tempfile
import unicodedata
from pathlib import Path

import jax
import numpy as np
import pytest
import tokenizers

import jaxtutor as jt
from jaxtutor.data import reading, text
from jaxtutor.data.tokenizers import ByteTokenizer, CharTokenizer, PretrainedTokenizer

TEXT = "Café au lait,\ns'il vous plaît.\n" * 3


def ids_of(data):
    return np.concatenate([data.train, data.validation]).tolist()


def whole(data):
    return data.tokenizer.decode(ids_of(data))


def jumble(count):
    words = ["the", " fox", "it's", " don't", "  ", "\n\n\n", "\t", "12345", "...\n", "é", "😀"]
    words += ["<|endoftext|>", "日本語。", "हिन्दी "]
    return "".join(random.Random(0).choices(words, k=count))


def counting(train, validation):
    """Data whose ids are their own positions."""
    ids = np.arange(train + validation)
    return jt.TextData(ids[:train], ids[train:], ByteTokenizer())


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
    monkeypatch.setattr(reading, "CHUNK", chunk)
    clean = unicodedata.normalize("NFC", re.sub("\r\n?", "\n", raw))
    assert whole(jt.TextData.from_file("text")) == clean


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


def test_a_folder_is_its_visible_text_files_in_order_with_blank_lines_between():
    files = {
        "b.txt": b"caf\xe9\r\n",
        "a/z.txt": "naïve".encode("utf-16"),
        "a.txt": b"",
        "Z": b"capital",
    }
    files |= {"c": b"last\n", ".hidden": b"no", ".git/HEAD": b"no", "a/logo.png": b"\x89PNG\0"}
    for name, content in files.items():
        Path("books", name).parent.mkdir(parents=True, exist_ok=True)
        Path("books", name).write_bytes(content)
    with pytest.warns(UserWarning, match="Skipped the binary files in books: a.logo.png") as caught:
        data = jt.TextData.from_file("books", encoding="cp1252")
    assert whole(data) == "capital\n\nnaïve\n\ncafé\n\nlast\n"
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(UserWarning), pytest.raises(ValueError, match="b.txt is not utf-8 at byte 3"):
        jt.TextData.from_file("books")


@pytest.mark.skipif(os.name == "nt", reason="links need privileges")
def test_a_link_back_to_a_folder_is_not_followed_again_and_what_is_no_file_is_skipped():
    Path("text").write_text(TEXT, "utf-8")
    for name, target in {"loop": ".", "dangling": "absent", "itself": "itself"}.items():
        Path(name).symlink_to(target)
    os.mkfifo("pipe")
    with pytest.warns(UserWarning, match=r"broken links.*: dangling, itself, pipe\.$"):
        assert whole(jt.TextData.from_file(".")) == TEXT


def write_files(files):
    for name, content in files.items():
        Path("books", name).parent.mkdir(parents=True, exist_ok=True)
        Path("books", name).write_bytes(content.encode() if isinstance(content, str) else content)


def test_a_folder_leaves_out_backups():
    backups = ["a.txt~", "a.txt.~1~", "#a.txt#", "a.BAK", "a.txt.orig", "a.txt.swp", "a.bak.txt"]
    backups += [".a.txt.swp", ".ipynb_checkpoints/a-checkpoint.txt", "drafts.bak/a.txt"]
    write_files({name: f"an older draft, {name}" for name in backups})
    write_files({"a.txt": TEXT, "old.txt": "kept"})
    with pytest.warns(UserWarning, match="Skipped the backups in books: #a.txt#.* and 3 more"):
        assert whole(jt.TextData.from_file("books")) == TEXT.removesuffix("\n") + "\n\nkept"


def test_a_folder_leaves_out_copies_in_any_encoding_but_not_texts_that_only_start_alike():
    start = "né\n" * 3000
    windows = (start + "one").replace("\n", "\r\n").encode("utf-16")
    write_files({"a": start + "one", "b": start + "two", "c/a": start + "one", "d": windows})
    write_files({"empty": "", "void": ""})
    with pytest.warns(UserWarning, match=r"copies of other files in books: c.a, d\.$"):
        assert whole(jt.TextData.from_file("books")) == f"{start}one\n\n{start}two"


def test_a_folder_leaves_out_runs_and_models_but_not_the_texts_beside_a_checkpoint():
    write_files({"a.txt": TEXT, "more/b.txt": "kept", "step-00000001/c.txt": "kept too"})
    write_files({"a-run/log.txt": "no", "gpt/config.json": "{}", "gpt/model.safetensors": "no"})
    data = jt.TextData.from_file("books/a.txt")
    config = jt.TransformerConfig(data.vocab_size, context=4, layers=1, heads=1, width=4)
    model = jt.Transformer.init(config, jax.random.key(0))
    jt.train(model, data, 1, checkpoint_dir="books/a-run/checkpoints", show=False)
    jt.save(model, "books/more/model-1.safetensors")
    shutil.copytree("books/a-run/checkpoints", "books/more/checkpoints")
    shutil.copytree("books/a-run/checkpoints/step-00000001", "books/best")
    with pytest.warns(UserWarning, match="Skipped the runs, .* in books: a-run, best, gpt"):
        found = whole(jt.TextData.from_file("books"))
    assert found == TEXT.removesuffix("\n") + "\n\nkept\n\nkept too"


def test_an_empty_folder_and_a_missing_path_are_named():
    with pytest.raises(ValueError, match="has no text files"):
        jt.TextData.from_file(".")
    with pytest.raises(FileNotFoundError, match="no file or folder at .*absent"):
        jt.TextData.from_file("absent")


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
    assert all(data.tokenizer.decode(it) in seen for it in range(256, data.vocab_size))


def test_a_bpe_of_a_long_text_learns_from_pieces_all_through_it(monkeypatch):
    monkeypatch.setattr(text, "_BPE_SAMPLE", 8000)
    source = "".join(f" {letter * 3}" * 512 for letter in "abcdefghij")  # a piece for each letter
    tokenizer = jt.TextData.from_text(source, "bpe").tokenizer
    assert [it for it in "abcdefghij" if len(tokenizer.encode(f" {it * 3}")) == 1] == list("adg")


def test_a_library_with_no_trainers_is_named(monkeypatch):
    monkeypatch.delattr(tokenizers, "trainers", raising=False)
    monkeypatch.setitem(sys.modules, "tokenizers.trainers", None)
    with pytest.raises(ImportError, match="tokenizers<1"):
        jt.TextData.from_text(TEXT, "bpe")


@pytest.mark.parametrize("kind", ["char", "byte", "bpe"])
def test_each_vocabulary_is_saved_with_a_model(kind):
    data = jt.TextData.from_text(TEXT, kind)
    jt.save({"weight": np.ones(1)}, "saved.safetensors", data.tokenizer)
    assert jt.load("saved.safetensors")[1].encode(TEXT) == ids_of(data)


def test_a_pretrained_tokenizer_gives_the_ids_of_the_whole_text(gpt2, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK", 701)
    source, tokenizer = jumble(3000), gpt2[1]
    assert ids_of(jt.TextData.from_text(source, tokenizer)) == tokenizer.encode(source)


def test_a_tokenizer_that_starts_with_a_space_adds_only_one(monkeypatch):
    monkeypatch.setattr(reading, "CHUNK", 701)
    source, library = jumble(3000), tokenizers.SentencePieceBPETokenizer()
    library.train_from_iterator([source], vocab_size=100, show_progress=False)
    data = jt.TextData.from_text(source, PretrainedTokenizer(library.to_str().encode()))
    assert ids_of(data) == library.encode(source).ids


def test_an_endless_word_is_cut_with_a_warning(monkeypatch):
    tokenizer = jt.TextData.from_text(TEXT, "bpe").tokenizer
    monkeypatch.setattr(reading, "CHUNK", 701)
    monkeypatch.setattr("jaxtutor.data.tokenizers._LONGEST_UNCUT", 2000)
    source = TEXT * 20 + "acgt" * 2000 + TEXT * 20
    with pytest.warns(UserWarning, match="cut inside a word"):
        assert whole(jt.TextData.from_text(source, tokenizer)) == source


def test_a_batch_is_any_run_of_training_tokens():
    batch = counting(12, 5).batch(np.random.default_rng(0), 200, 8)
    assert batch["tokens"].dtype == np.int32 and batch["scored"].shape == (200, 8)
    assert batch["scored"].all()
    assert {*map(tuple, batch["tokens"])} == {tuple(range(it, it + 9)) for it in range(4)}
    with pytest.raises(ValueError, match="has 12 training tokens, but a context of 12 takes"):
        counting(12, 5).batch(np.random.default_rng(0), 1, 12)


@pytest.mark.parametrize("held", [2, 5, 13, 14, 40])
def test_each_held_out_target_is_scored_once_in_batches_of_one_shape(held):
    batches = list(counting(10, held).held_out(3, 4))
    targets = np.concatenate([it["tokens"][:, 1:][it["scored"]] for it in batches])
    inputs = np.concatenate([it["tokens"][:, :-1][it["scored"]] for it in batches])
    assert targets.tolist() == list(range(11, 10 + held)) == (inputs + 1).tolist()
    assert len({(it["tokens"].shape, it["scored"].shape) for it in batches}) == 1


def test_a_limit_spreads_the_windows_over_the_held_out_text():
    def starts(limit):
        batches = counting(0, 201).held_out(3, 10, limit)
        return [start for it in batches for start in it["tokens"][it["scored"][:, 0], 0]]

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
    assert fingerprint([0, 1], [0, 1]) not in [fingerprint(*it) for it in others]


@pytest.mark.parametrize("block", [7, 2**20])
def test_the_bigram_loss_is_that_of_a_table_of_counts(monkeypatch, block):
    monkeypatch.setattr(text, "_BLOCK", block)
    monkeypatch.setattr(text, "_IN_MEMORY", 100)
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
    monkeypatch.setattr(text, "_IN_MEMORY", 100)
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
    monkeypatch.setattr(text, "_IN_MEMORY", 100)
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


def test_a_utf8_file_among_others_and_a_path_given_as_text_are_warned_of(tmp_path):
    (tmp_path / "new.txt").write_text("café " * 9, "utf-8")
    (tmp_path / "old.txt").write_text("thé " * 9, "cp1252")
    with pytest.warns(UserWarning, match="new.txt looks like UTF-8"):
        data = jt.TextData.from_file(tmp_path, encoding="cp1252")
    assert whole(data) == "café " * 9 + "\n\n" + "thé " * 9
    with pytest.warns(UserWarning, match="use from_file"):
        jt.TextData.from_text(str(tmp_path / "new.txt"))
