"""A lesson's own cells run only where the learner's code needs them.

Its stand-in for a long training ends Python, which the row's note would then report.
"""

import json

import nbformat
import pytest

from jaxtutor.cli import main
from jaxtutor.course import catalog
from jaxtutor.course.authoring import notebook
from tests.classroom.support import IMPORTS, TRIPLE, edit, grade, own_copy, write_files

TRAINING = "trained = os._exit(800)\nprint(trained, table, Box)"
SETUPS = {  # what the lesson does, and how an answer gets its 2 from that
    "plain": ("k = 1\nk = k + 1", "k"),
    "function": ("base = 2\ndef two():\n    return base", "two()"),
    "item": ("table['a'] = 2", "table['a']"),
    "method": ("items = []\nitems.append(2)", "items[0]"),
    "alias": ("first = {}\nsecond = first\nsecond['a'] = 2", "first['a']"),
    "filled": ("bag = []\ndef fill(it):\n    it.append(2)\nsize = fill(bag)", "bag[0]"),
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
        *(it for it, _ in SETUPS.values()),
        training,
    ]
    text = "".join(f"# %%\n{cell}\n\n" for cell in cells)
    (folder / "01-sums/lesson.py").write_text(
        text + '# %% exercise="double"\n\n# %% exercise="triple"\n'
    )
    return catalog.Lesson(folder / "01-sums")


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
        old["cells"] = [cell | {"id": f"x{at}"} for at, cell in enumerate(old["cells"])]
    else:
        (mine / "course.toml").write_text('version = "2"')
    edit(mine / "01-sums/lesson.py", "800", "500")
    edit(mine / "01-sums/lesson.py", "k = k + 1", "k = k + 2")
    assert main(["verify", "01", "--update", "--course", "mine"]) == 0
    write_files(workspace, {"ada.ipynb": json.dumps(old)})
    row = grade("ada.ipynb", workspace / "out", "--course", "mine")["ada"]
    assert (row["score"], row["note"]) == ("2", "")
