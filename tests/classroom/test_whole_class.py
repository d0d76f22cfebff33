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
from tests.classroom.untidy import real_kernel, untidy_notebook

SIZE = int(os.environ.get("CLASS_SIZE", "24"))


def test_each_exercise_passes_exactly_when_it_does_in_a_real_kernel(course, workspace):
    notebooks = {f"s{seed}": untidy_notebook(seed) for seed in range(2 * SIZE)}
    with real_kernel(workspace / "kernel") as passed:
        expected = {name: passed(notebook) for name, notebook in notebooks.items()}
    for name, notebook in notebooks.items():
        write_files(workspace / "in" / name, notebook.files)
    rows = grade("in", out := workspace / "out")
    for name, notebook in notebooks.items():
        graded = states(out, rows[name])
        found = {exercise for exercise, state in graded.items() if state == "passed"}
        assert found == expected[name], "\n-----\n".join(notebook.cells)
    assert {len(passes) for passes in expected.values()} == {0, 1, 2}


def test_two_downloads_and_a_spreadsheet_give_the_same_grades_in_either_order(course, workspace):
    rng = random.Random(0)
    first = {1000 + number: untidy_notebook(f"first {number}") for number in range(SIZE)}
    resubmitters = rng.sample(sorted(first), SIZE // 3)
    resubmitted = {user: untidy_notebook(f"again {user}") for user in resubmitters}
    typed = {user: rng.choice(["0.5", "1.5"]) for user in rng.sample(sorted(first), SIZE // 6)}

    def upload(user, notebook, first_serial):
        """Returns the notebook's files under the names that Canvas gives them."""
        names = enumerate(notebook.files.items(), first_serial + 10 * user)
        return {f"pupil{user}_{user}_{serial}_{name}": text for serial, (name, text) in names}

    downloads = {"early.zip": {}, "late.zip": {}}
    for user, notebook in first.items():
        downloads["early.zip"] |= upload(user, notebook, 0)
        if user in resubmitted:
            downloads["late.zip"] |= upload(user, resubmitted[user], 90_000)
        else:
            downloads["late.zip"] |= upload(user, notebook, 0)
    write_files(workspace, {name: zipped(files) for name, files in downloads.items()})
    titles = "Student,ID,Sums (78)\n    Points Possible,,10\n"
    students = "".join(f"Pupil {user},{user},\n" for user in first)
    write_files(workspace, {"book.csv": titles + students})
    with real_kernel(workspace / "kernel") as passed:
        kernel = {user: len(passed(notebook)) for user, notebook in (first | resubmitted).items()}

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
        final_scores = {user: float(typed.get(user, score)) for user, score in kernel.items()}
        assert {int(row["id"]): float(row["score"]) for row in rows.values()} == final_scores
        assert {row["seen by"] for row in rows.values()} == {"Zoë"}
        roster = read_table(out / "roster.csv")[1:]
        shares = {int(row["ID"]): float(row["Sums (78)"]) * len(FACTORS) / 10 for row in roster}
        assert shares == final_scores
        doubtful = {int(row["id"]) for row in rows.values() if "Doubtful" in row["note"]}
        assert doubtful == (typed.keys() & resubmitted.keys() if order[0] == "early.zip" else set())
