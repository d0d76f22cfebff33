import os
import subprocess
import sys
import zlib

import pytest

from jaxtutor.system import compile_cache

PROGRAM = """
from jaxtutor.system import machine
machine.prepare()
import jax
for power in (2, 3, 4):
    jax.jit(lambda x: x**power)(1.5)
"""
ENTRY = f"jit_f-{'0' * 64}-cache"


def test_entries_that_a_full_disk_cut_short_are_written_again(tmp_path):
    settings = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    settings["XDG_CACHE_HOME"] = str(tmp_path)
    command = [sys.executable, "-W", "error::UserWarning", "-c", PROGRAM]
    subprocess.run(command, env=settings, check=True)
    empty, cut, whole = (tmp_path / "jaxtutor" / "jax").glob("*-cache")
    half = cut.read_bytes()[: cut.stat().st_size // 2]
    empty.write_bytes(b"")
    cut.write_bytes(half)
    written = whole.stat().st_mtime_ns

    subprocess.run(command, env=settings, check=True)
    assert empty.stat().st_size > 0 and cut.stat().st_size > len(half)
    assert whole.stat().st_mtime_ns == written


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "own"))
    (tmp_path / "own").mkdir()
    return tmp_path / "own"


def test_only_entries_are_removed_from_a_folder_of_the_users_even_after_a_clean_check(folder):
    (folder / "notes-cache").touch()
    (folder / ENTRY).write_bytes(zlib.compress(b"a program"))
    assert compile_cache.remove_damaged_entries() == 0
    (folder / ENTRY).write_bytes(bytes(20))
    os.utime(folder / ENTRY, (1000, 1000))
    if os.name == "nt":  # where ctime is the time of creation
        os.utime(folder / ENTRY)
    assert compile_cache.remove_damaged_entries() == 1
    assert [path.name for path in folder.iterdir()] == ["notes-cache"]


def test_a_missing_folder_is_no_error(folder):
    folder.rmdir()
    assert compile_cache.remove_damaged_entries() == 0
