import dataclasses
import gc
import os
import signal

from jaxtutor.system import machine
from tests.support import NO_OPTIMISER, lacking

# Before JAX starts. With two devices, tests can shard.
os.environ.update(NO_OPTIMISER, JAX_NUM_CPU_DEVICES="2")
machine.prepare()  # all processes and later runs share compiled code, as under `jaxtutor lab`

import jax
import pytest

import jaxtutor as jt

# A shell's background job starts with interrupts ignored, and some tests send one.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """Runs every test in an empty folder of its own, where its progress is kept."""
    monkeypatch.delenv("JAXTUTOR_WORKSPACE", raising=False)
    monkeypatch.setenv("JAXTUTOR_COURSE", "")  # so that it is put back after a `--course`
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(autouse=True, scope="module")
def _forget_compiled_code():
    """Empties JAX's caches, which would otherwise grow to gigabytes over a run."""
    yield
    jax.clear_caches()
    gc.collect()


def roughened(model):
    leaves, structure = jax.tree.flatten(model)
    keys = jax.random.split(jax.random.key(1), len(leaves))
    return structure.unflatten(
        leaf + 0.3 * jax.random.normal(key, leaf.shape)
        for leaf, key in zip(leaves, keys, strict=True)
    )


@pytest.fixture(scope="session")
def model():
    """A small transformer with large random weights, so that every part affects the logits."""
    config = jt.TransformerConfig(vocab=50, context=8, layers=3, heads=4, width=16)
    return roughened(jt.Transformer.init(config, jax.random.key(0)))


@pytest.fixture(scope="session")
def modern(model):
    """The same sizes, with every option that GPT-2 lacks."""
    options = {"norm": "rms", "gated": True, "kv_heads": 2, "rope_base": 100.0, "window": 3}
    options |= {"out_norms": True, "tied": False, "score_cap": 2.0, "logit_cap": 5.0, "bias": False}
    config = dataclasses.replace(model.config, parallel=True, **options)
    return roughened(jt.Transformer.init(config, jax.random.key(0)))


@pytest.fixture
def compilations():
    events = []

    def listen(name, *args, **kwargs):
        if name.endswith("backend_compile_duration"):
            events.append(kwargs.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(scope="session")
def gpt2():
    try:
        return jt.load_pretrained("openai-community/gpt2")
    except ConnectionError:
        lacking("GPT-2 needs the network, or a copy in the hub's cache")
