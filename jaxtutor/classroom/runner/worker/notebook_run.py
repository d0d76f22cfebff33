"""Runs a notebook's statements, and offers the grader each answer that they produce.

An answer is offered at up to three moments:

1. when the notebook gives it to `jt.check`;
2. right after its cell, if it is the learner's last definition and no check follows it;
3. at the end of the notebook.
"""

import dataclasses
import sys

from jaxtutor.classroom.runner.notebook_statements import NotebookStatement
from jaxtutor.classroom.runner.pipe_messages import (
    END_OF_NOTEBOOK,
    AttemptFeedback,
    NotebookFinished,
    StatementStarted,
    WorkerJob,
)
from jaxtutor.classroom.runner.pipes import GraderConnection
from jaxtutor.classroom.runner.worker.answer_server import AnswerServer
from jaxtutor.classroom.runner.worker.execution_plan import ExecutionPlan
from jaxtutor.classroom.runner.worker.failure_context import StatementError, failure_context
from jaxtutor.classroom.runner.worker.shell import NotebookShell
from jaxtutor.classroom.runner.worker.solution_guard import SolutionGuard
from jaxtutor.course import learner
from jaxtutor.course.messages import Message, Result

_UNDEFINED = object()


@dataclasses.dataclass(frozen=True, eq=False)
class _Candidate:
    """A possible answer: a value that a statement checked, or bound to an exercise's name."""

    value: object
    statement: NotebookStatement


class NotebookRun:
    """One run of a notebook, from its first cell to the offer of the learner's last definitions."""

    def __init__(self, job: WorkerJob, grader: GraderConnection, shell: NotebookShell) -> None:
        self._job = job
        self._grader = grader
        self._shell = shell
        self._answer_server = AnswerServer(job, grader)
        self._solution_guard = SolutionGuard(job.checks_folder)
        if not job.unsealed_paths:
            self._solution_guard.install()
        self._plan = ExecutionPlan(job, shell)
        self._last_mentions = _last_mentions(self._plan, job.exercises)

        self._statement: NotebookStatement  # the one that is running, or else the last that ran
        self._is_retrying = False  # whether failed statements are being run a second time
        self._errors: dict[NotebookStatement, StatementError] = {}
        self._passing: set[str] = set()  # the exercises whose last `jt.check` passed
        # The keys of these three are the ids of exercises.
        self._last_checked: dict[str, _Candidate] = {}
        self._definitions: dict[str, list[_Candidate]] = {name: [] for name in job.exercises}
        self._stopped_answers: dict[str, list[_Candidate]] = {name: [] for name in job.exercises}

    async def run(self) -> None:
        """Runs the notebook. The grader kills the process early if every exercise has passed."""
        self._replace_learner_functions()
        for cell_number, statements in self._statements_by_cell().items():
            source = self._job.cells[cell_number - 1].source
            self._shell.begin_cell(source, self._job.notebook_folder)
            for statement in statements:
                await self._run_statement(statement)
            self._offer_unchecked_definitions(cell_number)

        self._offer_last_definitions()
        if await self._retry_statements_that_ran_too_early():
            self._offer_last_definitions()

        for name in self._job.exercises:
            tried_to_load = name in self._solution_guard.requested_solutions
            context = failure_context(name, self._job, self._plan, self._errors, tried_to_load)
            self._grader.send(context)
        self._grader.send(NotebookFinished())

    # Running statements

    def _statements_by_cell(self) -> dict[int, list[NotebookStatement]]:
        """Returns the statements of the plan that are not left out, by the number of their cell."""
        cells: dict[int, list[NotebookStatement]] = {}
        for statement in self._plan.statements:
            if statement.index not in self._job.left_out:
                cells.setdefault(statement.cell_number, []).append(statement)
        return cells

    async def _run_statement(self, statement: NotebookStatement) -> None:
        """Runs a statement, and records its error and the answers that it defines."""
        variables = self._shell.user_ns
        values_before = {name: variables.get(name, _UNDEFINED) for name in self._job.exercises}
        self._statement = statement
        self._grader.send(StatementStarted(statement.index, statement.location))
        try:
            await self._shell.run_statement(statement)
        except BaseException as error:  # in a real kernel, even `sys.exit()` ends only its cell
            self._errors[statement] = StatementError.from_exception(error)
        else:
            self._errors.pop(statement, None)

        if statement.is_from_lesson or statement.analysis.is_import:
            return  # whatever it defines is not the learner's work
        for name, old_value in values_before.items():
            if name in variables and variables[name] is not old_value:
                self._definitions[name].append(_Candidate(variables[name], statement))

    async def _retry_statements_that_ran_too_early(self) -> bool:
        """Runs again each statement that lacked a name which a lower cell has since defined.

        This is needed because learners run cells out of order.

        Returns:
            Whether there was any such statement.
        """
        self._is_retrying = True
        has_retried = False
        for statement, error in list(self._errors.items()):
            if error.missing_name in self._shell.user_ns:
                await self._run_statement(statement)
                has_retried = True
        return has_retried

    # What the notebook gets when it calls `jt.check` and the other functions for learners

    def _replace_learner_functions(self) -> None:
        """Replaces the functions in `course.learner`. Every way to reach `jt.check` leads there."""

        def check(exercise: str, answer: object) -> Result:
            return self._check(exercise, answer)

        def passed(*exercises: str) -> bool:
            return self._passing.issuperset(exercises)

        def show_nothing(exercise: str = "") -> Message:
            return Message("")

        vars(learner).update(
            check=check,
            passed=passed,
            hint=show_nothing,
            solution=show_nothing,
            progress=show_nothing,
        )

    def _check(self, exercise: str, answer: object) -> Result:
        """Has the grader judge an answer. The result tells only if the visible checks passed."""
        if exercise not in self._job.exercises:
            return Result(False, f"○ {exercise}: not in this lesson", answered=False)
        # An import below the check must not become the answer when the check is run again.
        if self._is_retrying and _is_imported(answer):
            return Result(False, f"○ {exercise}: not answered yet", answered=False)

        self._last_checked[exercise] = _Candidate(answer, self._statement)
        feedback = self._offer(exercise, answer, is_check=True)
        if feedback.passed:
            self._passing.add(exercise)
            message = f"✓ {exercise}: passed"
        else:
            self._passing.discard(exercise)
            message = f"✗ {exercise}: not right yet"
        return Result(feedback.passed, message, answered=feedback.answered)

    # Offering answers to the grader

    def _offer(self, exercise: str, answer: object, is_check: bool) -> AttemptFeedback:
        feedback = self._answer_server.offer(exercise, answer, is_check)
        if feedback.was_stopped:
            self._stopped_answers[exercise].append(_Candidate(answer, self._statement))
        return feedback

    def _offer_unchecked_definitions(self, cell_number: int) -> None:
        """Offers each answer that this cell defined, if no later statement defines or checks it.

        The learner has probably run a check and then removed it. Later cells may reuse the names of
        the answer's helpers. So waiting for the end of the notebook could make a right answer fail.
        """
        for exercise, statement in self._last_mentions.items():
            definitions = self._definitions[exercise]
            if statement.cell_number != cell_number or not definitions:
                continue
            latest = definitions[-1]
            if latest.statement is statement and not _is_imported(latest.value):
                self._offer(exercise, latest.value, is_check=False)

    def _offer_last_definitions(self) -> None:
        """Offers, for each exercise, the learner's last definition that is more than a starter."""
        self._grader.send(StatementStarted(END_OF_NOTEBOOK, "the notebook's end"))
        self._restore_learners_functions()
        for exercise in self._definitions:
            self._offer_checked_answer_again(exercise)
            for definition in self._definitions_to_try(exercise):
                if self._offer_at_end(exercise, definition):
                    break

    def _offer_checked_answer_again(self, exercise: str) -> None:
        """Offers the last answer that was checked, if it was never bound to the exercise's name.

        The learner may have corrected one of its helpers below the check.
        """
        checked = self._last_checked.get(exercise)
        if checked is None:
            return
        if any(definition.value is checked.value for definition in self._definitions[exercise]):
            return
        # The answer may call the exercise's name, and must not reach an imported function there.
        if not _is_imported(self._shell.user_ns.get(exercise)):
            self._offer_at_end(exercise, checked)

    def _definitions_to_try(self, exercise: str) -> list[_Candidate]:
        """Returns the definitions of an exercise's name, with the lowest in the notebook first."""
        definitions = list(self._definitions[exercise])
        definitions.sort(key=lambda definition: definition.statement.index, reverse=True)
        if exercise in self._job.function_exercises:
            # Functions go first, because the name may have been reused, as in `f = f(x)`.
            definitions.sort(key=lambda definition: not callable(definition.value))
        return definitions

    def _restore_learners_functions(self) -> None:
        """Binds each exercise's name to the learner's function again, if something else took it.

        One answer may call another by its name. It must not then reach an import or a result.
        """
        variables = self._shell.user_ns
        for exercise in self._job.function_exercises:
            values = [definition.value for definition in self._definitions[exercise]]
            functions = [value for value in values if _is_learners_function(value)]
            if functions and not _is_learners_function(variables.get(exercise)):
                variables[exercise] = functions[-1]

    def _offer_at_end(self, exercise: str, candidate: _Candidate) -> bool:
        """Offers an answer, unless it is imported or is known to hang or crash.

        Returns:
            Whether the answer is the learner's own work, and is more than a starter.
        """
        if _is_imported(candidate.value):
            return False
        if self._would_be_stopped_again(exercise, candidate):
            return True
        return self._offer(exercise, candidate.value, is_check=False).answered

    def _would_be_stopped_again(self, exercise: str, candidate: _Candidate) -> bool:
        """Returns whether an answer hung or crashed, and nothing it needs has changed since."""
        plan = self._plan
        needed_names = plan.with_dependencies({exercise} | candidate.statement.inputs)
        for stopped in self._stopped_answers[exercise]:
            if stopped.value is not candidate.value:
                continue
            below = [later for later in plan.statements if later.index > stopped.statement.index]
            if not any(plan.names_affected_by(later) & needed_names for later in below):
                return True
        return False


def _last_mentions(plan: ExecutionPlan, exercises: list[str]) -> dict[str, NotebookStatement]:
    """Returns, for each exercise, the last statement that seems to define or check its answer."""
    last_mentions = {}
    for statement in plan.statements:
        analysis = statement.analysis
        for exercise in exercises:
            defines_answer = exercise in analysis.when_run.binds and not analysis.is_import
            if defines_answer or statement.may_check(exercise):
                last_mentions[exercise] = statement
    return last_mentions


def _is_learners_function(value: object) -> bool:
    return callable(value) and not _is_imported(value)


def _is_imported(value: object) -> bool:
    """Returns whether a value is a function or class of some module, and not of the notebook."""
    if not callable(value) or getattr(value, "__module__", None) == "__main__":
        return False
    # Both dicts are copied, because another thread of the notebook may be importing something.
    for name, module in list(sys.modules.items()):
        if name == "__main__":
            continue
        members = list(getattr(module, "__dict__", {}).values())
        if any(member is value for member in members):
            return True
    return False
