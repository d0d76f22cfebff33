"""In the worker: runs a notebook's steps, and offers the grader each answer that they produce."""

import dataclasses
import sys
from typing import Any

from jaxtutor.classroom.intake.notebooks import defined_names
from jaxtutor.classroom.runner.channel import GraderLine
from jaxtutor.classroom.runner.job import AFTER_THE_LAST_STEP, Job
from jaxtutor.classroom.runner.shell import NotebookShell
from jaxtutor.classroom.runner.steps import Plan, Step
from jaxtutor.classroom.runner.trials import Feedback, Trials
from jaxtutor.course import learner
from jaxtutor.course.checking.probe import failure
from jaxtutor.course.messages import Message, Result

_UNSET = object()


@dataclasses.dataclass(frozen=True, eq=False)
class _Answer:
    """An object that a step gave to `jt.check`, or bound to an exercise's name."""

    value: Any
    step: Step


@dataclasses.dataclass(frozen=True)
class _Error:
    """What is kept of an exception. Its traceback would keep the step's arrays alive."""

    text: str
    missing_name: str | None
    is_from_starter: bool


class NotebookRun:
    """One run of a notebook, from its first cell to the learner's last definitions."""

    def __init__(self, job: Job, line: GraderLine, shell: NotebookShell) -> None:
        self._job = job
        self._line = line
        self._shell = shell
        self._trials = Trials(job, line)
        self._plan = Plan(job, shell)
        self._step: Step  # the one that is running, or else the one that ran last
        self._is_second_try = False
        self._errors: dict[Step, _Error] = {}
        self._passing: set[str] = set()
        self._definitions: dict[str, list[_Answer]] = {name: [] for name in job.exercises}
        self._last_checked: dict[str, _Answer] = {}
        self._stopped: dict[str, list[_Answer]] = {name: [] for name in job.exercises}
        # For each exercise, the last step that looks as if it defines or checks the answer.
        self._last_mention = {
            name: step
            for step in self._plan.steps
            for name in job.exercises
            if step.may_check(name)
            or (name in step.statement.now.binds and not step.statement.is_import)
        }

    async def run(self) -> None:
        """Runs it all. The grader ends the process as soon as it has seen enough."""
        self._replace_learner_functions()
        cells: dict[int, list[Step]] = {}
        for step in self._plan.steps:
            if step.index not in self._job.left_out:
                cells.setdefault(step.cell, []).append(step)
        for number, steps in cells.items():
            self._shell.begin_cell(self._job.cells[number - 1].source, self._job.start)
            for step in steps:
                await self._run_step(step)
            self._try_unchecked_definitions(number)
        self._try_last_definitions()
        if await self._retry_steps_that_ran_too_early():
            self._try_last_definitions()
        for name in self._job.exercises:
            self._line.send("context", exercise=name, **self._context(name))
        self._line.send("done")

    def _replace_learner_functions(self) -> None:
        """Every way to call `jt.check` leads to `learner.check`, which is replaced here."""

        def check(exercise: str, answer: Any) -> Result:
            if exercise not in self._job.exercises:
                return Result(False, f"○ {exercise}: not in this lesson", answered=False)
            if self._is_second_try and _is_imported(answer):
                return Result(False, f"○ {exercise}: not answered yet", answered=False)
            checked = self._last_checked[exercise] = _Answer(answer, self._step)
            feedback = self._submit(exercise, checked, is_check=True)
            (self._passing.add if feedback.passed else self._passing.discard)(exercise)
            words = f"✓ {exercise}: passed" if feedback.passed else f"✗ {exercise}: not right yet"
            return Result(feedback.passed, words, answered=feedback.answered)

        def passed(*exercises: str) -> bool:
            return self._passing.issuperset(exercises)

        def say_nothing(exercise: str = "") -> Message:
            return Message("")

        replacements = dict.fromkeys(["hint", "solution", "progress"], say_nothing)
        vars(learner).update(replacements, check=check, passed=passed)

    async def _run_step(self, step: Step) -> None:
        names = self._shell.user_ns
        before = {name: names.get(name, _UNSET) for name in self._job.exercises}
        self._step = step
        self._line.send("step", index=step.index, place=step.place)
        try:
            await self._shell.run_statement(step.statement.node, step.file, step.shown_as)
        except BaseException as error:  # `sys.exit()` does not end a kernel either
            missing_name = error.name if isinstance(error, NameError) else None
            described = failure(error, None, "")
            self._errors[step] = _Error(described.text, missing_name, bool(described.unwritten))
        else:
            self._errors.pop(step, None)
        if step.is_lessons or step.statement.is_import:
            return
        for name, old in before.items():
            if name in names and names[name] is not old:
                self._definitions[name].append(_Answer(names[name], step))

    def _submit(self, name: str, answer: _Answer, is_check: bool) -> Feedback:
        feedback = self._trials.submit(name, answer.value, is_check)
        if feedback.was_stopped:
            self._stopped[name].append(_Answer(answer.value, self._step))
        return feedback

    def _try_unchecked_definitions(self, cell: int) -> None:
        """Tries each last definition in this cell that no check follows.

        Its learner has probably run a check and then removed it. Later cells may reuse the names
        of its helpers, so waiting for the notebook's end could cost a right answer its mark.
        """
        for name, step in self._last_mention.items():
            definitions = self._definitions[name]
            is_last = step.cell == cell and definitions and definitions[-1].step is step
            if is_last and not _is_imported(definitions[-1].value):
                self._submit(name, definitions[-1], is_check=False)

    def _try_last_definitions(self) -> None:
        self._line.send("step", index=AFTER_THE_LAST_STEP, place="the notebook's end")
        self._restore_own_functions()
        for name, definitions in self._definitions.items():
            # A helper may have been mended below the check.
            checked = self._last_checked.get(name)
            is_new = checked and all(checked.value is not it.value for it in definitions)
            if checked and is_new and not _is_imported(self._shell.user_ns.get(name)):
                self._try_own(name, checked)
            newest_first = sorted(definitions, key=lambda it: it.step.index, reverse=True)
            if name in self._job.functions:  # its name may have been reused for a result
                newest_first.sort(key=lambda it: not callable(it.value))
            for definition in newest_first:
                if self._try_own(name, definition):
                    break

    def _restore_own_functions(self) -> None:
        """Gives an exercise's name back to the learner's function, if something else took it.

        One answer may call another by its name, and must not then reach an import or a result.
        """
        names = self._shell.user_ns
        for name in self._job.functions:
            values = [definition.value for definition in self._definitions[name]]
            own = [value for value in values if callable(value) and not _is_imported(value)]
            if own and (not callable(names.get(name)) or _is_imported(names[name])):
                names[name] = own[-1]

    def _try_own(self, name: str, answer: _Answer) -> bool:
        """Tries an answer if it is the learner's own. Returns whether it is more than a starter."""
        if _is_imported(answer.value):
            return False
        needs = self._plan.dependencies({name} | answer.step.reads_now)
        for stopped in self._stopped[name]:
            below = (step for step in self._plan.steps if step.index > stopped.step.index)
            has_changed = any(self._plan.effects(step) & needs for step in below)
            if stopped.value is answer.value and not has_changed:
                return True  # it would only use up its time again
        return self._submit(name, answer, is_check=False).answered

    async def _retry_steps_that_ran_too_early(self) -> bool:
        """Runs again each step that lacked a name which a lower cell has since defined.

        Learners run cells out of order. Returns whether any such step was found.
        """
        self._is_second_try = True
        found = False
        for step, error in list(self._errors.items()):
            if error.missing_name in self._shell.user_ns:
                await self._run_step(step)
                found = True
        return found

    def _context(self, name: str) -> dict[str, Any]:
        """Returns what went wrong around an exercise, which may be why its answer fails."""
        checks = [step for step in self._plan.steps if step.may_check(name)]
        needs = self._plan.dependencies({name}.union(*(step.reads_now for step in checks)))
        context: dict[str, Any] = {"peeked": name in self._trials.peeked}
        for number, syntax in self._plan.syntax_errors.items():
            if name in defined_names(self._job.cells[number - 1].source):
                context["syntax_error"] = f"{syntax.msg} (code cell {number}, line {syntax.lineno})"
        for step in reversed(self._plan.steps):  # so that the first is the one that is kept
            is_needed = step in checks or self._plan.effects(step) & needs
            if step.index in self._job.left_out and is_needed:
                context["left_out"] = step.index
            error = self._errors.get(step)
            if error and step.statement.now.binds & needs and not error.is_from_starter:
                context["error"] = error.text
                context["is_lessons_import"] = step.is_lessons and step.statement.is_import
        return context


def _is_imported(value: Any) -> bool:
    """Whether a function or class belongs to a module, and was not made in the notebook."""
    if not callable(value) or getattr(value, "__module__", None) == "__main__":
        return False
    modules = (module for name, module in list(sys.modules.items()) if name != "__main__")
    return any(
        value is member
        for module in modules
        for member in list(getattr(module, "__dict__", {}).values())
    )
