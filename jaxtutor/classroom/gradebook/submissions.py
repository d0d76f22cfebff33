"""Groups a ledger's files by student and lesson, and picks the notebook that counts in each."""

import collections
import dataclasses
import itertools
import re
from pathlib import Path
from typing import NamedTuple

from jaxtutor.classroom.gradebook.ledger import IN_A_ZIP, Ledger
from jaxtutor.classroom.gradebook.records import Grading, StoredFile
from jaxtutor.classroom.gradebook.students import StudentDirectory
from jaxtutor.classroom.hashing import short_hash
from jaxtutor.classroom.intake import notebooks
from jaxtutor.classroom.intake.files import UnreadableFile
from jaxtutor.classroom.intake.naming import NamingScheme, Student
from jaxtutor.course.course import Course

# Canvas renames a second upload of helper.py to helper-1.py.
_CANVAS_COPY_NUMBER = re.compile(r"-\d+(?=\.\w+$)")


class Recency(NamedTuple):
    """How recently a file was handed in. A later file compares as greater, field by field."""

    serial: int
    is_not_migrated: bool  # a file that is known only from a folder of format 1 is the older one
    modified: float
    downloaded: float


def recency(file: StoredFile) -> Recency:
    """Returns how recently a file was handed in. The order of the grader's runs plays no part."""
    if IN_A_ZIP in file.times:  # the dates inside a zip stay the same when the zip is copied
        modified = file.times[IN_A_ZIP]
        downloaded = file.first_download
    else:  # on disk, a later date in another place may be only the date of a copy
        modified = min(file.times.values(), default=0)
        downloaded = 0
    return Recency(file.serial, file.former is None, modified, downloaded)


@dataclasses.dataclass(frozen=True)
class NotebookSummary:
    """What is known about a stored notebook without running it.

    Attributes:
        lesson: The lesson that it answers, or empty if it answers none.
        problem: Why it can't be read, or empty if it can.
        saved_passes: The exercises that its saved outputs show as passed.
    """

    lesson: str = ""
    problem: str = ""
    saved_passes: frozenset[str] = frozenset()


@dataclasses.dataclass(frozen=True)
class Submission:
    """All the notebooks that one student handed in for one lesson, latest first."""

    student: Student
    lesson: str
    files: list[StoredFile]

    def grouped_by_recency(self) -> list[list[StoredFile]]:
        """Returns the notebooks in groups that are equally recent, with the latest group first."""
        return [list(group) for _, group in itertools.groupby(self.files, key=recency)]


class Submissions:
    """The files of a ledger, sorted by student and by the lessons of a course.

    Attributes:
        ledger: Where the files and their marks are stored.
        course: The course that they are graded for.
        students: Recognises a student under an older name.
        weights: The points for each exercise, by lesson.
        checks_digests: A hash of each lesson's checks. `Batch` fills it in as it prepares them.
        files_by_student: All the files of each student, latest first.
        summaries: What is known about each notebook, by the file's id.
        all: One submission for each student and lesson.
    """

    def __init__(self, ledger: Ledger, course: Course) -> None:
        files = ledger.index.files.values()
        self.ledger = ledger
        self.course = course
        self.students = StudentDirectory(files)
        self.weights = {lesson.name: course.weights(lesson) for lesson in course.lessons}
        self.checks_digests: dict[str, str] = {}

        self.files_by_student: dict[Student, list[StoredFile]] = collections.defaultdict(list)
        self._files_by_upload: dict[str, list[StoredFile]] = collections.defaultdict(list)
        for file in sorted(files, key=_hand_in_order, reverse=True):
            self.files_by_student[self.students.resolve(file.student)].append(file)
            for upload_id in file.uploads:
                self._files_by_upload[upload_id].append(file)

        self._exercise_ids = {lesson: lesson.exercise_ids for lesson in course.lessons}
        self.summaries = {file.id: self._summarise(file) for file in files if file.is_notebook}
        self.all = self._group_into_submissions()

    def lesson_of(self, file: StoredFile) -> str:
        """Returns the lesson that a file answers, or an empty string if it answers none."""
        return self.summaries[file.id].lesson if file.is_notebook else ""

    def lesson_named(self, text: str) -> str:
        """Returns the lesson that has this name or number, or else the text itself."""
        text = text.strip()
        if not text:
            return ""
        for lesson in self.weights:
            number = lesson.partition("-")[0]
            if text.lstrip("0") in (lesson.lstrip("0"), number.lstrip("0")):
                return lesson
        return text

    def majority_lessons(self, among: set[str] | None = None) -> list[str]:
        """Returns the lessons that more than half of the students handed in.

        Args:
            among: If given, only the submissions that have a file with one of these ids count.
        """
        submissions = [
            submission
            for submission in self.all
            if among is None or any(file.id in among for file in submission.files)
        ]
        students = {submission.student for submission in submissions}
        counts = collections.Counter(submission.lesson for submission in submissions)
        return sorted(lesson for lesson, count in counts.items() if 2 * count > len(students))

    def only_majority_lesson(self) -> str:
        """Returns the lesson that most students handed in, or "" if there are none or several."""
        lessons = self.majority_lessons()
        return lessons[0] if len(lessons) == 1 else ""

    def read_notebook(self, file: StoredFile) -> notebooks.Notebook:
        """Reads a notebook from the ledger's copy. Nothing is cached, to keep memory use low."""
        try:
            content = self.ledger.content_path(file.content).read_bytes()
        except FileNotFoundError:
            reason = "The folder's copy of it is gone. Grade its download again."
            raise UnreadableFile(reason) from None
        return notebooks.read_notebook(content)

    def can_be_graded(self, file: StoredFile) -> bool:
        """Returns whether the ledger has a readable copy of a notebook for one of the lessons."""
        summary = self.summaries[file.id]
        return bool(file.content) and not summary.problem and summary.lesson in self.weights

    def uploaded_with(self, file: StoredFile) -> list[StoredFile]:
        """Returns all the files of the uploads that had this file, latest first."""
        by_id: dict[str, StoredFile] = {}
        for upload_id in file.uploads:
            by_id |= {other.id: other for other in self._files_by_upload[upload_id]}
        return sorted(by_id.values(), key=lambda other: (recency(other), other.id), reverse=True)

    def files_beside(self, notebook: StoredFile) -> dict[str, Path]:
        """Returns the files to put in a notebook's folder when it is graded.

        Returns:
            The path of the ledger's copy of each file, by the name that the notebook uses for it.
            Of several files with one name, the latest is used.
        """
        paths: dict[str, Path] = {}
        for file in self.uploaded_with(notebook):
            if not file.content:
                continue
            path = self.ledger.content_path(file.content)
            paths.setdefault(file.name, path)
            is_from_canvas = file.student.scheme in (NamingScheme.CANVAS, NamingScheme.ANONYMOUS)
            if is_from_canvas and not file.is_notebook:
                original_name = _CANVAS_COPY_NUMBER.sub("", file.name)
                paths.setdefault(original_name, path)
        return paths

    def digest(self, file: StoredFile) -> str | None:
        """Returns a hash of the checks, files and limits that a notebook's marks depend on.

        Returns None if the lesson's checks are not prepared, or the ledger lacks the notebook.
        """
        checks_digest = self.checks_digests.get(self.lesson_of(file))
        if checks_digest is None or not file.content:
            return None
        # The name of a stored copy is the hash of its bytes.
        files = sorted((name, path.name) for name, path in self.files_beside(file).items())
        limits = dataclasses.astuple(self.ledger.index.options.limits)
        return short_hash(checks_digest, files, limits)

    def current_grading(self, file: StoredFile) -> Grading | None:
        """Returns a notebook's marks under the present checks and weights, if it has such marks."""
        digest = self.digest(file)
        for grading in reversed(self.ledger.gradings(file)):
            if grading.digest == digest and not grading.marking.has_error:
                return dataclasses.replace(grading, weights=self.weights[grading.lesson])
        return None

    def best_grading(self, file: StoredFile) -> Grading | None:
        """Returns the most useful marks that a notebook has, or None if it was never graded.

        These are its current marks. Failing that, they are its latest marks without a grader
        error. Failing that too, they are its latest marks.
        """
        if current := self.current_grading(file):
            return current
        lesson = self.lesson_of(file)
        gradings = [grading for grading in self.ledger.gradings(file) if grading.lesson == lesson]
        without_error = [grading for grading in gradings if not grading.marking.has_error]
        if without_error:
            return without_error[-1]
        return gradings[-1] if gradings else None

    def counting_notebook(self, submission: Submission) -> StoredFile:
        """Returns the notebook whose score counts: the latest that has answers or is ungraded.

        Of several that are equally recent, it is the one with the highest score.
        """
        for group in submission.grouped_by_recency():
            merits = {}
            for file in group:
                grading = self.best_grading(file)
                if grading is None and self.can_be_graded(file):
                    return file
                if grading and grading.marking.has_answers:
                    # A grader error comes first, since that notebook might have the best score.
                    merits[file.id] = (grading.marking.has_error, grading.score)
            if merits:
                best_id = max(merits, key=lambda file_id: merits[file_id])
                return self.ledger.index.files[best_id]
        # No notebook has answers, so the latest one that was graded counts.
        for file in submission.files:
            if self.best_grading(file):
                return file
        return submission.files[0]

    def _summarise(self, file: StoredFile) -> NotebookSummary:
        if file.former:
            return NotebookSummary(file.former.lesson)
        gradings = self.ledger.gradings(file)
        graded_lesson = gradings[-1].lesson if gradings else ""
        if file.problem:
            return NotebookSummary(graded_lesson, problem=file.problem)
        try:
            notebook = self.read_notebook(file)
        except UnreadableFile as error:
            return NotebookSummary(graded_lesson, problem=str(error))
        # A notebook keeps its marks when its lesson is removed from the course.
        if graded_lesson and graded_lesson not in self.weights:
            return NotebookSummary(graded_lesson, saved_passes=notebook.saved_passes)
        lesson = notebooks.find_lesson(notebook, self._exercise_ids)
        return NotebookSummary(lesson.name if lesson else "", saved_passes=notebook.saved_passes)

    def _group_into_submissions(self) -> list[Submission]:
        submissions = []
        for student, files in sorted(self.files_by_student.items()):
            by_lesson = collections.defaultdict(list)
            for file in files:
                lesson = self.lesson_of(file)
                if lesson and (self._was_requested(lesson) or self.ledger.gradings(file)):
                    by_lesson[lesson].append(file)
            for lesson in sorted(by_lesson):
                submissions.append(Submission(student, lesson, by_lesson[lesson]))
        return submissions

    def _was_requested(self, lesson: str) -> bool:
        """Returns whether any run has asked for this lesson to be graded."""
        requested = self.ledger.index.options.lessons
        return requested is None or lesson in requested


def _hand_in_order(file: StoredFile) -> tuple[Recency, int, str]:
    """Sorts files from oldest to latest. Of two equally recent ones, "hw (1)" comes after "hw"."""
    return recency(file), len(file.name), file.id
