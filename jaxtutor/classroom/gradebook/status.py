"""The values of the `status` column in grades.csv."""

import enum


class RowStatus(enum.StrEnum):
    """What happened to a row's file. The values are stored, and docs/teaching.md lists them."""

    GRADED = "graded"
    FLAGGED = "flagged"  # graded, but the notebook tried to load the course's solution
    STALE = "stale"  # the marks are from earlier checks, and the notebook was not graded again
    PENDING = "pending"  # not graded yet
    GRADER_ERROR = "grader error"  # the grader or the course failed, so there is no score
    BY_HAND = "by hand"  # the instructor added the row, and it has no file
    SUPERSEDED = "superseded"  # another file of the student's counts in its place
    UNREADABLE = "unreadable"
    NO_NOTEBOOK = "no notebook"  # the student handed in only other kinds of file
    NO_LESSON = "no lesson"  # the notebook answers no lesson of this course
    OTHER_LESSON = "other lesson"  # it answers a lesson that is not being graded
