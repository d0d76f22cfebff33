import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import pytest

import jaxtutor as jt
from jaxtutor.course import progress

FILE = "jaxtutor-progress.json"
# Version 1, as released. This text must keep opening.
STORED = '{"version": 1, "exercises": {"softmax": {"passed": true, "attempts": 2, "hints": 1}}}'


def test_a_stored_file_opens_from_any_folder_below_it(workspace, monkeypatch):
    (workspace / FILE).write_text(STORED)
    (workspace / "below").mkdir()
    monkeypatch.chdir(workspace / "below")
    assert "✓ softmax" in jt.progress() and "○ lookup" in jt.progress()
    assert jt.hint("softmax").startswith("softmax: hint 2 of 3")


def test_a_pass_is_kept_after_a_later_failure():
    jt.check("largest_array", "embedding")
    assert "✗ largest_array" in jt.progress()
    jt.check("largest_array", "blocks.1.mlp.up.weight")
    jt.check("largest_array", "embedding")
    assert "✓ largest_array" in jt.progress() and jt.progress().startswith("1 of ")


def test_hints_come_one_at_a_time():
    assert [len(re.findall(r"\n\d\. ", jt.hint("rope"))) for _ in range(4)] == [1, 2, 3, 3]


def test_the_solution_follows_the_last_hint_and_is_recorded(workspace):
    for _ in range(3):
        assert "def softmax" not in jt.solution("softmax")
        assert "*" not in jt.progress()
        last_hint = jt.hint("softmax")
    assert 'jt.solution("softmax")' in last_hint
    names = {"jnp": jnp}
    exec(jt.solution("softmax").partition("\n\n")[2], names)
    assert jt.check("softmax", names["softmax"])
    assert progress.read(workspace)["softmax"]["solution"] and "✓ softmax*" in jt.progress()


def test_reading_the_solution_after_passing_needs_no_hints_and_is_not_recorded(workspace):
    (workspace / FILE).write_text(STORED)
    assert "def softmax" in jt.solution("softmax")
    assert "solution" not in progress.read(workspace)["softmax"]


def test_kernels_that_write_at_once_lose_nothing(workspace):
    code = (
        "from pathlib import Path; from jaxtutor.course import progress\n"
        "for _ in range(40):\n"
        "    with progress.editing_entry(Path(), 'softmax') as entry:\n"
        "        progress.count_attempt(entry, passed=False)"
    )
    kernels = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(4)]
    assert [kernel.wait() for kernel in kernels] == [0] * 4
    assert progress.read(workspace)["softmax"]["attempts"] == 160


def test_a_failed_write_leaves_the_file_whole_and_the_check_still_answers(workspace, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    (workspace / FILE).write_text(STORED)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.warns(UserWarning, match="not saved: No space"):
        assert jt.check("largest_array", "blocks.0.mlp.up.weight").passed
    assert (workspace / FILE).read_text() == STORED


@pytest.mark.parametrize("text", [STORED[:30], "", "[]", STORED.replace("2", '"2"')])
def test_a_damaged_file_is_set_aside_and_reported(workspace, text):
    (workspace / FILE).write_text(text)
    with pytest.warns(UserWarning, match="is damaged"):
        assert jt.progress().startswith("0 of ")
    assert [path.read_text() for path in workspace.glob("*.damaged-*")] == [text]


def test_a_damaged_file_still_names_its_course(workspace):
    whole = progress.encode({"exercises": {}, "course": '../"Jörg\'s" course', "last": "double"})
    (workspace / FILE).write_bytes(whole[:-20])
    assert progress.recorded_course(workspace) == '../"Jörg\'s" course'
    with pytest.warns(UserWarning, match="is damaged"):
        assert progress.read(workspace) == {}
    assert json.loads((workspace / FILE).read_bytes())["course"] == '../"Jörg\'s" course'


@pytest.mark.parametrize("method", ["replace", "read_bytes"])
def test_a_file_that_windows_holds_for_a_moment_is_waited_for(workspace, monkeypatch, method):
    act, refusals = getattr(Path, method), [PermissionError("in use by another process")] * 2

    def held(*args):
        if refusals:
            raise refusals.pop()
        return act(*args)

    (workspace / FILE).write_text(STORED)
    monkeypatch.setattr(Path, method, held)
    with progress.editing_entry(workspace, "softmax") as entry:
        entry["hints"] += 1
    assert not refusals and progress.read(workspace)["softmax"]["hints"] == 2


def test_a_lesson_is_begun_by_a_hint_and_only_the_next_few_others_are_named(workspace):
    (workspace / FILE).write_text(STORED.replace("true", "false").replace("2", "0"))
    _, begun, others = jt.progress().splitlines()
    assert begun == "01-arrays:  ○ set_row   ○ mean_squared_error   ○ softmax   ○ lookup"
    assert re.fullmatch(r"Not begun: 00-tour, 02-random-keys, 03-pytrees and \d+ more", others)


def test_a_newer_file_is_left_alone_and_unknown_entries_are_kept(workspace):
    (workspace / FILE).write_text('{"version": 2}')
    with pytest.warns(UserWarning, match="newer jaxtutor"):
        jt.hint("softmax")
    assert (workspace / FILE).read_text() == '{"version": 2}'
    (workspace / FILE).write_text(STORED.replace("softmax", "from_a_later_lesson"))
    jt.hint("softmax")
    assert json.loads((workspace / FILE).read_text())["exercises"]["from_a_later_lesson"]["passed"]
