import os
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
PROMISES = ROOT / "tests/promises"

# Most tests spend their time compiling, and XLA takes half as long with its optimiser off.
NO_OPTIMISER = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
if version("jax").startswith("0.10."):
    NO_OPTIMISER = {
        "XLA_FLAGS": "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=0"
    }


def lacking(reason):
    """Skips a test that this machine can't run. In CI, that is a failure."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def import_nnx():
    """Imports Flax NNX, which a new JAX can break. Mark a test that calls this `nnx`."""
    try:
        from flax import nnx
    except ImportError as error:
        lacking(f"Flax NNX does not import with this JAX: {error}")
    return nnx


def close(actual, expected, atol=2e-4):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, atol=atol, rtol=1e-5, equal_nan=False)


def greedy(model, prompt, count=4):
    """Returns what generation should give, by running the whole text for each token."""
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(model(ids)[-1].argmax()))
    return ids[len(prompt) :]


def import_torch():
    """Imports PyTorch. Mark a test that calls this `reference`."""
    try:
        import torch
    except ImportError:
        lacking("this needs PyTorch: install the `reference` extra")
    return torch
