"""A long sweep shows a bar where a person can see it, and leaves none behind."""

import io
import sys
import time
import types

import IPython.display
import pytest

from jaxtutor.surgery.sweeping import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def slowly(index):
    time.sleep(0.11)  # tqdm draws at most ten times a second
    return [index, index + 1]


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BEFORE_A_BAR", 0.01)


def written_to(stream, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream)
    assert progress.measure_all(slowly, 4, "jt.sweep") == [0, 1, 2, 3]
    return stream.getvalue()


def test_a_short_sweep_shows_nothing(monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BEFORE_A_BAR", 1000)
    assert written_to(Terminal(), monkeypatch) == ""


def test_a_long_sweep_has_a_bar_in_a_terminal_but_not_in_a_file(impatient, monkeypatch):
    assert "2/4" in written_to(Terminal(), monkeypatch)
    assert written_to(io.StringIO(), monkeypatch) == ""


def test_the_bar_appears_while_the_first_patches_still_run(impatient, monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    progress.measure_all(lambda index: progress.wait_for(slowly(index)), 2, "jt.sweep")
    assert "0/2" in terminal.getvalue()


@pytest.mark.parametrize("is_watched", [True, False])
def test_a_notebook_keeps_no_bar_even_after_an_interrupt(is_watched, impatient, monkeypatch):
    request = {"content": {"allow_stdin": is_watched}}
    shell = types.SimpleNamespace(kernel=object(), parent_header=request)
    monkeypatch.setattr(progress, "current_shell", lambda: shell)
    lines = []

    def show(bundle, **_):
        lines.append(bundle["text/plain"])
        return types.SimpleNamespace(update=show)

    def interrupted(index):
        if index == 4:
            raise KeyboardInterrupt
        return slowly(index)

    monkeypatch.setattr(IPython.display, "display", show)
    with pytest.raises(KeyboardInterrupt):
        progress.measure_all(interrupted, 6, "jt.sweep")
    if is_watched:
        assert "2/6" in lines[0] and "4/6" in lines[1] and lines[-1] == ""
    else:
        assert lines == []
