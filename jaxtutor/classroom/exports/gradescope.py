"""Writes the zip that an instructor uploads to Gradescope as an autograder.

The zip holds jaxtutor itself, the lessons with all their checks, the list of libraries to install,
and the two scripts that Gradescope runs. The second script starts `gradescope_autograder`.
"""

import importlib.metadata
import shutil
import stat
import sys
import tempfile
import zipfile
from pathlib import Path

from packaging.requirements import Requirement

import jaxtutor
from jaxtutor.classroom.exports import gradescope_autograder
from jaxtutor.classroom.exports.course_settings import settings_for_export
from jaxtutor.course import materials
from jaxtutor.course.course import Course
from jaxtutor.course.lesson import Lesson
from jaxtutor.course.settings import write_settings

# The smallest of Gradescope's memory settings that holds the grader and a notebook at its limit.
_CONTAINER_GIGABYTES = 3
_ZIP_MADE_ON_UNIX = 3  # only then does a zip entry's mode count
_EXECUTABLE_MODE = stat.S_IFREG | 0o755
_IGNORED_FILES = shutil.ignore_patterns("__pycache__", ".*")

_SETUP_SCRIPT = """\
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
tools/bin/uv venv --python %(python_version)s env
tools/bin/uv pip install --python env -r requirements.txt
"""

_RUN_SCRIPT = """\
#!/usr/bin/env bash
set -euo pipefail
root="${AUTOGRADER_DIR:-/autograder}"
cd "$root/source"
export PYTHONPATH="$PWD" JAX_PLATFORMS=cpu
exec env/bin/python -m %(module)s "$root" %(seed)d
"""


def write(out: Path, course: Course, lessons: list[Lesson], seed: int) -> list[str]:
    """Writes the autograder's zip, and returns the lines to print.

    Args:
        out: The zip to write, or a folder in which to write `autograder.zip`.
        course: The course that has the lessons.
        lessons: The lessons to grade.
        seed: The seed for the inputs of the cases.
    """
    if out.suffix != ".zip":
        out = out / "autograder.zip"
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary_folder:
        draft = Path(temporary_folder)
        _copy_package(draft / "jaxtutor")
        _copy_course(draft / "course", course, lessons)
        (draft / "requirements.txt").write_bytes(_requirements().encode())
        _write_zip(out, draft, _scripts(seed))

    points = sum(sum(course.weights(lesson).values()) for lesson in lessons)
    minutes = gradescope_autograder.TIME_LIMIT_MINUTES
    return [
        f"wrote {out}. Upload it to Gradescope, and set the autograder's points to {points:g}.",
        f"In the assignment's settings, give the container at least {_CONTAINER_GIGABYTES} GB of "
        "memory. With the default of 768 MB, a right answer can score 0.",
        f"The autograder ends within {minutes} minutes, so keep the timeout at 10 or more.",
    ]


def _copy_package(target: Path) -> None:
    """Copies all of jaxtutor except its built-in lessons, so that Gradescope runs this version."""
    shutil.copytree(Path(jaxtutor.__file__).parent, target, ignore=_IGNORED_FILES)
    shutil.rmtree(target / "lessons", ignore_errors=True)


def _copy_course(target: Path, course: Course, lessons: list[Lesson]) -> None:
    for lesson in lessons:
        shutil.copytree(lesson.folder, target / lesson.name, ignore=_IGNORED_FILES)
    materials.copy_files(materials.of_course(course), target)
    write_settings(target, settings_for_export(course, lessons))


def _requirements() -> str:
    """Returns a requirements.txt with jaxtutor's dependencies, at the versions installed here."""
    lines = []
    for line in importlib.metadata.requires("jaxtutor") or []:
        requirement = Requirement(line)
        if requirement.marker is None:
            lines.append(f"{requirement.name}=={importlib.metadata.version(requirement.name)}")
        elif requirement.marker.evaluate({"sys_platform": "linux", "extra": ""}):
            lines.append(line)  # it is only for Linux, so there may be no version of it here
    return "\n".join(lines) + "\n"


def _scripts(seed: int) -> dict[str, str]:
    """Returns the text of the two scripts, by the file names that Gradescope looks for."""
    python_version = f"{sys.version_info.major}.{sys.version_info.minor}"
    return {
        "setup.sh": _SETUP_SCRIPT % {"python_version": python_version},
        "run_autograder": _RUN_SCRIPT % {"module": gradescope_autograder.__name__, "seed": seed},
    }


def _write_zip(out: Path, folder: Path, scripts: dict[str, str]) -> None:
    """Writes a zip with a folder's contents, and with scripts that are executable on Linux."""
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name, text in scripts.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system = _ZIP_MADE_ON_UNIX
            entry.external_attr = _EXECUTABLE_MODE << 16  # a zip keeps the mode in the upper bits
            archive.writestr(entry, text)
        for path in sorted(folder.rglob("*")):
            archive.write(path, path.relative_to(folder))
