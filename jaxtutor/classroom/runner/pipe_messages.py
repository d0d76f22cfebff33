"""Defines every message that passes between the grader and a worker. `pipes` carries them.

A conversation goes like this:

    grader                               worker
    WorkerJob                     -->
                                  <--    WorkerReady
                                  <--    StatementStarted       for each statement
                                  <--    AttemptStarted         for each answer to judge
    AskQuestion                   -->                           as often as the grader needs
                                  <--    QuestionAnswered
    AttemptFeedback               -->                           and the notebook goes on
                                  <--    FailureContext         for each exercise, at the end
                                  <--    NotebookFinished
"""

import dataclasses
import os
from collections.abc import Set
from pathlib import Path
from typing import Any, TypeAlias

from jaxtutor.classroom.intake.notebooks import Cell
from jaxtutor.course.checking.questions import Question

END_OF_NOTEBOOK = -1
"""The statement index that a worker announces before it offers the learner's last definitions."""

CallArguments: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]
"""The positional arguments and the keyword arguments of a call."""


# From the grader to the worker.


@dataclasses.dataclass(frozen=True)
class WorkerJob:
    """All that a worker needs to run one notebook once. It holds no solution or expected result.

    A job with only the first five fields has no cells, and is used to test the sandbox.

    Attributes:
        home: The only folder that the worker may write to.
        notebook_folder: The folder in which the notebook runs. It is `home`, or is inside `home`.
        compile_cache: JAX's cache of compiled programs. The worker can look up a program there, but
            can't list the programs or add one.
        private_paths: Folders that the worker may not read, even inside Python's installation.
        is_confined: Whether the worker must enter the sandbox.
        cells: The notebook's code cells.
        exercises: The ids of the lesson's exercises.
        function_exercises: The ids of the exercises whose answers are functions or classes.
        lesson_fingerprints: A hash of each statement that the lesson itself supplies.
        is_other_version: Whether the notebook is from another version of the course. It may then
            hold statements of the lesson that are not among the fingerprints.
        checks_folder: A copy of the lesson's folder that has no secrets.
        pickled_cases: For each exercise whose cases are plain data, the arguments of those cases.
        seed: The seed for the inputs of the cases.
        left_out: The indices of the statements not to run, because they stopped an earlier run.
        unsealed_paths: In an unsealed run, the lesson's real folder, followed by the other files
            that its checks read. In any other run this is empty.
    """

    home: Path
    notebook_folder: Path
    compile_cache: Path
    private_paths: list[Path]
    is_confined: bool
    cells: list[Cell] = dataclasses.field(default_factory=list)
    exercises: list[str] = dataclasses.field(default_factory=list)
    function_exercises: Set[str] = frozenset()
    lesson_fingerprints: Set[str] = frozenset()
    is_other_version: bool = False
    checks_folder: Path = Path(os.devnull, "none")  # by default, a path that can't exist
    pickled_cases: dict[str, bytes] = dataclasses.field(default_factory=dict)
    seed: int = 0
    left_out: Set[int] = frozenset()
    unsealed_paths: list[Path] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class AskQuestion:
    """A question about the answer. The reply is a `QuestionAnswered`."""

    question: Question


@dataclasses.dataclass(frozen=True)
class AskSecretRule:
    """A request to test a secret rule, in an unsealed run. The reply is a `QuestionAnswered`."""

    rule_index: int  # among all the rules of the exercise


@dataclasses.dataclass(frozen=True)
class CallAnswer:
    """A request to call the answer. The reply is an `AnswerReturned` or an `AnswerRaised`."""

    arguments: CallArguments | None  # None asks for the answer itself, where that is a value


@dataclasses.dataclass(frozen=True)
class AttemptFeedback:
    """The message that ends an attempt. It tells the worker nothing about the hidden checks.

    Attributes:
        passed: Whether the answer passed the visible checks.
        answered: Whether the answer is more than the unchanged starter.
        was_stopped: Whether the attempt hung or crashed in an earlier run, and so was not repeated.
    """

    passed: bool = False
    answered: bool = True
    was_stopped: bool = False


GraderMessage = WorkerJob | AskQuestion | AskSecretRule | CallAnswer | AttemptFeedback


# From the worker to the grader. These travel as JSON, and `pipes` checks the type of each field
# with `isinstance`. So each field must have a simple type, such as `int` or `str | None`.


@dataclasses.dataclass(frozen=True)
class WorkerReady:
    """The worker has set itself up, and is about to run the notebook."""


@dataclasses.dataclass(frozen=True)
class NoSandbox:
    """The worker could not enter the sandbox, so it will not run the notebook."""

    reason: str


@dataclasses.dataclass(frozen=True)
class GraderError:
    """The worker is ending because of a fault in the grader or the course, not in the notebook."""

    text: str


@dataclasses.dataclass(frozen=True)
class TooMuchOutput:
    """The worker is ending because one statement or one check printed more than the limit."""


@dataclasses.dataclass(frozen=True)
class StatementStarted:
    """The worker is about to run a statement of the notebook."""

    index: int
    location: str  # in words, for the learner to read


@dataclasses.dataclass(frozen=True)
class AttemptStarted:
    """The worker has an answer to judge, and waits for the grader's requests."""

    exercise: str
    is_check: bool  # whether the notebook gave the answer to `jt.check`


@dataclasses.dataclass(frozen=True)
class QuestionAnswered:
    """The reply to a question about the answer."""

    outcome: object  # as `outcomes.encode` writes it


@dataclasses.dataclass(frozen=True)
class AnswerReturned:
    """The reply to `CallAnswer`, if the call returned.

    Attributes:
        result: What the call returned, as `plain_data.encode` writes it.
        arguments_after: The list of the arguments after the call, written in the same way. The
            answer may have changed them.
        returned_argument: If the result is one of the arguments itself, its index in that list.
    """

    result: object
    arguments_after: object = None
    returned_argument: int | None = None


@dataclasses.dataclass(frozen=True)
class AnswerRaised:
    """The reply to `CallAnswer`, if the call raised an exception."""

    error_class: str  # the name of the nearest built-in class, such as "ValueError"
    text: str


@dataclasses.dataclass(frozen=True)
class FailureContext:
    """The problems elsewhere in the notebook that may explain why one exercise did not pass.

    Attributes:
        exercise: The exercise's id.
        tried_to_load_solution: Whether the notebook tried to load the course's solution to it.
        syntax_error: The syntax error in a cell that seems to define the answer, if there is one.
        left_out_statement: The index of the first statement that the answer needs, but that was
            skipped because it hung or crashed in an earlier run.
        error: The error of the first failed statement that the answer needs.
        error_is_in_lesson_import: Whether that statement is an import that the lesson supplied.
    """

    exercise: str
    tried_to_load_solution: bool = False
    syntax_error: str | None = None
    left_out_statement: int | None = None
    error: str | None = None
    error_is_in_lesson_import: bool = False


@dataclasses.dataclass(frozen=True)
class NotebookFinished:
    """The worker has run the whole notebook, and has no more answers to offer."""


@dataclasses.dataclass(frozen=True)
class MalformedMessage:
    """What the grader receives in place of a message with an unknown name or with wrong fields."""


WorkerMessage = (
    WorkerReady
    | NoSandbox
    | GraderError
    | TooMuchOutput
    | StatementStarted
    | AttemptStarted
    | QuestionAnswered
    | AnswerReturned
    | AnswerRaised
    | FailureContext
    | NotebookFinished
    | MalformedMessage
)
