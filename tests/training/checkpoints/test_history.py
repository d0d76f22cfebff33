"""A resumed run has all that the run before it had measured."""

import shutil
import sys
from pathlib import Path

import optax
import pytest

import jaxtutor as jt
from jaxtutor.training.checkpoints import storage
from tests.support import PROMISES
from tests.training.checkpoints import test_resuming
from tests.training.tiny import DATA, LINE, POINTS, squared_error, transformer


@pytest.fixture
def shown(monkeypatch):
    """Holds the last status of each run, as its display was given it."""
    statuses = []

    class Display:
        shows_samples = True
        close = statuses.append

        def update(self, status):
            pass

    monkeypatch.setattr(sys.modules[jt.train.__module__], "open_display", Display)
    return statuses


def history(status):
    return status.losses, status.validation_losses, status.norms, status.prompt, status.samples


def test_a_rerun_and_a_longer_run_keep_the_norms_the_samples_and_the_last_evaluation(shown):
    options = {"optimizer": optax.sgd(0.1), "checkpoint_dir": "saved", "evaluate_every": 2}
    for steps, show in [(3, True), (3, True), (4, False), (5, True)]:
        run = jt.train(transformer(), DATA, steps, show=show, **options)
    first, rerun, longer = shown
    assert history(rerun) == history(first) and list(first.norms) == [1, 2, 3]
    assert list(run.validation_losses) == [2, 3, 4, 5]
    assert run.validation_losses[3] == first.validation_losses[3]
    assert list(longer.norms) == [1, 2, 3, 4, 5] and longer.norms[2] == first.norms[2]
    assert list(longer.samples) == [3, 5] and longer.samples[3] == first.samples[3]


LINE_OPTIONS = {"optimizer": optax.sgd(0.01), "loss": squared_error, "validation": [POINTS]}


def test_the_evaluation_after_an_interrupt_is_kept():
    def interrupt(step, numbers):
        if step == 1:
            raise KeyboardInterrupt

    options = LINE_OPTIONS | {"checkpoint_dir": "saved", "checkpoint_every": 1}
    with pytest.warns(UserWarning, match="Interrupted after 1 of"):
        stopped = jt.train(LINE, [POINTS], 3, on_step=interrupt, **options)
    run = jt.train(LINE, [POINTS], 3, **options)
    assert run.validation_losses == {1: stopped.validation_loss, 3: run.validation_loss}


def test_a_record_that_cannot_be_rewritten_costs_neither_the_run_nor_the_checkpoint(monkeypatch):
    def refuse(*args, **options):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="not added.*No space"):
        patch.setattr(storage, "write_bytes_atomically", refuse)
        run = jt.train(LINE, [POINTS], 2, checkpoint_dir="saved", **LINE_OPTIONS)
    resumed = jt.train(LINE, [POINTS], 3, checkpoint_dir="saved", **LINE_OPTIONS)
    assert resumed.losses[:2] == run.losses


def test_a_checkpoint_that_has_no_norms_gains_them_as_the_run_goes_on(shown):
    shutil.unpack_archive(PROMISES / "checkpoint-2.zip", "saved")
    saved_step = int(max(Path("saved").glob("step-*")).name.removeprefix("step-"))
    for steps in (saved_step, saved_step + 1, saved_step + 1):
        test_resuming.train(steps, show=True)
    assert [list(status.norms) for status in shown] == [[], [saved_step + 1], [saved_step + 1]]
