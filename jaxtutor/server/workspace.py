"""Finds the learner's folder, and keeps each request inside it."""

import dataclasses
import os
from http import HTTPStatus
from pathlib import Path
from typing import Self

from jaxtutor.course import catalog, progress
from jaxtutor.course.course import Course


class RequestRefused(Exception):
    """An error that ends a request, with an HTTP status and a message for the learner."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


def is_inside(path: Path, folder: Path) -> bool:
    """Returns whether a path is still in a folder after `..` and links have been followed."""
    try:
        return Path(os.path.realpath(path)).is_relative_to(folder)
    except ValueError:  # the path has a character that no file's name can have
        return False


@dataclasses.dataclass(frozen=True)
class Workspace:
    """The learner's folder, which may not exist yet.

    Attributes:
        root: The folder that Jupyter serves.
        folder: The learner's folder, which is the root or is inside it.
    """

    root: Path
    folder: Path

    @classmethod
    def find(cls, root: Path, near: str | None) -> Self:
        """Finds the workspace for the panel to show. docs/panel.md lists the rules.

        Args:
            root: The folder that Jupyter serves.
            near: The path from there of the notebook in view, if there is one.

        Returns:
            The workspace in which that notebook's kernel keeps its progress, or else the most
            likely one.
        """
        root = root.resolve()
        folder = None if near is None else _workspace_that_holds(root / near, root)
        if folder is None:
            named_folder = os.environ.get(progress.WORKSPACE_VARIABLE)
            folder = Path(named_folder) if named_folder else _most_likely_workspace(root)
        if not is_inside(folder, root):
            message = f"The workspace, {folder}, is outside Jupyter's folder, {root}."
            raise RequestRefused(HTTPStatus.FORBIDDEN, message)

        workspace = cls(root, folder.resolve())
        workspace.require_inside(workspace.folder / progress.FILE_NAME)
        workspace.require_inside(workspace.folder / progress.LOCK_NAME)
        return workspace

    @property
    def exists(self) -> bool:
        """Whether the workspace has been set up."""
        return (self.folder / progress.FILE_NAME).is_file()

    def require_inside(self, path: Path) -> None:
        """Refuses the request if a path, or a link on it, leads out of the workspace."""
        if not is_inside(path, self.folder):
            message = f"{path.name} is outside the workspace, or links to what is."
            raise RequestRefused(HTTPStatus.FORBIDDEN, message)

    def jupyter_path(self, path: Path) -> str:
        """Returns a path as Jupyter's file browser writes it."""
        return "/".join(path.relative_to(self.root).parts)

    def course(self) -> Course:
        """Returns the workspace's course. It refuses the request if there is no workspace yet."""
        if not self.exists:
            message = "There is no workspace yet. Set one up in the course panel."
            raise RequestRefused(HTTPStatus.CONFLICT, message)
        return catalog.current(self.folder)


def _is_workspace(folder: Path, root: Path) -> bool:
    # Unlike `Path.is_file`, this raises no error for a folder that can't be read.
    return is_inside(folder, root) and os.path.isfile(folder / progress.FILE_NAME)  # noqa: PTH113


def _workspace_that_holds(path: Path, root: Path) -> Path | None:
    for folder in (path, *path.parents):
        if _is_workspace(folder, root):
            return folder
    return None


def _most_likely_workspace(root: Path) -> Path:
    """Returns the root, or the last used workspace directly in it, or the place for a new one."""
    if _is_workspace(root, root):
        return root
    visible_paths = [path for path in root.iterdir() if not path.name.startswith(".")]
    workspaces = [path for path in visible_paths if _is_workspace(path, root)]
    workspaces.sort(key=lambda folder: (folder / progress.FILE_NAME).stat().st_mtime)
    return workspaces[-1] if workspaces else root / progress.DEFAULT_WORKSPACE
