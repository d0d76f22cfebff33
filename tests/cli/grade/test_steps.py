import json
import subprocess
import sys
import time

import psutil

from jaxtutor.classroom.runner import grading
from jaxtutor.cli import main
from jaxtutor.server.protocol import ExerciseGrade, GradeReport
from tests.classroom.support import DOUBLE, TRIPLE, grade, ipynb, read_grades, write_files


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_killed_run_leaves_no_worker_and_resumes(course, workspace, monkeypatch):
    gate, started = workspace / "gate", workspace / "started"
    waits = (
        f"import os, pathlib\ndef double(x):\n"
        f"    pathlib.Path({str(started)!r}).write_text(str(os.getpid()))\n"
        f"    while not os.path.exists({str(gate)!r}): pass\n    return 2 * x"
    )
    write_files(workspace / "in", {"a.ipynb": ipynb(DOUBLE, TRIPLE), "b.ipynb": ipynb(waits)})
    command = [sys.executable, "-m", "jaxtutor", "grade", "in", "--out", "out", "--jobs", "1"]
    command.append("--unconfined")  # so that the notebook can reach the gate

    def is_midway():
        marks = "".join(path.read_text() for path in workspace.glob("out/ledger/marks/*.json"))
        return started.exists() and started.read_text() and '"passed"' in marks

    with subprocess.Popen(command) as grader:
        while grader.poll() is None and not is_midway():
            time.sleep(0.05)
        worker = psutil.Process(int(started.read_text()))
        grader.kill()
    for _ in range(600):
        if is_gone(worker):
            break
        time.sleep(0.05)
    gate.touch()
    assert is_gone(worker)
    unfinished = read_grades(workspace / "out")[1]
    assert (unfinished["status"], unfinished["score"]) == ("pending", "")

    graded, original = [], grading.grade
    monkeypatch.setattr(
        grading, "grade", lambda work, *rest: graded.append(work.name) or original(work, *rest)
    )
    rows = grade("in", workspace / "out", "--unconfined")
    assert [row["score"] for row in rows.values()] == ["2", "1"]
    assert graded == ["b.ipynb"]


def test_notebooks_of_another_course_are_met_with_advice(course, workspace, capsys):
    write_files(workspace, {"ada.ipynb": ipynb("def softmax(x): ...")})
    main(["grade", "ada.ipynb"])
    assert "--course" in capsys.readouterr().err


def test_a_course_picks_built_in_lessons_and_weights_them(workspace, capsys):
    settings = 'lessons = ["01"]\n[weights]\n01-arrays = 2\nsoftmax = 0.5\n'
    write_files(workspace, {"mine/course.toml": settings})
    main(["--course", "mine", "lessons", "solved", "--solved"])
    assert [path.name for path in workspace.glob("solved/*.ipynb")] == ["01-arrays.ipynb"]
    capsys.readouterr()
    main(["grade", "solved/01-arrays.ipynb", "--json", "--course", "mine"])
    (row,) = json.loads(capsys.readouterr().out)
    assert (row["status"], row["score"], row["max_score"]) == ("graded", 6.5, 6.5)
    assert set(GradeReport.__annotations__) <= set(row)  # the course panel reads these
    assert set(ExerciseGrade.__annotations__) <= set(row["exercises"][0])
