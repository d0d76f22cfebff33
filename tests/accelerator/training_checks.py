"""Checks whole runs of `jt.train` on the accelerator, with its default precision and kernel."""

import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
import optax

import jaxtutor as jt
from jaxtutor.training.objective import next_token_loss
from tests.accelerator.comparing import ROUNDED, assert_close, on_cpu, random_batch, random_model


def losses():
    """Checks a run against a plain loop on the CPU. cuDNN refuses heads of this size."""
    model = random_model("small", heads=8)
    batch = random_batch(model)
    run = jt.train(model, [batch], 5, optimizer=optax.sgd(0.5), show=False)

    expected = []
    for _ in range(5):
        loss, gradient = on_cpu(jax.value_and_grad(next_token_loss), model, batch)
        model = jax.tree.map(lambda weight, slope: weight - 0.5 * slope, model, gradient)
        expected.append(loss)
    assert_close("the fall of the loss", -np.diff(run.losses), -np.diff(expected), ROUNDED)


def _train_with_checkpoints(size):
    jax.config.update("jax_enable_compilation_cache", False)  # each process compiles its own step
    data = jt.TextData.builtin()
    # A long context and a small vocabulary make many threads add to the same gradient.
    sizes = {"context": 1024, "heads": 4, "width": 256} if size == "large" else {}
    model = random_model("small", vocab=data.vocab_size, dropout=0.1, **sizes)
    batches = [np.random.default_rng(0).integers(20, size=(8, model.config.context + 1))]
    run = jt.train(model, batches, 20, checkpoint_dir="saved", checkpoint_every=10, show=False)
    return run.losses, jax.device_get(jax.tree.leaves(run.model))


def _in_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def resuming(size):
    """Checks that another process, which resumes a run half way, ends with the very same bits."""
    unbroken = _in_new_process(_train_with_checkpoints, size)
    shutil.rmtree("saved/step-00000020")
    resumed = _in_new_process(_train_with_checkpoints, size)
    jax.tree.map(np.testing.assert_array_equal, resumed, unbroken)
