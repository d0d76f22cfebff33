"""Tests the program that grades one submission on Gradescope."""

import json
import re
import time
import zipfile

import psutil

from jaxtutor.classroom.exports import gradescope_autograder
from jaxtutor.cli import main
from tests.classroom.support import ipynb, write_files


def test_gradescope_gets_its_results_in_time_whatever_hangs(course, workspace, capsys):
    main(["export", "gradescope", "--out", "autograder.zip", "--lesson", "01"])
    assert "3 GB of memory" in capsys.readouterr().out
    zipfile.ZipFile("autograder.zip").extractall("source")
    hangs = "import time\ndef double(x):\n    time.sleep(9999)"
    files = {
        "hw.ipynb": ipynb(
            hangs, 'jt.check("double", double)', "from mine import k", "triple = lambda x: k * x"
        )
    }
    write_files(workspace / "submission", files | {"mine.py": "k = 3"})
    age = time.time() - psutil.Process().create_time()
    # This is under the 60 s that one check may take.
    gradescope_autograder.run(workspace, seed=0, seconds=age + 40)
    tests = json.loads((workspace / "results/results.json").read_text())["tests"]
    assert [test["score"] for test in tests] == [0, 1]
    assert 0 < int(re.search(r"stopped after (\d+) s", tests[0]["output"])[1]) <= 40 / 3 + 1
