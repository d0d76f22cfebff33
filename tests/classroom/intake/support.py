"""Helpers that show how a download is read, without grading it."""

import tempfile
from pathlib import Path

from jaxtutor.classroom.gradebook import table
from jaxtutor.classroom.gradebook.ledger import Ledger
from jaxtutor.classroom.gradebook.submissions import Submissions
from jaxtutor.classroom.intake.download import read_download
from jaxtutor.course import catalog
from tests.classroom.support import write_files, zipped


def ungraded_rows(path, *lessons, scheme=None):
    """Returns the gradebook's rows for a download, before anything is graded."""
    course = catalog.current()
    with tempfile.TemporaryDirectory() as out:
        ledger = Ledger(Path(out))
        ledger.index.options.lessons = [lesson.name for lesson in course.pick(list(lessons))]
        lesson_names = {lesson.name for lesson in course.lessons}
        for files in read_download(path, lesson_names, scheme=scheme).values():
            ledger.add_upload(files)
        return table.build_rows(Submissions(ledger, course))


def rows_for_zip(folder, files, *lessons):
    """Zips the files in this folder, and returns the rows for that zip."""
    return ungraded_rows(write_files(folder, {"class.zip": zipped(files)}) / "class.zip", *lessons)
