"""A course of two quick lessons, notebooks that answer it, and helpers to grade them."""

import csv
import io
import json
import shutil
import zipfile

from jaxtutor.cli import main
from jaxtutor.course.authoring import notebook
from jaxtutor.course.lesson import Lesson

EXERCISE = '''"""Times {factor}.

Return `x` times {factor}.
"""

from jaxtutor.course.exercise import Exercise

exercise = Exercise(hints=["One.", "Two.", "Three."], explanation="Secret words.")


@exercise.starter
def {name}(x):
    raise NotImplementedError


@exercise.reference
def reference(x):
    return x * {factor} + 0 * 12345


@exercise.alternative
def alternative(x):
    return {factor} * x


@exercise.mistake("squares", "That squares it.")
def squares(x):
    return x * x


@exercise.mistake("adds", "That <em>adds</em> {factor}.")
def adds(x):
    return x + {factor}


@exercise.cases
def cases(rng):
    yield "three numbers", (rng.uniform(1, 9, size=3),)


@exercise.hidden_cases
def hidden_cases(rng):
    yield "secret numbers", (-rng.uniform(1, 9, size=3),)
'''

FACTORS = {"double": 2, "triple": 3}
IMPORTS = "import jax\nimport jax.numpy as jnp\nimport jaxtutor as jt"
DOUBLE = "def double(x):\n    return 2 * x"
TRIPLE = "def triple(x):\n    return 3 * x"
ADDS = "def double(x):\n    return x + 2"
STARTER = "def double(x):\n    raise NotImplementedError"
NEGATE = "def negate(x):\n    return -x"
CHECK = 'jt.check("double", double)'
CANVAS = (
    "Student,ID,SIS Login ID,Section,Sums (78)\n    Points Possible,,,,10\n"
    '"Lee, Ada",1001,alee,A,\n"Diaz, Eva",1002,ediaz,A,\n'
)


def write_course(folder):
    """Writes a course whose lessons are 01-sums (double, triple) and 02-signs (negate)."""
    for name, factors in {"01-sums": FACTORS, "02-signs": {"negate": -1}}.items():
        lesson = Lesson(folder / name)
        (lesson.folder / "exercises").mkdir(parents=True)
        cells = [f"# %%\n{IMPORTS}", *(f'# %% exercise="{exercise}"' for exercise in factors)]
        (lesson.folder / "lesson.py").write_text("\n\n".join(cells) + "\n")
        for exercise, factor in factors.items():
            lesson.file(exercise).write_text(EXERCISE.format(name=exercise, factor=factor))
        lesson.notebook.write_text(notebook.build(lesson))
    return folder


def ipynb(*cells, tags=(), **metadata):
    """Returns the text of a notebook that has the usual imports and then these code cells."""
    cell = {"cell_type": "code", "metadata": {"tags": list(tags)}, "outputs": []}
    cells = [cell | {"source": source.splitlines(keepends=True)} for source in (IMPORTS, *cells)]
    return json.dumps({"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 0})


BOTH_RIGHT = ipynb(DOUBLE, TRIPLE)
ONE_RIGHT = ipynb(DOUBLE)
BLANK = ipynb(STARTER)


def write_files(folder, files):
    """Writes texts or bytes, which are keyed by their paths in the folder. Returns the folder."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def zipped(files, method=zipfile.ZIP_DEFLATED, day=1):
    """Returns the bytes of a zip whose files are all dated on this day of one month."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name, (2026, 9, day, 12, 0, 0)), content, method)
    return buffer.getvalue()


def own_copy(course, folder, add_to_double=""):
    """Copies the course so that a test can change it, and may add code to one exercise's file."""
    shutil.copytree(course, folder)
    path = folder / "01-sums/exercises/double.py"
    path.write_text(path.read_text() + add_to_double)
    return folder


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def read_table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [*csv.DictReader(file)]


def read_grades(out):
    return read_table(out / "grades.csv")


def resave(out, rows, delimiter=",", encoding="utf-8"):
    """Saves grades.csv as a spreadsheet does, which writes ? for a letter that it lacks."""
    titles = list(dict.fromkeys(title for row in rows for title in row))
    with (out / "grades.csv").open("w", encoding=encoding, errors="replace", newline="") as file:
        writer = csv.DictWriter(file, titles, delimiter=delimiter, restval="")
        writer.writeheader()
        writer.writerows(rows)


def type_in(out, row=0, **cells):
    """Edits some cells of one row of grades.csv, as an instructor does."""
    rows = read_grades(out)
    rows[row].update(cells)
    resave(out, rows)


def uploaded(out):
    """Returns the filled column of a roster that was made from CANVAS."""
    return [row["Sums (78)"] for row in read_table(out / "roster.csv")[1:]]


def grade(path, out, *flags):
    """Runs the command, and returns each student's first row, which is one that counts."""
    main(["grade", str(path), "--out", str(out), *map(str, flags)])
    rows = {}
    for row in read_grades(out):
        rows.setdefault(row["student"], row)
    return rows


def marks(out, row):
    result = json.loads((out / "results" / f"{row['key']}.json").read_text())
    return {mark["id"]: mark for mark in result["marks"]}


def states(out, row):
    return {name: mark["state"] for name, mark in marks(out, row).items()}
