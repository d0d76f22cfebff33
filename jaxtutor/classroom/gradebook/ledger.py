"""The one record of a grading folder: every file, mark and typed entry that it has seen.

grades.csv, the roster and the pages are drawn from it. docs/formats.md has its layout.
"""

import contextlib
import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

from jaxtutor.classroom import limits
from jaxtutor.classroom.gradebook.records import (
    DrawnRow,
    Entry,
    Grading,
    Options,
    StoredFile,
    from_json,
)
from jaxtutor.classroom.hashing import short_hash
from jaxtutor.classroom.intake.download import HandedIn
from jaxtutor.classroom.intake.files import Unreadable
from jaxtutor.system.files import write_bytes_atomically

FOLDER = "ledger"
FORMAT = 2  # a folder of format 1 has no ledger
IN_A_ZIP = "zip"


class LedgerError(OSError):
    """A ledger can't be used, and was left as it is. The message says why."""


@dataclasses.dataclass
class _Index:
    """The content of ledger.json."""

    options: Options = dataclasses.field(default_factory=Options)
    files: dict[str, StoredFile] = dataclasses.field(default_factory=dict)
    entries: list[Entry] = dataclasses.field(default_factory=list)  # oldest first
    columns: list[str] = dataclasses.field(default_factory=list)  # the instructor's own
    drawn: dict[str, DrawnRow] = dataclasses.field(default_factory=dict)  # by row_version
    last_drawn: list[str] = dataclasses.field(default_factory=list)
    views: list[str] = dataclasses.field(default_factory=list)  # the pages and results written
    sheets: list[str] = dataclasses.field(default_factory=list)  # each edited grades.csv, as saved


class Ledger:
    """The ledger of the grading folder `out`, which is empty if there is none yet."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self._path = out / FOLDER / "ledger.json"
        self.is_new = not self._path.exists()
        self.index = _Index() if self.is_new else self._read(self._path, _Index)
        self._gradings: dict[str, list[Grading]] = {}

    def save(self) -> None:
        self._write(self._path, self.index)

    def add_upload(self, handed_in: list[HandedIn]) -> list[str]:
        """Keeps the files that one student has in one download. Returns their ids."""
        room, count = limits.BESIDE_BYTES, 0
        added = []
        # Notebooks first, and then small files, since a helper module matters more than a video.
        for one in sorted(
            handed_in, key=lambda it: (not it.is_notebook, it.file.size, it.file.path)
        ):
            content, problem = "", ""
            try:
                has_room = count < limits.BESIDE_FILES and one.file.size <= room
                if not has_room and not one.is_notebook:
                    raise Unreadable("The student's files are too many or too large to keep.")
                content = self.keep(one.file.read(limits.FILE_BYTES))
                room, count = room - one.file.size, count + 1
            except Unreadable as error:
                problem = str(error)
            added.append(self._add_sighting(one, content, problem))
        upload = short_hash(sorted(file.id for file in added))
        for file in added:
            file.uploads = sorted({*file.uploads, upload})
        return [file.id for file in added]

    def drop_other_readings(self, ids: set[str]) -> None:
        """Forgets whose these files were once taken to be, now that the instructor has said."""
        files = self.index.files
        named = {(files[id].path, files[id].content) for id in ids}
        for file in list(files.values()):
            if file.id not in ids and (file.path, file.content) in named:
                del files[file.id]

    def _add_sighting(self, one: HandedIn, content: str, problem: str) -> StoredFile:
        owner, file = one.owner, one.file
        new = StoredFile(
            owner.student, owner.name, file.path, one.is_notebook, owner.serial, content, problem
        )
        stored = self.index.files.setdefault(new.id, new)
        place = short_hash(file.location) if file.location else IN_A_ZIP
        stored.times[place] = max(file.modified, stored.times.get(place, file.modified))
        is_first = stored is new
        if is_first or file.downloaded < stored.first_download:
            stored.first_download = file.downloaded
        # The newest download has the last word, as an extension takes LATE out of a name.
        if is_first or (file.downloaded, file.path) > (stored.last_download, stored.path):
            stored.last_download, stored.path, stored.late = file.downloaded, file.path, owner.late
        return stored

    def keep(self, content: bytes) -> str:
        """Stores a file's content, and returns the hash by which `path_of` finds it."""
        name = hashlib.sha256(content).hexdigest()
        if not self.path_of(name).exists():
            write_bytes_atomically(self.path_of(name), content)
        return name

    def path_of(self, content: str) -> Path:
        return self.out / FOLDER / "files" / content

    def gradings(self, file: StoredFile) -> list[Grading]:
        """Returns each grading of a notebook, oldest first."""
        if file.id not in self._gradings:
            found: list[Grading] = []
            # Damaged marks are as good as none, since grading again makes them anew.
            with contextlib.suppress(FileNotFoundError, LedgerError):
                found = self._read(self._marks_path(file), _Gradings).gradings
            self._gradings[file.id] = found
        return self._gradings[file.id]

    def add_grading(self, file: StoredFile, grading: Grading) -> None:
        """Saves it at once, so that a kill loses only the notebooks that are being run."""
        earlier = [other for other in self.gradings(file) if other != grading]
        self._write(self._marks_path(file), _Gradings([*earlier, grading]))
        self._gradings[file.id] = [*earlier, grading]

    def _marks_path(self, file: StoredFile) -> Path:
        return self.out / FOLDER / "marks" / f"{file.id}.json"

    def _write(self, path: Path, record: Any) -> None:
        text = json.dumps({"format": FORMAT, **vars(record)}, default=_fields)
        write_bytes_atomically(path, text.encode(), durable=path == self._path)

    def _read(self, path: Path, kind: Any) -> Any:
        try:
            content = json.loads(path.read_bytes())
            if (found := content.pop("format")) != FORMAT:
                raise LedgerError(f"{path} is from a newer jaxtutor (format {found}). Upgrade.")
            return from_json(kind, content)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise LedgerError(
                f"{path} is damaged ({error}). Restore it from a backup. Or move it away, and "
                "grade each download again: what grades.csv shows is then carried over."
            ) from error


@dataclasses.dataclass
class _Gradings:
    gradings: list[Grading]


def _fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
