"""`jaxtutor grade`."""

import argparse
import contextlib
import dataclasses
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import filelock
from tqdm import tqdm

from jaxtutor.classroom import batch, printing, remembered
from jaxtutor.classroom.gradebook import migration, table
from jaxtutor.classroom.gradebook.ledger import Ledger
from jaxtutor.classroom.gradebook.rows import Row
from jaxtutor.classroom.gradebook.submissions import Submissions
from jaxtutor.classroom.gradebook.views import Views
from jaxtutor.classroom.intake.download import HandedIn, read_download
from jaxtutor.classroom.intake.naming import Scheme, Student
from jaxtutor.classroom.runner import grading, sandbox
from jaxtutor.classroom.runner.grading import Conditions
from jaxtutor.course.progress import OWN_WORK_VARIABLE
from jaxtutor.course.settings import CourseError

_SECONDS_BETWEEN_WRITES = 1
_SHARE_FOR_WRITING = 0.02  # of a run's time, however large the class is

_NO_SANDBOX = """\
learners' code can't be confined here, as {why}. Without that, a notebook could read or delete your
files. Grade in a Linux container (see "In a container" in docs/teaching.md). Or pass --unconfined,
if the notebook is your own or you are already in a container."""


def main(flags: argparse.Namespace) -> int:
    """Adds a download to the ledger, grades what is new, and reports. Returns the exit code."""
    _check(flags)
    with contextlib.ExitStack() as stack:
        out = flags.out or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="jaxtutor-"))
        )
        download = _read_download(flags, Ledger(out))

        stack.enter_context(_alone_in(out))
        ledger = Ledger(out)  # again, now that no other run can change it
        course = remembered.choose_course(ledger, flags)
        remembered.update_options(ledger, course, flags)
        private = [course.folder, out, flags.path]
        conditions = stack.enter_context(
            batch.conditions(ledger.index.options.limits, not flags.unconfined, private)
        )
        conditions = _with_working_sandbox(conditions)

        if ledger.is_new:
            migration.migrate(ledger)
        seen = {id for files in download.values() for id in ledger.add_upload(files)}
        if flags.names:
            ledger.drop_other_readings(seen)
        submissions = Submissions(ledger, course)
        _warn_of_another_course(submissions, seen)
        remembered.update_roster(submissions, flags, seen)
        views = Views(submissions) if flags.out else None
        rows = _grade(submissions, conditions, views, flags)

    own = [row for row in rows if any(file.id in seen for file in row.files)]
    own.sort(key=lambda row: row.path)
    if flags.json:
        print(json.dumps([printing.as_json(row) for row in own], indent=1))
    elif views:
        lines = [*views.notices, *printing.summary(out, course, rows), *views.roster_lines]
        printing.say("\n".join(lines))
    else:
        printing.say("\n".join(line for row in own for line in printing.in_full(row)))
    return int(any(row.has_error for row in rows))


def _check(flags: argparse.Namespace) -> None:
    if not flags.path.exists():
        raise FileNotFoundError(f"{flags.path} does not exist.")
    if flags.roster and not flags.out:
        raise CourseError("--roster needs --out, the folder to write the filled copy to.")
    if flags.column and not flags.roster:
        raise CourseError("--column needs --roster, the file that has that column.")
    if flags.out and flags.out.resolve() == flags.path.resolve():
        raise CourseError("--out must be another folder than the one that holds the submissions.")


def _read_download(flags: argparse.Namespace, ledger: Ledger) -> dict[Student, list[HandedIn]]:
    course = remembered.choose_course(ledger, flags)
    course.pick(flags.lesson)  # so that a wrong name is reported before anything is read
    download = read_download(
        flags.path,
        {lesson.name for lesson in course.lessons},
        scheme=Scheme(flags.names) if flags.names else None,
        known={file.student for file in ledger.index.files.values()},
        skip=tuple(filter(None, [flags.out, flags.roster, course.folder])),
        is_own=not flags.out,
    )
    if not download:
        raise FileNotFoundError(f"there are no notebooks in {flags.path}.")
    return download


@contextlib.contextmanager
def _alone_in(out: Path) -> Iterator[None]:
    out.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(out / ".lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise OSError(f"another `jaxtutor grade` is writing to {out}.") from None
    try:
        yield
    finally:
        lock.release()


def _with_working_sandbox(conditions: Conditions) -> Conditions:
    """Refuses to go on where there is no sandbox, unless the learner is grading their own work."""
    if not conditions.is_confined:
        return conditions
    try:
        grading.prove_sandbox(conditions)
    except sandbox.Unavailable as error:
        if not os.environ.get(OWN_WORK_VARIABLE):
            raise OSError(_NO_SANDBOX.format(why=error)) from None
        return dataclasses.replace(conditions, is_confined=False)
    return conditions


def _warn_of_another_course(submissions: Submissions, seen: set[str]) -> None:
    readings = [it for id, it in submissions.readings.items() if id in seen and not it.problem]
    if 2 * sum(not reading.lesson for reading in readings) > len(readings):
        title = submissions.course.settings.title
        print(
            f"jaxtutor: most notebooks answer no lesson of the course {title!r}. "
            "If they are for another, name its folder with --course.",
            file=sys.stderr,
        )


def _grade(
    submissions: Submissions, conditions: Conditions, views: Views | None, flags: argparse.Namespace
) -> list[Row]:
    """Grades, and writes grades.csv as it goes. Even a stopped run leaves all the views in step."""
    work = batch.Batch(submissions, conditions)
    if views:
        views.write_grades()
    jobs = flags.jobs or batch.default_jobs(conditions.allowed)
    is_quiet = flags.json or len(work.waiting) < 2
    next_write = time.monotonic() + _SECONDS_BETWEEN_WRITES
    try:
        with contextlib.closing(work.run(jobs)) as graded:
            for _ in tqdm(graded, "Grading", len(work.waiting), unit="file", disable=is_quiet):
                if views and (began := time.monotonic()) > next_write:
                    with contextlib.suppress(OSError):  # the last write will report it
                        views.write_grades()
                    pause = (time.monotonic() - began) / _SHARE_FOR_WRITING
                    next_write = began + max(pause, _SECONDS_BETWEEN_WRITES)
    finally:
        rows = views.write_all() if views else table.draw(submissions)
    return rows
