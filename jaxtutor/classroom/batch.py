"""Grades whatever a ledger lacks current marks for, several notebooks at a time."""

import contextlib
import math
import tempfile
import threading
from collections.abc import Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from pathlib import Path

import jax
import psutil
from jax.experimental.compilation_cache import compilation_cache

from jaxtutor.classroom.gradebook.records import Grading, StoredFile
from jaxtutor.classroom.gradebook.submissions import Submission, Submissions
from jaxtutor.classroom.limits import Limits
from jaxtutor.classroom.marks import Mark, Marking, State
from jaxtutor.classroom.runner import checks, grading, processes
from jaxtutor.classroom.runner.checks import LessonChecks
from jaxtutor.classroom.runner.grading import Conditions, Work
from jaxtutor.course.settings import CourseError
from jaxtutor.system import machine

_WORTH_WARMING = 10  # notebooks of one lesson


def default_jobs(allowed: Limits) -> int:
    """Returns one for each core, if there is memory for all to reach the limit at once."""
    fit = int(psutil.virtual_memory().total / 1e9 / allowed.gigabytes)
    return max(1, min(machine.cores(), fit))


@contextlib.contextmanager
def conditions(
    allowed: Limits, is_confined: bool, private: list[Path], deadline: float = math.inf
) -> Iterator[Conditions]:
    """Sets up the scratch folder of a batch.

    In it, this process fills a cache of compiled code as it works out the expected results. Workers
    only read that cache, so no submission can leave anything there for the next.
    """
    settings = {"jax_compilation_cache_dir": None, "jax_persistent_cache_min_compile_time_secs": 0}
    before = {name: getattr(jax.config, name) for name in settings}

    def configure(values: dict[str, object]) -> None:
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    with tempfile.TemporaryDirectory(prefix="jaxtutor-", ignore_cleanup_errors=True) as name:
        scratch = Path(name).resolve()
        compiled = scratch / "compiled"
        compiled.mkdir()
        configure({**settings, "jax_compilation_cache_dir": str(compiled)})
        try:
            cancel = threading.Event()
            yield Conditions(allowed, is_confined, scratch, compiled, private, cancel, deadline)
        finally:
            configure(before)


class Batch:
    """The grading that one run has to do. Making it prepares the checks of each lesson."""

    def __init__(self, submissions: Submissions, conditions: Conditions) -> None:
        self._submissions = submissions
        self._conditions = conditions
        self._checks: dict[str, LessonChecks | CourseError] = {}
        for lesson in sorted({it.lesson for it in submissions.all} & submissions.weights.keys()):
            self._checks[lesson] = self._prepare(lesson)
        self.waiting = [it for it in submissions.all if next(self._ungraded(it), None)]

    def run(self, jobs: int) -> Generator[Submission, None, None]:
        """Yields each submission once its marks are in the ledger. Closing this stops the rest."""
        processes.get_ready(min(jobs, len(self.waiting)))
        for lesson, prepared in self._checks.items():
            count = sum(submission.lesson == lesson for submission in self.waiting)
            if count >= _WORTH_WARMING and isinstance(prepared, LessonChecks):
                prepared.warm_cache()

        pool = ThreadPoolExecutor(jobs)
        try:
            running = {pool.submit(self._grade, submission) for submission in self.waiting}
            while running:  # on Windows, Ctrl-C can't end a wait, so each is short
                done, running = wait(running, timeout=0.5, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in done)
        finally:
            self._conditions.cancel.set()
            pool.shutdown(cancel_futures=True)

    def _prepare(self, lesson: str) -> LessonChecks | CourseError:
        course, seed = self._submissions.course, self._submissions.ledger.index.options.seed
        # A folder for each, so that a worker can read the checks of its own lesson alone.
        folder = Path(tempfile.mkdtemp(dir=self._conditions.scratch))
        try:
            found = checks.prepare(
                course, course.lesson(lesson), seed, folder, self._conditions.is_confined
            )
        except CourseError as error:
            return error
        self._submissions.checks_digests[lesson] = found.digest
        return found

    def _ungraded(self, submission: Submission) -> Iterator[StoredFile]:
        """Yields the notebooks to grade, from the latest back, until one has answers."""
        submissions = self._submissions
        for tier in submission.tiers():
            for file in tier:
                current = submissions.current_grading(file)
                if current is None and submissions.can_be_graded(file):
                    yield file
                elif current and current != submissions.ledger.gradings(file)[-1]:
                    submissions.ledger.add_grading(file, current)  # under new weights, say
            gradings = filter(None, map(submissions.best_grading, tier))
            if any(found.marking.has_answers for found in gradings):
                return

    def _grade(self, submission: Submission) -> Submission:
        submissions, lesson = self._submissions, submission.lesson
        prepared, weights = self._checks[lesson], submissions.weights[lesson]
        for file in self._ungraded(submission):
            if isinstance(prepared, CourseError):
                marking = Marking(tuple(Mark(name, State.ERROR, str(prepared)) for name in weights))
            else:
                work = Work(submissions.notebook(file), file.name, submissions.beside(file))
                marking = grading.grade(work, prepared, self._conditions)
            found = Grading(lesson, submissions.digest(file) or "", weights, marking)
            submissions.ledger.add_grading(file, found)
        return submission
