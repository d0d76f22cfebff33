import pytest

from jaxtutor.classroom import limits
from tests.classroom.intake.support import rows_for_zip
from tests.classroom.support import ONE_RIGHT, ipynb


@pytest.mark.parametrize(
    "content, status, words",
    [
        (ONE_RIGHT[:-20], "unreadable", "cut short"),
        ("", "unreadable", "empty"),
        ("[" * 100_000, "unreadable", "not a notebook"),
        ('{"cells": [1]}', "unreadable", "lacks the cells"),
        (b"\xff\x00\x80 binary", "unreadable", "not a notebook"),
        (ipynb("#" * (limits.CODE_BYTES + 1)), "unreadable", "more code"),
        (ipynb("print(1)"), "no lesson", "none of the exercises"),
        (ONE_RIGHT.encode("utf-8-sig"), "pending", ""),
        (ONE_RIGHT.encode("utf-16"), "pending", ""),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_graded_has_a_reason_and_no_score(
    course, workspace, content, status, words
):
    (found,) = rows_for_zip(workspace, {"ada.ipynb": content})
    assert (found.status, found.score) == (status, None) and words in found.note_text
