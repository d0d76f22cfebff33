"""`accumulate` gives the whole batch's update, or is refused."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtutor as jt
from jaxtutor import effects as fx
from jaxtutor import nn
from tests.support import close
from tests.training.libraries import BATCHES, NETWORKS, loss_of
from tests.training.tiny import DATA, transformer

RNG = np.random.default_rng(0)
MODEL = {"w": RNG.normal(size=(3, 3)).astype("f4")}
MASK = np.array([1, 0, 1, 0, 1, 1], bool)
BATCH = {"x": RNG.normal(size=(6, 3)).astype("f4"), "y": RNG.integers(3, size=6), "mask": MASK}
BATCH["scored"] = np.array([1, 0, 0, 1, 1, 0], bool)  # which leaves the third microbatch with none


def errors(model, batch):
    return optax.softmax_cross_entropy_with_integer_labels(batch["x"] @ model["w"], batch["y"])


def masked(model, batch, name="mask"):
    return (errors(model, batch) * batch[name]).sum() / batch[name].sum()


def counted(batch):
    return {"count": batch["mask"].sum()}


def recurrent(model, batch):
    def step(carry, _):
        state, total = carry
        return (jnp.tanh(state @ model["w"]), total + state.mean()), None

    return jax.lax.scan(step, (batch["x"], 0.0), length=3)[0][1]


def picked(model, batch):
    rows = len(batch["y"])
    return -jax.nn.log_softmax(batch["x"] @ model["w"])[jnp.arange(rows), batch["y"]].sum() / rows


def by_row(model, batch):
    return jax.lax.map(lambda row: jnp.sin(row @ model["w"]).sum(), batch["x"]).mean()


def normalised(model, batch):
    hidden = batch["x"] @ model["w"]
    return jnp.sin(hidden - hidden.mean(0)).mean()


EXACT = {
    "mean": lambda model, batch: errors(model, batch).mean(),
    "with a penalty": lambda model, batch: errors(model, batch).mean() + (model["w"] ** 2).sum(),
    "picked by row": picked,
    "recurrent": recurrent,
    "mapped": lambda model, batch: jax.vmap(errors, (None, 0))(model, batch).mean(),
    "scored": lambda model, batch: masked(model, batch, "scored"),
    "counted": lambda model, batch: (masked(model, batch), {"count": batch["mask"].sum()}),
    "weights": lambda model, batch: (
        (batch["mask"] / jnp.maximum(batch["mask"].sum(), 1)) @ errors(model, batch)
        + model["w"].sum(),
        {"count": batch["mask"].sum()},
    ),
    "counted loop": lambda model, batch: (by_row(model, batch), {"count": len(batch["x"])}),
}
REFUSED = {
    "masked": (masked, "a total of its own"),
    "where": (lambda m, batch: errors(m, batch).mean(where=batch["mask"]), "a total of its own"),
    "two means": (lambda m, b: (masked(m, b) + errors(m, b).mean(), counted(b)), "the one thing"),
    "two masks": (
        lambda m, b: (masked(m, b) + masked(m, b, "scored"), counted(b)),
        "the one thing",
    ),
    "miscounted": (lambda m, b: ((errors(m, b) * b["mask"]).mean(), counted(b)), "the one thing"),
    "sum": (lambda model, batch: errors(model, batch).sum(), "as a sum does"),
    "root": (lambda model, batch: errors(model, batch).mean() ** 0.5, "a function of such means"),
    "worst": (lambda model, batch: errors(model, batch).max(), "rows affect each other"),
    "normalised": (lambda *args: (normalised(*args), {"count": 2}), "rows affect each other"),
    "pairs": (lambda m, batch: (batch["x"] @ m["w"] @ batch["x"].T).mean(), "rows affect each"),
    "flipped": (lambda m, batch: (errors(m, batch) * batch["y"][::-1]).mean(), "rows affect each"),
    "loop": (by_row, "can't be checked"),
}


@pytest.mark.parametrize("name", EXACT)
def test_microbatches_give_the_update_of_the_whole_batch(name):
    def value(model):
        return jax.tree.leaves(EXACT[name](model, jax.device_put(BATCH)))[0]

    run = jt.train(MODEL, [BATCH], 1, optimizer=optax.sgd(1.0), loss=EXACT[name], accumulate=3)
    expected, gradient = jax.jit(jax.value_and_grad(value))(MODEL)
    close(run.losses[0], expected, atol=1e-5)
    close(run.model["w"], MODEL["w"] - gradient["w"], atol=1e-5)


@pytest.mark.parametrize("accumulate", [2, 6])
@pytest.mark.parametrize("name", REFUSED)
def test_any_other_loss_is_refused_with_its_reason(name, accumulate):
    loss, reason = REFUSED[name]
    with pytest.raises(ValueError, match=f"accumulate={accumulate} .*{reason}"):
        jt.train(MODEL, [BATCH], 1, loss=loss, accumulate=accumulate)


@pytest.mark.parametrize("library", ["linen", "haiku", "equinox ema"])
def test_a_loss_with_batch_norm_is_refused(library):
    network = NETWORKS[library]()
    with pytest.raises(ValueError, match="as they do in a batch norm"):
        jt.train(network.model, BATCHES, 1, loss=loss_of(network), accumulate=2)


def test_a_transformer_with_dropout_and_a_loss_of_ones_own_can_be_accumulated():
    def loss(model, batch):
        logits, _ = fx.Collect(model)(batch["tokens"][:, :-1])
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch["tokens"][:, 1:])
        return losses.mean(where=batch["scored"])

    model = jt.select(transformer(dropout=0.1), "blocks").apply(nn.Stack.of)
    run = jt.train(model, DATA, 1, loss=loss, accumulate=3)
    assert run.losses[0] == pytest.approx(
        jt.train(model, DATA, 1, accumulate=3).losses[0], rel=1e-5
    )
