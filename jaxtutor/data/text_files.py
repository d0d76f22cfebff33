"""Chooses the files in a folder that make up a text, and warns about those that it leaves out."""

import codecs
import collections
import enum
import hashlib
import warnings
from pathlib import Path

from jaxtutor.data import folders
from jaxtutor.data.reading import CHUNK_SIZE, TextFile, is_binary, read_files, rechunk
from jaxtutor.system.decoding import decode_text, marked_encoding

_COMPARED_FIRST = 4096  # the number of characters that two files must share to be read in full
_MAX_NAMES_IN_WARNING = 5


class _SkipReason(enum.Enum):
    """A reason to leave a path out of a folder's text. The value is the warning."""

    TRAINING_OUTPUT = "Skipped the runs, checkpoints and saved models in {folder}: {names}."
    BACKUP = "Skipped the backups in {folder}: {names}. To train on one, rename it."
    NOT_A_FILE = "Skipped the broken links, pipes and devices in {folder}: {names}."
    BINARY = (
        "Skipped the binary files in {folder}: {names}. They hold zero bytes. "
        "If one is text, save it as UTF-8."
    )


def find_text_files(path: Path, encoding: str | None) -> list[TextFile]:
    """Lists the files to read for a path, each with its encoding.

    Args:
        path: A file or a folder.
        encoding: The encoding of the files that have no byte order mark. None means UTF-8.

    Returns:
        The file itself, or each distinct text file in the folder, in order of name.
    """
    encoding = encoding or "utf-8"
    _check_encoding(encoding)
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder at {path.absolute()}.")
    if path.is_file():
        return [TextFile(path, marked_encoding(path) or encoding)]
    if not path.is_dir():
        raise ValueError(f"{path} is a pipe or a device. Save its text to a file first.")
    files = _files_in_folder(path, encoding)
    return _without_copies(files, path)


def _check_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)  # unlike `codecs.lookup`, this also refuses codecs such as "hex"
    except LookupError:
        raise ValueError(f"Python knows no text encoding called {encoding!r}.") from None


def _files_in_folder(folder: Path, encoding: str) -> list[TextFile]:
    files: list[TextFile] = []
    read_as_utf8: list[Path] = []
    skipped: dict[_SkipReason, list[Path]] = collections.defaultdict(list)
    for path in folders.walk(folder):
        if reason := _reason_not_to_open(path):
            skipped[reason].append(path)
            continue
        file = TextFile(path, marked_encoding(path) or encoding)
        if is_binary(file):
            skipped[_SkipReason.BINARY].append(path)
        elif _would_garble_utf8(file):
            files.append(TextFile(path, "utf-8"))
            read_as_utf8.append(path)
        else:
            files.append(file)

    if not files:
        raise ValueError(
            f"The folder {folder} has no text files. Hidden and binary files, backups and the "
            "output of training don't count."
        )
    for reason, paths in skipped.items():
        _warn(reason.value.format(folder=folder, names=_first_names(paths, folder)))
    if read_as_utf8:
        _warn(
            f"{read_as_utf8[0]} looks like UTF-8, and {encoding} would garble its accents. So "
            f"these were read as UTF-8: {_first_names(read_as_utf8, folder)}."
        )
    return files


def _would_garble_utf8(file: TextFile) -> bool:
    """Returns whether a file that is to be read in another encoding has accents in UTF-8.

    A folder often mixes old files with new ones, and the user can name only one encoding for it.
    """
    if codecs.lookup(file.encoding).name.startswith("utf-8"):
        return False
    with file.path.open("rb") as stream:
        first_lines = b"".join(stream.readlines(CHUNK_SIZE))
    return not first_lines.isascii() and decode_text(first_lines).encoding == "utf-8"


def _reason_not_to_open(path: Path) -> _SkipReason | None:
    if folders.is_training_output(path):
        return _SkipReason.TRAINING_OUTPUT
    if folders.is_backup(path):
        return _SkipReason.BACKUP
    if not path.is_file():
        return _SkipReason.NOT_A_FILE
    return None


def _without_copies(files: list[TextFile], folder: Path) -> list[TextFile]:
    """Leaves out each copy of an earlier file. A copy could be both trained on and held out."""
    copies = _find_copies(files)
    if copies:
        names = _first_names([file.path for file in files if file in copies], folder)
        _warn(f"Skipped the copies of other files in {folder}: {names}.")
    return [file for file in files if file not in copies]


def _find_copies(files: list[TextFile]) -> set[TextFile]:
    """Returns the files that have the same text as an earlier one, however each was saved."""
    files_by_start: dict[int, list[TextFile]] = collections.defaultdict(list)
    for file in files:
        start = next(rechunk(read_files([file]), _COMPARED_FIRST), "")
        if start:
            files_by_start[hash(start)].append(file)

    copies = set()
    for similar_files in files_by_start.values():
        if len(similar_files) == 1:  # no other file starts like it, so it need not be read in full
            continue
        earlier_digests = set()
        for file in similar_files:
            digest = _text_digest(file)
            if digest in earlier_digests:
                copies.add(file)
            earlier_digests.add(digest)
    return copies


def _text_digest(file: TextFile) -> bytes:
    digest = hashlib.sha256()
    for chunk in read_files([file]):
        digest.update(chunk.encode(errors="surrogatepass"))
    return digest.digest()


def _first_names(paths: list[Path], folder: Path) -> str:
    """Lists a few of the paths for a warning, as in "a.txt, b.txt and 3 more"."""
    names = ", ".join(str(path.relative_to(folder)) for path in paths[:_MAX_NAMES_IN_WARNING])
    if len(paths) > _MAX_NAMES_IN_WARNING:
        names += f" and {len(paths) - _MAX_NAMES_IN_WARNING:,} more"
    return names


def _warn(message: str) -> None:
    # Level 5 is the user's line, which called `TextData.from_file`.
    warnings.warn(message, stacklevel=5)
