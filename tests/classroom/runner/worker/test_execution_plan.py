"""Tests that a lesson's own statements run only if the learner's code needs them.

In place of a long training, the lesson has a statement that ends Python. If that statement is run,
the row's note says so.
"""

import ast
import json
from pathlib import Path

import nbformat
import pytest
from IPython.core.compilerop import CachingCompiler

from jaxtutor.classroom.intake.notebooks import read_notebook
from jaxtutor.classroom.runner.notebook_statements import fingerprints
from jaxtutor.classroom.runner.pipe_messages import WorkerJob
from jaxtutor.classroom.runner.worker.execution_plan import ExecutionPlan
from jaxtutor.cli import main
from jaxtutor.course.authoring import demonstrations, notebook
from jaxtutor.course.lesson import BUILT_IN, Lesson, lessons_in
from tests.classroom.support import IMPORTS, TRIPLE, edit, grade, own_copy, write_files

TRAINING = "trained = os._exit(800)\nprint(trained, table, Box)"
# Each value is a cell of the lesson, and an expression that gives 2 only if that cell has run.
SETUPS = {
    "plain": ("k = 1\nk = k + 1", "k"),
    "function": ("base = 2\ndef two():\n    return base", "two()"),
    "item": ("table['a'] = 2", "table['a']"),
    "method": ("items = []\nitems.append(2)", "items[0]"),
    "alias": ("first = {}\nsecond = first\nsecond['a'] = 2", "first['a']"),
    "filled": ("bag = []\ndef fill(target):\n    target.append(2)\nsize = fill(bag)", "bag[0]"),
    "global": ("def set_up():\n    global g\n    g = 2\nset_up()", "g"),
    "decorated": (
        "def add_to(kind):\n    return lambda f: setattr(kind, f.__name__, f)\n"
        "@add_to(Box)\ndef size(self):\n    return 2",
        "Box().size()",
    ),
    "file": ("with open('two.txt', 'w') as f:\n    f.write('2')", "int(open('two.txt').read())"),
    "setting": ("os.environ['TWO'] = '2'", "int(os.environ['TWO'])"),
    "shown": ("1 + 1", "Out[12]"),
    "by its name": ("hidden = 2", "globals()['hidden']"),
}


def write_lesson(folder, training=TRAINING):
    cells = [
        f"{IMPORTS}\nimport os\ntable = {{}}\nclass Box: pass",
        *(cell for cell, _ in SETUPS.values()),
        training,
    ]
    text = "".join(f"# %%\n{cell}\n\n" for cell in cells)
    (folder / "01-sums/lesson.py").write_text(
        text + '# %% exercise="double"\n\n# %% exercise="triple"\n'
    )
    return Lesson(folder / "01-sums")


def answered(lesson, factor, change=lambda source: source):
    built = nbformat.reads(notebook.build(lesson), 4)
    answers = {"double-answer": f"def double(x):\n    return {factor} * x", "triple-answer": TRIPLE}
    for cell in built.cells:
        cell.source = answers.get(cell.id, change(cell.source))
    return nbformat.writes(built)


def test_an_answer_gets_what_it_needs_of_the_lesson_and_no_training(course, workspace):
    lesson = write_lesson(own_copy(course, workspace / "mine"))
    files = {f"{name}.ipynb": answered(lesson, factor) for name, (_, factor) in SETUPS.items()}
    rows = grade(write_files(workspace / "in", files), workspace / "out", "--course", "mine")
    assert {name: (row["score"], row["note"]) for name, row in rows.items()} == dict.fromkeys(
        SETUPS, ("2", "")
    )


def test_a_demonstration_runs_if_it_was_changed_or_is_needed(course, workspace):
    lesson = write_lesson(own_copy(course, workspace / "mine"))
    files = {
        "changed.ipynb": answered(lesson, 2, lambda source: source.replace("800", "900")),
        "commented.ipynb": answered(
            lesson, 2, lambda source: source.replace("800)", "800)  # slow")
        ),
        "needed.ipynb": answered(lesson, "(2 if x is not None else trained)"),
    }
    rows = grade(write_files(workspace / "in", files), workspace / "out", "--course", "mine")
    ran = {name: "os._exit" in row["note"] for name, row in rows.items()}
    assert ran == {"changed": True, "commented": False, "needed": True}


@pytest.mark.parametrize("way", ["recorded by verify", "known by its version"])
def test_the_demonstrations_of_an_earlier_version_are_skipped_too(course, workspace, way):
    mine = own_copy(course, workspace / "mine")
    old = json.loads(answered(write_lesson(mine), "k"))
    if way == "recorded by verify":
        main(["verify", "01", "--update", "--course", "mine"])
        old["metadata"] = {}  # as some editors save it
        old["cells"] = [cell | {"id": f"x{index}"} for index, cell in enumerate(old["cells"])]
    else:
        (mine / "course.toml").write_text('version = "2"')
    edit(mine / "01-sums/lesson.py", "800", "500")
    edit(mine / "01-sums/lesson.py", "k = k + 1", "k = k + 2")
    assert main(["verify", "01", "--update", "--course", "mine"]) == 0
    write_files(workspace, {"ada.ipynb": json.dumps(old)})
    row = grade("ada.ipynb", workspace / "out", "--course", "mine")["ada"]
    assert (row["score"], row["note"]) == ("2", "")


class FakeShell:
    """All that a plan needs of a shell, if every cell is valid Python."""

    compile = CachingCompiler()


@pytest.mark.lessons
@pytest.mark.parametrize("is_known", [True, False], ids=["this version", "an unknown version"])
@pytest.mark.parametrize("lesson", lessons_in(BUILT_IN), ids=lambda lesson: lesson.name)
def test_of_its_demonstrations_a_solved_lesson_runs_only_definitions_and_settings(lesson, is_known):
    cells = read_notebook(notebook.build(lesson, solved=True).encode()).cells
    known = fingerprints(demonstrations.known_code(lesson)) if is_known else frozenset()
    job = WorkerJob(
        home=Path(),
        notebook_folder=Path(),
        compile_cache=Path(),
        private_paths=[],
        is_confined=True,
        cells=cells,
        exercises=lesson.exercise_ids,
        lesson_fingerprints=known,
        is_other_version=not is_known,
    )
    statements = ExecutionPlan(job, FakeShell()).statements
    for name in lesson.exercise_ids:
        assert any(statement.may_check(name) for statement in statements), name
    for statement in statements:
        node = statement.analysis.node
        is_definition = isinstance(node, ast.FunctionDef | ast.Import | ast.ImportFrom)
        if cells[statement.cell_number - 1].is_from_lesson and not is_definition:
            is_setting = "jax.config.update(" in statement.source or ".seed(" in statement.source
            # In lesson 11, calling one answer moves a counter that the next answer reads.
            assert is_setting or lesson.name == "11-autodiff", statement.location
