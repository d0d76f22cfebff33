"""Writing checkpoints, and resuming from them after all kinds of faults."""

import json
import random
import shutil
import signal
import sys
from functools import partial
from pathlib import Path

import filelock
import grain
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtutor as jt
from jaxtutor import nn
from tests.support import PROMISES, close
from tests.training.tiny import (
    DATA,
    LINE,
    POINTS,
    assert_same,
    output,
    squared_error,
    start,
    transformer,
)

ADAM = {"optimizer": optax.adam(0.1), "loss": squared_error}
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def names(folder="saved"):
    return sorted(path.name for path in Path(folder).glob("step-*"))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


KILLED_IN_MID_WRITE = """
import signal, sys
def kill(event, args):  # as Orbax is about to rename the second checkpoint
    if event in ("open", "os.rename") and "step-00000004.orbax" in str(args[0]):
        if any(os.path.isdir(f"saved/{name}/arrays/ocdbt.process_0")
               for name in os.listdir("saved") if name.startswith("step-00000004")):
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill)
jt.train(transformer(dropout=0.2), DATA, 6, checkpoint_dir="saved", checkpoint_every=2)
"""


@posix_only
def test_a_run_killed_in_mid_write_resumes_exactly_and_on_other_devices():
    process = start(KILLED_IN_MID_WRITE, devices=2)
    model = transformer(dropout=0.2)
    unbroken = jt.train(model, DATA, 6)
    process.communicate(timeout=300)
    assert process.returncode == -signal.SIGKILL
    assert names()[0] == "step-00000002" and names()[1].startswith("step-00000004.orbax")
    shutil.copytree("saved", "copy")

    resumed = jt.train(model, DATA, 6, checkpoint_dir="saved", checkpoint_every=1)
    assert (resumed.losses, resumed.validation_loss) == (unbroken.losses, unbroken.validation_loss)
    assert_same(resumed.model, unbroken.model)
    assert names() == ["step-00000005", "step-00000006"]

    moved = jt.train(model, DATA, 6, checkpoint_dir="copy", layout={"data": 1})
    close(moved.losses, unbroken.losses, atol=1e-5)
    close(moved.model.embedding, unbroken.model.embedding, atol=1e-5)


FULL_DISK = """
import optax, resource, signal
model = {"weight": np.random.default_rng(0).random(50_000, np.float32)}
options = dict(optimizer=optax.sgd(0.1), checkpoint_dir="saved", show=False)
options["loss"] = lambda model, batch: jnp.square(model["weight"]).mean()
jt.train(model, [POINTS], 2, **options)
jax.config.update("jax_enable_compilation_cache", False)
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, resource.RLIM_INFINITY))
try:
    jt.train(model, [POINTS], 4, **options)
except OSError as error:
    print(error, len(error.run.losses), sorted(os.listdir("saved")))
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
print(jt.train(model, [POINTS], 3, **options))
"""


@posix_only
def test_a_full_disk_is_named_and_loses_nothing():
    error, resumed = output(start(FULL_DISK)).splitlines()
    assert "checkpoint of step 4" in error and "File too large" in error
    assert error.endswith("The checkpoint of step 2 is whole. 4 ['.lock', 'step-00000002']")
    assert resumed.startswith("Run(3 steps")


def shuffled(seed=0):
    points = grain.MapDataset.source([*zip(np.arange(10.0), np.arange(10.0) ** 2, strict=True)])
    return points.shuffle(seed).batch(2)


def loader():
    source = [*zip(np.arange(10.0), np.arange(10.0) ** 2, strict=True)]
    sampler = grain.samplers.IndexSampler(10, shuffle=True, seed=0)
    return grain.DataLoader(
        data_source=source,
        sampler=sampler,
        operations=[grain.transforms.Batch(2)],
        read_options=grain.ReadOptions(num_threads=0, prefetch_buffer_size=0),
    )


@pytest.mark.parametrize(
    "batches",
    [shuffled, loader, lambda: list(shuffled()), lambda: (batch for batch in [*shuffled()] * 3)],
    ids=["grain dataset", "grain loader", "list", "generator"],
)
def test_the_order_of_the_data_is_resumed(batches):
    jt.train(LINE, batches(), 7, checkpoint_dir="saved", **ADAM)
    resumed = jt.train(LINE, batches(), 13, checkpoint_dir="saved", **ADAM)
    unbroken = jt.train(LINE, batches(), 13, **ADAM)
    assert resumed.losses == unbroken.losses
    assert_same(resumed.model, unbroken.model)


def test_data_that_starts_differently_is_warned_of():
    jt.train(LINE, shuffled(), 1, checkpoint_dir="saved", **ADAM)
    with pytest.warns(UserWarning, match="order can't be restored"):
        jt.train(LINE, shuffled(seed=1), 2, checkpoint_dir="saved", **ADAM)


def test_data_that_differs_later_is_warned_of():
    other = POINTS[0], POINTS[1] + 1
    jt.train(LINE, [POINTS, other], 2, checkpoint_dir="saved", **ADAM)
    with pytest.warns(UserWarning, match="order can't be restored"):
        jt.train(LINE, [POINTS], 3, checkpoint_dir="saved", **ADAM)


class Drawn:
    """JSON would turn the tuples of its state into lists, which `setstate` refuses."""

    def __init__(self):
        self.rng = random.Random(0)
        self.get_state, self.set_state = self.rng.getstate, self.rng.setstate

    def __iter__(self):
        return self

    def __next__(self):
        return POINTS[0], POINTS[1] + self.rng.random()


@pytest.mark.filterwarnings("error::UserWarning")
def test_any_iterator_and_any_folder_name_resume():
    folder = "run [64, 64]" if sys.platform == "win32" else "run [64, 64]/*?"
    for steps in (3, 5):
        resumed = jt.train(LINE, Drawn(), steps, checkpoint_dir=folder, **ADAM)
    assert resumed.losses == jt.train(LINE, Drawn(), 5, **ADAM).losses


@pytest.mark.filterwarnings("error::UserWarning")
def test_only_weights_from_outside_the_run_are_refused():
    def train(model, steps, **options):
        return jt.train(model, [POINTS], steps, checkpoint_dir="saved", **ADAM, **options).model

    line = LINE | {"slope": np.float32(1)}
    train(train(line, 1), 2)
    train(line | {"slope": np.nextafter(line["slope"], 2)}, 3)  # as another device would draw it
    other = line | {"slope": np.float32(1.001)}
    with pytest.raises(ValueError, match="neither its first nor its latest"):
        train(other, 4)
    unbroken = jt.train(line, [POINTS], 4, **ADAM).model
    assert_same(train(other, 4, weights_from_checkpoint=True), unbroken)


def total(model, batch, scale):
    return scale * model(batch["tokens"][:, 1:]).sum()


def test_a_changed_configuration_is_named_and_touches_nothing():
    model = jt.freeze(transformer(), "embedding")
    call = {"model": model, "data": DATA, "steps": 2, "checkpoint_dir": "saved"}
    run, before = jt.train(**call), contents("saved")
    other_text = jt.TextData.from_text("the lazy dog. " * 9, DATA.tokenizer)
    for change, message in [
        ({"batch": 4}, "batch was 12, and is now 4"),
        ({"seed": 1}, "seed was 0, and is now 1"),
        ({"steps": 3}, "schedule spans, was 2, and is now 3"),
        ({"learning_rate": 0.1}, "rate was 0.003, and is now 0.1"),
        ({"optimizer": optax.sgd(0.1)}, "rate was 0.003, and is now None"),
        ({"precision": "bfloat16"}, "precision was absent, and is now bfloat16"),
        ({"loss": partial(total, scale=2)}, r"is now total\(scale=2\)"),
        ({"data": other_text}, "fingerprint was"),
        ({"model": jt.freeze(transformer(width=8), "embedding")}, "width was 16, and is now 8"),
        ({"model": jt.select(model, "norm.eps").set(0.1)}, "model.norm.eps was 1e-05"),
        ({"model": jt.select(model, "embedding").apply(jnp.negative)}, "embedding was .* checksum"),
        ({"model": jt.select(model, nn.Dropout).set(nn.Dropout(0.5))}, "rate was 0.0"),
    ]:
        with pytest.raises(ValueError, match=message):
            jt.train(**call | change)
    assert contents("saved") == before
    assert_same(jt.train(**call | {"model": run.model}).model, run.model)


def test_another_optimiser_or_fewer_steps_is_refused():
    jt.train(LINE, [POINTS], 2, checkpoint_dir="saved", **ADAM)
    with pytest.raises(ValueError, match="the optimiser's program"):
        jt.train(LINE, [POINTS], 3, 12, optax.adam(0.1, b2=0.9), "saved", loss=squared_error)
    with pytest.raises(ValueError, match="already at step 2"):
        jt.train(LINE, [POINTS], 1, checkpoint_dir="saved", **ADAM)


def test_odd_keys_and_arrays_and_other_files_survive(tmp_path):
    (tmp_path / "saved" / "step-1").mkdir(parents=True)
    model = {"../a.b": jnp.ones(2, jnp.bfloat16), "empty": jnp.ones(0), "key": jax.random.key(1)}
    options = {"loss": lambda model, _: model["../a.b"].sum(), "optimizer": optax.sgd(0.125, 0.0)}
    for steps in (3, 4):
        run = jt.train(
            model, [POINTS], steps, checkpoint_dir="saved", checkpoint_every=1, **options
        )
    assert run.model["../a.b"].dtype == jnp.bfloat16 and run.model["../a.b"].tolist() == [0.5] * 2
    assert names() == ["step-00000003", "step-00000004", "step-1"]


def test_a_damaged_newer_or_busy_folder_is_named(tmp_path):
    def resume():
        return jt.train(LINE, [POINTS], 2, checkpoint_dir="saved", checkpoint_every=1, **ADAM)

    expected, newest = resume(), tmp_path / "saved" / "step-00000002"
    with filelock.FileLock("saved/.lock"), pytest.raises(OSError, match="Another run"):
        resume()
    shutil.rmtree(newest / "arrays" / "ocdbt.process_0")
    (newest / "arrays" / "manifest.ocdbt").write_bytes(b"")
    usual_hook = sys.unraisablehook
    with pytest.raises(ValueError, match="step-00000002 is damaged.* the one before"):
        resume()
    assert sys.unraisablehook is usual_hook
    (newest / "record" / "metadata").write_text(json.dumps({"version": 3, "step": 2}))
    with pytest.raises(ValueError, match="format version 3"):
        resume()
    shutil.rmtree(newest)
    assert resume().losses == expected.losses


DAMAGED_ARRAYS = """
import gc, pathlib, time
jt.train(transformer(), DATA, 1, checkpoint_dir="saved", show=False)
for path in pathlib.Path("saved").glob("step-*/arrays/ocdbt.process_0/d/*"):
    path.unlink()
try:
    jt.train(transformer(), DATA, 1, checkpoint_dir="saved", show=False)
except ValueError as error:
    print(error)
gc.collect()
time.sleep(0.5)  # a read that was abandoned would fail in another thread by now
"""


def test_many_damaged_arrays_give_one_error_and_no_stray_tracebacks():
    printed, errors = start(DAMAGED_ARRAYS).communicate(timeout=300)
    assert "step-00000001 is damaged" in printed
    assert "Traceback" not in errors and "Exception ignored" not in errors


def test_a_checkpoint_of_format_1_still_resumes():
    shutil.unpack_archive(PROMISES / "checkpoint-1.zip", "saved")
    model = transformer(width=4, dropout=0.2)
    saved = json.loads(Path("saved/step-00000002/record/metadata").read_text())
    resumed = jt.train(model, DATA, 4, checkpoint_dir="saved")
    assert resumed.losses[:2] == saved["losses"]
    close(resumed.model.embedding, jt.train(model, DATA, 4).model.embedding, atol=1e-5)
