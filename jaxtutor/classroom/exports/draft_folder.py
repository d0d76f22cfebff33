"""Writes an export to a temporary folder first, so that a failed export leaves nothing behind."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def draft_folder(out: Path) -> Iterator[Path]:
    """Yields an empty folder, whose contents are copied to `out` if the block raises no error.

    Raises:
        FileExistsError: If `out` exists already, unless it is an empty folder.
    """
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise FileExistsError(f"{out} is already there. Name a new folder.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".") as hidden_folder:
        draft = Path(hidden_folder).resolve() / "draft"
        draft.mkdir()
        yield draft
        for cache in list(draft.rglob("__pycache__")):
            shutil.rmtree(cache)
        shutil.copytree(draft, out, dirs_exist_ok=True)
