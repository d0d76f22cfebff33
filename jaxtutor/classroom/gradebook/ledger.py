"""Reads and writes a grading folder's ledger: every file, mark and edit that it has seen.

docs/formats.md describes the ledger's files.
"""

import hashlib
from pathlib import Path

from jaxtutor.classroom import limits
from jaxtutor.classroom.gradebook.record_json import LedgerError, read_record, write_record
from jaxtutor.classroom.gradebook.records import Grading, GradingHistory, LedgerIndex, StoredFile
from jaxtutor.classroom.hashing import short_hash
from jaxtutor.classroom.intake.download import HandedInFile
from jaxtutor.classroom.intake.files import UnreadableFile
from jaxtutor.system.files import write_bytes_atomically

FOLDER = "ledger"
CONTENT_FOLDER = f"{FOLDER}/files"
MARKS_FOLDER = f"{FOLDER}/marks"

IN_A_ZIP = "zip"
"""The key in `StoredFile.times` for the time that a zip gave to the file."""


class Ledger:
    """The ledger of one grading folder. It starts empty if the folder has none yet.

    Files and marks are written to disk at once. Changes to `index` are written by `save`.

    Attributes:
        grading_folder: The folder that `--out` names.
        is_new: Whether the folder had no ledger when this one was opened.
        index: The content of ledger.json.
    """

    def __init__(self, grading_folder: Path) -> None:
        self.grading_folder = grading_folder
        self._index_path = grading_folder / FOLDER / "ledger.json"
        self.is_new = not self._index_path.exists()
        self.index = LedgerIndex() if self.is_new else read_record(self._index_path, LedgerIndex)
        self._gradings: dict[str, list[Grading]] = {}  # those read so far, by the file's id

    def save(self) -> None:
        """Writes ledger.json."""
        write_record(self._index_path, self.index, durable=True)

    def add_upload(self, handed_in: list[HandedInFile]) -> list[str]:
        """Stores the files that one student has in one download, and returns their ids."""
        bytes_left = limits.BESIDE_BYTES
        files_left = limits.BESIDE_FILES
        added = []
        for item in sorted(handed_in, key=_storing_order):
            has_room = files_left > 0 and item.file.size <= bytes_left
            if not has_room and not item.is_notebook:
                problem = "The student's files are too many or too large to keep."
                added.append(self._add_file(item, problem=problem))
                continue
            try:
                content = self.store_content(item.file.read(limits.FILE_BYTES))
            except UnreadableFile as error:
                added.append(self._add_file(item, problem=str(error)))
                continue
            added.append(self._add_file(item, content=content))
            bytes_left -= item.file.size
            files_left -= 1

        upload_id = short_hash(sorted(file.id for file in added))
        for file in added:
            file.uploads = sorted({*file.uploads, upload_id})
        return [file.id for file in added]

    def forget_other_owners(self, file_ids: set[str]) -> None:
        """Removes the records that give these same files to other students.

        Such records come from an earlier run that chose the wrong naming scheme.
        """
        files = self.index.files
        paths_and_contents = {(files[file_id].path, files[file_id].content) for file_id in file_ids}
        for file in list(files.values()):
            if file.id not in file_ids and (file.path, file.content) in paths_and_contents:
                del files[file.id]

    def store_content(self, content: bytes) -> str:
        """Stores a copy of a file's bytes, and returns the hash that `content_path` takes."""
        content_hash = hashlib.sha256(content).hexdigest()
        path = self.content_path(content_hash)
        if not path.exists():
            write_bytes_atomically(path, content)
        return content_hash

    def content_path(self, content_hash: str) -> Path:
        """Returns the path of the ledger's copy of the bytes with this hash."""
        return self.grading_folder / CONTENT_FOLDER / content_hash

    def gradings(self, file: StoredFile) -> list[Grading]:
        """Returns every grading of a notebook, oldest first."""
        if file.id not in self._gradings:
            try:
                gradings = read_record(self._marks_path(file), GradingHistory).gradings
            except (FileNotFoundError, LedgerError):
                gradings = []  # damaged marks count as missing, so the notebook is graded again
            self._gradings[file.id] = gradings
        return self._gradings[file.id]

    def add_grading(self, file: StoredFile, grading: Grading) -> None:
        """Makes this the latest grading of a notebook.

        It is saved at once, so a run that is killed loses only the notebooks that were running.
        """
        gradings = [earlier for earlier in self.gradings(file) if earlier != grading]
        gradings.append(grading)
        write_record(self._marks_path(file), GradingHistory(gradings))
        self._gradings[file.id] = gradings

    def _marks_path(self, file: StoredFile) -> Path:
        return self.grading_folder / MARKS_FOLDER / f"{file.id}.json"

    def _add_file(self, item: HandedInFile, content: str = "", problem: str = "") -> StoredFile:
        """Adds a file to the index, or updates its dates if an earlier download had it too."""
        owner = item.owner
        file = item.file
        new = StoredFile(
            student=owner.student,
            name=owner.name,
            path=file.path,
            is_notebook=item.is_notebook,
            serial=owner.serial,
            content=content,
            problem=problem,
        )
        is_first = new.id not in self.index.files
        stored = self.index.files.setdefault(new.id, new)

        place = short_hash(file.location) if file.location else IN_A_ZIP
        stored.times[place] = max(file.modified, stored.times.get(place, file.modified))
        if is_first or file.downloaded < stored.first_download:
            stored.first_download = file.downloaded
        # The newest download decides, since Canvas drops LATE from a name when a deadline moves.
        if is_first or (file.downloaded, file.path) > (stored.last_download, stored.path):
            stored.last_download = file.downloaded
            stored.path = file.path
            stored.late = owner.late
        return stored


def _storing_order(item: HandedInFile) -> tuple[bool, int, str]:
    """Puts notebooks first and then small files, as a helper module matters more than a video."""
    return not item.is_notebook, item.file.size, item.file.path
