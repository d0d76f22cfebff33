import json
import re
import subprocess
import sys
import time

import filelock
import psutil
import pytest

from jaxtutor.classroom.runner import grading
from jaxtutor.cli import main
from tests.classroom.support import ADDS, DOUBLE, TRIPLE, grade, ipynb, read_grades, write_files


def test_a_grades_file_that_cannot_be_merged_is_left_alone(course, workspace):
    write_files(workspace, {"ada.ipynb": "", "out/grades.csv": "student,score\nada,2\n"})
    with pytest.raises(SystemExit, match="move the file away"):
        grade("ada.ipynb", workspace / "out")
    assert read_grades(workspace / "out") == [{"student": "ada", "score": "2"}]


def test_the_pages_count_mistakes_and_keep_text_as_text(course, workspace):
    raises = "def double(x):\n    raise ValueError('<script>alert(1)</script>')"
    files = {
        "=1+1;@x.ipynb": ipynb(ADDS, TRIPLE),
        "a&b.ipynb": ipynb(ADDS),
        "c.ipynb": ipynb(raises),
    }
    rows = grade(write_files(workspace / "in", files), out := workspace / "out")
    assert [*rows] == ["'=1+1;'@x", "a&b", "c"]
    pages = {name: (out / it["feedback"]).read_text("utf-8") for name, it in rows.items()}
    assert "a&amp;b" in pages["a&b"] and "That &lt;em&gt;adds" in pages["a&b"]
    assert "&lt;script&gt;alert" in pages["c"] and "<script" not in pages["c"]
    report = (out / "report.html").read_text("utf-8")
    report = re.sub(r">\s+<", "><", report)
    assert "<td>2</td><td><code>double</code></td><td><b>adds</b>" in report
    assert "3 scored. Out of 2 points, the mean is 0.33 and the median 0" in report
    assert "</span>33%" in report and "<em>" not in report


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
        saved = (it.read_text() for it in workspace.glob("out/ledger/marks/*.json"))
        return started.exists() and started.read_text() and any('"passed"' in it for it in saved)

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
    assert [(it["status"], it["score"]) for it in read_grades(workspace / "out")][1] == (
        "pending",
        "",
    )

    graded, original = [], grading.grade
    monkeypatch.setattr(
        grading, "grade", lambda work, *rest: graded.append(work.name) or original(work, *rest)
    )
    rows = grade("in", workspace / "out", "--unconfined")
    assert [it["score"] for it in rows.values()] == ["2", "1"]
    assert graded == ["b.ipynb"]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_two_runs_cannot_share_a_folder(course, workspace):
    write_files(workspace, {"ada.ipynb": "", "out/.lock": ""})
    with filelock.FileLock(workspace / "out/.lock"), pytest.raises(SystemExit, match="another"):
        grade("ada.ipynb", workspace / "out")


def test_notebooks_of_another_course_are_met_with_advice(course, workspace, capsys):
    write_files(workspace, {"ada.ipynb": ipynb("def softmax(x): ...")})
    main(["grade", "ada.ipynb"])
    assert "--course" in capsys.readouterr().err


def test_a_course_picks_built_in_lessons_and_weights_them(workspace, capsys):
    settings = 'lessons = ["01"]\n[weights]\n01-arrays = 2\nsoftmax = 0.5\n'
    write_files(workspace, {"mine/course.toml": settings})
    main(["--course", "mine", "lessons", "solved", "--solved"])
    assert [it.name for it in workspace.glob("solved/*.ipynb")] == ["01-arrays.ipynb"]
    capsys.readouterr()
    main(["grade", "solved/01-arrays.ipynb", "--json", "--course", "mine"])
    (row,) = json.loads(capsys.readouterr().out)
    assert (row["status"], row["score"], row["max_score"]) == ("graded", 6.5, 6.5)


@pytest.mark.parametrize(
    "flags, words",
    [
        (["missing.zip"], "does not exist"),
        (["."], "no notebooks"),
        ([".", "--out", "."], "another folder"),
        ([".", "--roster", "x.csv"], "needs --out"),
        ([".", "--column", "Quiz"], "needs --roster"),
        ([".", "--lesson", "03"], "no lesson 03"),
        ([".", "--course", "nowhere"], "nowhere"),
    ],
)
def test_a_bad_request_is_a_plain_error(course, flags, words):
    with pytest.raises(SystemExit, match=words):
        main(["grade", *flags])
