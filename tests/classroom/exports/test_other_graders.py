import csv
import json
import os
import re
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import nbformat
import psutil
import pytest

from jaxtutor.classroom.exports import gradescope_autograder
from jaxtutor.cli import main
from jaxtutor.course import catalog
from tests.classroom.support import ADDS, DOUBLE, TRIPLE, ipynb, write_files


def test_gradescope_gets_its_results_in_time_whatever_hangs(course, workspace, capsys):
    main(["export", "gradescope", "--out", "autograder.zip", "--lesson", "01"])
    assert "3 GB of memory" in capsys.readouterr().out
    zipfile.ZipFile("autograder.zip").extractall("source")
    hangs = "import time\ndef double(x):\n    time.sleep(9999)"
    files = {
        "hw.ipynb": ipynb(
            hangs, 'jt.check("double", double)', "from mine import k", "triple = lambda x: k * x"
        )
    }
    write_files(workspace / "submission", files | {"mine.py": "k = 3"})
    age = time.time() - psutil.Process().create_time()
    # This is under the 60 s that one check may take.
    gradescope_autograder.run(workspace, seed=0, seconds=age + 40)
    tests = json.loads((workspace / "results/results.json").read_text())["tests"]
    assert [it["score"] for it in tests] == [0, 1]
    assert 0 < int(re.search(r"stopped after (\d+) s", tests[0]["output"])[1]) <= 40 / 3 + 1


@pytest.mark.install
def test_the_gradescope_scripts_install_and_grade(course, workspace):
    main(["export", "gradescope", "--out", "autograder.zip", "--lesson", "01"])
    zipfile.ZipFile("autograder.zip").extractall("source")
    write_files(workspace, {"submission/hw (1).ipynb": ipynb(ADDS, TRIPLE)})
    # uv passes over the Python of a virtual environment, and would download another.
    path = os.pathsep.join([str(Path(sys.executable).resolve().parent), os.environ["PATH"]])
    env = os.environ | {"AUTOGRADER_DIR": str(workspace), "PATH": path, catalog.VARIABLE: ""}
    for script in ("setup.sh", "run_autograder"):
        subprocess.run(["bash", f"source/{script}"], env=env, check=True)
    tests = json.loads((workspace / "results/results.json").read_text())["tests"]
    assert [(it["name"], it["score"], it["max_score"], it["status"]) for it in tests] == [
        ("01-sums: double", 0, 1, "failed"),
        ("01-sums: triple", 1, 1, "passed"),
    ]
    assert "Adds." in tests[0]["output"]


@pytest.mark.lessons
def test_real_nbgrader_releases_and_grades_the_assignment(course, workspace):
    def nbgrader(*args):
        # nbgrader looks for alembic on the PATH.
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        env = os.environ | {catalog.VARIABLE: "", "JUPYTER_PREFER_ENV_PATH": "1", "PATH": path}
        subprocess.run([sys.executable, "-m", "nbgrader", *args], env=env, check=True)

    main(["export", "nbgrader", "--out", ".", "--lesson", "01"])
    nbgrader("generate_assignment", "01-sums")
    path = shutil.copytree("release/01-sums", workspace / "submitted/ada/01-sums") / "01-sums.ipynb"
    assert "12345" not in path.read_text("utf-8")
    notebook = nbformat.read(path, 4)
    cells = {cell.id: cell for cell in notebook.cells}
    assert cells["double-answer"].source.startswith("def double(x):\n    # YOUR CODE HERE")
    cells["double-answer"].source = DOUBLE.replace("2 * x", "2 * x + jnp.zeros((), 'float64')")
    nbformat.write(notebook, path)
    nbgrader("autograde", "01-sums")
    nbgrader("export")
    (row,) = csv.DictReader((workspace / "grades.csv").read_text().splitlines())
    assert (row["student_id"], row["score"], row["max_score"]) == ("ada", "1.0", "2.0")
