"""Runs that end early, because of an interrupt, an error or a NaN."""

import signal
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.training import loop
from tests.training.tiny import DATA, LINE, POINTS, assert_same, squared_error, transformer

SGD = {"optimizer": optax.sgd(0.01), "loss": squared_error}


def failing(after, error):
    yield from [POINTS] * after
    raise error


def test_an_interrupt_while_the_old_weights_are_given_up_returns_the_new_ones(monkeypatch):
    fetches = iter([False, True])

    def device_get(log, real=jax.device_get):
        if next(fetches, False):
            signal.raise_signal(signal.SIGINT)
        return real(log)

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match=r"after \d+ of 9000"):
        patch.setattr(jax, "device_get", device_get)
        run = jt.train(LINE, [POINTS], 9000, validation=[POINTS], **SGD)
    expected = jt.train(LINE, [POINTS], len(run.losses), validation=[POINTS], **SGD)
    assert len(run.losses) > 1
    assert (run.losses, run.validation_loss) == (expected.losses, expected.validation_loss)
    assert_same(run.model, expected.model)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_slow_data_is_trained_on_as_it_comes(monkeypatch):
    now = [0.0]

    def slow():
        for _ in range(9):
            now[0] += 2
            yield POINTS
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: now[0]))
    with pytest.warns(UserWarning, match="Interrupted after 9 of"):
        jt.train(LINE, slow(), 99, **SGD)


def test_an_error_in_the_data_carries_the_run_and_leaves_a_checkpoint(tmp_path):
    with pytest.raises(OSError, match="unplugged") as caught:
        jt.train(LINE, failing(5, OSError("unplugged")), 9, checkpoint_dir="saved", **SGD)
    assert_same(caught.value.run.model, jt.train(LINE, [POINTS], 5, **SGD).model)
    assert [path.name for path in tmp_path.glob("saved/step*")] == ["step-00000005"]


def test_a_nan_loss_names_the_layer_and_keeps_the_last_weights_that_worked():
    # Each step takes 1 from the weight, so the square root sees 2.5, 1.5, 0.5 and then -0.5.
    model = nn.Sequential([nn.Linear(jnp.full((1, 1), 2.5)), jnp.sqrt, jnp.square])
    options = {"optimizer": optax.sgd(1.0), "loss": lambda model, batch: model(batch).mean()}
    with pytest.raises(FloatingPointError, match=r"nan at step 4\. 1 \(Lambda\) is the") as caught:
        jt.train(model, [np.ones((2, 1))], 50, **options)
    assert caught.value.run.losses == pytest.approx([2.5, 1.5, 0.5])
    assert caught.value.run.model[0].weight.item() == pytest.approx(0.5)


def test_a_nan_in_a_transformer_is_found_with_dropout_on():
    model = jt.select(transformer(dropout=0.1), "blocks.0.mlp.up").insert_after(jnp.log)
    with pytest.raises(FloatingPointError, match=r"at step 1\. blocks\.0\.mlp\.up@After\.layer"):
        jt.train(model, DATA)


@pytest.mark.parametrize(
    "options, cause",
    [
        (
            {"data": [POINTS, (POINTS[0] * np.nan, POINTS[1])]},
            "step 2. The batch already holds NaN",
        ),
        ({"loss": lambda line, batch: jnp.log(line["slope"] - 1)}, "the loss function does"),
        ({"loss": lambda line, batch: jnp.sqrt(line["height"])}, "gradient of height is NaN"),
        ({"optimizer": optax.sgd(np.inf)}, "optimiser's update to slope"),
    ],
)
def test_each_source_of_nan_is_told_apart(options, cause, tmp_path):
    with pytest.raises(FloatingPointError, match=cause) as caught:
        jt.train(**{"model": LINE, "data": [POINTS], "checkpoint_dir": "saved", **SGD, **options})
    assert_same(caught.value.run.model, LINE)
    assert not [*tmp_path.glob("saved/step*")]


def test_an_optimiser_that_skips_bad_gradients_may_go_on():
    optimizer = optax.apply_if_finite(optax.sgd(0.1), 9)
    run = jt.train(LINE, [POINTS], 3, 1, optimizer, loss=lambda line, _: jnp.sqrt(line["height"]))
    assert run.losses == [0, 0, 0]
