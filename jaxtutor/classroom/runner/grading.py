"""Grades one notebook. After a hang or a crash, it runs it again without the step at fault."""

import contextlib
import dataclasses
import math
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from jaxtutor.classroom import limits
from jaxtutor.classroom.intake.notebooks import Notebook
from jaxtutor.classroom.limits import Limits
from jaxtutor.classroom.marks import Mark, Marking, State
from jaxtutor.classroom.runner import judging
from jaxtutor.classroom.runner.checks import LessonChecks
from jaxtutor.classroom.runner.follower import Follower, Trial
from jaxtutor.classroom.runner.job import AFTER_THE_LAST_STEP, Job
from jaxtutor.classroom.runner.monitor import Clock, Monitor, Stopped
from jaxtutor.classroom.runner.trials import Feedback
from jaxtutor.course import materials


@dataclasses.dataclass(frozen=True)
class Conditions:
    """How the notebooks of one batch are run."""

    allowed: Limits
    is_confined: bool
    scratch: Path  # where each run gets a folder
    compiled: Path
    private: list[Path]
    cancel: threading.Event
    deadline: float = math.inf  # by `time.monotonic`, for the whole batch


@dataclasses.dataclass(frozen=True)
class Work:
    """A notebook, with the files that were handed in beside it."""

    notebook: Notebook
    name: str  # its path among the student's files
    files: dict[str, Path]  # likewise by path, each with where its content is kept


def grade(work: Work, checks: LessonChecks, conditions: Conditions) -> Marking:
    """Returns a mark for each exercise. A fault of the grader's is a mark too, and is no zero."""
    try:
        return _Grading(work, checks, conditions).run()
    except Exception as error:
        message = f"{type(error).__name__}: {error}"
        return Marking(tuple(Mark(name, State.ERROR, message) for name in checks.exercises))


def prove_sandbox(conditions: Conditions) -> None:
    """Starts a confined worker on an empty notebook. Raises Unavailable if that can't be done."""
    with _new_folder(conditions.scratch) as home:
        job = Job(home, home, conditions.compiled, conditions.private, is_confined=True)
        with Monitor(job, conditions.allowed, conditions.cancel):
            pass


@contextlib.contextmanager
def _new_folder(scratch: Path) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(dir=scratch)).resolve()
    try:
        yield folder
    finally:
        with contextlib.suppress(RecursionError):
            shutil.rmtree(folder, ignore_errors=True)


class _Grading:
    """What is known of one notebook, over all its runs."""

    def __init__(self, work: Work, checks: LessonChecks, conditions: Conditions) -> None:
        self._work = work
        self._checks = checks
        self._conditions = conditions
        self._exercises = list(checks.exercises)
        times = limits.NOTEBOOK_TIMES + 2 * len(self._exercises)
        whole_time = times * conditions.allowed.seconds + limits.NOTEBOOK_SECONDS
        self._deadline = min(conditions.deadline, time.monotonic() + whole_time)
        self._marks: dict[str, Mark] = {}
        self._contexts: dict[str, dict[str, Any]] = {}
        self._left_out: dict[int, Mark] = {}  # by step, each with a sentence about it
        self._stopped_trials: dict[Trial, Mark] = {}
        self._passed_trials: set[Trial] = set()
        self._feedback: dict[Trial, Feedback] = {}

    def run(self) -> Marking:
        for _ in range(limits.RESTARTS + 1):
            stop, may_restart = self._run_once()
            if not may_restart or time.monotonic() > self._deadline:
                break
        marks = tuple(self._final_mark(name, stop) for name in self._exercises)
        left_out = tuple(self._left_out[step].message for step in sorted(self._left_out))
        return Marking(marks, left_out)

    def _run_once(self) -> tuple[Stopped | None, bool]:
        """Runs the notebook until it ends, or until every exercise has passed.

        Returns what stopped it early, if anything did, and whether another run could get further.
        """
        # Only a pass outlives a run, as any other mark may come from a step that is now left out.
        self._marks = {name: mark for name, mark in self._marks.items() if self._has_passed(name)}
        with self._follow() as run:
            try:
                for trial in run.trials():
                    run.feedback = self._feedback[trial] = self._try(run, trial)
                    if all(map(self._has_passed, self._exercises)):
                        break
            except Stopped as stop:
                return stop, self._leave_out(run, stop)
            self._contexts = run.contexts
        return None, False

    def _try(self, run: Follower, trial: Trial) -> Feedback:
        name = trial.exercise
        if trial in self._passed_trials or (self._has_passed(name) and not trial.is_check):
            return Feedback(passed=True)
        if trial in self._stopped_trials:
            self._record(self._stopped_trials[trial])
            return Feedback(was_stopped=True)
        judgement = judging.judge(
            self._checks.exercises[name],
            self._checks.seed,
            run.request,
            lambda rules: self._test_unsealed(trial, rules),
        )
        self._record(judgement.mark)
        if judgement.mark.state is State.PASSED:
            self._passed_trials.add(trial)
        answered = judgement.mark.state is not State.UNANSWERED
        return Feedback(judgement.passes_visible_checks, answered)

    def _record(self, mark: Mark) -> None:
        """Keeps a pass, or else the latest mark of something that is more than a starter."""
        is_news = mark.state is not State.UNANSWERED or mark.id not in self._marks
        if is_news and not self._has_passed(mark.id):
            self._marks[mark.id] = mark

    def _has_passed(self, name: str) -> bool:
        return name in self._marks and self._marks[name].state is State.PASSED

    def _leave_out(self, run: Follower, stop: Stopped) -> bool:
        """Notes what caused a stop, for the next run to skip. Returns whether it is known."""
        culprit = run.culprit(stop)
        if isinstance(culprit, Trial):
            sentence = stop.reason if stop.state is State.ERROR else f"It {stop.reason}."
            advice = " Does a loop end?" if stop.state is State.TIMEOUT else ""
            self._stopped_trials[culprit] = Mark(culprit.exercise, stop.state, sentence + advice)
            self._record(self._stopped_trials[culprit])
            return True
        if culprit is None or culprit == AFTER_THE_LAST_STEP or culprit in self._left_out:
            return False
        place = run.places.get(culprit, "a statement")
        sentence = f"The grader left out {place}, since it {stop.reason}."
        self._left_out[culprit] = Mark("", stop.state, sentence)
        return True

    def _test_unsealed(self, wanted: Trial, rules: list[int]) -> dict[int, bool]:
        """Tests secret rules in a run of their own, of which nothing is kept but their verdicts."""
        verdicts = dict.fromkeys(rules, False)
        with self._follow(unsealed=True) as run:
            try:
                for trial in run.trials():
                    if trial == wanted:
                        for rule in rules:
                            verdicts[rule] = run.request("ask_unsealed", f"rule {rule}") is True
                        break
                    run.feedback = self._feedback.get(trial, Feedback())
            except Stopped as stop:
                if stop.state is State.ERROR:  # its text may have come from the submission
                    raise Stopped(
                        State.ERROR, "A hidden rule's file could not be loaded."
                    ) from None
        return verdicts

    def _final_mark(self, name: str, stop: Stopped | None) -> Mark:
        """Returns an exercise's mark, with whatever else in the notebook explains a failure."""
        mark = self._marks.get(name, Mark(name, State.UNANSWERED, f"No cell defines `{name}`."))
        context = self._contexts.get(name, {})
        if mark.state is State.PASSED:
            return mark
        if context.get("peeked"):
            return Mark(name, State.FLAGGED, "It tries to load the course's own solution.")
        if context.get("is_lessons_import"):
            message = f"The grader lacks what the lesson imports: {context.get('error')!s:.500}"
            return Mark(name, State.ERROR, message)

        left_out = next(
            (it for at, it in self._left_out.items() if at == context.get("left_out")), None
        )
        if stop and mark.state is State.UNANSWERED:
            cause = Mark(
                name, stop.state, f"The notebook could not be run this far. It {stop.reason}."
            )
        elif left_out:
            cause = Mark(name, left_out.state, f"{left_out.message} The answer depends on that.")
        elif "syntax_error" in context:
            message = f"Its cell is not valid Python: {context['syntax_error']!s:.500}."
            cause = Mark(name, State.WRONG, message)
        elif "error" in context:
            cause = Mark(name, State.WRONG, f"Before it is checked, {context['error']!s:.1500}")
        else:
            return mark
        if mark.state is State.UNANSWERED:
            return cause
        return dataclasses.replace(mark, message=f"{mark.message}\n{cause.message}")

    def _new_clock(self) -> Clock:
        """Gives a statement or a check no more than its share of the time that is left."""
        unpassed = sum(not self._has_passed(name) for name in self._exercises)
        return Clock(wall_limit=(self._deadline - time.monotonic()) / (unpassed + 1))

    @contextlib.contextmanager
    def _follow(self, unsealed: bool = False) -> Iterator[Follower]:
        """Starts a worker on the notebook, in a new folder that holds only the student's files."""
        checks, conditions, notebook = self._checks, self._conditions, self._work.notebook
        with _new_folder(conditions.scratch) as home:
            start = home.joinpath(*PurePosixPath(self._work.name).parent.parts)
            try:
                start.mkdir(parents=True, exist_ok=True)
            except OSError:  # this system can't have a folder of that name
                start = home
            materials.copy_files(checks.materials, start)
            for name, source in self._work.files.items():
                with contextlib.suppress(OSError):  # likewise
                    materials.copy_files({name: source}, home)
            job = Job(
                home,
                start,
                conditions.compiled,
                conditions.private,
                conditions.is_confined,
                cells=notebook.cells,
                exercises=self._exercises,
                functions={name for name, it in checks.exercises.items() if it.is_function},
                demonstrations=checks.demonstrations,
                is_other_version=notebook.course_version not in (None, checks.lesson.version),
                checks=checks.folder,
                cases={name: it.cases for name, it in checks.exercises.items() if it.cases},
                seed=checks.seed,
                left_out=set(self._left_out),
                unsealed=[checks.lesson.folder, *checks.opened_files] if unsealed else [],
            )
            with Monitor(job, conditions.allowed, conditions.cancel) as worker:
                yield Follower(worker, self._exercises, self._new_clock)
