"""Combines the flags of `jaxtutor grade` with what its output folder remembers of earlier runs."""

import argparse
import os
from pathlib import Path

from jaxtutor.classroom.gradebook import views
from jaxtutor.classroom.gradebook.ledger import Ledger
from jaxtutor.classroom.gradebook.people import words
from jaxtutor.classroom.gradebook.records import RosterChoice
from jaxtutor.classroom.gradebook.submissions import Submissions
from jaxtutor.classroom.limits import Limits
from jaxtutor.course import catalog
from jaxtutor.course.catalog import Course
from jaxtutor.course.settings import CourseError


def choose_course(ledger: Ledger, flags: argparse.Namespace) -> Course:
    """Returns the course that --course names, or else the folder's own, or else the current one."""
    options, out = ledger.index.options, ledger.out.resolve()
    if "course" in flags or options.course is None:
        course = catalog.current()
    elif not options.course:
        course = catalog.load_course(catalog.BUILT_IN)
    elif (out / options.course).is_dir():
        course = catalog.load_course((out / options.course).resolve())
    else:
        raise CourseError(
            f"{ledger.out} was graded with the course in {(out / options.course).resolve()}, which "
            "is not there. Say where it is now, with --course."
        )
    if course.folder == catalog.BUILT_IN:
        options.course = ""
    elif course.folder.is_relative_to(out.parent):  # so that the two can move together
        options.course = Path(os.path.relpath(course.folder, out)).as_posix()
    else:
        options.course = str(course.folder)
    return course


def update_options(ledger: Ledger, course: Course, flags: argparse.Namespace) -> None:
    """Records the seed, the limits and the lessons. A flag that is not given changes nothing."""
    options = ledger.index.options
    if flags.seed is not None:
        options.seed = flags.seed
    options.limits = Limits(
        float(flags.timeout or options.limits.seconds),
        float(flags.memory or options.limits.gigabytes),
    )
    lessons = course.pick(flags.lesson)
    if options.seed and any(lesson.is_handout for lesson in lessons):
        raise CourseError("--seed needs the whole course, and this is a learner's copy.")
    if not flags.lesson:
        options.lessons = None
    elif options.lessons is not None:
        options.lessons = sorted({*options.lessons, *(lesson.name for lesson in lessons)})


def update_roster(submissions: Submissions, flags: argparse.Namespace, download: set[str]) -> None:
    """Records the roster and the lessons that go into it. Raises an error if it can't be filled.

    `download` has the ids of this run's files.
    """
    if not flags.roster:
        return
    ledger = submissions.ledger
    before = ledger.index.options.roster
    lessons, were_named = _roster_lessons(submissions, flags, download)
    if not lessons:
        raise CourseError("no lesson is common to the class. Name one with --lesson.")
    column = flags.column or (before.column if before and before.lessons == lessons else None)
    content = ledger.keep(flags.roster.read_bytes())
    choice = RosterChoice(content, str(flags.roster), column, lessons, were_named)
    views.stored_roster(ledger, choice)  # now, so that a wrong file does not wait for the class
    ledger.index.options.roster = choice


def _roster_lessons(
    submissions: Submissions, flags: argparse.Namespace, download: set[str]
) -> tuple[list[str], bool]:
    """Returns the lessons whose sum goes into the roster, and whether --lesson named them."""
    if flags.lesson:
        return [lesson.name for lesson in submissions.course.pick(flags.lesson)], True
    before = submissions.ledger.index.options.roster
    in_folder = submissions.usual_lessons()
    in_download = submissions.usual_lessons(among=download)
    title = set(words(flags.column or ""))
    named = {it.lesson for it in submissions.all if title and set(words(it.lesson)) <= title}
    if named:
        return sorted(named), False
    if before and flags.column and before.column not in (None, flags.column):
        return in_download, False  # it is another assignment
    if before:
        shared = set(in_download) & set(before.lessons)
        if shared == set(in_download) or (shared and before.lessons_were_named):
            return before.lessons, before.lessons_were_named
    # In a folder of several assignments, the download says which is meant.
    return (in_folder if len(in_folder) == 1 else in_download), False
