"""Combines the flags of `jaxtutor grade` with what its output folder remembers of earlier runs."""

import argparse
import os
from pathlib import Path

from jaxtutor.classroom.gradebook import views
from jaxtutor.classroom.gradebook.ledger import Ledger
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
    ledger = submissions.ledger
    before = ledger.index.options.roster
    usual = submissions.usual_lessons()
    if not flags.roster:
        if before and not before.lessons_were_named and len(usual) == 1:
            before.lessons = usual
        return

    column = flags.column or (before.column if before else None)
    is_same_column = before is not None and column == before.column
    were_named = bool(flags.lesson)
    if flags.lesson:
        lessons = [lesson.name for lesson in submissions.course.pick(flags.lesson)]
    elif before and is_same_column and (before.lessons_were_named or before.lessons == usual):
        lessons, were_named = before.lessons, before.lessons_were_named
    elif len(usual) == 1:
        lessons = usual
    else:  # the folder has several assignments, and this download says which is meant
        lessons = submissions.usual_lessons(among=download)
    if not lessons:
        raise CourseError("no lesson is common to the class. Name one with --lesson.")

    content = ledger.keep(flags.roster.read_bytes())
    choice = RosterChoice(content, str(flags.roster), column, lessons, were_named)
    views.stored_roster(ledger, choice)  # now, so that a wrong file does not wait for the class
    ledger.index.options.roster = choice
