"""Finds the files that a notebook's code imports or mentions, among the files around it."""

import re
from pathlib import Path

from jaxtutor.classroom import limits
from jaxtutor.classroom.intake.files import DownloadedFile, file_on_disk
from jaxtutor.classroom.intake.notebooks import imported_modules
from jaxtutor.course import progress

_FILE_NAME = re.compile(r"[\w][\w/ -]{0,100}\.\w{1,12}")  # such as `data/my notes.txt`


def files_used_by(code: str, candidates: dict[str, DownloadedFile]) -> dict[str, DownloadedFile]:
    """Returns the files that the code imports or mentions, directly or through its modules.

    Both `candidates` and the result are keyed by the path from the notebook's folder.
    """
    used: dict[str, DownloadedFile] = {}
    sources = [code]  # the code that has not been searched yet
    while sources:
        source = sources.pop()
        modules = imported_modules(source)
        for name, file in candidates.items():
            is_python = name.endswith(".py")
            is_imported = is_python and name.removesuffix(".py").partition("/")[0] in modules
            is_mentioned = name.rpartition("/")[2] in source
            if name in used or not (is_imported or is_mentioned):
                continue
            used[name] = file
            if is_python and file.size <= limits.CODE_BYTES and not file.problem:
                sources.append(file.read(limits.CODE_BYTES).decode(errors="replace"))
    return used


def files_used_in_folder(code: str, folder: Path) -> dict[str, DownloadedFile]:
    """Returns the modules in a folder that the code uses, by their paths from that folder.

    If the folder is a learner's workspace, the data files that the code mentions are included.
    """
    paths = list(folder.glob("*.py"))
    for module in imported_modules(code):
        if module:  # a relative import has no top-level name
            paths += (folder / module).rglob("*.py")
    if (folder / progress.FILE_NAME).is_file():
        paths += [folder / name for name in _possible_file_names(code)]

    candidates = {}
    for path in paths:
        if path.is_relative_to(folder) and path.is_file():
            parts = path.relative_to(folder).parts
            candidates["/".join(parts)] = file_on_disk(path, parts)
    return files_used_by(code, candidates)


def _possible_file_names(code: str) -> set[str]:
    names = set(_FILE_NAME.findall(code))
    # A match may start with other words, as `run helper.py` does.
    last_words = {name.rpartition(" ")[2] for name in names}
    return names | last_words
