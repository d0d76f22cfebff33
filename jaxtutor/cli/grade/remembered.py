"""Combines the flags of `jaxtutor grade` with the settings that the grading folder remembers."""

import os
from pathlib import Path

from jaxtutor.classroom.gradebook.ledger import Ledger
from jaxtutor.classroom.gradebook.outputs import read_stored_roster
from jaxtutor.classroom.gradebook.records import RosterChoice
from jaxtutor.classroom.gradebook.students import plain_words
from jaxtutor.classroom.gradebook.submissions import Submissions
from jaxtutor.classroom.limits import Limits
from jaxtutor.cli.grade.flags import GradeFlags
from jaxtutor.course import catalog
from jaxtutor.course.course import Course, load_course
from jaxtutor.course.lesson import BUILT_IN
from jaxtutor.course.settings import CourseError


def choose_course(ledger: Ledger, flags: GradeFlags) -> Course:
    """Returns the course to grade with, and records it in the ledger.

    That is the course that --course names, or else the one that the grading folder remembers, or
    else the current one.
    """
    options = ledger.index.options
    if flags.course or options.course is None:
        course = catalog.current()  # --course has already made its course the current one
    else:
        course = _load_remembered_course(options.course, ledger.grading_folder)
    options.course = _path_to_remember(course, ledger.grading_folder.resolve())
    return course


def _load_remembered_course(remembered_path: str, grading_folder: Path) -> Course:
    if not remembered_path:
        return load_course(BUILT_IN)
    folder = grading_folder.resolve() / remembered_path
    if not folder.is_dir():
        raise CourseError(
            f"{grading_folder} was graded with the course in {folder.resolve()}, which "
            "is not there. Say where it is now, with --course."
        )
    return load_course(folder.resolve())


def _path_to_remember(course: Course, grading_folder: Path) -> str:
    if course.folder == BUILT_IN:
        return ""
    # A course next to the grading folder gets a relative path, so the two can be moved together.
    if course.folder.is_relative_to(grading_folder.parent):
        return Path(os.path.relpath(course.folder, grading_folder)).as_posix()
    return str(course.folder)


def update_options(ledger: Ledger, course: Course, flags: GradeFlags) -> None:
    """Records the seed, the limits and the lessons to grade in the ledger.

    A seed or a limit that is not given stays as it was. Lessons are added to those of earlier runs.
    """
    options = ledger.index.options
    if flags.seed is not None:
        options.seed = flags.seed
    options.limits = Limits(
        seconds=float(flags.timeout or options.limits.seconds),
        gigabytes=float(flags.memory or options.limits.gigabytes),
    )
    lessons = course.pick(flags.lesson)
    if options.seed and any(lesson.is_handout for lesson in lessons):
        raise CourseError("--seed needs the whole course, and this is a learner's copy.")
    if not flags.lesson:
        options.lessons = None  # all of them
    elif options.lessons is not None:
        names = {lesson.name for lesson in lessons}
        options.lessons = sorted(names.union(options.lessons))


def update_roster(submissions: Submissions, flags: GradeFlags, file_ids: set[str]) -> None:
    """Records the roster that --roster names, and the lessons whose scores go into it.

    Raises an error if that roster can't be filled in.

    Args:
        submissions: All the submissions in the grading folder.
        flags: The flags of this run.
        file_ids: The ids of the files in this run's download.
    """
    if not flags.roster:
        return
    ledger = submissions.ledger
    lessons, were_named = _lessons_for_roster(submissions, flags, file_ids)
    if not lessons:
        raise CourseError("no lesson is common to the class. Name one with --lesson.")
    previous = ledger.index.options.roster
    column = flags.column or None
    if column is None and previous and previous.lessons == lessons:
        column = previous.column
    choice = RosterChoice(
        content=ledger.store_content(flags.roster.read_bytes()),
        name=str(flags.roster),
        column=column,
        lessons=lessons,
        lessons_were_named=were_named,
    )
    read_stored_roster(ledger, choice)  # so that a wrong file is reported before the grading starts
    ledger.index.options.roster = choice


def _lessons_for_roster(
    submissions: Submissions, flags: GradeFlags, file_ids: set[str]
) -> tuple[list[str], bool]:
    """Returns the lessons whose sum goes into the roster, and whether --lesson named them."""
    if flags.lesson:
        return [lesson.name for lesson in submissions.course.pick(flags.lesson)], True
    if in_title := _lessons_in_title(flags.column or "", submissions):
        return in_title, False

    in_download = submissions.majority_lessons(among=file_ids)
    if previous := submissions.ledger.index.options.roster:
        if flags.column and previous.column not in (None, flags.column):
            return in_download, False  # another column is another assignment
        if _is_same_assignment(in_download, previous):
            return previous.lessons, previous.lessons_were_named
    # If the grading folder holds several assignments, the download shows which one is meant.
    in_folder = submissions.majority_lessons()
    return (in_folder if len(in_folder) == 1 else in_download), False


def _lessons_in_title(title: str, submissions: Submissions) -> list[str]:
    """Returns the lessons that were handed in and whose whole names appear in a column's title."""
    title_words = set(plain_words(title))
    if not title_words:
        return []
    handed_in = {submission.lesson for submission in submissions.all}
    return sorted(lesson for lesson in handed_in if set(plain_words(lesson)) <= title_words)


def _is_same_assignment(in_download: list[str], previous: RosterChoice) -> bool:
    """Returns whether a download's lessons belong to the assignment of the previous roster."""
    shared = set(in_download) & set(previous.lessons)
    has_no_other_lesson = shared == set(in_download)
    return has_no_other_lesson or (bool(shared) and previous.lessons_were_named)
