"""Tests how a lesson is prepared for grading: where its checks run, and its digest."""

import jax
import pytest

import jaxtutor
from jaxtutor.classroom.runner import checks
from jaxtutor.course.course import load_course
from tests.classroom.support import DOUBLE, edit, grade, ipynb, own_copy, write_files


def test_cases_may_come_from_a_solution_or_a_private_file(course, workspace):
    path = own_copy(course, workspace / "mine") / "01-sums/exercises/double.py"
    write_files(workspace, {"private.txt": "5", "ada.ipynb": ipynb(DOUBLE)})
    edit(
        path,
        "-rng.uniform(1, 9, size=3)",
        f"reference(float(open({str(workspace / 'private.txt')!r}).read()))",
    )
    assert grade("ada.ipynb", workspace / "out", "--course", "mine")["ada"]["score"] == "1"


@pytest.mark.parametrize(
    "code, words",
    [
        (
            "exercise.observe(lambda f, x: f(reference(x)))",
            "without giving learners' code a solution",
        ),
        ("exercise.rule('No.')(lambda f: f(int(open(PRIVATE).read())) == 10)", "may read only"),
    ],
)
def test_a_check_that_cannot_run_confined_is_a_grader_error(course, workspace, code, words):
    own_copy(
        course, workspace / "mine", f"\nPRIVATE = {str(workspace / 'private.txt')!r}\n{code}\n"
    )
    write_files(workspace, {"private.txt": "5", "ada.ipynb": ipynb(DOUBLE)})
    row = grade("ada.ipynb", workspace / "out", "--course", "mine")["ada"]
    assert (row["status"], row["score"]) == ("grader error", "") and words in row["note"]
    assert grade("ada.ipynb", workspace / "out", "--unconfined")["ada"]["score"] == "1"


def test_a_mistake_is_still_named_by_its_sign(course, workspace):
    sign = """
@exercise.mistake("constant", "It ignores x.", sign=lambda f: f(1.0) == f(2.0))
def zero(x):
    return 0 * x
"""
    own_copy(course, workspace / "mine", sign)
    write_files(workspace, {"ada.ipynb": ipynb("double = lambda x: 0 * x + 7")})
    row = grade("ada.ipynb", out := workspace / "out", "--course", "mine")["ada"]
    assert "Constant. It ignores x." in (out / row["feedback"]).read_text("utf-8")


# These texts go into the digest below, so they must not be edited.
COURSE_WITH_KNOWN_DIGEST = {
    "01-known/lesson.py": '# %% exercise="pair"\n',
    "01-known/data/words.txt": "one two",
    "01-known/exercises/pair.py": '''"""Pair."""
import numpy as np
from jaxtutor.course.exercise import Exercise
exercise = Exercise(hints=["One.", "Two.", "Three."], explanation="Words.")
@exercise.starter
def pair(x):
    raise NotImplementedError
@exercise.reference
def reference(x):
    return {"twice": 2 * x, "about": ("size", x.size, None)}
@exercise.cases
def cases(rng):
    yield "whole numbers", (np.arange(3, dtype="int32"),)
@exercise.hidden_cases
def hidden_cases(rng):
    yield "halves", (np.array([[0.5, 1.5]], dtype="float32"),)
exercise.rule("It has two entries.")(lambda answer: len(answer(np.ones(1))) == 2)
''',
}


def test_the_digest_of_a_lesson_is_the_one_that_grading_folders_have_stored(workspace, monkeypatch):
    """If this fails, every stored mark is made again. Change the digest only to cause that."""
    monkeypatch.setattr(jaxtutor, "__version__", "0.1.0")
    monkeypatch.setattr(jax, "__version__", "0.12.2")
    course = load_course(write_files(workspace / "known", COURSE_WITH_KNOWN_DIGEST))
    (lesson,) = course.lessons
    prepared = checks.prepare(course, lesson, seed=3, scratch=workspace / "scratch", seal=True)
    assert prepared.digest == "6be57fc979417ac0"
