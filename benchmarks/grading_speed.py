"""The time and memory of `jaxtutor grade`, beside nbgrader on the same answers.

    python benchmarks/grading_speed.py [--lessons 01 19] [--small 30] [--large 300]

A quarter of each submission's answers are wrong, and no two answers are alike. jaxtutor gets the
whole lesson's notebook. nbgrader gets only its imports, helpers, answers and tests, so that it
runs no demonstration. Each run starts with nothing compiled, and nbgrader's kernels share a cache.
The large class is graded for the first lesson only.
"""

import argparse
import ast
import contextlib
import csv
import os
import platform
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import nbformat
import psutil

from jaxtutor.classroom.exports import nbgrader
from jaxtutor.course.course import load_course
from jaxtutor.course.lesson import BUILT_IN, Lesson

COURSE = load_course(BUILT_IN)


def cpu_name() -> str:
    """Returns the name of this machine's CPU."""
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor()


def fill_in_answers(path: Path, lesson: Lesson, student: int) -> None:
    """Gives each exercise the reference, with an offset that is the student's own."""
    notebook, rng = nbformat.read(path, 4), random.Random(student)
    for cell in notebook.cells:
        if cell.id.endswith("-answer"):
            name = cell.id.removesuffix("-answer")
            offset = (student + 1) * (1 if rng.random() < 0.25 else 1e-12)
            cell.source = (
                f"{lesson.exercise(name).source('reference')}\n\nright_{name} = {name}\n\n"
                f"def {name}(*args, **kwargs):\n"
                f"    return jax.tree.map(lambda x: x + {offset}, right_{name}(*args, **kwargs))"
            )
    nbformat.write(notebook, path)


def remove_demonstrations(path: Path) -> None:
    """Keeps only a notebook's imports, helper functions, answers and tests."""
    notebook = nbformat.read(path, 4)
    imports, *rest = (cell for cell in notebook.cells if cell.cell_type == "code")

    def only_defines(source: str) -> bool:
        return all(isinstance(node, ast.FunctionDef) for node in ast.parse(source).body)

    kept = [cell for cell in rest if "nbgrader" in cell.metadata or only_defines(cell.source)]
    notebook.cells = [imports, *kept]
    nbformat.write(notebook, path)


def run(folder: Path, *command: str) -> tuple[float, int, int]:
    """Runs a module. Returns its seconds, its peak bytes, and those with its children's added."""
    with tempfile.TemporaryDirectory() as cache:
        env = {
            "JAX_COMPILATION_CACHE_DIR": cache,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            # nbgrader looks for alembic on the PATH.
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        }
        start, own, total = time.perf_counter(), 0, 0
        no_output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = psutil.Popen(
            [sys.executable, "-m", *command], cwd=folder, env=os.environ | env, **no_output
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                sizes = [member.memory_info().rss for member in (process, *process.children(True))]
                own, total = max(own, sizes[0]), max(total, sum(sizes))
            time.sleep(0.2)
    assert process.returncode == 0, command
    return time.perf_counter() - start, own, total


def scores(path: Path, student: str) -> dict[str, float]:
    """Reads each student's score from a CSV file. `student` names the column of their ids."""
    return {
        row[student]: float(row["score"]) for row in csv.DictReader(path.read_text().splitlines())
    }


def measure(folder: Path, lesson: Lesson, small: int, large: int) -> None:
    """Grades one lesson with both graders, prints their times, and compares their scores."""
    nbgrader.write(folder, COURSE, [lesson])
    remove_demonstrations(folder / "source" / lesson.name / lesson.notebook.name)
    run(folder, "nbgrader", "generate_assignment", lesson.name)
    for count in {small, large}:
        for student in range(count):
            own = folder / f"class-{count}" / f"s{student}"
            own.mkdir(parents=True)
            fill_in_answers(Path(shutil.copy(lesson.notebook, own)), lesson, student)
    for student in range(small):
        own = folder / "submitted" / f"s{student}" / lesson.name
        shutil.copytree(folder / "release" / lesson.name, own)
        fill_in_answers(own / lesson.notebook.name, lesson, student)

    runs = [("nbgrader autograde", small, ["nbgrader", "autograde", lesson.name])]
    for count, flags in [(small, ["--jobs", "1"]), (small, []), (large, [])]:
        command = ["jaxtutor", "grade", f"class-{count}", "--out", f"out-{len(runs)}", *flags]
        if count:
            runs.append((" ".join(["jaxtutor grade", *flags]), count, command))
    peer = None
    for name, count, command in runs:
        seconds, own_bytes, all_bytes = run(folder, *command)
        each = seconds / count
        peer = peer or each
        times = f"{each:.2f} | {each / peer:.2f}"
        sizes = f"{own_bytes / 1e6:.0f} | {all_bytes / 1e6:.0f}"
        print(f"| {lesson.name} | `{name}` | {count} | {times} | {sizes} |", flush=True)
    run(folder, "nbgrader", "export")
    theirs = scores(folder / "grades.csv", "student_id")
    assert theirs == scores(folder / "out-1/grades.csv", "student"), "the scores differ"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lessons", nargs="+", default=["01", "19"])
    parser.add_argument("--small", type=int, default=30)
    parser.add_argument("--large", type=int, default=300)
    options = parser.parse_args()
    print(f"{cpu_name()}, {psutil.cpu_count()} cores, JAX {jax.__version__}")
    print("| lesson | grader | submissions | seconds each | ratio | MB, main process | MB, all |")
    print("|---" * 7 + "|")
    for number, lesson in enumerate(COURSE.pick(options.lessons)):
        with tempfile.TemporaryDirectory() as name:
            measure(Path(name), lesson, options.small, 0 if number else options.large)
    print("The two graders give the same scores.")
