"""Models and data small enough that compiling is all that a run costs."""

import functools
import os
import string
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np

import jaxtutor as jt
from tests.support import ROOT

FIFTY = jt.TextData.from_text(string.ascii_letters[:48] + " .").tokenizer
DATA = jt.TextData.from_text("the quick brown fox jumps over the lazy dog. " * 5, FIFTY)
LINE = {"slope": np.zeros((), np.float32), "height": np.zeros((), np.float32)}
POINTS = np.array([0.0, 1.0, 2.0, 3.0]), np.array([1.0, 2.5, 5.5, 7.0])


def squared_error(line, batch):
    x, y = batch
    return jnp.square(line["slope"] * x + line["height"] - y).mean()


@functools.cache
def transformer(**options):
    """Returns a tiny model. NumPy draws its weights, the same in every release of JAX."""
    sizes = {"vocab": 50, "context": 8, "layers": 1, "heads": 2, "width": 16}
    config, rng = jt.TransformerConfig(**sizes | options), np.random.RandomState(0)
    shapes = jax.eval_shape(lambda: jt.Transformer.init(config, jax.random.key(0)))

    def random_like(weight):
        return jnp.asarray(rng.normal(0, 0.3, weight.shape).astype("f4"))

    return jax.tree.map(random_like, shapes)


def assert_same(tree, other):
    jax.tree.map(np.testing.assert_array_equal, tree, other)


def start(code, *args, devices=1):
    """Runs some code in a new process, with the names of this module."""
    prelude = "from tests.training.tiny import *\n"
    return subprocess.Popen(
        [sys.executable, "-c", prelude + code, *map(str, args)],
        env=os.environ | {"PYTHONPATH": str(ROOT), "JAX_NUM_CPU_DEVICES": str(devices)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output(process):
    """Waits for a process to succeed, and returns what it printed."""
    try:
        printed, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return printed
