"""Tests the export for nbgrader, with nbgrader itself."""

import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from jaxtutor.cli import main
from jaxtutor.course import catalog
from tests.classroom.support import DOUBLE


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
