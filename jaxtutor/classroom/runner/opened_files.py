"""Records which files a lesson's checks open, so that a change to one of them causes a regrade."""

import contextlib
import os
import site
import sys
from collections.abc import Iterator
from pathlib import Path

import jax

import jaxtutor

_recordings: list[set[str]] = []
"""One set for each `recording_opened_files` block that is running. The last set gets each path."""


def _record_if_open(event: str, args: tuple[object, ...]) -> None:
    if _recordings and event == "open" and isinstance(args[0], str | os.PathLike):
        _recordings[-1].add(os.fspath(args[0]))


# Python can't remove an audit hook. So it is added once, and does nothing between recordings.
sys.addaudithook(_record_if_open)


@contextlib.contextmanager
def recording_opened_files() -> Iterator[set[Path]]:
    """Records the files that this process opens during a `with` block.

    Yields:
        A set that is filled when the block ends. The files of Python, of its libraries, of jaxtutor
        and of the operating system are not included.
    """
    files: set[Path] = set()
    _recordings.append(set())
    try:
        yield files
    finally:
        opened = _recordings.pop()

    ignored_folders = _ignored_folders()
    for name in opened:
        path = _source_file(Path(name).absolute())
        is_ignored = any(path.is_relative_to(folder) for folder in ignored_folders)
        if path.is_file() and not is_ignored:
            files.add(path)


def _ignored_folders() -> list[Path]:
    folders = [Path(sys.prefix, "lib"), Path(sys.base_prefix, "lib")]
    folders += map(Path, [*site.getsitepackages(), site.getusersitepackages()])
    folders += [Path("/proc"), Path("/sys"), Path(jaxtutor.__file__).parent]
    folders.append(Path(jax.config.jax_compilation_cache_dir or "/dev"))
    return folders


def _source_file(path: Path) -> Path:
    """Returns `tools.py` for `__pycache__/tools.cpython-312.pyc`, and any other path unchanged.

    An import of one of the course's own modules may open only the compiled file.
    """
    if path.parent.name != "__pycache__":
        return path
    module_name = path.name.partition(".")[0]
    return path.parent.with_name(f"{module_name}.py")
