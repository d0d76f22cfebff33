"""Tests the zip that an instructor uploads to Gradescope."""

import json
import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import jax
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import jaxtutor
from jaxtutor.cli import main
from jaxtutor.course import catalog
from tests.classroom.support import ADDS, TRIPLE, ipynb, write_files


@pytest.fixture
def archive(course):
    main(["export", "gradescope", "--out", "autograder.zip", "--lesson", "01"])
    with zipfile.ZipFile("autograder.zip") as opened:
        yield opened


def test_the_zip_has_the_packages_templates_and_data_but_no_built_in_lesson(archive):
    package = Path(jaxtutor.__file__).parent
    expected = set()
    for path in package.rglob("[!.]*.*"):
        if path.suffix != ".pyc" and not path.is_relative_to(package / "lessons"):
            expected.add(path.relative_to(package.parent).as_posix())
    assert expected <= set(archive.namelist())
    assert not any(name.startswith("jaxtutor/lessons") for name in archive.namelist())


def test_the_zip_asks_for_every_dependency_and_no_extra(archive):
    """The zip takes its list from the installed package. Reinstall after adding a dependency."""
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text("utf-8"))
    declared = {Requirement(line).name for line in project["project"]["dependencies"]}
    lines = archive.read("requirements.txt").decode().splitlines()
    asked = {Requirement(line).name for line in lines}
    assert set(map(canonicalize_name, asked)) == set(map(canonicalize_name, declared))
    assert f"jax=={jax.__version__}" in lines


@pytest.mark.install
def test_the_gradescope_scripts_install_and_grade(archive, workspace):
    archive.extractall("source")
    write_files(workspace, {"submission/hw (1).ipynb": ipynb(ADDS, TRIPLE)})
    # uv passes over the Python of a virtual environment, and would download another.
    path = os.pathsep.join([str(Path(sys.executable).resolve().parent), os.environ["PATH"]])
    env = os.environ | {"AUTOGRADER_DIR": str(workspace), "PATH": path, catalog.VARIABLE: ""}
    for script in ("setup.sh", "run_autograder"):
        subprocess.run(["bash", f"source/{script}"], env=env, check=True)
    tests = json.loads((workspace / "results/results.json").read_text())["tests"]
    summaries = [(test["name"], test["score"], test["max_score"], test["status"]) for test in tests]
    assert summaries == [
        ("01-sums: double", 0, 1, "failed"),
        ("01-sums: triple", 1, 1, "passed"),
    ]
    assert "Adds." in tests[0]["output"]
