"""Grades some of the built-in lessons with the real command."""

import json
import subprocess
import sys

import pytest

from jaxtutor.course import catalog
from jaxtutor.course.authoring import notebook
from tests.classroom.support import read_grades, write_files


@pytest.mark.lessons
@pytest.mark.parametrize("number", ["03", "10", "12", "22", "26"])  # each has something unusual
def test_a_solved_lesson_gets_full_marks_on_other_inputs_and_a_blank_one_none(number, workspace):
    lesson = catalog.current().lesson(number)
    files = {"ada.ipynb": notebook.build(lesson, solved=True), "bo.ipynb": notebook.build(lesson)}
    write_files(workspace / "in", files)
    flags = ["--out", "out", "--seed", "5", "--json"]
    command = [sys.executable, "-m", "jaxtutor", "grade", "in", *flags]
    ada, bo = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    assert ada["score"] == len(lesson.exercise_ids), ada
    assert {mark["state"] for mark in bo["exercises"]} == {"unanswered"}, bo
    assert [row["note"] for row in read_grades(workspace / "out")] == ["", ""]
