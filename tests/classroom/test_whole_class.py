"""Generated untidy notebooks get the marks that a real kernel gives them.

CLASS_SIZE=300 runs these on a class of that size.
"""

import os
import random

from tests.classroom.support import (
    FACTORS,
    grade,
    read_grades,
    read_table,
    resave,
    states,
    write_files,
    zipped,
)
from tests.classroom.untidy import real_kernel, untidy

SIZE = int(os.environ.get("CLASS_SIZE", "24"))


def test_each_exercise_passes_exactly_when_it_does_in_a_real_kernel(course, workspace):
    notebooks = {f"s{seed}": untidy(seed) for seed in range(2 * SIZE)}
    with real_kernel(workspace / "kernel") as passed:
        expected = {name: passed(notebook) for name, notebook in notebooks.items()}
    for name, notebook in notebooks.items():
        write_files(workspace / "in" / name, notebook.files)
    rows = grade("in", out := workspace / "out")
    for name, notebook in notebooks.items():
        found = {id for id, state in states(out, rows[name]).items() if state == "passed"}
        assert found == expected[name], "\n-----\n".join(notebook.cells)
    assert {len(it) for it in expected.values()} == {0, 1, 2}


def test_two_downloads_and_a_spreadsheet_give_the_same_grades_in_either_order(course, workspace):
    rng = random.Random(0)
    first = {1000 + number: untidy(f"first {number}") for number in range(SIZE)}
    again = {id: untidy(f"again {id}") for id in rng.sample(sorted(first), SIZE // 3)}
    typed = {id: rng.choice(["0.5", "1.5"]) for id in rng.sample(sorted(first), SIZE // 6)}

    def upload(id, notebook, start):
        names = enumerate(notebook.files.items(), start + 10 * id)
        return {f"pupil{id}_{id}_{serial}_{name}": text for serial, (name, text) in names}

    downloads = {"early.zip": {}, "late.zip": {}}
    for id, notebook in first.items():
        downloads["early.zip"] |= upload(id, notebook, 0)
        downloads["late.zip"] |= (
            upload(id, again[id], 90_000) if id in again else upload(id, notebook, 0)
        )
    book = "Student,ID,Sums (78)\n    Points Possible,,10\n" + "".join(
        f"Pupil {id},{id},\n" for id in first
    )
    write_files(
        workspace, {name: zipped(files) for name, files in downloads.items()} | {"book.csv": book}
    )
    with real_kernel(workspace / "kernel") as passed:
        kernel = {id: len(passed(notebook)) for id, notebook in (first | again).items()}

    for order in (["early.zip", "late.zip"], ["late.zip", "early.zip"]):
        out = workspace / f"from-{order[0][:-4]}"
        grade(order[0], out, "--roster", "book.csv")
        rows = [row | {"seen by": "Zoë"} for row in read_grades(out)]
        for row in rows:
            row["score"] = typed.get(int(row["id"]), row["score"]).replace(".", ",")
        rng.shuffle(rows)
        resave(out, rows, ";", "cp1252")
        rows = grade(order[1], out)

        assert {int(row["id"]): int(row["auto_score"]) for row in rows.values()} == kernel
        standing = {id: float(typed.get(id, score)) for id, score in kernel.items()}
        assert {int(row["id"]): float(row["score"]) for row in rows.values()} == standing
        assert {row["seen by"] for row in rows.values()} == {"Zoë"}
        roster = read_table(out / "roster.csv")[1:]
        shares = {int(row["ID"]): float(row["Sums (78)"]) * len(FACTORS) / 10 for row in roster}
        assert shares == standing
        doubtful = {int(row["id"]) for row in rows.values() if "Doubtful" in row["note"]}
        assert doubtful == (typed.keys() & again.keys() if order[0] == "early.zip" else set())
