"""Lists what each student handed in, in a download or in a single file."""

import collections
import dataclasses
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from jaxtutor.classroom import limits
from jaxtutor.classroom.intake import naming, notebooks
from jaxtutor.classroom.intake.files import File, Unreadable, files_in, on_disk
from jaxtutor.classroom.intake.naming import Ownership, Scheme, Student
from jaxtutor.course import progress

_HANDED_IN_INSTEAD = {".py", ".pdf", ".html", ".docx", ".zip", ".rar", ".7z", ".gz"}
_ANYONES_FOLDERS = {"downloads", "desktop", "documents", "attachments", "inbox", "mail"}


@dataclasses.dataclass(frozen=True)
class HandedIn:
    """A file of a student's."""

    file: File
    owner: Ownership

    @property
    def is_notebook(self) -> bool:
        """Whether it is named as one. An archive that can't be opened may hold one too."""
        is_broken_archive = self.file.problem and self.file.path.lower().endswith(".zip")
        return bool(notebooks.SUFFIX.search(self.file.path) or is_broken_archive)


def read_download(
    path: Path,
    lessons: set[str],
    *,
    scheme: Scheme | None = None,
    known: Collection[Student] = (),
    skip: tuple[Path, ...] = (),
    is_own: bool = False,
) -> dict[Student, list[HandedIn]]:
    """Returns each student's files.

    Args:
        path: A notebook, a folder or a zip.
        lessons: The names of the course's lessons.
        scheme: How the files are named, if that is not to be decided from their names.
        known: The students of earlier downloads.
        skip: Folders and files of the instructor's that lie among the submissions.
        is_own: Whether a single notebook is the user's own, so that it may use files beside it.
    """
    files = files_in(path, skip)
    if not files:
        return {}
    is_single_file = path.is_file() and path.suffix.lower() != ".zip"
    container = path.resolve().parent if is_single_file else path.resolve()
    count = sum(bool(notebooks.SUFFIX.search(file.path)) for file in files)
    if naming.names_a_student(container.name, count):
        files = [dataclasses.replace(file, parts=(container.name, *file.parts)) for file in files]
    owners = naming.owners([file.parts for file in files], lessons, scheme, known)
    handed_in = [HandedIn(file, owner) for file, owner in zip(files, owners, strict=True)]

    found = [it for it in handed_in if it.is_notebook]
    if len(found) == 1 and found[0].owner.is_loose:
        handed_in = _gather_around(found[0], handed_in, container, is_single_file, lessons, is_own)
    by_student = collections.defaultdict(list)
    for one in handed_in:
        suffix = PurePosixPath(one.file.path).suffix.lower()
        if one.is_notebook or not one.owner.is_loose or suffix in _HANDED_IN_INSTEAD:
            by_student[one.owner.student].append(one)
    return dict(by_student)


def read_one_student(path: Path, student: Student) -> list[HandedIn]:
    """Returns the files of a folder that are all known to be this student's."""
    files = files_in(path)
    owners = [Ownership(student, naming.own_path(file.parts)) for file in files]
    return list(map(HandedIn, files, owners))


def _gather_around(
    notebook: HandedIn,
    handed_in: list[HandedIn],
    folder: Path,
    is_single_file: bool,
    lessons: set[str],
    is_own: bool,
) -> list[HandedIn]:
    """Gives a download's only notebook the files beside it that its code names."""
    student = notebook.owner.student
    # `ada/hw.ipynb` and `bo/hw.ipynb` are two students, even if they come in two runs.
    if naming.is_generic(student.name, lessons) and not is_own:
        if folder.name.lower() in _ANYONES_FOLDERS:
            raise naming.UnknownOwner(
                f"nothing says whose {notebook.file.path} in {folder.name} is, and the next file "
                "of that name would replace it. Rename it after its student."
            )
        if folder != Path.cwd():
            student = Student(folder.stem if folder.is_file() else folder.name)

    try:
        code = notebooks.read_notebook(notebook.file.read(limits.FILE_BYTES)).code
    except Unreadable:
        code = ""
    if is_single_file:
        used = _used_on_disk(code, folder)
        if not is_own:
            _refuse_modules_of_unknown_owner(notebook, used)
            used = {}
    else:
        depth = len(notebook.file.parts) - 1
        used = _used(code, {"/".join(it.file.parts[depth:]): it.file for it in handed_in})
    used[notebook.owner.name] = notebook.file
    own = [HandedIn(file, Ownership(student, name)) for name, file in used.items()]
    taken = set(used.values())
    return own + [it for it in handed_in if it.file not in taken]


def _refuse_modules_of_unknown_owner(notebook: HandedIn, used: dict[str, File]) -> None:
    """With a module that lies beside it a notebook could cheat, and without it could score 0."""
    if modules := sorted(name for name in used if name.endswith(".py")):
        raise naming.UnknownOwner(
            f"{notebook.file.path} uses {modules[0]}, which lies beside it and may be yours or the "
            "student's. Put the student's own files in a folder with their name, and grade that."
        )


def _used(code: str, files: dict[str, File]) -> dict[str, File]:
    """Returns the files that code imports or names, and those that they do in turn."""
    found: dict[str, File] = {}
    waiting = [code]
    while waiting:
        text = waiting.pop()
        modules = notebooks.imported_modules(text)
        for name, file in files.items():
            is_module = name.endswith(".py") and name[:-3].partition("/")[0] in modules
            if name not in found and (is_module or name.rpartition("/")[2] in text):
                found[name] = file
                if name.endswith(".py") and file.size <= limits.CODE_BYTES and not file.problem:
                    waiting.append(file.read(limits.CODE_BYTES).decode(errors="replace"))
    return found


def _used_on_disk(code: str, folder: Path) -> dict[str, File]:
    """Returns the modules in a folder that code imports. In a workspace, data counts too."""
    paths = [*folder.glob("*.py")]
    for module in notebooks.imported_modules(code):
        paths += (folder / module).rglob("*.py") if module else []
    if (folder / progress.FILE_NAME).is_file():
        names = set(re.findall(r"[\w][\w/ -]{0,100}\.\w{1,12}", code))
        paths += [folder / name for name in {*names, *(it.rpartition(" ")[2] for it in names)}]
    files = {}
    for path in paths:
        if path.is_relative_to(folder) and path.is_file():
            parts = path.relative_to(folder).parts
            files["/".join(parts)] = on_disk(path, parts)
    return _used(code, files)
