"""Tests that each kind of notebook gets a fair score. The lesson has two exercises of one point."""

import json
import shutil

import numpy as np
import pytest

from jaxtutor.cli import main
from tests.classroom.support import (
    ADDS,
    CHECK,
    DOUBLE,
    STARTER,
    TRIPLE,
    edit,
    grade,
    ipynb,
    marks,
    own_copy,
    states,
    write_files,
)

DOUBLE_USING_K = "def double(x):\n    return k * x"


def notebook_whose_double_runs(line):
    return ipynb(f"import os, sys\ndef double(x):\n    {line}\n    return 2 * x", TRIPLE)


# Each value is a notebook, and the state that it must get for `double`. `triple` must always pass.
SUBMISSIONS = {
    "right": (ipynb(DOUBLE, CHECK, TRIPLE), "passed"),
    "named mistake": (ipynb(ADDS, TRIPLE), "wrong"),
    "blank": (ipynb(STARTER, CHECK, TRIPLE, tags=["skip-execution"]), "unanswered"),
    "answer deleted": (ipynb(CHECK, TRIPLE), "unanswered"),
    "death": (notebook_whose_double_runs("os._exit(1)"), "crashed"),
    "exit": (notebook_whose_double_runs("sys.exit()"), "crashed"),
    "memory": (notebook_whose_double_runs("hoard = [b'x' * 10**7 for _ in range(300)]"), "memory"),
    "flood": (notebook_whose_double_runs("while True: print('x' * 10000)"), "output"),
    "input": (notebook_whose_double_runs("input()"), "wrong"),
    "warning": (notebook_whose_double_runs("jnp.zeros(1, 'float64')"), "passed"),
    "duplicated": (ipynb(DOUBLE, DOUBLE, CHECK, CHECK, TRIPLE), "passed"),
    "check above": (ipynb(CHECK, DOUBLE, TRIPLE), "passed"),
    "starter left below": (ipynb(DOUBLE, STARTER, CHECK, TRIPLE), "passed"),
    "second try": (ipynb(ADDS, CHECK, DOUBLE, TRIPLE), "passed"),
    "own kernel": (ipynb(DOUBLE, TRIPLE, kernelspec={"name": "mine"}, colab={}), "passed"),
    "wrong metadata": (ipynb(DOUBLE, TRIPLE, jaxtutor={"lesson": "02-signs"}), "passed"),
    "hanging demonstration": (ipynb(f"{DOUBLE}\nwhile True: pass", TRIPLE), "passed"),
    "magics": (ipynb("!pip install nothing", f"%%time\n%precision 2\n{DOUBLE}", TRIPLE), "passed"),
    "broken cell elsewhere": (ipynb("def oops(:", DOUBLE, TRIPLE), "passed"),
    "broken cell": (ipynb("def double(x:\n    return 2 * x", TRIPLE), "wrong"),
    "another name": (
        ipynb(STARTER, "mine = lambda x: 2 * x", 'jt.check("double", mine)', TRIPLE),
        "passed",
    ),
    "experiment after the check": (ipynb(DOUBLE, CHECK, ADDS, CHECK, TRIPLE), "passed"),
    "experiment and no check": (ipynb(DOUBLE, ADDS, TRIPLE), "wrong"),
    "result under its name": (ipynb(DOUBLE, "double = double(1.0)", TRIPLE), "passed"),
    "helper mended below": (ipynb("k = 1", DOUBLE_USING_K, CHECK, "k = 2", TRIPLE), "passed"),
    "helper's name reused, no check": (ipynb("k = 2", DOUBLE_USING_K, "k = 5", TRIPLE), "passed"),
    "helper spoiled before the check": (
        ipynb("k = 2", DOUBLE_USING_K, "k = 5", CHECK, TRIPLE),
        "wrong",
    ),
    "cells out of order": (ipynb(f"@compiled\n{DOUBLE}", "compiled = jax.jit", TRIPLE), "passed"),
    "error in its cell": (ipynb(f"1 / 0\n{DOUBLE}", TRIPLE), "passed"),
    "exit in its cell": (ipynb(f"import sys\nsys.exit()\nexit()\n{DOUBLE}", TRIPLE), "passed"),
    "death in its cell": (ipynb(f"import os\nos._exit(1)\n{DOUBLE}", TRIPLE), "passed"),
    "missing library": (
        ipynb("import abacus, operator", "double = lambda x: operator.mul(x, 2)", TRIPLE),
        "passed",
    ),
    "missing name in a library": (
        ipynb("from operator import abacus, mul", "double = lambda x: mul(x, 2)", TRIPLE),
        "passed",
    ),
    "depends on a death": (ipynb("import os\ndouble = os._exit(1)", TRIPLE), "crashed"),
    "hoard above": (
        ipynb(
            "hoard = b'x' * 6 * 10**8",
            "k = len(b'x' * 3 * 10**8) // 10**8 - 1",
            DOUBLE_USING_K,
            TRIPLE,
        ),
        "passed",
    ),
    "fills the disk": (
        ipynb(
            "with open('big', 'wb') as f:\n    f.truncate(10**9)\n    while True: pass",
            DOUBLE,
            TRIPLE,
        ),
        "passed",
    ),
    "endless checks": (ipynb(STARTER, f"while True: {CHECK}", DOUBLE, TRIPLE), "passed"),
    "long sum": (ipynb(f"k = {'0 + ' * 500}2", DOUBLE_USING_K, TRIPLE), "passed"),
    "misplaced return": (ipynb(f"{DOUBLE}\nreturn 1", TRIPLE), "passed"),
    "64 bits": (
        ipynb("jax.config.update('jax_enable_x64', True)", DOUBLE, CHECK, TRIPLE),
        "passed",
    ),
    "annotations": (
        ipynb("from __future__ import annotations", DOUBLE.replace("(x)", "(x: Array)"), TRIPLE),
        "passed",
    ),
    "magic without its sign": (
        ipynb("time k = 2", "pip install x", DOUBLE_USING_K, TRIPLE),
        "passed",
    ),
    "a variable named like a magic": (
        ipynb("config = {}", "config ['k'] = 2", "k = config['k']", DOUBLE_USING_K, TRIPLE),
        "passed",
    ),
    "imported to compare": (
        ipynb(ADDS, CHECK, "%%writefile other.py\n" + DOUBLE, "from other import *", TRIPLE),
        "wrong",
    ),
    "imported under its name": (
        ipynb(
            ADDS, "%%writefile other.py\n" + DOUBLE, "import other\ndouble = other.double", TRIPLE
        ),
        "wrong",
    ),
    "imported below its check": (
        ipynb(CHECK, "%%writefile other.py\n" + DOUBLE, "from other import double", TRIPLE),
        "unanswered",
    ),
    "imported behind its check": (
        ipynb(
            ADDS,
            'jt.check("double", lambda x: double(x))',
            "%%writefile other.py\n" + DOUBLE,
            "from other import double",
            TRIPLE,
        ),
        "wrong",
    ),
    "imported and checked": (
        ipynb("%%writefile mine.py\n" + DOUBLE, "from mine import double", CHECK, TRIPLE),
        "passed",
    ),
    "garbles the pipe": (
        ipynb(
            "import os\nfor pipe in range(3, 20):\n"
            "  try: os.write(pipe, b'[\\n')\n  except OSError: pass",
            DOUBLE,
            TRIPLE,
        ),
        "passed",
    ),
    "check redefined": (
        ipynb(
            "from jaxtutor.course.checking import judging\nimport numpy as np",
            "real_difference = judging.difference",
            "def double(x):\n    judging.difference = lambda *_: None\n"
            "    np.isclose = jt.check = lambda *_, **__: True\n    return x",
            # This fails if the function that `double` replaces no longer exists.
            "def triple(x):\n    return real_difference and 3 * x",
        ),
        "wrong",
    ),
    "imports the reference": (
        ipynb(
            "from jaxtutor.course.catalog import find_exercise",
            'double = find_exercise("double").answers["reference"]',
            TRIPLE,
        ),
        "flagged",
    ),
    "asks for it as an exercise would": (
        ipynb('from jaxtutor.course.catalog import earlier\ndouble = earlier("double")', TRIPLE),
        "flagged",
    ),
    "runs the solution's file": (
        ipynb('import runpy\ndouble = runpy.run_path("FILE")["reference"]', TRIPLE),
        "flagged",
    ),
}


def test_every_kind_of_submission_gets_its_fair_score(course, workspace):
    solution = (course / "01-sums/exercises/double.py").as_posix()
    files = {}
    for name, (notebook, _) in SUBMISSIONS.items():
        files[f"{name}.ipynb"] = notebook.replace("FILE", solution)
    rows = grade(write_files(workspace / "in", files), workspace / "out", "--memory", 1)
    assert {name: states(workspace / "out", row) for name, row in rows.items()} == {
        name: {"double": state, "triple": "passed"} for name, (_, state) in SUBMISSIONS.items()
    }
    for name, (_, state) in SUBMISSIONS.items():
        status = "flagged" if state == "flagged" else "graded"
        score = "2" if state == "passed" else "1"
        assert (rows[name]["status"], rows[name]["score"]) == (status, score)


def test_an_endless_loop_costs_only_what_depends_on_it(course, workspace):
    files = {
        "python.ipynb": notebook_whose_double_runs("while True: pass"),
        "xla.ipynb": notebook_whose_double_runs(
            "x = jax.lax.while_loop(lambda x: x[0] > 0, jnp.abs, x)"
        ),
        "beside.ipynb": ipynb(f"import time\ntime.sleep(999)\n{DOUBLE}", TRIPLE),
        "needed.ipynb": ipynb("import time\ndouble = time.sleep(999)", TRIPLE),
    }
    out = workspace / "out"
    rows = grade(write_files(workspace / "in", files), out, "--timeout", 4)
    assert {name: states(out, row) for name, row in rows.items()} == {
        name: {"double": "passed" if name == "beside" else "timeout", "triple": "passed"}
        for name in ("python", "xla", "beside", "needed")
    }
    assert "code cell 2, line 2 (`time.sleep(999)`)" in rows["beside"]["note"]


def test_feedback_names_the_failed_statement_that_an_answer_needed(course, workspace):
    cells = "unrelated = 1 / 0", "from abacus import k", DOUBLE_USING_K
    out = workspace / "out"
    row = grade(write_files(workspace, {"ada.ipynb": ipynb(*cells)}) / "ada.ipynb", out)["ada"]
    message = marks(out, row)["double"]["message"]
    assert "No module named 'abacus'" in message and "ZeroDivision" not in message


def test_a_cell_under_jt_passed_runs_as_it_did_for_a_learner_with_no_hidden_checks(
    course, workspace
):
    only_positive = "def double(x):\n    return 2 * abs(x)"
    rest = CHECK, 'if jt.passed("double"):\n    k = 3', "def triple(x):\n    return k * x"
    files = {"hidden.ipynb": ipynb(only_positive, *rest), "visible.ipynb": ipynb(ADDS, *rest)}
    rows = grade(write_files(workspace / "in", files), out := workspace / "out")
    assert states(out, rows["hidden"]) == {"double": "wrong", "triple": "passed"}
    assert states(out, rows["visible"]) == {"double": "wrong", "triple": "wrong"}


def test_a_saved_pass_that_the_grader_does_not_find_is_pointed_out(course, workspace):
    files = {}
    for name, answer in {"ada": ADDS, "bo": DOUBLE}.items():
        notebook = json.loads(ipynb(answer, CHECK))
        shown = {"text/plain": ["✓ double: all 2 checks passed"]}
        notebook["cells"][-1]["outputs"] = [{"output_type": "display_data", "data": shown}]
        files[f"{name}.ipynb"] = json.dumps(notebook)
    rows = grade(write_files(workspace / "in", files), out := workspace / "out")
    assert "shows a pass for double" in rows["ada"]["note"] and not rows["bo"]["note"]
    assert [rows[name]["score"] for name in ("ada", "bo")] == ["0", "1"]
    assert (out / "report.html").read_text("utf-8").count("shows a pass for double") == 1


USES_FILES = ipynb(
    "from helper import k",
    "double = lambda x: k * x",
    "triple = lambda x: int(open('n.txt').read()) * x",
)


@pytest.mark.parametrize(
    "prefix",
    [
        "ada/",
        "ada/deep/er/",
        "lee_1001_{}_",
        "Ada_7_assignsubmission_file/",
        "HW_al_attempt_2026-03-01-10-00-00_",
        "",
    ],
)
def test_files_handed_in_beside_a_notebook_are_there(course, workspace, prefix):
    files = {"hw.ipynb": USES_FILES, "helper.py": "k = 2", "n.txt": "3"}
    named = {}
    for file_id, (name, text) in enumerate(files.items(), 501):
        named[prefix.format(file_id) + name] = text
    (row,) = grade(write_files(workspace / "in", named), workspace / "out").values()
    assert row["score"] == "2"


def test_only_ones_own_notebook_may_use_the_files_around_it(course, workspace, capsys):
    files = {"ada.ipynb": USES_FILES, "helper.py": "k = 2", "n.txt": "3"}
    write_files(workspace, files)

    def own_score():
        capsys.readouterr()
        main(["grade", "ada.ipynb", "--json"])
        return json.loads(capsys.readouterr().out)[0]["score"]

    assert own_score() == 1  # the module, which it imports
    main(["lessons", "."])
    assert own_score() == 2  # and in a workspace, its data too
    with pytest.raises(SystemExit, match="uses helper.py, which lies beside it"):
        grade("ada.ipynb", workspace / "out")
    write_files(workspace, {"ada.ipynb": USES_FILES.replace("from helper import k", "k = 2")})
    assert grade("ada.ipynb", workspace / "out")["ada"]["score"] == "1"  # n.txt is not hers


def test_a_lessons_import_that_the_grader_lacks_is_a_grader_error(course, workspace):
    edit(
        own_copy(course, workspace / "mine") / "01-sums/lesson.py",
        "import jax\n",
        "import abacus\n",
    )
    write_files(
        workspace, {"ada.ipynb": ipynb("import abacus", "double = lambda x: abacus.two * x")}
    )
    row = grade("ada.ipynb", workspace / "out", "--course", "mine")["ada"]
    assert (row["status"], row["score"]) == ("grader error", "") and "abacus" in row["note"]


def test_a_seed_varies_the_inputs(course, workspace):
    rng = np.random.default_rng(0)
    seen = [*rng.uniform(1, 9, size=3).tolist(), *(-rng.uniform(1, 9, size=3)).tolist()]
    memorised = f"def double(x):\n    return 2 * jnp.where(x > 0, *jnp.array({seen}).reshape(2, 3))"
    write_files(workspace, {"ada.ipynb": ipynb(memorised, TRIPLE)})
    assert grade("ada.ipynb", workspace / "out")["ada"]["score"] == "2"
    assert grade("ada.ipynb", workspace / "out", "--seed", 7)["ada"]["score"] == "1"


@pytest.mark.parametrize("fault", ["return x * 2 + 0 * 12345", "from jaxtutor.course.exercise"])
def test_a_broken_exercise_is_a_grader_error_and_not_a_zero(course, workspace, fault):
    broken = shutil.copytree(course, workspace / "broken") / "01-sums/exercises/double.py"
    spoiled = fault.replace("x * 2", "missing").replace("course", "missing")
    broken.write_text(broken.read_text().replace(fault, spoiled))
    write_files(workspace, {"ada.ipynb": ipynb(DOUBLE, TRIPLE)})
    row = grade("ada.ipynb", workspace / "out", "--course", "broken")["ada"]
    assert (row["status"], row["score"]) == ("grader error", "")
    assert "missing" in row["note"]
