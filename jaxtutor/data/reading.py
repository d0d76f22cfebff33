"""Reads a file or a folder as clean text, a chunk at a time."""

import codecs
import collections
import hashlib
import io
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from jaxtutor.data import folders
from jaxtutor.data.errors import ArgumentAdvice

CHUNK = 2**18
"""How many characters are read at once."""

_START = 4096  # the characters that are compared first, to find copies

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


class TextFile(NamedTuple):
    """A file, and the encoding to read it in if it has no byte order mark. None is UTF-8."""

    path: Path
    encoding: str | None


def text_files(path: Path, encoding: str | None) -> list[TextFile]:
    """The file itself, or each distinct text file under a folder, in order of name."""
    try:
        "a".encode(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"Python knows no text encoding called {encoding!r}.") from None
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder at {path.absolute()}.")
    if path.is_file():
        return [TextFile(path, encoding)]
    if not path.is_dir():
        raise ValueError(f"{path} is a pipe or a device. Save its text to a file first.")
    files: list[TextFile] = []
    skipped: dict[str, list[Path]] = collections.defaultdict(list)
    for found in folders.walk(path):
        if message := _why_skipped(found, encoding):
            skipped[message].append(found)
        elif encoding and _is_misnamed(found, encoding):
            files.append(TextFile(found, "utf-8"))
        else:
            files.append(TextFile(found, encoding))
    if not files:
        raise ValueError(
            f"The folder {path} has no text files. Hidden and binary files, backups and the "
            "output of training don't count."
        )
    for message, paths in skipped.items():
        warnings.warn(message.format(folder=path, names=_listed(paths, path)), stacklevel=3)
    if misnamed := [file.path for file in files if file.encoding != encoding]:
        warnings.warn(
            f"{misnamed[0]} looks like UTF-8, and {encoding} would garble its accents. So these "
            f"were read as UTF-8: {_listed(misnamed, path)}.",
            stacklevel=3,
        )
    # A second copy would put the held-out text among the training text.
    copies = _copies(files)
    if copies:
        names = _listed([file.path for file in files if file in copies], path)
        warnings.warn(f"Skipped the copies of other files in {path}: {names}.", stacklevel=3)
        files = [file for file in files if file not in copies]
    return files


def read(files: list[TextFile]) -> Iterator[str]:
    """The files' text, with a blank line after each but the last."""
    gap = ""
    for file in files:
        chunk = ""
        for chunk in filter(None, _composed(_decoded(file.path, file.encoding))):
            yield gap + chunk
            gap = ""
        if chunk:
            gap = "\n" if chunk.endswith("\n") else "\n\n"


def in_pieces(chunks: Iterable[str], size: int) -> Iterator[str]:
    """The same text in pieces of one size, so that what follows can't depend on how it was read."""
    text = ""
    for chunk in chunks:
        text += chunk
        end = len(text) - len(text) % size
        yield from (text[start : start + size] for start in range(0, end, size))
        text = text[end:]
    if text:
        yield text


def _why_skipped(path: Path, encoding: str | None) -> str | None:
    """The warning for something in a folder that is not part of its text, or None if it is."""
    if folders.is_training_output(path):
        return "Skipped the runs, checkpoints and saved models in {folder}: {names}."
    if folders.is_backup(path):
        return "Skipped the backups in {folder}: {names}. To train on one, rename it."
    if not path.is_file():
        return "Skipped the broken links, pipes and devices in {folder}: {names}."
    if _is_binary(path, encoding):
        return (
            "Skipped the binary files in {folder}: {names}. They hold zero bytes. "
            "If one is text, save it as UTF-8."
        )
    return None


def _copies(files: list[TextFile]) -> set[TextFile]:
    """The files that have the same text as an earlier one, whatever their encoding or line ends."""
    # Only files that start alike are read to their end.
    by_start: dict[int, list[TextFile]] = collections.defaultdict(list)
    for file in files:
        start = next(in_pieces(read([file]), _START), "")
        if start:
            by_start[hash(start)].append(file)

    copies = set()
    for alike in by_start.values():
        if len(alike) == 1:
            continue
        seen = set()
        for file in alike:
            digest = _digest(file)
            if digest in seen:
                copies.add(file)
            seen.add(digest)
    return copies


def _digest(file: TextFile) -> bytes:
    digest = hashlib.sha256()
    for chunk in read([file]):
        digest.update(chunk.encode(errors="surrogatepass"))
    return digest.digest()


def _listed(paths: list[Path], folder: Path) -> str:
    more = f" and {len(paths) - 5:,} more" * (len(paths) > 5)
    return ", ".join(str(it.relative_to(folder)) for it in paths[:5]) + more


def _encoding_of(path: Path, named: str | None) -> str:
    with path.open("rb") as file:
        start = file.read(4)
    return next((it for mark, it in _MARKS.items() if start.startswith(mark)), named or "utf-8")


def _is_binary(path: Path, encoding: str | None) -> bool:
    with path.open("rb") as file:
        return "\0" in file.read(8192).decode(_encoding_of(path, encoding), "replace")


def _is_misnamed(path: Path, encoding: str) -> bool:
    """Accents in another encoding are almost never valid UTF-8 by chance."""
    with path.open("rb") as file:
        start = file.read(CHUNK)
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return False
    is_utf8 = codecs.lookup(_encoding_of(path, encoding)).name.startswith("utf-8")
    return not (is_utf8 or text.isascii())


def _decoded(path: Path, named: str | None) -> Iterator[str]:
    """A file's text without its byte order mark. Python turns each CRLF and CR into a newline."""
    encoding = _encoding_of(path, named)
    binary = _name_the_encoding(
        f"{path} holds zero bytes, so it looks binary and not like {encoding} text.",
        " Or remove the zero bytes.",
    )
    if _is_binary(path, encoding):
        raise binary
    with path.open("rb") as raw, io.TextIOWrapper(raw, encoding) as file:
        try:
            yield file.read(1).removeprefix("\ufeff")
            while chunk := file.read(CHUNK):
                if "\0" in chunk:
                    raise binary
                yield chunk
        except UnicodeDecodeError as error:
            # The error counts from the start of the last bytes read, not of the file.
            offset = raw.tell() - len(error.object) + error.start
            raise _name_the_encoding(f"{path} is not {encoding} at byte {offset}.") from error
        except UnicodeError as error:  # "utf-16" with no mark to give the byte order
            raise _name_the_encoding(f"{path} is not {encoding}: {error}.") from error


def _name_the_encoding(problem: str, more_advice: str = "") -> ArgumentAdvice:
    before = f"{problem} If it is text, name its encoding, as in "
    return ArgumentAdvice(before, "encoding", "cp1252", f" or 'utf-16-le'.{more_advice}")


def _composed(chunks: Iterable[str]) -> Iterator[str]:
    """The text in Unicode's NFC, where a letter and its accent are one character."""
    rest = ""
    for chunk in chunks:
        text = unicodedata.normalize("NFC", rest + chunk)
        # The last letter waits, since the next chunk may start with its accent.
        last = len(text) - 1
        while last > 0 and unicodedata.combining(text[last]):
            last -= 1
        yield text[:last]
        rest = text[last:]
    yield rest
