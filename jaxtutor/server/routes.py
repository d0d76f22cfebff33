"""The course panel's HTTP routes, and the extension that adds them to the Jupyter server.

Each route asks Jupyter's authorizer for the right that the same action needs in Jupyter's own API.
"""

import asyncio
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar, cast

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from jupyter_server.extension.application import ExtensionApp
from tornado.web import authenticated

from jaxtutor.server import actions
from jaxtutor.server.grading import BackgroundGrader, grading_command
from jaxtutor.server.overview import describe
from jaxtutor.server.protocol import (
    ErrorReply,
    GradeRequest,
    HintRequest,
    ResetRequest,
    WorkspaceRequest,
)
from jaxtutor.server.workspace import RequestRefused, Workspace

_Body = TypeVar("_Body", bound=WorkspaceRequest)
_Reply = TypeVar("_Reply")


async def _in_thread(work: Callable[..., _Reply], *args: object) -> _Reply:
    """Runs work on files in a thread. A disk can be slow, and a kernel may hold a file's lock."""
    try:
        return await asyncio.to_thread(work, *args)
    except (OSError, ValueError, SyntaxError) as error:  # from the disk, or from the course's files
        raise RequestRefused(HTTPStatus.CONFLICT, str(error)) from error


class _PanelHandler(APIHandler):
    """What all the routes share: reading a request, finding its workspace, and refusing it."""

    def initialize(self, root: Path, grader: BackgroundGrader) -> None:
        self.root = root
        self.grader = grader

    def read_body(self, body_type: type[_Body]) -> _Body:
        """Returns the request's body, which must have a string for each field of this type."""
        body = self.get_json_body()
        for name in body_type.__annotations__:
            if not isinstance(body, dict) or not isinstance(body.get(name), str):
                message = f"The request must be a JSON object with {name!r} as text."
                raise RequestRefused(HTTPStatus.BAD_REQUEST, message)
        return cast(_Body, body)

    async def workspace_of(self, body: WorkspaceRequest) -> Workspace:
        """Returns the workspace that the panel shows. A request never changes any other."""
        requested_path = body["workspace"]
        workspace = await _in_thread(Workspace.find, self.root, requested_path)
        if workspace.jupyter_path(workspace.folder) != requested_path:
            raise RequestRefused(HTTPStatus.FORBIDDEN, f"{requested_path!r} is not the workspace.")
        return workspace

    def write_error(self, status_code: int, **details: Any) -> None:
        """Replies to a refused request with its own status and message."""
        _, error, _ = details.get("exc_info", (None, None, None))
        if isinstance(error, RequestRefused):
            self.set_status(error.status.value)
            self.finish(ErrorReply(message=str(error)))
        else:
            super().write_error(status_code, **details)

    def log_exception(self, error_class: Any, error: BaseException | None, traceback: Any) -> None:
        """Keeps refused requests out of the server's log of errors."""
        if not isinstance(error, RequestRefused):
            super().log_exception(error_class, error, traceback)


class CourseHandler(_PanelHandler):
    """Describes the course, the learner's progress and the latest grading."""

    @authenticated
    @authorized("read", "contents")
    async def get(self) -> None:
        near = self.get_argument("near", "", strip=False) or None
        workspace = await _in_thread(Workspace.find, self.root, near)
        overview = await _in_thread(describe, workspace)
        overview["grading"] = self.grader.status
        self.finish(overview)


class LessonsHandler(_PanelHandler):
    """Sets up the workspace, or adds the notebooks that it lacks."""

    @authenticated
    @authorized("write", "contents")
    async def post(self) -> None:
        workspace = await self.workspace_of(self.read_body(WorkspaceRequest))
        self.finish(await _in_thread(actions.add_lessons, workspace))


class HintHandler(_PanelHandler):
    """Gives one more hint for an exercise."""

    @authenticated
    @authorized("write", "contents")
    async def post(self) -> None:
        body = self.read_body(HintRequest)
        workspace = await self.workspace_of(body)
        self.finish(await _in_thread(actions.give_hint, workspace, body["exercise"]))


class ResetHandler(_PanelHandler):
    """Resets a lesson, and keeps a copy of the learner's work."""

    @authenticated
    @authorized("write", "contents")
    async def post(self) -> None:
        body = self.read_body(ResetRequest)
        workspace = await self.workspace_of(body)
        self.finish(await _in_thread(actions.reset, workspace, body["lesson"]))


class GradeHandler(_PanelHandler):
    """Starts to grade a notebook, or stops that."""

    @authenticated
    @authorized("execute", "kernels")
    async def post(self) -> None:
        body = self.read_body(GradeRequest)
        workspace = await self.workspace_of(body)
        command = await _in_thread(grading_command, workspace, body["path"])
        self.grader.start(body["path"], command)
        self.set_status(HTTPStatus.ACCEPTED.value)
        self.finish({})

    @authenticated
    @authorized("execute", "kernels")
    async def delete(self) -> None:
        await self.grader.clear()
        self.finish({})


ROUTES = {
    "course": CourseHandler,
    "lessons": LessonsHandler,
    "hint": HintHandler,
    "reset": ResetHandler,
    "grade": GradeHandler,
}


class CourseExtension(ExtensionApp):
    """Adds the routes to a Jupyter server, and stops the grader when that server stops."""

    name = "jaxtutor"

    def initialize_handlers(self) -> None:
        assert self.serverapp is not None
        self.grader = BackgroundGrader()
        handler_arguments = {"root": Path(self.serverapp.root_dir), "grader": self.grader}
        # Jupyter puts its base URL before each of these.
        self.handlers = [
            (f"/jaxtutor/{name}", handler, handler_arguments) for name, handler in ROUTES.items()
        ]

    async def stop_extension(self) -> None:
        await self.grader.clear()
