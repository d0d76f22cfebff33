"""Other libraries' models, from the first step to a saved file, against loops written by hand."""

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtutor as jt
from jaxtutor.training.step import key_for_step
from tests.support import close, import_nnx
from tests.training.libraries import (
    BATCHES,
    KEY,
    LIBRARIES,
    NETWORKS,
    in_inference_mode,
    loss_of,
)

OPTIMIZER = optax.chain(optax.add_decayed_weights(0.1), optax.sgd(0.05, momentum=0.9))


def numbers(tree):
    leaves = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]
    return [leaf for leaf in leaves if not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)]


def trained_by_hand(network, steps):
    model, loss, history = network.model, loss_of(network), []
    state = OPTIMIZER.init(network.split(model)[0])
    for step in range(steps):
        params, join = network.split(model)
        key = jax.random.split(jax.random.split(key_for_step(0, step), 1)[0])[
            1
        ]  # the trainer's own

        def of_params(params, join=join, step=step, key=key):
            return loss(join(params), BATCHES[step % 2], key, True)

        (value, aux), grads = jax.value_and_grad(of_params, has_aux=True, allow_int=True)(params)
        updates, state = OPTIMIZER.update(grads, state, params)
        model = network.split(aux["state"])[1](optax.apply_updates(params, updates))
        history.append((value, aux["gap"]))
    return model, np.array(history)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("library", LIBRARIES)
def test_training_resuming_evaluating_and_saving_agree_with_a_plain_loop(library):
    network = NETWORKS[library]()
    loss, before = loss_of(network), [np.array(leaf) for leaf in numbers(network.model)]
    options = {"optimizer": OPTIMIZER, "loss": loss, "validation": BATCHES, "show": False}
    for steps in (2, 4):
        run = jt.train(network.model, BATCHES, steps, checkpoint_dir="saved", **options)
    jax.tree.map(np.testing.assert_array_equal, numbers(network.model), before)

    expected, history = trained_by_hand(network, 4)
    close(run.losses, history[:, 0])
    close(run.metrics["gap"], history[:, 1])
    jax.tree.map(close, numbers(run.model), numbers(expected))

    # These use the run's own weights, since a small running variance magnifies any rounding.
    scores = [loss(in_inference_mode(library, run.model), batch, KEY, False) for batch in BATCHES]
    close(run.validation_loss, np.mean([value for value, _ in scores]))
    close(run.validation_metrics["gap"], np.mean([aux["gap"] for _, aux in scores]))
    close(loss(jt.inference(run.model), BATCHES[0], KEY, False)[0], scores[0][0])
    assert jt.count_params(run.model) == (4 * 6 + 6) + 2 * 6 + (6 + 1)

    jt.save(run.model, "model.safetensors")
    close(jt.evaluate(jt.load("model.safetensors"), BATCHES, loss=loss), run.validation_loss)


@pytest.mark.parametrize("library", ["linen", "haiku", "equinox", "equinox ema"])
def test_a_loss_that_drops_its_statistics_is_refused(library):
    network = NETWORKS[library]()

    def dropping(model, batch, key):
        return loss_of(network)(model, batch, key, True)[0]

    with pytest.raises(ValueError, match='drops them.*under "state"'):
        jt.train(network.model, BATCHES, 1, loss=dropping)


def test_a_loss_that_returns_old_statistics_or_keeps_them_outside_the_model_is_refused():
    network = NETWORKS["linen"]()
    params, join = network.split(network.model)

    def stale(model, batch, key):
        return loss_of(network)(model, batch, key, True)[0], {"state": model}

    def of_params_alone(params, batch, key):
        return stale(join(params), batch, key)[0]

    with pytest.raises(ValueError, match="batch_stats.BatchNorm_0.mean, and drops them"):
        jt.train(network.model, BATCHES, 1, loss=stale)
    with pytest.raises(ValueError, match="Flax's BatchNorm in training mode"):
        jt.train(params, BATCHES, 1, loss=of_params_alone)


@pytest.mark.parametrize("library", ["linen", "haiku", "equinox"])
def test_statistics_that_a_loss_only_reads_stay_as_they_are(library):
    network = NETWORKS[library]()
    _, model = network.apply(network.model, BATCHES[0][0], KEY, True)
    model = in_inference_mode(library, model)

    def frozen(model, batch):
        return loss_of(network)(model, batch, KEY, False)[0]

    trained = jt.train(
        model, BATCHES, 2, optimizer=OPTIMIZER, loss=frozen, validation=BATCHES
    ).model
    assert {*jt.diff(model, trained).changed} == {*jt.select(model).parameters().paths}


@pytest.mark.parametrize("library", ["linen", "haiku"])
def test_a_loss_that_cannot_leave_training_mode_is_not_evaluated(library):
    network = NETWORKS[library]()

    def always_training(model, batch, key):
        return loss_of(network)(model, batch, key, True)

    with pytest.raises(ValueError, match="a parameter named `training`"):
        jt.train(network.model, BATCHES, 1, loss=always_training, validation=BATCHES)
    with pytest.raises(ValueError, match="a parameter named `training`"):
        jt.evaluate(network.model, BATCHES, loss=always_training)


def test_dropout_is_told_from_noise_that_belongs_to_the_loss():
    def dropping(model, batch, key):
        return linen.Dropout(0.5).apply({}, batch * model, False, key).mean()

    def masking(model, batch, key):
        return (jax.random.bernoulli(key, 0.5, batch.shape) * model).mean()

    batches = [np.ones(4000)]
    with pytest.raises(ValueError, match="Flax's Dropout"):
        jt.evaluate(jnp.ones(()), batches, loss=lambda *args, key: jax.jit(dropping)(*args, key))
    assert jt.evaluate(jnp.ones(()), batches, loss=masking) == pytest.approx(0.5, abs=0.05)


@pytest.mark.filterwarnings("error::UserWarning")
def test_in_a_plain_dict_statistics_are_what_the_loss_makes_from_the_batch():
    def loss(model, batch):
        new = {"mean": (model["mean"] + batch.mean()) / 2, "calls": model["calls"] + 1}
        return model["weight"] * model["mean"], {"state": {**new, "weight": model["weight"] + 99}}

    model = {"weight": jnp.zeros(()), "mean": jnp.zeros(()), "calls": jnp.array(0)}
    run = jt.train(model, [np.full(2, 8.0)], 3, optimizer=optax.sgd(1.0), loss=loss)
    assert jax.tree.map(float, run.model) == {"mean": 7, "calls": 3, "weight": -(0 + 4 + 6)}
    with pytest.raises(ValueError, match=r'At typo, the "state" .* and the model has nothing'):
        jt.train(
            model, [0.0], loss=lambda tree, _: (tree["mean"], {"state": {"typo": tree["mean"]}})
        )


def test_a_changed_array_with_no_gradient_or_beside_the_params_is_a_statistic():
    def taught(model, batch):
        gap = model["student"] - jax.lax.stop_gradient(model["teacher"])
        return gap, {"state": {"teacher": model["student"]}}

    def annealed(model, batch):
        return model["params"] * model["heat"], {
            "state": jax.tree.map(lambda array: array / 2, model)
        }

    one, options = jnp.ones(()), {"steps": 2, "optimizer": optax.sgd(1.0)}
    run = jt.train({"student": 5 * one, "teacher": one}, [0.0], loss=taught, **options)
    assert run.model == {"student": 3, "teacher": 4}
    run = jt.train({"params": one, "heat": one}, [0.0], loss=annealed, **options)
    assert run.model == {"params": 1 - 1 - 0.5, "heat": 0.25}


@pytest.mark.nnx
def test_nnx_trains_only_its_params_and_may_switch_its_own_mode():
    nnx = import_nnx()

    class Shift(nnx.Module):
        def __init__(self, clamps):
            self.table, self.shift, self.clamps = jnp.ones(()), nnx.Param(jnp.ones(())), clamps
            self.dropout = nnx.Dropout(0.0)

        def __call__(self):
            if self.clamps:
                self.shift[...] = self.shift[...].clip(0)
            return self.dropout(self.table * self.shift[...])

    def loss(model, batch, training):
        model.train() if training else model.eval()
        return model()

    run = jt.train(Shift(False), [0.0], 1, optimizer=optax.sgd(1.0), loss=loss, validation=[0.0])
    assert (run.model.table, run.model.shift[...], jt.count_params(run.model)) == (1, 0, 1)
    with pytest.raises(ValueError, match="writes to its parameter shift"):
        jt.train(Shift(True), [0.0], 1, loss=loss)
