"""The steps of `jaxtutor grade`: read a download, add it to the ledger, grade, write and print."""

import contextlib
import dataclasses
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from jaxtutor.classroom import batch
from jaxtutor.classroom.gradebook import locking, migration, table
from jaxtutor.classroom.gradebook.ledger import Ledger
from jaxtutor.classroom.gradebook.outputs import OutputWriter
from jaxtutor.classroom.gradebook.rows import GradebookRow
from jaxtutor.classroom.gradebook.submissions import Submissions
from jaxtutor.classroom.intake.download import HandedInFile, read_download
from jaxtutor.classroom.intake.naming import NamingScheme, Student
from jaxtutor.classroom.runner import grading, sandbox
from jaxtutor.classroom.runner.grading import RunConditions
from jaxtutor.cli.grade import printing, remembered
from jaxtutor.cli.grade.flags import GradeFlags
from jaxtutor.course.progress import OWN_WORK_VARIABLE

# While the grading goes on, grades.csv is rewritten from time to time.
_MIN_SECONDS_BETWEEN_WRITES = 1
_MAX_SHARE_OF_TIME_FOR_WRITING = 0.02  # so a large class, whose file is slow to write, waits longer

_NO_SANDBOX = """\
learners' code can't be confined here, as {why}. Without that, a notebook could read or delete your
files. Grade in a Linux container (see "In a container" in docs/teaching.md). Or pass --unconfined,
if the notebook is your own or you are already in a container."""


def grade_download(flags: GradeFlags) -> int:
    """Adds a download to the ledger, grades what has no current marks, and prints the results.

    Returns:
        The exit status, which is 1 if the grader or the course failed on any notebook.
    """
    flags.check()
    with _grading_folder(flags.out) as folder:
        # The download is read before the folder is made, so that a bad one leaves nothing behind.
        download = _read_download(flags, Ledger(folder))
        with locking.locked(folder):
            ledger = Ledger(folder)  # read it again, now that no other run can change it
            course = remembered.choose_course(ledger, flags)
            remembered.update_options(ledger, course, flags)
            with _conditions(ledger, course.folder, flags) as conditions:
                file_ids = _add_download(ledger, download, flags)
                submissions = Submissions(ledger, course)
                _warn_of_another_course(submissions, file_ids)
                remembered.update_roster(submissions, flags, file_ids)
                writer = OutputWriter(submissions) if flags.out else None
                rows = _grade_and_write(submissions, conditions, writer, flags)

    download_rows = [row for row in rows if any(file.id in file_ids for file in row.files)]
    download_rows.sort(key=lambda row: row.path)
    if flags.json:
        printing.print_json(download_rows)
    elif writer:
        printing.print_summary(folder, course, rows, writer)
    else:
        printing.print_feedback(download_rows)
    return 1 if any(row.has_error for row in rows) else 0


@contextlib.contextmanager
def _grading_folder(out: Path | None) -> Iterator[Path]:
    """Yields the folder that --out names, or else a temporary one."""
    if out:
        yield out
    else:
        with tempfile.TemporaryDirectory(prefix="jaxtutor-") as name:
            yield Path(name)


def _read_download(flags: GradeFlags, ledger: Ledger) -> dict[Student, list[HandedInFile]]:
    course = remembered.choose_course(ledger, flags)
    course.pick(flags.lesson)  # so that a wrong lesson name is reported before anything is read
    instructors_paths = [path for path in (flags.out, flags.roster, course.folder) if path]
    download = read_download(
        flags.path,
        {lesson.name for lesson in course.lessons},
        scheme=NamingScheme(flags.names) if flags.names else None,
        known={file.student for file in ledger.index.files.values()},
        skip=tuple(instructors_paths),
        is_own_work=flags.out is None,
    )
    if not download:
        raise FileNotFoundError(f"there are no notebooks in {flags.path}.")
    return download


@contextlib.contextmanager
def _conditions(ledger: Ledger, course_folder: Path, flags: GradeFlags) -> Iterator[RunConditions]:
    """Yields the conditions that the notebooks run under, once the sandbox is known to work."""
    limits = ledger.index.options.limits
    private_folders = [course_folder, ledger.grading_folder, flags.path]
    with batch.conditions(limits, not flags.unconfined, private_folders) as conditions:
        yield _require_sandbox(conditions)


def _require_sandbox(conditions: RunConditions) -> RunConditions:
    """Raises an error if the sandbox is wanted and does not work on this machine.

    A learner who grades their own work needs no sandbox, and gets conditions without it.
    """
    if not conditions.is_confined:
        return conditions
    try:
        grading.prove_sandbox(conditions)
    except sandbox.Unavailable as error:
        if not os.environ.get(OWN_WORK_VARIABLE):
            raise OSError(_NO_SANDBOX.format(why=error)) from None
        return dataclasses.replace(conditions, is_confined=False)
    return conditions


def _add_download(
    ledger: Ledger, download: dict[Student, list[HandedInFile]], flags: GradeFlags
) -> set[str]:
    """Stores the download's files in the ledger, and returns their ids."""
    if ledger.is_new:
        migration.migrate(ledger)  # the folder may be of format 1, which had no ledger
    file_ids = set()
    for students_files in download.values():
        file_ids.update(ledger.add_upload(students_files))
    if flags.names:
        ledger.forget_other_owners(file_ids)
    return file_ids


def _warn_of_another_course(submissions: Submissions, file_ids: set[str]) -> None:
    """Prints a warning if most of the download's notebooks answer no lesson of the course."""
    readable = [
        summary
        for file_id, summary in submissions.summaries.items()
        if file_id in file_ids and not summary.problem
    ]
    without_lesson = [summary for summary in readable if not summary.lesson]
    if 2 * len(without_lesson) > len(readable):
        title = submissions.course.settings.title
        print(
            f"jaxtutor: most notebooks answer no lesson of the course {title!r}. "
            "If they are for another, name its folder with --course.",
            file=sys.stderr,
        )


def _grade_and_write(
    submissions: Submissions,
    conditions: RunConditions,
    writer: OutputWriter | None,
    flags: GradeFlags,
) -> list[GradebookRow]:
    """Grades the notebooks, and returns the gradebook's rows.

    With a writer, it also writes the grading folder's files, even if the run is interrupted.
    """
    notebooks = batch.Batch(submissions, conditions)
    if writer:
        writer.write_grades()
    jobs = flags.jobs or batch.default_jobs(conditions.allowed)
    count = len(notebooks.waiting)
    hide_progress = flags.json or count < 2
    next_write = time.monotonic() + _MIN_SECONDS_BETWEEN_WRITES
    try:
        with contextlib.closing(notebooks.run(jobs)) as graded:
            for _ in tqdm(graded, "Grading", total=count, unit="file", disable=hide_progress):
                if writer and time.monotonic() > next_write:
                    next_write = _write_grades_so_far(writer)
    finally:
        rows = writer.write_all() if writer else table.build_rows(submissions)
    return rows


def _write_grades_so_far(writer: OutputWriter) -> float:
    """Writes grades.csv, and returns the `time.monotonic` at which to write it next."""
    start = time.monotonic()
    with contextlib.suppress(OSError):  # if the problem stays, the final write reports it
        writer.write_grades()
    duration = time.monotonic() - start
    return start + max(duration / _MAX_SHARE_OF_TIME_FOR_WRITING, _MIN_SECONDS_BETWEEN_WRITES)
