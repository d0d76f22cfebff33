"""Grades one notebook. After a hang or a crash, it runs the notebook again without the cause."""

import contextlib
import dataclasses
import math
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from jaxtutor.classroom import limits
from jaxtutor.classroom.intake.notebooks import Notebook
from jaxtutor.classroom.limits import Limits
from jaxtutor.classroom.marks import Mark, Marking, MarkState
from jaxtutor.classroom.runner.attempts import judge_attempt
from jaxtutor.classroom.runner.checks import LessonChecks
from jaxtutor.classroom.runner.final_marks import (
    LeftOutStatement,
    final_mark,
    mark_for_stopped_attempt,
)
from jaxtutor.classroom.runner.monitor import Stopwatch, WorkerMonitor, WorkerStopped
from jaxtutor.classroom.runner.pipe_messages import (
    END_OF_NOTEBOOK,
    AskSecretRule,
    AttemptFeedback,
    FailureContext,
    QuestionAnswered,
    WorkerJob,
)
from jaxtutor.classroom.runner.run_tracker import AttemptId, RunTracker
from jaxtutor.course import materials

_TIME_LIMITS_PER_EXERCISE = 2  # each exercise adds this many statements' time to its notebook's


@dataclasses.dataclass(frozen=True)
class RunConditions:
    """The conditions under which all the notebooks of one batch are run.

    Attributes:
        allowed: The time and the memory that a notebook may use.
        is_confined: Whether notebooks run in the sandbox.
        scratch: A temporary folder, in which each run of a notebook gets a folder of its own.
        compile_cache: JAX's cache of compiled programs. The grader fills it, and workers read it.
        private_paths: Folders that a notebook may not read, even inside Python's installation.
        cancel: An event that stops all the notebooks when it is set.
        deadline: The value of `time.monotonic()` by which the whole batch must end.
    """

    allowed: Limits
    is_confined: bool
    scratch: Path
    compile_cache: Path
    private_paths: list[Path]
    cancel: threading.Event
    deadline: float = math.inf


@dataclasses.dataclass(frozen=True)
class SubmittedNotebook:
    """A student's notebook, together with the files that were handed in beside it.

    Attributes:
        notebook: The notebook's cells and metadata.
        name: The notebook's path among the student's files.
        files: For the path of each other file among the student's files, where it is stored.
    """

    notebook: Notebook
    name: str
    files: dict[str, Path]


def grade(submitted: SubmittedNotebook, checks: LessonChecks, conditions: RunConditions) -> Marking:
    """Runs a notebook, and returns a mark for each exercise of the lesson.

    Args:
        submitted: The notebook and its files.
        checks: The lesson's checks, from `checks.prepare`.
        conditions: The limits and the folders of this batch.

    Returns:
        The marks. If the grader itself fails, every mark has the state ERROR, which is not a score
        of zero.
    """
    try:
        return _NotebookGrader(submitted, checks, conditions).grade()
    except Exception as error:
        message = f"{type(error).__name__}: {error}"
        return Marking(tuple(Mark(name, MarkState.ERROR, message) for name in checks.exercises))


def prove_sandbox(conditions: RunConditions) -> None:
    """Raises `sandbox.Unavailable` unless a confined worker can be started on this system."""
    with _temporary_home(conditions.scratch) as home:
        job = WorkerJob(
            home, home, conditions.compile_cache, conditions.private_paths, is_confined=True
        )
        with WorkerMonitor(job, conditions.allowed, conditions.cancel):
            pass


class _NotebookGrader:
    """The grading of one notebook. It remembers what each run found, for use in the next run."""

    def __init__(
        self, submitted: SubmittedNotebook, checks: LessonChecks, conditions: RunConditions
    ) -> None:
        self._submitted = submitted
        self._checks = checks
        self._conditions = conditions
        self._exercises = list(checks.exercises)
        seconds = _seconds_for_notebook(conditions.allowed, len(self._exercises))
        self._deadline = min(conditions.deadline, time.monotonic() + seconds)

        self._marks: dict[str, Mark] = {}  # by the exercise's id
        self._failure_contexts: dict[str, FailureContext] = {}  # by the exercise's id
        self._left_out: dict[int, LeftOutStatement] = {}  # by the statement's index
        self._stopped_attempts: dict[AttemptId, Mark] = {}
        self._passed_attempts: set[AttemptId] = set()
        self._feedback_given: dict[AttemptId, AttemptFeedback] = {}  # an unsealed run repeats this

    def grade(self) -> Marking:
        """Runs the notebook as many times as it takes, and returns the final marks."""
        for _ in range(limits.RESTARTS + 1):
            stop, can_get_further = self._run_once()
            if not can_get_further or time.monotonic() > self._deadline:
                break

        marks = []
        for name in self._exercises:
            context = self._failure_contexts.get(name, FailureContext(name))
            marks.append(final_mark(self._marks.get(name), context, self._left_out, stop))
        left_out = [self._left_out[index].describe() for index in sorted(self._left_out)]
        return Marking(tuple(marks), tuple(left_out))

    def _run_once(self) -> tuple[WorkerStopped | None, bool]:
        """Runs the notebook until it ends, or is stopped, or every exercise has passed.

        Returns:
            What stopped the run, if anything did, and whether another run could get further.
        """
        # Only passes are kept. Any other mark may come from a statement that is now left out.
        self._marks = {name: mark for name, mark in self._marks.items() if self._has_passed(name)}
        with self._start_run() as run:
            try:
                for attempt in run.attempts():
                    feedback = self._handle_attempt(run, attempt)
                    self._feedback_given[attempt] = feedback
                    run.set_feedback(feedback)
                    if all(self._has_passed(name) for name in self._exercises):
                        break
            except WorkerStopped as stop:
                return stop, self._leave_out_cause(run, stop)
            self._failure_contexts = run.failure_contexts
        return None, False

    def _handle_attempt(self, run: RunTracker, attempt: AttemptId) -> AttemptFeedback:
        """Judges an attempt, unless its result is known already, and returns the feedback."""
        name = attempt.exercise
        # A call of `jt.check` is judged even after a pass, since the notebook may use its result.
        is_unnecessary = self._has_passed(name) and not attempt.is_check
        if is_unnecessary or attempt in self._passed_attempts:
            return AttemptFeedback(passed=True)
        if attempt in self._stopped_attempts:
            self._record(self._stopped_attempts[attempt])
            return AttemptFeedback(was_stopped=True)

        judgement = judge_attempt(
            self._checks.exercises[name],
            self._checks.seed,
            send=run.request,
            test_in_unsealed_run=lambda rules: self._test_in_unsealed_run(attempt, rules),
        )
        self._record(judgement.mark)
        if judgement.mark.state is MarkState.PASSED:
            self._passed_attempts.add(attempt)
        return AttemptFeedback(
            passed=judgement.passes_visible_checks,
            answered=judgement.mark.state is not MarkState.UNANSWERED,
        )

    def _record(self, mark: Mark) -> None:
        """Stores an exercise's latest mark.

        Nothing replaces a pass. The mark of an unchanged starter replaces no other mark.
        """
        if self._has_passed(mark.id):
            return
        if mark.state is MarkState.UNANSWERED and mark.id in self._marks:
            return
        self._marks[mark.id] = mark

    def _has_passed(self, name: str) -> bool:
        return name in self._marks and self._marks[name].state is MarkState.PASSED

    def _leave_out_cause(self, run: RunTracker, stop: WorkerStopped) -> bool:
        """Arranges for later runs to leave out the statement or the attempt that stopped a run.

        Returns:
            Whether there was something new to leave out.
        """
        cause = run.cause_of(stop)
        if isinstance(cause, AttemptId):
            mark = mark_for_stopped_attempt(cause.exercise, stop)
            self._stopped_attempts[cause] = mark
            self._record(mark)
            return True
        if cause is None or cause == END_OF_NOTEBOOK or cause in self._left_out:
            return False
        location = run.locations.get(cause, "a statement")
        self._left_out[cause] = LeftOutStatement(location, stop.state, stop.reason)
        return True

    def _test_in_unsealed_run(self, wanted: AttemptId, rules: list[int]) -> dict[int, bool]:
        """Runs the notebook again as far as one attempt, and tests secret rules on that answer.

        The worker of this run can read the lesson's secrets. So nothing that it sends is kept,
        except whether each rule holds.
        """
        verdicts = dict.fromkeys(rules, False)
        with self._start_run(is_unsealed=True) as run:
            try:
                if self._replay_until(run, wanted):
                    for rule in rules:
                        reply = run.request(AskSecretRule(rule))
                        if isinstance(reply, QuestionAnswered):
                            verdicts[rule] = reply.outcome is True
            except WorkerStopped as stop:
                if stop.state is MarkState.ERROR:
                    # The notebook may have written the reason, and could put a secret in it.
                    reason = "A hidden rule's file could not be loaded."
                    raise WorkerStopped(MarkState.ERROR, reason) from None
        return verdicts

    def _replay_until(self, run: RunTracker, wanted: AttemptId) -> bool:
        """Gives each attempt its earlier feedback until `wanted` comes. Returns whether it came."""
        for attempt in run.attempts():
            if attempt == wanted:
                return True
            run.set_feedback(self._feedback_given.get(attempt, AttemptFeedback()))
        return False

    def _new_stopwatch(self) -> Stopwatch:
        """Returns a stopwatch that allows a statement or an attempt its share of the time left.

        So whatever hangs, some time remains for each exercise that has not passed.
        """
        seconds_left = self._deadline - time.monotonic()
        not_passed = [name for name in self._exercises if not self._has_passed(name)]
        return Stopwatch(wall_limit=seconds_left / (len(not_passed) + 1))

    @contextlib.contextmanager
    def _start_run(self, is_unsealed: bool = False) -> Iterator[RunTracker]:
        """Starts a worker on the notebook, in a new folder. Both are gone when the block ends."""
        conditions = self._conditions
        with _temporary_home(conditions.scratch) as home:
            notebook_folder = self._copy_files_into(home)
            job = self._make_job(home, notebook_folder, is_unsealed)
            with WorkerMonitor(job, conditions.allowed, conditions.cancel) as worker:
                yield RunTracker(worker, self._exercises, self._new_stopwatch)

    def _copy_files_into(self, home: Path) -> Path:
        """Copies the lesson's materials and the student's files. Returns the notebook's folder."""
        notebook_folder = home.joinpath(*PurePosixPath(self._submitted.name).parent.parts)
        try:
            notebook_folder.mkdir(parents=True, exist_ok=True)
        except OSError:  # this system can't have a folder of that name
            notebook_folder = home
        materials.copy_files(self._checks.materials, notebook_folder)
        for name, stored_path in self._submitted.files.items():
            with contextlib.suppress(OSError):  # this system can't have a file of that name
                materials.copy_files({name: stored_path}, home)
        return notebook_folder

    def _make_job(self, home: Path, notebook_folder: Path, is_unsealed: bool) -> WorkerJob:
        checks = self._checks
        notebook = self._submitted.notebook
        function_exercises = set()
        pickled_cases = {}
        for name, exercise_checks in checks.exercises.items():
            if exercise_checks.is_function:
                function_exercises.add(name)
            if exercise_checks.pickled_cases:
                pickled_cases[name] = exercise_checks.pickled_cases

        return WorkerJob(
            home=home,
            notebook_folder=notebook_folder,
            compile_cache=self._conditions.compile_cache,
            private_paths=self._conditions.private_paths,
            is_confined=self._conditions.is_confined,
            cells=notebook.cells,
            exercises=self._exercises,
            function_exercises=function_exercises,
            lesson_fingerprints=checks.lesson_fingerprints,
            is_other_version=notebook.course_version not in (None, checks.lesson.version),
            checks_folder=checks.worker_copy,
            pickled_cases=pickled_cases,
            seed=checks.seed,
            left_out=set(self._left_out),
            unsealed_paths=[checks.lesson.folder, *checks.opened_files] if is_unsealed else [],
        )


def _seconds_for_notebook(allowed: Limits, exercise_count: int) -> float:
    """Returns the time that all the runs of one notebook may take together."""
    time_limits = limits.NOTEBOOK_TIMES + _TIME_LIMITS_PER_EXERCISE * exercise_count
    return time_limits * allowed.seconds + limits.NOTEBOOK_SECONDS


@contextlib.contextmanager
def _temporary_home(scratch: Path) -> Iterator[Path]:
    """Makes a folder for one worker, and deletes as much of it as it can when the block ends."""
    folder = Path(tempfile.mkdtemp(dir=scratch)).resolve()
    try:
        yield folder
    finally:
        with contextlib.suppress(RecursionError):  # a notebook can nest folders very deeply
            shutil.rmtree(folder, ignore_errors=True)
