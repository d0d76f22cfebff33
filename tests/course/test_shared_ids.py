"""A course may have a built-in lesson and one of its own with an exercise of the same id."""

import json

import jax
import nbformat
import pytest
from nbclient import NotebookClient

import jaxtutor as jt
from jaxtutor.cli import main
from jaxtutor.course import learner, progress
from jaxtutor.server import actions, overview
from jaxtutor.server.workspace import Workspace
from tests.classroom.support import edit, grade


@pytest.fixture
def mine(workspace):
    main(["new-lesson", "mine/02-own"])
    old = workspace / "mine/02-own/exercises/centre_02_own.py"
    for path in (old, workspace / "mine/02-own/lesson.py"):
        edit(path, "centre_02_own", "softmax")
    old.rename(old.with_name("softmax.py"))
    settings = 'lessons = ["01-arrays", "02-own"]\n[weights]\n"02-own/softmax" = 5\n'
    (workspace / "mine/course.toml").write_text(settings)
    assert main(["verify", "02", "--update", "--course", "mine"]) == 0
    main(["lessons", ".", "--solved", "--course", "mine"])
    return workspace / "mine"


def test_each_notebook_is_checked_and_recorded_under_its_own_lesson(mine, workspace, monkeypatch):
    monkeypatch.setattr(learner, "_passing", set())  # as in a new kernel

    def own_answer(x):
        return x - x.mean(axis=1, keepdims=True)

    assert jt.check("softmax", own_answer).passed  # with no notebook, the course's own is meant
    monkeypatch.setenv("JPY_SESSION_NAME", str(workspace / "01-arrays.ipynb"))
    assert not jt.passed("softmax") and not jt.check("softmax", own_answer).passed
    assert jt.check("softmax", jax.nn.softmax).message.startswith("✗ softmax: right, but borrowed")

    place = Workspace(workspace, workspace)
    assert actions.give_hint(place, "02-own/softmax") == {
        "hints": ["Each row needs a mean of its own."]
    }
    lessons = overview.describe(place)["lessons"]
    exercises = [exercise for lesson in lessons for exercise in lesson["exercises"]]
    shown = [exercise for exercise in exercises if exercise["id"] == "softmax"]
    states = [(exercise["passed"], len(exercise["hints"])) for exercise in shown]
    assert states == [(False, 0), (True, 1)]


@pytest.mark.lessons
def test_a_bare_kernel_and_the_grader_tell_the_two_apart(mine, workspace):
    for name in ("01-arrays", "02-own"):
        NotebookClient(nbformat.read(f"{name}.ipynb", 4)).execute()
    entries = json.loads((workspace / progress.FILE_NAME).read_text())["exercises"]
    assert entries["softmax"]["passed"] and entries["02-own/softmax"]["passed"]
    for name in ("01-arrays", "02-own"):
        rows = grade(f"{name}.ipynb", workspace / "out")
    assert [(row["lesson"], row["score"]) for row in rows.values()] == [
        ("01-arrays", "4"),
        ("02-own", "5"),
    ]
