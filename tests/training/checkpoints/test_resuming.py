"""A checkpoint is resumed only by the run that it claims to be, and only if it is whole."""

import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtutor as jt
from jaxtutor.training.checkpoints import trace_digests
from tests.support import PROMISES, close
from tests.training.libraries import BATCHES, KEY, NETWORKS, in_inference_mode, loss_of
from tests.training.tiny import DATA, LINE, POINTS, assert_same, squared_error, transformer

START = LINE | {"slope": np.float32(1)}
TABLE = np.zeros(5000, np.float32)


def penalised(strength=0.1, table=TABLE, limit=1e6):
    def loss(line, batch):
        extra = jax.jit(lambda slope: (slope * table).sum())(line["slope"])
        return jnp.minimum(squared_error(line, batch), limit) + strength * line["slope"] + extra

    return loss


def train(steps, loss=None, optimizer=None, **options):
    options = {"checkpoint_dir": "saved", "show": False, **options}
    loss, optimizer = loss or penalised(), optimizer or optax.adam(0.1)
    return jt.train(START, [POINTS], steps, optimizer=optimizer, loss=loss, **options)


def test_what_is_computed_counts_and_its_name_does_not():
    train(2)
    later = optax.piecewise_constant_schedule(0.1, {1000: 0.5})
    for change in [
        {"loss": penalised(strength=0.2)},
        {"loss": penalised(limit=1e7)},  # which no step so far has reached
        {"loss": penalised(table=np.where(np.arange(5000) == 2500, np.float32(1), TABLE))},
        {"optimizer": optax.adam(0.1, eps=1e-7)},
        {"optimizer": optax.adam(later)},
    ]:
        with pytest.raises(ValueError, match=f"the {next(iter(change))[:6]}.* has changed"):
            train(3, **change)

    @jax.jit
    def renamed(line, batch):
        return penalised()(line, batch), {"slope": line["slope"]}

    close(train(4, renamed).losses, train(4, checkpoint_dir=None).losses, atol=1e-6)


def test_a_changed_hook_is_noticed_under_the_default_loss():
    def steered(strength):
        return jt.patch(transformer(), {"embed": lambda x: x + strength})

    jt.train(steered(0.0), DATA, 1, checkpoint_dir="saved")
    with pytest.raises(ValueError, match="the model's own code"):
        jt.train(steered(1.0), DATA, 1, checkpoint_dir="saved")


def test_after_an_upgrade_the_first_numbers_are_compared(monkeypatch):
    train(2)
    monkeypatch.setattr(trace_digests, "library_versions", lambda: "later ones")
    monkeypatch.setattr(trace_digests, "_digest", lambda flow: "traced in another way")
    for change in ({"loss": penalised(strength=0.2)}, {"optimizer": optax.adam(0.1, b1=0.8)}):
        with pytest.raises(ValueError, match="has changed"):
            train(3, **change)
    assert train(3).losses == train(3, checkpoint_dir=None).losses


def test_a_flipped_bit_in_an_array_or_in_the_record_is_found():
    model = {"weight": np.random.default_rng(0).normal(size=9999).astype("f4")}
    options = {"loss": lambda model, _: model["weight"].sum(), "optimizer": optax.sgd(0.1)}
    jt.train(model, [0.0], 1, checkpoint_dir="saved", **options)
    shutil.copytree("saved", "other")

    files = [path for path in Path("saved").rglob("*") if path.is_file()]
    largest = max(files, key=lambda path: path.stat().st_size)
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content)
    record = Path("other/step-00000001/record/metadata")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"losses": [0.0]}))
    for folder in ("saved", "other"):
        with pytest.raises(ValueError, match="step-00000001 is damaged"):
            jt.train(model, [0.0], 2, checkpoint_dir=folder, **options)


def test_only_what_jaxtutor_wrote_is_deleted():
    train(3, checkpoint_every=1)
    folder = Path("saved")
    copies = ["step-00000001", "step-00000002.old", "step-00000002.orbax-checkpoint-tmp.bak"]
    for name in copies:
        shutil.copytree(folder / "step-00000002", folder / name)
    (folder / "step-00000003/notes.txt").write_text("the best so far")
    train(6, checkpoint_every=1)
    kept = [*copies, "step-00000003", "step-00000005", "step-00000006"]
    assert sorted(path.name for path in folder.glob("step-*")) == kept


def test_a_checkpoint_of_format_2_still_resumes():
    shutil.unpack_archive(PROMISES / "checkpoint-2.zip", "saved")
    with pytest.raises(ValueError, match="has changed"):
        train(4, penalised(strength=0.2))
    close(train(4).losses, train(4, checkpoint_dir=None).losses, atol=1e-5)


def frozen_equinox_run(steps):
    """Repeats the call that wrote the sample, in which format 1 trained the statistics."""
    network = NETWORKS["equinox"]()
    _, model = network.apply(network.model, BATCHES[0][0], KEY, True)
    rng = np.random.RandomState(0)
    model = jt.select(in_inference_mode("equinox", model), jax.Array).apply(
        lambda array: jnp.asarray(rng.uniform(1, 2, array.shape).astype(array.dtype))
    )

    def loss(model, batch):
        return loss_of(network)(model, batch, KEY, False)[0]

    options = {"loss": loss, "optimizer": optax.adam(0.01), "checkpoint_dir": "saved"}
    return model, jt.train(model, BATCHES, steps, **options)


def test_statistics_that_format_1_trained_go_on_as_state():
    shutil.unpack_archive(PROMISES / "checkpoint-1-equinox.zip", "saved")
    first, stored = frozen_equinox_run(2)
    assert jt.diff(first[1], stored.model[1])
    for steps in (3, 4):
        _, run = frozen_equinox_run(steps)
    assert run.losses[:2] == stored.losses and jt.diff(stored.model[0], run.model[0])
    assert_same(run.model[1], stored.model[1])
