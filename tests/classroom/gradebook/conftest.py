import pytest

from tests.classroom.support import CANVAS, grade, read_grades, write_files


@pytest.fixture
def out(workspace):
    return workspace / "out"


@pytest.fixture
def hand_in(course, workspace, out):
    """Gives a function that grades one more file of Ada's, and returns her row that counts."""
    serials = iter(range(501, 600))
    write_files(workspace, {"book.csv": CANVAS})

    def hand_in(content, *flags, suffix="ipynb"):
        name = f"leeada_LATE_1001_{next(serials)}_hw.{suffix}"
        write_files(workspace, {name: content})
        rows = grade(name, out, "--roster", "book.csv", "--lesson", "01", *flags)
        return next(row for row in rows.values() if row["id"] == "1001")

    return hand_in


@pytest.fixture
def grade_again(workspace, out):
    """Gives a function that grades Ada's first file again, and returns all the rows."""

    def grade_again(*flags):
        grade(min(workspace.glob("leeada*")), out, *flags)
        return read_grades(out)

    return grade_again
