"""Lists the files in a folder or a zip. Nothing is unpacked to disk, so no name can lead astray."""

import contextlib
import dataclasses
import functools
import io
import os
import time
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from jaxtutor.classroom import limits
from jaxtutor.classroom.limits import MB

_DEEPEST_ZIP = 2  # a learner's zip in the LMS's
_STRAYS = ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")


class Unreadable(OSError):
    """A file can't be used. The message says why."""


@dataclasses.dataclass(frozen=True)
class File:
    """A file in a folder or a zip, which is read only when it is needed."""

    parts: tuple[str, ...]
    modified: float  # in a student's own zip, it is the time of that zip
    size: int
    open: Callable[[], IO[bytes]]
    problem: str = ""
    location: str = ""  # where it lies on disk, or empty if a zip has dated it
    downloaded: float = 0  # the time of the outermost zip, which settles a tie

    @property
    def path(self) -> str:
        return "/".join(self.parts)

    def read(self, most: int) -> bytes:
        """Returns its content. Raises Unreadable if it can't, or if it has over `most` bytes."""
        if self.problem:
            raise Unreadable(self.problem)
        if self.size > most:
            raise Unreadable(f"It has {self.size / MB:,.0f} MB, and the limit is {most // MB} MB.")
        try:
            with self.open() as stream:
                return stream.read(most)
        except Exception as error:  # a damaged zip can fail in a dozen ways
            raise Unreadable(f"It can't be read: {error}") from error


def files_in(path: Path, skip: tuple[Path, ...] = ()) -> list[File]:
    """Lists a folder, a zip or a single file. It passes over `skip`, and any grading folder."""
    if path.is_dir():
        return [file for it in _in_folder(path, skip) for file in _opened(it, depth=0)]
    file = on_disk(path, (path.name,))
    if _is_zip(file):
        try:
            return _in_zip(dataclasses.replace(file, parts=()), depth=0)
        except Unreadable as error:
            raise Unreadable(f"{path}: {error}") from error
    return [file]


def _is_stray(name: str) -> bool:
    return name in _STRAYS or name.startswith(".")


def _is_zip(file: File) -> bool:
    return file.parts[-1].lower().endswith(".zip")


def _text(name: str) -> str:
    """Valid Unicode, with accents spelled as everywhere but in a Mac's file names."""
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())


def on_disk(path: Path, parts: tuple[str, ...]) -> File:
    """Describes a file on disk, which has the path `parts` in its download."""
    status = path.stat()
    return File(
        tuple(map(_text, parts)),
        status.st_mtime,
        status.st_size,
        lambda: path.open("rb"),
        location=str(path.resolve()),
        downloaded=status.st_mtime,
    )


def _in_folder(root: Path, skip: tuple[Path, ...]) -> Iterator[File]:
    def refuse(error: OSError) -> None:
        raise error

    skipped = {path.resolve() for path in skip}

    def is_passed_over(path: Path) -> bool:
        is_output = (path / "grades.csv").is_file() and (path / "results").is_dir()
        return _is_stray(path.name) or path.resolve() in skipped or is_output

    for folder, inner, names in os.walk(root, onerror=refuse):
        inner[:] = sorted(it for it in inner if not is_passed_over(Path(folder, it)))
        for path in (Path(folder, name) for name in sorted(names)):
            if is_passed_over(path):
                continue
            parts = path.relative_to(root).parts
            # A student's link, once unpacked, could point at any of the instructor's files.
            leads_out = len(parts) > 1 and not path.resolve().is_relative_to(
                root.resolve() / parts[0]
            )
            if path.is_file() and not leads_out:
                yield on_disk(path, parts)
            else:
                yield File(tuple(map(_text, parts)), 0, 0, io.BytesIO, "It is not a plain file.")


def _opened(file: File, depth: int) -> list[File]:
    """The file itself, or what it holds if it is a zip."""
    if not _is_zip(file):
        return [file]
    try:
        if depth == _DEEPEST_ZIP:
            raise Unreadable("It is a zip in a zip in a zip.")
        return _in_zip(file, depth) or [file]
    except Unreadable as error:
        return [dataclasses.replace(file, problem=str(error))]


@functools.lru_cache(4)
def _archive(file: File, is_on_disk: bool) -> zipfile.ZipFile:
    if is_on_disk:
        with file.open() as stream:
            return zipfile.ZipFile(stream.name)
    return zipfile.ZipFile(io.BytesIO(file.read(limits.INNER_ZIP_BYTES)))


def _in_zip(outer: File, depth: int) -> list[File]:
    def open_entry(entry: zipfile.ZipInfo) -> IO[bytes]:
        return _archive(outer, depth == 0).open(entry)

    try:
        entries = _archive(outer, depth == 0).infolist()
    except Unreadable:
        raise
    except Exception as error:
        raise Unreadable(f"It is not a whole zip file ({error}).") from error
    if len(entries) > limits.ENTRIES:
        raise Unreadable(f"It has {len(entries):,} entries, and the limit is {limits.ENTRIES:,}.")
    # An entry beyond its own limit is never read, and so costs only its own row.
    readable = (it.file_size for it in entries if it.file_size <= limits.INNER_ZIP_BYTES)
    if sum(readable) > (most := limits.INNER_ZIP_BYTES * 5 if depth else limits.UNPACKED_BYTES):
        raise Unreadable(f"It unpacks to more than the limit of {most // MB:,} MB.")
    found = []
    for entry in entries:
        parts = _parts(entry)
        if parts and not entry.is_dir() and not any(map(_is_stray, parts)):
            opener = functools.partial(open_entry, entry)
            modified = time.mktime((*entry.date_time, 0, 0, -1))
            if depth:  # a student's own clock does not say which upload is the later
                modified = outer.modified
            file = File(
                outer.parts + parts,
                modified,
                entry.file_size,
                opener,
                _problem(entry),
                downloaded=outer.downloaded,
            )
            found += _opened(file, depth + 1)
    return found


def _parts(entry: zipfile.ZipInfo) -> tuple[str, ...]:
    name = entry.filename
    if not entry.flag_bits & 0x800:  # many programs write UTF-8 without saying so
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return tuple(
        it for it in _text(name).replace("\\", "/").split("/") if it not in ("", ".", "..")
    )


def _problem(entry: zipfile.ZipInfo) -> str:
    if entry.flag_bits & 1:
        return "It is locked with a password."
    # Python can't stop the other methods part of the way through a bomb.
    is_plain = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    return "" if is_plain else "It is compressed by an unusual method. Zip it again with deflate."
