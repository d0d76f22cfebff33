"""The JSON that passes between the course panel and the server.

The panel's TypeScript types are generated from this file. After a change, run `make generated`.
Every path here is relative to the folder that Jupyter serves, with forward slashes.
"""

from typing import NotRequired, TypedDict

TYPESCRIPT_FILE = "plugin/src/course/protocol.ts"


class ExerciseOverview(TypedDict):
    """One exercise, with the learner's progress on it."""

    id: str
    key: NotRequired[str]
    """Its key in the progress file. It is given only if an earlier lesson has the same id."""
    title: str
    passed: bool
    attempts: int
    hints: list[str]
    """The hints that the learner has seen so far."""
    hints_left: int


class LessonOverview(TypedDict):
    """One lesson, with the state of its notebook in the workspace."""

    name: str
    title: str
    path: str
    missing: bool
    """Whether the workspace lacks the lesson's notebook."""
    version: str
    """The version of the course that the lesson is from."""
    notebook_version: str | None
    """The version that the learner's notebook records. It is empty if the notebook records none,
    and null if the file is not a lesson's notebook."""
    exercises: list[ExerciseOverview]


class RouteOverview(TypedDict):
    """A suggested path through the course."""

    title: str
    lessons: list[str]
    """The names of its lessons, in order."""


class ExerciseGrade(TypedDict):
    """The grader's result for one exercise."""

    id: str
    state: str
    """Such as "passed", "wrong" or "timeout"."""
    score: float
    max_score: float
    message: str | None


class GradeReport(TypedDict):
    """The fields that the panel uses from one row of `jaxtutor grade --json`."""

    lesson: NotRequired[str | None]
    status: str
    score: float | None
    """It is null if the notebook could not be graded."""
    max_score: NotRequired[float | None]
    note: str | None
    """All the grader's notes. Some of them repeat an exercise's message."""
    general_note: str | None
    """The notes that don't repeat an exercise's message."""
    exercises: list[ExerciseGrade]


class GradingStatus(TypedDict):
    """The notebook that is being graded, or the one that was graded last."""

    path: str
    running: bool
    report: NotRequired[GradeReport]


class CourseOverview(TypedDict):
    """The reply to `GET course`: everything that the panel shows."""

    workspace: str
    ready: bool
    """Whether the workspace has been set up."""
    title: str
    solutions: bool
    """Whether `jt.solution` shows worked solutions."""
    last: str | None
    """The key of the exercise that the learner worked on last."""
    damaged: list[str]
    """The names of the damaged progress files that were kept."""
    routes: list[RouteOverview]
    lessons: list[LessonOverview]
    grading: GradingStatus | None


class WorkspaceRequest(TypedDict):
    """The body of `POST lessons`, and a part of every other request that has a body."""

    workspace: str
    """The workspace that the panel shows."""


class AddedLessons(TypedDict):
    """The reply to `POST lessons`."""

    added: list[str]
    """The paths of the new notebooks."""


class HintRequest(WorkspaceRequest):
    """The body of `POST hint`."""

    exercise: str
    """The exercise's key if it has one, and otherwise its id."""


class HintReply(TypedDict):
    """The reply to `POST hint`."""

    hints: list[str]
    """All the hints that the learner has now seen."""


class ResetRequest(WorkspaceRequest):
    """The body of `POST reset`."""

    lesson: str


class ResetReply(TypedDict):
    """The reply to `POST reset`."""

    copy: str
    """The folder that keeps the learner's earlier work."""


class GradeRequest(WorkspaceRequest):
    """The body of `POST grade`. The report arrives later, in a `CourseOverview`."""

    path: str


class ErrorReply(TypedDict):
    """The reply to any request that fails."""

    message: str
