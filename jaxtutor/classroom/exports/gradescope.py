"""Writes a Gradescope autograder. Run as a module, it is that autograder."""

import dataclasses
import importlib.metadata
import json
import re
import shutil
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any

import psutil

import jaxtutor
from jaxtutor.classroom import batch
from jaxtutor.classroom.exports import handout
from jaxtutor.classroom.gradebook import table
from jaxtutor.classroom.gradebook.ledger import Ledger
from jaxtutor.classroom.gradebook.records import Options
from jaxtutor.classroom.gradebook.rows import Row
from jaxtutor.classroom.gradebook.submissions import Submissions
from jaxtutor.classroom.intake.download import read_one_student
from jaxtutor.classroom.intake.naming import Student
from jaxtutor.classroom.limits import Limits
from jaxtutor.classroom.marks import State
from jaxtutor.classroom.runner import grading, sandbox
from jaxtutor.course import materials
from jaxtutor.course.catalog import Course, Lesson, load_course
from jaxtutor.course.settings import write_settings

SECONDS = 8 * 60  # Gradescope's own limit is ten minutes, after which everything scores 0
GIGABYTES = 3  # the least of its settings that holds the grader, and a notebook at its limit
_LIMITS = Limits(gigabytes=2)

_SETUP = """\
#!/usr/bin/env bash
set -euo pipefail
cd "${AUTOGRADER_DIR:-/autograder}/source"
# The base image's Python may be too old for JAX, and uv can fetch another.
if ! python3 -m venv tools; then
  apt-get update
  apt-get install -y python3-venv
  python3 -m venv tools
fi
tools/bin/pip install uv
tools/bin/uv venv --python VERSION env
tools/bin/uv pip install --python env -r requirements.txt
"""

_RUN = """\
#!/usr/bin/env bash
set -euo pipefail
root="${AUTOGRADER_DIR:-/autograder}"
cd "$root/source"
export PYTHONPATH="$PWD" JAX_PLATFORMS=cpu
exec env/bin/python -m jaxtutor.classroom.exports.gradescope "$root" SEED
"""

_LEFT_OUT = shutil.ignore_patterns("__pycache__", ".*")


def _requirements() -> str:
    """jaxtutor's own, at the versions that are installed here."""
    listed = importlib.metadata.requires("jaxtutor") or []
    lines = []
    for line in listed:
        if "extra" in line:
            continue
        name = re.split(r"[^\w.-]", line)[0]
        # One that is only for Linux may not be installed here.
        lines.append(line if ";" in line else f"{name}=={importlib.metadata.version(name)}")
    return "\n".join(lines) + "\n"


def write(out: Path, course: Course, lessons: list[Lesson], seed: int) -> list[str]:
    if out.suffix != ".zip":
        out = out / "autograder.zip"
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        draft, package = Path(name), Path(jaxtutor.__file__).parent
        # The package goes along, so that the autograder is this very version.
        shutil.copytree(package, draft / "jaxtutor", ignore=_LEFT_OUT)
        shutil.rmtree(draft / "jaxtutor" / "lessons", ignore_errors=True)
        for lesson in lessons:
            shutil.copytree(lesson.folder, draft / "course" / lesson.name, ignore=_LEFT_OUT)
        materials.copy_files(materials.of_course(course), draft / "course")
        write_settings(draft / "course", handout.settings_for(course, lessons))
        (draft / "requirements.txt").write_bytes(_requirements().encode())
        python = f"{sys.version_info.major}.{sys.version_info.minor}"
        scripts = {
            "setup.sh": _SETUP.replace("VERSION", python),
            "run_autograder": _RUN.replace("SEED", str(seed)),
        }
        with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            for script, text in scripts.items():
                entry = zipfile.ZipInfo(script)
                entry.create_system, entry.external_attr = 3, 0o100755 << 16  # executable on Unix
                archive.writestr(entry, text)
            for path in sorted(draft.rglob("*")):
                archive.write(path, path.relative_to(draft))
    points = sum(sum(course.weights(lesson).values()) for lesson in lessons)
    return [
        f"wrote {out}. Upload it to Gradescope, and set the autograder's points to {points:g}.",
        f"In the assignment's settings, give the container at least {GIGABYTES} GB of memory. With "
        "the default of 768 MB, a right answer can score 0.",
        f"The autograder ends within {SECONDS // 60} minutes, so keep the timeout at 10 or more.",
    ]


def _report(course: Course, rows: list[Row]) -> dict[str, Any]:
    marks = {(row.lesson, mark.id): mark for row in rows for mark in row.marks}
    tests = []
    for lesson in course.lessons:
        for name, points in course.weights(lesson).items():
            mark = marks.get((lesson.name, name))
            passed = mark is not None and mark.state is State.PASSED
            tests.append(
                {
                    "name": f"{lesson.name}: {name}",
                    "score": points if passed else 0,
                    "max_score": points,
                    "status": "passed" if passed else "failed",
                    "output": mark.message
                    if mark
                    else f"No notebook of {lesson.name} was handed in.",
                    "output_format": "text",
                    "visibility": "visible",
                }
            )
    notes = [f"{row.path}: {row.status}. {' '.join(row.notes)}" for row in rows]
    return {"tests": tests, "output": "\n".join(notes), "output_format": "text"}


def run(root: Path, seed: int, seconds: float = SECONDS) -> None:
    """Grades the submission in Gradescope's folder, and ends `seconds` after the process began."""
    deadline = time.monotonic() + seconds - (time.time() - psutil.Process().create_time())
    course = load_course(root / "source" / "course")
    with (
        tempfile.TemporaryDirectory() as out,
        batch.conditions(_LIMITS, True, [course.folder], deadline) as conditions,
    ):
        try:
            grading.prove_sandbox(conditions)
        except sandbox.Unavailable:  # each submission has a container to itself
            conditions = dataclasses.replace(conditions, is_confined=False)
        ledger = Ledger(Path(out))
        ledger.index.options = Options(seed=seed, limits=_LIMITS, lessons=None)
        ledger.add_upload(read_one_student(root / "submission", Student("you")))
        submissions = Submissions(ledger, course)
        for _ in batch.Batch(submissions, conditions).run(jobs=1):
            pass
        rows = table.draw(submissions)
    for row in rows:
        if row.has_error:  # with no results, Gradescope shows an error, and not a 0
            sys.exit(f"jaxtutor: {' '.join(row.notes)}")
    (root / "results").mkdir(exist_ok=True)
    (root / "results" / "results.json").write_text(json.dumps(_report(course, rows)), "utf-8")


if __name__ == "__main__":
    run(Path(sys.argv[1]), int(sys.argv[2]))
