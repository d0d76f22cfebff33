"""Finds the problems elsewhere in a notebook that may explain why an exercise did not pass."""

import dataclasses

from jaxtutor.classroom.intake.notebooks import defined_names
from jaxtutor.classroom.runner.notebook_statements import NotebookStatement
from jaxtutor.classroom.runner.pipe_messages import FailureContext, WorkerJob
from jaxtutor.classroom.runner.worker.execution_plan import ExecutionPlan
from jaxtutor.course.checking.answer_errors import describe_error


@dataclasses.dataclass(frozen=True)
class StatementError:
    """A summary of the exception that a statement raised.

    The exception itself is not kept, because its traceback would keep the statement's arrays alive.

    Attributes:
        text: The error and the line that raised it, for the learner to read.
        missing_name: For a NameError, the name that was not defined.
        is_from_starter: Whether the statement called a starter that the learner has not filled in.
    """

    text: str
    missing_name: str | None
    is_from_starter: bool

    @classmethod
    def from_exception(cls, error: BaseException) -> "StatementError":
        """Summarises an exception."""
        described = describe_error(error)
        missing_name = error.name if isinstance(error, NameError) else None
        return cls(described.text, missing_name, is_from_starter=bool(described.starter_advice))


def failure_context(
    exercise: str,
    job: WorkerJob,
    plan: ExecutionPlan,
    errors: dict[NotebookStatement, StatementError],
    tried_to_load_solution: bool,
) -> FailureContext:
    """Returns the problems that affect one exercise, after the whole notebook has run.

    Args:
        exercise: The exercise's id, which is also the name of its answer.
        job: The job that was run.
        plan: The plan that was followed.
        errors: The error of each statement that failed.
        tried_to_load_solution: Whether the notebook tried to load this exercise's solution.
    """
    checks = [statement for statement in plan.statements if statement.may_check(exercise)]
    names = {exercise}
    for check in checks:
        names |= check.inputs
    needed_names = plan.with_dependencies(names)

    context = FailureContext(
        exercise,
        tried_to_load_solution=tried_to_load_solution,
        syntax_error=_syntax_error_in_answer(exercise, job, plan),
        left_out_statement=_first_needed_left_out(job, plan, checks, needed_names),
    )
    for statement in plan.statements:
        error = errors.get(statement)
        if error and not error.is_from_starter and statement.analysis.when_run.binds & needed_names:
            is_lesson_import = statement.is_from_lesson and statement.analysis.is_import
            return dataclasses.replace(
                context, error=error.text, error_is_in_lesson_import=is_lesson_import
            )
    return context


def _syntax_error_in_answer(exercise: str, job: WorkerJob, plan: ExecutionPlan) -> str | None:
    """Describes the syntax error in the last broken cell that seems to define the answer."""
    for cell_number, error in reversed(plan.syntax_errors.items()):
        if exercise in defined_names(job.cells[cell_number - 1].source):
            return f"{error.msg} (code cell {cell_number}, line {error.lineno})"
    return None


def _first_needed_left_out(
    job: WorkerJob, plan: ExecutionPlan, checks: list[NotebookStatement], needed_names: set[str]
) -> int | None:
    """Returns the index of the first left-out statement that checks or affects the answer."""
    for statement in plan.statements:
        is_needed = statement in checks or plan.names_affected_by(statement) & needed_names
        if is_needed and statement.index in job.left_out:
            return statement.index
    return None
