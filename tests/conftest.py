import os

# Before JAX starts, so that tests can shard.
os.environ["JAX_NUM_CPU_DEVICES"] = "2"

import jax
import pytest

import jaxtutor as jt
from tests.support import lacking


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """Every test runs in an empty folder of its own, where its progress is kept."""
    monkeypatch.delenv("JAXTUTOR_WORKSPACE", raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def model():
    """A small transformer with large random weights, so that every part affects the logits."""
    config = jt.TransformerConfig(vocab=50, context=8, layers=3, heads=4, width=16)
    leaves, structure = jax.tree.flatten(jt.Transformer.init(config, jax.random.key(0)))
    keys = jax.random.split(jax.random.key(1), len(leaves))
    return structure.unflatten(
        leaf + 0.3 * jax.random.normal(key, leaf.shape)
        for leaf, key in zip(leaves, keys, strict=True)
    )


@pytest.fixture(scope="session")
def gpt2():
    try:
        return jt.load_pretrained("openai-community/gpt2")
    except ConnectionError:
        lacking("GPT-2 needs the network, or a copy in the hub's cache")
