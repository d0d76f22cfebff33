import codecs
import os
import shutil
from pathlib import Path

import jax
import pytest

import jaxtutor as jt
from tests.data.support import TEXT, whole


def write_files(files):
    for name, content in files.items():
        Path("books", name).parent.mkdir(parents=True, exist_ok=True)
        Path("books", name).write_bytes(content.encode() if isinstance(content, str) else content)


def test_a_folder_is_its_visible_text_files_in_order_with_blank_lines_between():
    files = {
        "b.txt": b"caf\xe9\r\n",
        "a/z.txt": "naïve".encode("utf-16"),
        "a.txt": b"",
        "Z": b"capital",
    }
    files |= {"c": b"last\n", ".hidden": b"no", ".git/HEAD": b"no", "a/logo.png": b"\x89PNG\0"}
    write_files(files)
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


def test_a_folder_with_mixed_encodings_is_never_garbled():
    write_files({"new.txt": "café " * 9, "old.txt": ("thé " * 9).encode("cp1252")})
    with pytest.raises(ValueError, match="old.txt is not utf-8"):
        jt.TextData.from_file("books")
    with pytest.warns(UserWarning, match="new.txt looks like UTF-8"):
        data = jt.TextData.from_file("books", encoding="cp1252")
    assert whole(data) == "café " * 9 + "\n\n" + "thé " * 9


def test_a_path_given_as_text_is_warned_of(tmp_path):
    (tmp_path / "new.txt").write_text("café " * 9, "utf-8")
    with pytest.warns(UserWarning, match="use from_file"):
        jt.TextData.from_text(str(tmp_path / "new.txt"))


def test_an_empty_utf16_file_adds_nothing_to_a_folder():
    write_files({"a.txt": TEXT, "empty.txt": codecs.BOM_UTF16_LE})
    assert whole(jt.TextData.from_file("books")) == TEXT
