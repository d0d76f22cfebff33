"""Sorts a ledger's files into submissions, and finds the notebook that counts in each."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from jaxtutor.classroom.gradebook.ledger import IN_A_ZIP, Ledger
from jaxtutor.classroom.gradebook.people import People
from jaxtutor.classroom.gradebook.records import Grading, StoredFile
from jaxtutor.classroom.hashing import short_hash
from jaxtutor.classroom.intake import notebooks
from jaxtutor.classroom.intake.files import Unreadable
from jaxtutor.classroom.intake.naming import Scheme, Student
from jaxtutor.course.catalog import Course


def rank(file: StoredFile) -> tuple[int, bool, float, float]:
    """Orders a student's files from the oldest to the latest, whichever run saw them first."""
    # A zip's dates survive copying. On disk, a later date elsewhere may be only that of a copy.
    time = file.times.get(IN_A_ZIP, min(file.times.values(), default=0))
    from_zip = file.first_download if IN_A_ZIP in file.times else 0
    return file.serial, file.former is None, time, from_zip


@dataclasses.dataclass(frozen=True)
class Reading:
    """What a notebook turned out to be."""

    lesson: str = ""  # empty if it answers none
    problem: str = ""  # why it can't be read
    saved_passes: frozenset[str] = frozenset()


@dataclasses.dataclass(frozen=True)
class Submission:
    """All the notebooks of one student for one lesson."""

    student: Student
    lesson: str
    files: list[StoredFile]  # the latest first

    def tiers(self) -> Iterator[list[StoredFile]]:
        """Yields the notebooks from the latest back. Those that are equally late come together."""
        for _, tier in itertools.groupby(self.files, key=rank):
            yield list(tier)


class Submissions:
    """A ledger's files, as they stand under one course."""

    def __init__(self, ledger: Ledger, course: Course) -> None:
        self.ledger = ledger
        self.course = course
        self.people = People(ledger.index.files.values())
        self.weights = {lesson.name: course.weights(lesson) for lesson in course.lessons}
        self.checks_digests: dict[str, str] = {}  # by lesson, once its checks have been prepared

        self.files: dict[Student, list[StoredFile]] = collections.defaultdict(list)
        self._uploads: dict[str, list[StoredFile]] = collections.defaultdict(list)
        # Of two as late, "hw (1)" follows "hw".
        for file in sorted(
            ledger.index.files.values(),
            key=lambda it: (rank(it), len(it.name), it.id),
            reverse=True,
        ):
            self.files[self.people.person(file.student)].append(file)
            for upload in file.uploads:
                self._uploads[upload].append(file)

        self._ids = {lesson: lesson.exercise_ids for lesson in course.lessons}
        self.readings = {
            file.id: self._read(file) for file in ledger.index.files.values() if file.is_notebook
        }
        self.all = list(self._group())

    def is_wanted(self, lesson: str) -> bool:
        """Whether any run has asked for this lesson to be graded."""
        asked = self.ledger.index.options.lessons
        return asked is None or lesson in asked

    def notebook(self, file: StoredFile) -> notebooks.Notebook:
        """Reads it from the disk at each call, so that memory stays flat."""
        try:
            return notebooks.read_notebook(self.ledger.path_of(file.content).read_bytes())
        except FileNotFoundError:
            raise Unreadable("The folder's copy of it is gone. Grade its download again.") from None

    def can_be_graded(self, file: StoredFile) -> bool:
        reading = self.readings[file.id]
        return bool(file.content) and not reading.problem and reading.lesson in self.weights

    def came_with(self, file: StoredFile) -> list[StoredFile]:
        """Returns the files that were ever handed in together with this one, the latest first."""
        found = {other.id: other for upload in file.uploads for other in self._uploads[upload]}
        return sorted(found.values(), key=lambda other: (rank(other), other.id), reverse=True)

    def beside(self, notebook: StoredFile) -> dict[str, Path]:
        """Returns where each file that a notebook finds in its folder is kept, by its name."""
        found: dict[str, Path] = {}
        for file in self.came_with(notebook):
            if file.content:
                found.setdefault(file.name, self.ledger.path_of(file.content))
                if (
                    file.student.scheme in (Scheme.CANVAS, Scheme.ANONYMOUS)
                    and not file.is_notebook
                ):
                    # Canvas turns a second upload of helper.py into helper-1.py.
                    original = re.sub(r"-\d+(?=\.\w+$)", "", file.name)
                    found.setdefault(original, self.ledger.path_of(file.content))
        return found

    def digest(self, file: StoredFile) -> str | None:
        """Returns a hash of all that a notebook's marks depend on, or None if that is unknown."""
        checks = self.checks_digests.get(self.readings[file.id].lesson)
        if checks is None or not file.content:
            return None
        beside = sorted((name, path.name) for name, path in self.beside(file).items())
        return short_hash(checks, beside, dataclasses.astuple(self.ledger.index.options.limits))

    def current_grading(self, file: StoredFile) -> Grading | None:
        """Returns the notebook's marks under today's checks and weights, if it has them."""
        digest = self.digest(file)
        for grading in reversed(self.ledger.gradings(file)):
            if grading.digest == digest and not grading.marking.has_error:
                return dataclasses.replace(grading, weights=self.weights[grading.lesson])
        return None

    def best_grading(self, file: StoredFile) -> Grading | None:
        """Returns the current marks, or else the last sound ones, or else the last failed try."""
        lesson = self.readings[file.id].lesson
        earlier = [grading for grading in self.ledger.gradings(file) if grading.lesson == lesson]
        sound = [grading for grading in earlier if not grading.marking.has_error]
        return self.current_grading(file) or next(reversed(sound or earlier), None)

    def counted(self, submission: Submission) -> StoredFile:
        """Returns the latest notebook that has answers, or that may have once it is graded.

        Of several that are equally late, it is the one with the highest score.
        """
        for tier in submission.tiers():
            scores = {}
            for file in tier:
                grading = self.best_grading(file)
                if grading is None and self.can_be_graded(file):
                    return file
                if grading and grading.marking.has_answers:
                    scores[file.id] = grading.marking.has_error, grading.score
            if scores:
                return self.ledger.index.files[max(scores, key=scores.__getitem__)]
        graded = (file for file in submission.files if self.best_grading(file))
        return next(graded, submission.files[0])

    def usual_lessons(self, among: set[str] | None = None) -> list[str]:
        """Returns the lessons that over half of the class handed in.

        With `among`, only the files with those ids count.
        """
        found = [
            submission
            for submission in self.all
            if among is None or any(file.id in among for file in submission.files)
        ]
        students = {submission.student for submission in found}
        counts = collections.Counter(submission.lesson for submission in found)
        return sorted(lesson for lesson, count in counts.items() if 2 * count > len(students))

    def _read(self, file: StoredFile) -> Reading:
        if file.former:
            return Reading(file.former.lesson)
        earlier = self.ledger.gradings(file)
        former_lesson = earlier[-1].lesson if earlier else ""
        try:
            if file.problem:
                raise Unreadable(file.problem)
            notebook = self.notebook(file)
        except Unreadable as error:
            return Reading(former_lesson, str(error))
        # A lesson that has left the course keeps its marks.
        if former_lesson and former_lesson not in self.weights:
            return Reading(former_lesson, "", notebook.saved_passes)
        lesson = notebooks.lesson_of(notebook, self._ids)
        return Reading(lesson.name if lesson else "", "", notebook.saved_passes)

    def _group(self) -> Iterator[Submission]:
        for student, files in sorted(self.files.items()):
            by_lesson = collections.defaultdict(list)
            for file in files:
                lesson = self.readings[file.id].lesson if file.is_notebook else ""
                if lesson and (self.is_wanted(lesson) or self.ledger.gradings(file)):
                    by_lesson[lesson].append(file)
            for lesson, own in sorted(by_lesson.items()):
                yield Submission(student, lesson, own)
