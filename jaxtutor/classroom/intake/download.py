"""Lists the files that each student handed in."""

import collections
import dataclasses
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from jaxtutor.classroom import limits
from jaxtutor.classroom.intake import naming, notebooks, owners, used_files
from jaxtutor.classroom.intake.files import DownloadedFile, UnreadableFile, list_files
from jaxtutor.classroom.intake.naming import NamingScheme, Ownership, Student
from jaxtutor.classroom.intake.owners import UnknownOwner

# Students hand in these kinds of file by mistake, in place of a notebook.
_NOTEBOOK_SUBSTITUTES = {".py", ".pdf", ".html", ".docx", ".zip", ".rar", ".7z", ".gz"}
# A folder with one of these names is not named after a student.
_GENERAL_FOLDERS = {"downloads", "desktop", "documents", "attachments", "inbox", "mail"}


@dataclasses.dataclass(frozen=True)
class HandedInFile:
    """A file of a download, together with the student whom it belongs to."""

    file: DownloadedFile
    owner: Ownership

    @property
    def is_notebook(self) -> bool:
        """Whether the file is named as a notebook, or is a broken zip that may hold one."""
        is_broken_zip = bool(self.file.problem) and self.file.path.lower().endswith(".zip")
        return notebooks.has_notebook_suffix(self.file.path) or is_broken_zip


def read_download(
    path: Path,
    lessons: set[str],
    *,
    scheme: NamingScheme | None = None,
    known: Collection[Student] = (),
    skip: tuple[Path, ...] = (),
    is_own_work: bool = False,
) -> dict[Student, list[HandedInFile]]:
    """Lists the files of a download, and sorts them by student.

    Args:
        path: A notebook, a folder or a zip.
        lessons: The names of the course's lessons.
        scheme: How the files are named. By default this is decided from the names.
        known: The students of earlier downloads.
        skip: The instructor's own files and folders, if they lie among the submissions.
        is_own_work: Whether a single notebook is the user's own, so that it may use the files
            around it.

    Returns:
        The files of each student.
    """
    files = list_files(path, skip)
    if not files:
        return {}
    is_single_file = path.is_file() and path.suffix.lower() != ".zip"
    container = path.resolve().parent if is_single_file else path.resolve()
    files = _with_lms_name_in_front(files, container.name)
    file_owners = owners.find_owners([file.parts for file in files], lessons, scheme, known)
    handed_in = [HandedInFile(file, owner) for file, owner in zip(files, file_owners, strict=True)]

    # If the only notebook is in no student's folder, the files that its code uses belong with it.
    found_notebooks = [item for item in handed_in if item.is_notebook]
    if len(found_notebooks) == 1 and found_notebooks[0].owner.is_loose:
        notebook = found_notebooks[0]
        student = notebook.owner.student
        if not is_own_work and owners.is_generic_name(student.name, lessons):
            student = _student_named_after(container, notebook)
        if is_single_file:
            used = _used_beside_single_notebook(notebook, container, is_own_work)
        else:
            used = _used_in_download(notebook, files)
        used[notebook.owner.name] = notebook.file
        handed_in = _give_to_student(student, used, handed_in)
    return _group_by_student(handed_in)


def read_one_student(path: Path, student: Student) -> list[HandedInFile]:
    """Lists the files of a folder that is known to hold only this student's work."""
    return [
        HandedInFile(file, Ownership(student, naming.students_own_path(file.parts)))
        for file in list_files(path)
    ]


def _with_lms_name_in_front(files: list[DownloadedFile], container: str) -> list[DownloadedFile]:
    """Adds the name of the files' folder or zip to their paths, if an LMS made that name.

    That happens when an instructor grades only one student's part of a download.
    """
    notebook_count = sum(notebooks.has_notebook_suffix(file.path) for file in files)
    if not owners.is_named_by_an_lms(container, notebook_count):
        return files
    return [dataclasses.replace(file, parts=(container, *file.parts)) for file in files]


def _student_named_after(container: Path, notebook: HandedInFile) -> Student:
    """Names the student after the folder or zip of a notebook whose own name is generic.

    So `ada/hw.ipynb` and `bo/hw.ipynb` are two students, even if they are graded in two runs.
    """
    if container.name.lower() in _GENERAL_FOLDERS:
        raise UnknownOwner(
            f"nothing says whose {notebook.file.path} in {container.name} is, and the next file "
            "of that name would replace it. Rename it after its student."
        )
    if container == Path.cwd():
        return notebook.owner.student
    return Student(container.stem if container.is_file() else container.name)


def _used_in_download(
    notebook: HandedInFile, files: list[DownloadedFile]
) -> dict[str, DownloadedFile]:
    """Returns the files of the download that the notebook uses, by their paths from its folder."""
    depth = len(notebook.file.parts) - 1
    candidates = {"/".join(file.parts[depth:]): file for file in files}
    return used_files.files_used_by(_code_of(notebook), candidates)


def _used_beside_single_notebook(
    notebook: HandedInFile, folder: Path, is_own_work: bool
) -> dict[str, DownloadedFile]:
    """Returns the files on disk that a notebook may use, when only the notebook was given."""
    used = used_files.files_used_in_folder(_code_of(notebook), folder)
    if is_own_work:
        return used
    # The files may be the instructor's. With such a module, the notebook could cheat. But if the
    # module is the student's, a correct notebook would score 0 without it.
    modules = [name for name in used if name.endswith(".py")]
    if modules:
        raise UnknownOwner(
            f"{notebook.file.path} uses {min(modules)}, which lies beside it and may be yours or "
            "the student's. Put the student's own files in a folder with their name, and grade "
            "that."
        )
    return {}


def _code_of(notebook: HandedInFile) -> str:
    """Returns a notebook's code, or an empty string if the notebook can't be read."""
    try:
        return notebooks.read_notebook(notebook.file.read(limits.FILE_BYTES)).code
    except UnreadableFile:
        return ""


def _give_to_student(
    student: Student, files: dict[str, DownloadedFile], handed_in: list[HandedInFile]
) -> list[HandedInFile]:
    """Returns `handed_in` with `student` as the owner of `files`, which are keyed by name."""
    given = [HandedInFile(file, Ownership(student, name)) for name, file in files.items()]
    taken = set(files.values())
    return given + [item for item in handed_in if item.file not in taken]


def _group_by_student(handed_in: list[HandedInFile]) -> dict[Student, list[HandedInFile]]:
    """Sorts the files by student, and drops files such as a README that are no student's work."""
    by_student = collections.defaultdict(list)
    for item in handed_in:
        suffix = PurePosixPath(item.file.path).suffix.lower()
        if item.is_notebook or not item.owner.is_loose or suffix in _NOTEBOOK_SUBSTITUTES:
            by_student[item.owner.student].append(item)
    return dict(by_student)
