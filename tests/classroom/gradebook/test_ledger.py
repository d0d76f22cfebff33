import json

import pytest

from tests.classroom.support import BOTH_RIGHT, ONE_RIGHT, grade, write_files


@pytest.mark.parametrize("content, words", [("{", "damaged"), (json.dumps({"format": 3}), "newer")])
def test_a_ledger_that_cannot_be_read_is_left_alone(course, workspace, content, words):
    write_files(workspace, {"ada.ipynb": ONE_RIGHT, "out/ledger/ledger.json": content})
    with pytest.raises(SystemExit, match=words):
        grade("ada.ipynb", workspace / "out")
    assert (workspace / "out/ledger/ledger.json").read_text() == content


def test_late_files_are_named_as_the_class_before_them_was(course, workspace):
    names = [f"cs_101_{40012340 + index}_{name}" for index, name in enumerate("abcd")]
    write_files(workspace / "in", {f"{name}.ipynb": ONE_RIGHT for name in names[:2]})
    write_files(workspace, {f"{name}.ipynb": BOTH_RIGHT for name in names[2:]})
    for path in ["in", *(f"{name}.ipynb" for name in names[2:])]:
        rows = grade(path, workspace / "out")
    scores = {name: row["score"] for name, row in rows.items()}
    assert scores == dict(zip(names, ["1", "1", "2", "2"], strict=True))


def test_naming_the_scheme_mends_a_wrong_reading_for_good(course, workspace):
    names = ["stats_5310_4001_a", "stats_5310_4002_b"]
    write_files(workspace / "in", {f"{name}.ipynb": ONE_RIGHT for name in names})
    assert list(grade("in", workspace / "out")) == ["stats"]
    assert list(grade("in", workspace / "out", "--names", "plain")) == names
    assert list(grade("in", workspace / "out")) == names
