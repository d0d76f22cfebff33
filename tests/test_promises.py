"""What a release promises: programs go on running, and what users stored goes on opening.

The files in tests/promises were written by the release that introduced each format. Never rewrite
one: a new version of a format gets a sample beside it.
"""

import argparse
import hashlib
import json
import shutil

import pytest

import jaxtutor as jt
from docs import reference
from jaxtutor.cli.dispatch import build_parser
from jaxtutor.course import catalog, progress
from jaxtutor.course.authoring import demonstrations
from jaxtutor.course.lesson import BUILT_IN, lessons_in
from jaxtutor.server.routes import ROUTES
from tests.classroom.support import grade, ipynb, write_files
from tests.support import PROMISES


def surface():
    for part in reference.sections().values():
        for name, thing in part.items():
            yield reference.heading(name, thing) if "." in name else name
            for member, _ in reference.members(thing):
                yield name + (member if member.startswith(".") else f".__call__{member}")
    (commands,) = (action for action in build_parser()._actions if action.dest == "command")
    for command, parser in commands.choices.items():
        for action in parser._actions:
            if not isinstance(action, argparse._HelpAction):
                words = [*(action.option_strings or [action.dest.upper()]), *(action.choices or ())]
                yield " ".join(["jaxtutor", command, *words])
    for route, handler in ROUTES.items():
        methods = {"get", "post", "delete"} & set(vars(handler))
        yield from (f"{method.upper()} /jaxtutor/{route}" for method in sorted(methods))
    for lesson in lessons_in(BUILT_IN):
        yield from (f"exercise {lesson.name} {exercise}" for exercise in lesson.exercise_ids)


def test_the_public_surface_is_the_one_that_was_promised():
    promised, actual = set((PROMISES / "surface.txt").read_text("utf-8").splitlines()), {*surface()}
    assert not promised - actual, "These were promised. A line may only gain optional arguments."
    assert not actual - promised, "Make these private, or promise them in surface.txt."


def test_progress_of_format_1_opens_and_keeps_its_entries(workspace):
    shutil.copy(PROMISES / "progress-1.json", workspace / progress.FILE_NAME)
    assert "hint 2 of 3" in jt.hint("softmax")
    entries = progress.read(workspace)
    assert entries["set_row"] == {"passed": True, "attempts": 2, "hints": 3, "solution": True}
    assert entries["softmax"] == {"passed": False, "attempts": 1, "hints": 2}


def test_an_answered_notebook_of_format_1_gets_its_marks(workspace):
    row = grade(PROMISES / "notebook-1.ipynb", workspace / "out")["notebook-1"]
    assert (row["lesson"], row["score"]) == ("01-arrays", "1")
    marks = json.loads(next(workspace.glob("out/results/*.json")).read_bytes())["marks"]
    states = {mark["id"]: mark["state"] for mark in marks}
    assert (states["set_row"], states["softmax"]) == ("passed", "wrong")


@pytest.fixture
def handout(workspace, monkeypatch):
    shutil.unpack_archive(PROMISES / "handout-1.zip", workspace / "handout")
    monkeypatch.setenv(catalog.VARIABLE, str(workspace / "handout"))


def test_a_learners_copy_of_format_1_checks_answers_and_names_mistakes(handout):
    course = catalog.current()
    assert course.weights(course.lesson("01")) == {"double": 1, "triple": 2.5}
    assert jt.check("double", lambda x: 2 * x).passed
    assert jt.check("double", lambda x: x + 2).mistake == "adds"


def test_grades_of_format_1_keep_their_rows_and_overrides_through_a_regrade(handout, workspace):
    shutil.unpack_archive(PROMISES / "grades-1.zip", out := workspace / "out")
    late = write_files(workspace / "late", {"cy.ipynb": ipynb("def double(x): return x + x")})
    scores = {name: (row["score"], row["auto_score"]) for name, row in grade(late, out).items()}
    assert scores == {"ada": ("3.5", "3.5"), "bo": ("3", "2.5"), "cy": ("1", "1")}


def test_the_grader_still_knows_every_demonstration_in_a_released_notebook():
    released = json.loads((PROMISES / "demonstrations-1.json").read_text("utf-8"))
    lessons = {lesson.name: lesson for lesson in catalog.current().lessons}
    for name, digests in released.items():
        cells = demonstrations.known_code(lessons[name])
        known = {hashlib.sha256(cell.encode()).hexdigest()[:8] for cell in cells}
        assert set(digests.split()) <= known, f"rebuild {name} with `make notebooks`"
