"""Grades every notebook in a ledger that has no up-to-date marks, several at a time."""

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
from jaxtutor.classroom.marks import Mark, Marking, MarkState
from jaxtutor.classroom.runner import checks, grading, processes
from jaxtutor.classroom.runner.checks import LessonChecks
from jaxtutor.classroom.runner.grading import RunConditions, SubmittedNotebook
from jaxtutor.course.settings import CourseError
from jaxtutor.system import machine

# From this many notebooks of one lesson, it saves time to compile its checks before grading.
_NOTEBOOKS_WORTH_A_WARM_CACHE = 10
# On Windows, Ctrl+C can't interrupt a wait, so each wait is short.
_SECONDS_PER_WAIT = 0.5


def default_jobs(limits: Limits) -> int:
    """Returns how many notebooks to grade at once.

    That is one for each core, or fewer if the memory would run out when all reach their limit.
    """
    fit_in_memory = int(psutil.virtual_memory().total / 1e9 / limits.gigabytes)
    return max(1, min(machine.cores(), fit_in_memory))


@contextlib.contextmanager
def conditions(
    allowed: Limits, is_confined: bool, private: list[Path], deadline: float = math.inf
) -> Iterator[RunConditions]:
    """Makes a scratch folder for a batch, and yields the conditions that its notebooks run under.

    The scratch folder holds a cache of compiled code, which this process fills as it computes the
    expected results. Workers can only read the cache, so no notebook can leave anything there for
    the next one.

    Args:
        allowed: The time and memory for each notebook.
        is_confined: Whether the notebooks run in the sandbox.
        private: Folders that a notebook must not read.
        deadline: When the whole batch must end, by `time.monotonic`.
    """
    with tempfile.TemporaryDirectory(prefix="jaxtutor-", ignore_cleanup_errors=True) as name:
        scratch = Path(name).resolve()
        compiled = scratch / "compiled"
        compiled.mkdir()
        with _caching_compiled_code_in(compiled):
            cancel = threading.Event()
            yield RunConditions(allowed, is_confined, scratch, compiled, private, cancel, deadline)


@contextlib.contextmanager
def _caching_compiled_code_in(folder: Path) -> Iterator[None]:
    """Makes JAX save every program that it compiles in the folder, until the block ends."""
    settings = {
        "jax_compilation_cache_dir": str(folder),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    old_settings = {name: getattr(jax.config, name) for name in settings}
    _configure_cache(settings)
    try:
        yield
    finally:
        _configure_cache(old_settings)


def _configure_cache(settings: dict[str, object]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


class Batch:
    """The notebooks that one run of the grader has to grade.

    Making a batch prepares the checks of each lesson that was handed in.

    Attributes:
        waiting: The submissions that have a notebook to grade.
    """

    def __init__(self, submissions: Submissions, conditions: RunConditions) -> None:
        self._submissions = submissions
        self._conditions = conditions
        handed_in = {submission.lesson for submission in submissions.all}
        lessons = sorted(handed_in & submissions.weights.keys())
        self._checks = {lesson: self._prepare_checks(lesson) for lesson in lessons}
        self.waiting = [
            submission for submission in submissions.all if self._needs_grading(submission)
        ]

    def run(self, jobs: int) -> Generator[Submission, None, None]:
        """Grades `jobs` submissions at a time, and yields each once its marks are in the ledger.

        Closing the generator stops the grading.
        """
        processes.start_fork_servers(min(jobs, len(self.waiting)))
        self._warm_caches()
        pool = ThreadPoolExecutor(jobs)
        try:
            running = {pool.submit(self._grade, submission) for submission in self.waiting}
            while running:
                done, running = wait(running, _SECONDS_PER_WAIT, return_when=FIRST_COMPLETED)
                for future in done:
                    yield future.result()
        finally:
            self._conditions.cancel.set()
            pool.shutdown(cancel_futures=True)

    def _prepare_checks(self, lesson: str) -> LessonChecks | CourseError:
        """Returns the checks of a lesson, or the error if the lesson is broken."""
        course = self._submissions.course
        seed = self._submissions.ledger.index.options.seed
        # Each lesson gets a folder, so that a worker can read only the checks of its own lesson.
        folder = Path(tempfile.mkdtemp(dir=self._conditions.scratch))
        try:
            prepared = checks.prepare(
                course, course.lesson(lesson), seed, folder, self._conditions.is_confined
            )
        except CourseError as error:
            return error
        self._submissions.checks_digests[lesson] = prepared.digest
        return prepared

    def _warm_caches(self) -> None:
        """Compiles in advance the code of each lesson that has many notebooks waiting."""
        for lesson, prepared in self._checks.items():
            count = sum(submission.lesson == lesson for submission in self.waiting)
            if count >= _NOTEBOOKS_WORTH_A_WARM_CACHE and isinstance(prepared, LessonChecks):
                prepared.warm_cache()

    def _needs_grading(self, submission: Submission) -> bool:
        return next(self._ungraded_notebooks(submission), None) is not None

    def _ungraded_notebooks(self, submission: Submission) -> Iterator[StoredFile]:
        """Yields the notebooks to grade, latest first, and stops after one that has answers.

        The caller must grade each notebook before it asks for the next, since only the marks show
        whether a notebook has answers.
        """
        submissions = self._submissions
        for notebooks in submission.grouped_by_recency():
            for file in notebooks:
                current = submissions.current_grading(file)
                if current is None and submissions.can_be_graded(file):
                    yield file
                elif current and current != submissions.ledger.gradings(file)[-1]:
                    # Earlier marks still hold, perhaps with new weights. Save them as the latest.
                    submissions.ledger.add_grading(file, current)
            for file in notebooks:
                best = submissions.best_grading(file)
                if best and best.marking.has_answers:
                    return

    def _grade(self, submission: Submission) -> Submission:
        """Grades the notebooks of one submission, and saves their marks in the ledger."""
        submissions = self._submissions
        lesson = submission.lesson
        prepared = self._checks[lesson]
        weights = submissions.weights[lesson]
        for file in self._ungraded_notebooks(submission):
            if isinstance(prepared, CourseError):
                errors = [Mark(exercise, MarkState.ERROR, str(prepared)) for exercise in weights]
                marking = Marking(tuple(errors))
            else:
                notebook = submissions.read_notebook(file)
                submitted = SubmittedNotebook(notebook, file.name, submissions.files_beside(file))
                marking = grading.grade(submitted, prepared, self._conditions)
            digest = submissions.digest(file) or ""
            submissions.ledger.add_grading(file, Grading(lesson, digest, weights, marking))
        return submission
