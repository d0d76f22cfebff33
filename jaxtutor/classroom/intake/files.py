"""Lists the files in a folder or a zip.

A zip is never unpacked to disk, so a name such as `../../x` can't make the grader write anywhere.
"""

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
from jaxtutor.system.decoding import valid_unicode

PathParts = tuple[str, ...]
"""A file's path in a download, split at the slashes. A zip counts as a folder."""

_MAX_ZIP_DEPTH = 2  # a student's zip inside the class's zip
_INNER_UNPACKED_BYTES = 5 * limits.INNER_ZIP_BYTES  # the content of a student's zip
_SYSTEM_FILES = ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")

# Two of the flags that each entry of a zip has.
_ENCRYPTED_FLAG = 0x1
_UTF8_NAME_FLAG = 0x800


class UnreadableFile(OSError):
    """A file that was handed in can't be used. The message says why."""


@dataclasses.dataclass(frozen=True)
class DownloadedFile:
    """A file in a folder or a zip. Its content is read only when it is needed.

    Attributes:
        parts: Its path in the download.
        modified: When it was last changed. In a student's own zip, this is the time of that zip.
        size: Its length in bytes.
        open: Opens it for reading.
        problem: Why it can't be read, or empty if no problem is known.
        location: Its full path on disk, or empty if it is inside a zip.
        downloaded: The time of the outermost zip, or its own time if it is in none. Of two
            versions with the same `modified`, the one that was downloaded later is the newer.
    """

    parts: PathParts
    modified: float
    size: int
    open: Callable[[], IO[bytes]]
    problem: str = ""
    location: str = ""
    downloaded: float = 0

    @property
    def path(self) -> str:
        """The file's path in the download, with `/` between the parts."""
        return "/".join(self.parts)

    def read(self, max_bytes: int) -> bytes:
        """Returns the content. Raises UnreadableFile if it is damaged or over `max_bytes`."""
        if self.problem:
            raise UnreadableFile(self.problem)
        if self.size > max_bytes:
            raise UnreadableFile(
                f"It has {self.size / MB:,.0f} MB, and the limit is {max_bytes // MB} MB."
            )
        try:
            with self.open() as stream:
                return stream.read(max_bytes)
        except Exception as error:  # a damaged zip can raise many types of error
            raise UnreadableFile(f"It can't be read: {error}") from error


def list_files(path: Path, skip: tuple[Path, ...] = ()) -> list[DownloadedFile]:
    """Returns the files in a folder or a zip, including those inside the zips that it holds.

    Args:
        path: A folder, a zip or a single file.
        skip: Files and folders to leave out. Hidden files and grading folders are always left out.
    """
    if path.is_dir():
        files = []
        for file in _list_folder(path, skip):
            files += _expand_if_zip(file, depth=0)
        return files
    file = file_on_disk(path, (path.name,))
    if not _is_zip(file):
        return [file]
    try:
        # This zip is the whole download, so its name is not part of its files' paths.
        return _list_zip(dataclasses.replace(file, parts=()), depth=0)
    except UnreadableFile as error:
        raise UnreadableFile(f"{path}: {error}") from error


def file_on_disk(path: Path, parts: PathParts) -> DownloadedFile:
    """Describes the file at `path`, whose path inside the download is `parts`."""
    status = path.stat()
    return DownloadedFile(
        parts=tuple(map(_normalise_name, parts)),
        modified=status.st_mtime,
        size=status.st_size,
        open=lambda: path.open("rb"),
        location=str(path.resolve()),
        downloaded=status.st_mtime,
    )


def _normalise_name(name: str) -> str:
    """Joins each accent to its letter, since macOS stores them as two characters in file names."""
    return unicodedata.normalize("NFC", valid_unicode(name))


def _is_hidden_or_system(name: str) -> bool:
    return name in _SYSTEM_FILES or name.startswith(".")


def _is_zip(file: DownloadedFile) -> bool:
    return file.parts[-1].lower().endswith(".zip")


def _list_folder(root: Path, skip: tuple[Path, ...]) -> Iterator[DownloadedFile]:
    """Yields the files in a folder and in its subfolders, without opening any zip."""
    skipped = {path.resolve() for path in skip}

    def is_left_out(path: Path) -> bool:
        is_grading_folder = (path / "grades.csv").is_file() and (path / "results").is_dir()
        return _is_hidden_or_system(path.name) or path.resolve() in skipped or is_grading_folder

    def raise_error(error: OSError) -> None:
        raise error  # by default, os.walk silently skips a folder that it can't read

    for folder, subfolders, names in os.walk(root, onerror=raise_error):
        subfolders[:] = sorted(name for name in subfolders if not is_left_out(Path(folder, name)))
        for name in sorted(names):
            path = Path(folder, name)
            if not is_left_out(path):
                yield _file_in_folder(path, root)


def _file_in_folder(path: Path, root: Path) -> DownloadedFile:
    """Describes a file below `root`. A link that leads out of a student's folder is unreadable."""
    parts = path.relative_to(root).parts
    # Once it is unpacked, a student's link could point at any of the instructor's files.
    leads_out = len(parts) > 1 and not path.resolve().is_relative_to(root.resolve() / parts[0])
    if path.is_file() and not leads_out:
        return file_on_disk(path, parts)
    return DownloadedFile(
        parts=tuple(map(_normalise_name, parts)),
        modified=0,
        size=0,
        open=io.BytesIO,
        problem="It is not a plain file.",
    )


def _expand_if_zip(file: DownloadedFile, depth: int) -> list[DownloadedFile]:
    """Returns the files inside a zip, or just the file if it is no zip or an empty or damaged one.

    `depth` is the number of zips around the file.
    """
    if not _is_zip(file):
        return [file]
    if depth == _MAX_ZIP_DEPTH:
        return [dataclasses.replace(file, problem="It is a zip in a zip in a zip.")]
    try:
        return _list_zip(file, depth) or [file]
    except UnreadableFile as error:
        return [dataclasses.replace(file, problem=str(error))]


def _list_zip(archive: DownloadedFile, depth: int) -> list[DownloadedFile]:
    """Returns the files in a zip. Raises UnreadableFile if the zip is damaged or too large."""
    is_on_disk = depth == 0
    files = []
    for entry in _checked_entries(archive, is_on_disk):
        parts = _entry_path(entry)
        if not parts or entry.is_dir() or any(map(_is_hidden_or_system, parts)):
            continue
        # The dates in a student's own zip come from the student's clock, and can't be trusted.
        modified = time.mktime((*entry.date_time, 0, 0, -1)) if is_on_disk else archive.modified
        file = DownloadedFile(
            parts=archive.parts + parts,
            modified=modified,
            size=entry.file_size,
            open=functools.partial(_open_entry, archive, is_on_disk, entry),
            problem=_entry_problem(entry),
            downloaded=archive.downloaded,
        )
        files += _expand_if_zip(file, depth + 1)
    return files


def _checked_entries(archive: DownloadedFile, is_on_disk: bool) -> list[zipfile.ZipInfo]:
    """Returns the entries of a zip, after checking their number and size against the limits."""
    try:
        entries = _open_zip(archive, is_on_disk).infolist()
    except UnreadableFile:
        raise
    except Exception as error:
        raise UnreadableFile(f"It is not a whole zip file ({error}).") from error
    if len(entries) > limits.ENTRIES:
        raise UnreadableFile(
            f"It has {len(entries):,} entries, and the limit is {limits.ENTRIES:,}."
        )
    # An entry that is too large by itself is never read, so only its own student is affected.
    sizes = [entry.file_size for entry in entries if entry.file_size <= limits.INNER_ZIP_BYTES]
    max_bytes = limits.UNPACKED_BYTES if is_on_disk else _INNER_UNPACKED_BYTES
    if sum(sizes) > max_bytes:
        raise UnreadableFile(f"It unpacks to more than the limit of {max_bytes // MB:,} MB.")
    return entries


@functools.lru_cache(4)
def _open_zip(archive: DownloadedFile, is_on_disk: bool) -> zipfile.ZipFile:
    """Opens a zip. One that is inside another zip is read into memory."""
    if is_on_disk:
        with archive.open() as stream:
            return zipfile.ZipFile(stream.name)
    return zipfile.ZipFile(io.BytesIO(archive.read(limits.INNER_ZIP_BYTES)))


def _open_entry(archive: DownloadedFile, is_on_disk: bool, entry: zipfile.ZipInfo) -> IO[bytes]:
    return _open_zip(archive, is_on_disk).open(entry)


def _entry_path(entry: zipfile.ZipInfo) -> PathParts:
    """Returns the path of a zip's entry, without any part such as `..`."""
    name = entry.filename
    if not entry.flag_bits & _UTF8_NAME_FLAG:
        # Many programs write UTF-8 without setting the flag, and Python then reads it as cp437.
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    parts = _normalise_name(name).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", ".", ".."))


def _entry_problem(entry: zipfile.ZipInfo) -> str:
    """Returns why a zip's entry can't be read, or an empty string if it can."""
    if entry.flag_bits & _ENCRYPTED_FLAG:
        return "It is locked with a password."
    # With any other method, Python can't stop early in an entry that unpacks to a huge size.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return "It is compressed by an unusual method. Zip it again with deflate."
    return ""
