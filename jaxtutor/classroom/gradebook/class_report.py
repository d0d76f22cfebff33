"""Computes the statistics of the class report. Its layout is in `templates/report.html`."""

import collections
import dataclasses
import enum
import statistics

from jaxtutor.classroom.gradebook.page_rendering import render_page
from jaxtutor.classroom.gradebook.rows import GradebookRow, count_statuses, format_number
from jaxtutor.classroom.gradebook.status import RowStatus
from jaxtutor.classroom.marks import Mark, MarkState
from jaxtutor.course.course import Course

FILE_NAME = "report.html"

_MAX_SEPARATE_SCORES = 12  # with more different scores, the histogram groups them into tenths
_FAILURE_LABELS = {
    MarkState.UNANSWERED: "not answered",
    MarkState.TIMEOUT: "ran out of time",
    MarkState.MEMORY: "ran out of memory",
    MarkState.CRASHED: "crashed",
    MarkState.OUTPUT: "too much output",
    MarkState.FLAGGED: "tried to load the solution",
    MarkState.WRONG: "wrong in another way",
}


class RowList(enum.Enum):
    """One of the lists of rows at the end of the report. The value is its heading."""

    DOUBTFUL = "Overrides to look at again"
    DISAGREEMENT = "The saved output shows a pass, and the grader disagrees"
    OTHER_NOTE = "Worth a look"
    SUPERSEDED = "Superseded files"


@dataclasses.dataclass(frozen=True)
class ExerciseStatistics:
    """How the class did on one exercise.

    Attributes:
        exercise: The exercise's id.
        pass_rate: The share of the students who passed, from 0 to 1.
        other_failures: How many failed without a named mistake, for each way of failing.
    """

    exercise: str
    pass_rate: float
    other_failures: list[tuple[MarkState, int]]


@dataclasses.dataclass(frozen=True)
class MistakeCount:
    """A named mistake in one exercise, and the number of students who made it."""

    exercise: str
    name: str
    explanation: str
    students: int


@dataclasses.dataclass(frozen=True)
class LessonStatistics:
    """How the class did on one lesson.

    Attributes:
        title: The lesson's title.
        students: How many students have a score.
        max_score: What the scores are out of.
        mean: The mean score.
        median: The median score.
        histogram: The number of students for each score or range of scores, by its label.
        exercises: The pass rate of each exercise.
        mistakes: The named mistakes, the most common first.
    """

    title: str
    students: int
    max_score: float
    mean: float
    median: float
    histogram: dict[str, int]
    exercises: list[ExerciseStatistics]
    mistakes: list[MistakeCount]


def render_report(course: Course, rows: list[GradebookRow]) -> bytes:
    """Returns the page about the whole class."""
    titles = {lesson.name: lesson.title for lesson in course.lessons}
    for row in rows:
        if row.lesson:  # it may have been removed from the course, or typed by the instructor
            titles.setdefault(row.lesson, row.lesson)

    lessons = []
    for lesson, title in titles.items():
        counting_rows = [row for row in rows if row.lesson == lesson and row.counts]
        if any(row.score is not None for row in counting_rows):
            lessons.append(_lesson_statistics(title, counting_rows))
    return render_page(
        "report.html",
        title=f"{course.settings.title}: class report",
        status_counts=count_statuses(rows),
        lessons=lessons,
        failure_labels=_FAILURE_LABELS,
        row_lists=_rows_to_look_at(rows),
    )


def _lesson_statistics(title: str, rows: list[GradebookRow]) -> LessonStatistics:
    scored = [row for row in rows if row.score is not None]
    max_score = statistics.mode(row.auto_max_score or row.max_score or 1 for row in scored)
    scores = [_score_out_of(max_score, row) for row in scored]

    marks_by_exercise: dict[str, list[Mark]] = collections.defaultdict(list)
    for row in rows:
        if row.auto_score is not None:
            for mark in row.marks:
                marks_by_exercise[mark.id].append(mark)
    return LessonStatistics(
        title=title,
        students=len(scores),
        max_score=max_score,
        mean=statistics.mean(scores),
        median=statistics.median(scores),
        histogram=_histogram(scores, max_score),
        exercises=[_exercise_statistics(marks) for marks in marks_by_exercise.values()],
        mistakes=_count_mistakes(marks_by_exercise),
    )


def _score_out_of(max_score: float, row: GradebookRow) -> float:
    """Scales a row's score to `max_score`, so that it keeps its share, as it does in the roster."""
    score = row.score or 0
    own_max_score = row.max_score or max_score
    return round(score * max_score / own_max_score, 4)


def _histogram(scores: list[float], max_score: float) -> dict[str, int]:
    """Counts the students with each score, or in each tenth of full marks if there are many."""
    counts = collections.Counter(scores)
    if len(counts) > _MAX_SEPARATE_SCORES:
        tenths = collections.Counter(_tenth_of(score, max_score) for score in scores)
        return {f"{10 * tenth} to {10 * tenth + 10}%": tenths[tenth] for tenth in range(10)}
    shown_scores = set(counts)
    if max_score <= _MAX_SEPARATE_SCORES:  # then show the whole scores that nobody has, too
        shown_scores.update(range(int(max_score) + 1))
    return {format_number(score): counts[score] for score in sorted(shown_scores)}


def _tenth_of(score: float, max_score: float) -> int:
    """Returns which tenth of full marks a score lies in, from 0 to 9."""
    tenth = int(10 * score / max_score)
    return min(9, max(0, tenth))


def _exercise_statistics(marks: list[Mark]) -> ExerciseStatistics:
    """Sums up the marks that all the students got for one exercise."""
    passes = sum(mark.state is MarkState.PASSED for mark in marks)
    other_failures = collections.Counter(
        mark.state for mark in marks if mark.state in _FAILURE_LABELS and not mark.mistake
    )
    return ExerciseStatistics(marks[0].id, passes / len(marks), other_failures.most_common())


def _count_mistakes(marks_by_exercise: dict[str, list[Mark]]) -> list[MistakeCount]:
    counts: collections.Counter[tuple[str, str]] = collections.Counter()
    explanations = {}
    for exercise, marks in marks_by_exercise.items():
        for mark in marks:
            if mark.mistake:
                counts[exercise, mark.mistake] += 1
                explanations[exercise, mark.mistake] = mark.explanation
    return [
        MistakeCount(exercise, name, explanations[exercise, name], students)
        for (exercise, name), students in counts.most_common()
    ]


def _rows_to_look_at(rows: list[GradebookRow]) -> dict[RowList, list[GradebookRow]]:
    """Sorts the rows that have notes into lists. The superseded files, if any, come last."""
    lists: dict[RowList, list[GradebookRow]] = collections.defaultdict(list)
    superseded = []
    for row in rows:
        if row.is_doubtful:
            lists[RowList.DOUBTFUL].append(row)
        if row.disagreements:
            lists[RowList.DISAGREEMENT].append(row)
        if row.is_doubtful or row.disagreements or not row.grader_notes:
            continue
        if row.status is RowStatus.SUPERSEDED:
            superseded.append(row)
        else:
            lists[RowList.OTHER_NOTE].append(row)
    if superseded:
        lists[RowList.SUPERSEDED] = superseded
    return dict(lists)
