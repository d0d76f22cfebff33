"""Lists the files under a folder of text, less those that a tool or an editor left there."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

_BACKUP = re.compile(
    r".*~"  # Emacs, Vim and gedit
    r"|#.*#|~\$.*"  # what Emacs and Word keep while a file is open
    r"|.*\.(bak|backup|old|orig|rej|save|sw[nop]|tmp)(\.?\d+)?"
    r"|.*\.(bak|backup|orig)\.\w+",  # as in book.bak.txt
    re.IGNORECASE | re.DOTALL,
)
_STEP = re.compile(r"step-\d{8}.*")


def walk(folder: Path) -> Iterator[Path]:
    """Everything under a folder, in order of name. Hidden names are passed over.

    A subfolder is opened, unless it is a backup or the output of training. Then it is given itself.
    """
    return _walk(folder, seen=set())


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(folder.resolve())  # a link may lead back to a folder above it
    # Paths sort without case on Windows, and macOS may decompose the accents in a name.
    for path in sorted(folder.iterdir(), key=lambda path: unicodedata.normalize("NFC", path.name)):
        if path.name.startswith("."):
            continue
        if not path.is_dir() or is_backup(path) or is_training_output(path):
            yield path
        elif path.resolve() not in seen:
            yield from _walk(path, seen)


def is_backup(path: Path) -> bool:
    """Whether a name is one that editors and other tools give to their spare copies."""
    return _BACKUP.fullmatch(path.name) is not None


def is_training_output(path: Path) -> bool:
    """Whether a path is a saved model, a checkpoint, or the folder of a `jaxtutor train` run."""
    if not path.is_dir():
        return path.suffix == ".safetensors"
    return _is_checkpoint(path) or _is_run_folder(path) or _is_pretrained_model(path)


def _is_checkpoint(folder: Path) -> bool:
    if (folder / "_CHECKPOINT_METADATA").is_file():  # Orbax's own file, which outlives a renaming
        return True
    has_parts = any(folder.glob("record*")) or any(folder.glob("arrays*"))
    return has_parts and _STEP.fullmatch(folder.name) is not None


def _is_run_folder(folder: Path) -> bool:
    # Checkpoints alone do not make one, since `checkpoint_dir` may be among the user's texts.
    if not any(map(_is_checkpoint, folder.glob("checkpoints/step-*"))):
        return False
    return folder.name.endswith("-run") or (folder / "model.safetensors").is_file()


def _is_pretrained_model(folder: Path) -> bool:
    has_config = (folder / "config.json").is_file() or (folder / "adapter_config.json").is_file()
    return has_config and any(folder.glob("*.safetensors"))
