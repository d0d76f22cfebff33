"""Walks through a folder of texts, and recognises the backups and the training output in it."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

_BACKUP_NAME = re.compile(
    r".*~"  # Emacs, Vim and gedit
    r"|#.*#|~\$.*"  # what Emacs and Word keep while a file is open
    r"|.*\.(bak|backup|old|orig|rej|save|sw[nop]|tmp)(\.?\d+)?"
    r"|.*\.(bak|backup|orig)\.\w+",  # as in book.bak.txt
    re.IGNORECASE | re.DOTALL,
)
_CHECKPOINT_NAME = re.compile(r"step-\d{8}.*")


def walk(folder: Path) -> Iterator[Path]:
    """Yields the files in a folder and in its subfolders, in order of name, except hidden ones.

    A subfolder that is a backup or training output is not opened. Its own path is yielded instead,
    so that the caller can report it.
    """
    return _walk(folder, visited=set())


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())  # a link may lead back to a folder above it
    for path in sorted(folder.iterdir(), key=_sort_key):
        if path.name.startswith("."):
            continue
        if not path.is_dir() or is_backup(path) or is_training_output(path):
            yield path
        elif path.resolve() not in visited:
            yield from _walk(path, visited)


def _sort_key(path: Path) -> str:
    """Returns a key that gives the same order on every system.

    Paths themselves sort without case on Windows, and macOS may store an accent apart from its
    letter.
    """
    return unicodedata.normalize("NFC", path.name)


def is_backup(path: Path) -> bool:
    """Returns whether a path has a name that editors give to backups, such as book.txt~."""
    return _BACKUP_NAME.fullmatch(path.name) is not None


def is_training_output(path: Path) -> bool:
    """Returns whether a path is a saved model, a checkpoint, or a folder of `jaxtutor train`."""
    if not path.is_dir():
        return path.suffix == ".safetensors"
    return _is_checkpoint(path) or _is_run_folder(path) or _is_pretrained_model(path)


def _is_checkpoint(folder: Path) -> bool:
    # Orbax writes this file, so it identifies even a checkpoint whose folder was renamed.
    if (folder / "_CHECKPOINT_METADATA").is_file():
        return True
    has_contents = any(folder.glob("record*")) or any(folder.glob("arrays*"))
    return has_contents and _CHECKPOINT_NAME.fullmatch(folder.name) is not None


def _is_run_folder(folder: Path) -> bool:
    if not any(_is_checkpoint(path) for path in folder.glob("checkpoints/step-*")):
        return False
    # Checkpoints alone are not enough, since the user's `checkpoint_dir` may be among the texts.
    return folder.name.endswith("-run") or (folder / "model.safetensors").is_file()


def _is_pretrained_model(folder: Path) -> bool:
    has_config = (folder / "config.json").is_file() or (folder / "adapter_config.json").is_file()
    return has_config and any(folder.glob("*.safetensors"))
