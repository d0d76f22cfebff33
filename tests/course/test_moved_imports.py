"""A handout that an earlier release wrote must go on checking answers.

handout-1-built-in.zip is lessons 13 and 17, as `jaxtutor export handout` wrote them in 0.1.0. Its
exercises import a module that has moved, and its answer keys name the structures of our layers.
"""

import ast
import shutil

import pytest

import jaxtutor as jt
from jaxtutor.course import catalog
from jaxtutor.course.lesson import BUILT_IN, Lesson
from jaxtutor.course.moved_imports import update_moved_imports
from tests.support import PROMISES

# Every import of jaxtutor in the exercises of the whole course, in a handout that 0.1.0 wrote.
IMPORTS_OF_OLD_HANDOUTS = [
    "import jaxtutor as jt",
    "from jaxtutor import effects as fx",
    "from jaxtutor import nn",
    "from jaxtutor.course import catalog",
    "from jaxtutor.course.catalog import earlier",
    "from jaxtutor.course.exercise import Exercise",
    "from jaxtutor.nn import named",
    "from jaxtutor.training.text import TextData",
]


@pytest.fixture
def old_handout(workspace, monkeypatch):
    folder = workspace / "handout"
    shutil.unpack_archive(PROMISES / "handout-1-built-in.zip", folder)
    monkeypatch.setenv(catalog.VARIABLE, str(folder))
    return folder


@pytest.mark.parametrize("statement", IMPORTS_OF_OLD_HANDOUTS)
def test_each_import_of_an_old_handout_still_works(statement):
    module = ast.parse(statement)
    update_moved_imports(module)
    exec(compile(module, "exercise.py", "exec"), {})


def test_an_exercise_that_imports_a_moved_module_checks_answers(old_handout):
    def char_tokenizer(text):
        characters = sorted(set(text))
        return (
            lambda string: [characters.index(character) for character in string],
            lambda ids: "".join(characters[index] for index in ids),
        )

    def borrows_the_library(text):
        jt.TextData.from_text(text * 100)
        return char_tokenizer(text)

    path = old_handout / "17-tokens/exercises/char_tokenizer.py"
    assert jt.check("char_tokenizer", char_tokenizer).passed
    assert "right, but borrowed" in jt.check("char_tokenizer", borrows_the_library).message
    assert "from jaxtutor.training.text import" in path.read_text("utf-8")  # it was not rewritten


def test_an_answer_key_that_names_our_layers_passes_the_reference_and_names_mistakes(old_handout):
    exercise = Lesson(BUILT_IN / "13-models-as-pytrees").exercise("split_by_mask")
    assert jt.check("split_by_mask", exercise.answers["reference"]).passed
    mistake = exercise.mistakes[0]
    assert jt.check("split_by_mask", mistake.examples[0]).mistake == mistake.name
