"""Training on several devices and in several processes, and the choices for each device."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtutor as jt
from jaxtutor import nn
from jaxtutor.generation import decoding
from jaxtutor.generation.sampler import Sampler
from jaxtutor.nn.fused_attention import with_fused_attention
from jaxtutor.training import hardware
from jaxtutor.training.compiled_steps import compile_steps
from jaxtutor.training.model_arrays import ModelArrays
from jaxtutor.training.objective import next_token_loss
from jaxtutor.training.sharding import Layout
from jaxtutor.training.step import TrainingStep
from tests.support import close
from tests.training.tiny import DATA, output, start, transformer

CPU, TPU = SimpleNamespace(platform="cpu"), SimpleNamespace(platform="tpu")
T4 = SimpleNamespace(platform="gpu", compute_capability="7.5")
H100 = SimpleNamespace(platform="gpu", compute_capability="9.0")

RUN = """
import json, optax, sys
def run(steps=3, **options):
    model = transformer(heads=8, dropout=0.1)
    run = jt.train(model, DATA, steps, optimizer=optax.sgd(0.3, 0.9), show=False, **options)
    weights = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(run.model)])
    numbers = [*run.losses, run.validation_loss, *weights.tolist()]
    print("\\nRESULT", json.dumps(numbers), flush=True)
"""


def results(process):
    lines = output(process).splitlines()
    return [json.loads(line.removeprefix("RESULT")) for line in lines if line.startswith("RESULT")]


@pytest.fixture(scope="module")
def on_one_device():
    model, optimizer = transformer(heads=8, dropout=0.1), optax.sgd(0.3, 0.9)
    run = jt.train(model, DATA, 3, optimizer=optimizer, layout={"data": 1})
    weights = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(run.model)])
    return [*run.losses, run.validation_loss, *weights]


EIGHT_DEVICES = """
import shutil
run(layout="data")  # 8 does not divide the batch of 12
run(layout="tensor")
run(layout="fsdp", checkpoint_dir="saved", checkpoint_every=1)
shutil.rmtree("saved/step-00000003")
run(layout={"data": 2, "fsdp": 2, "tensor": 2}, checkpoint_dir="saved")
"""


def test_each_layout_on_eight_devices_matches_one(on_one_device):
    data, tensor, fsdp, mixed = results(start(RUN + EIGHT_DEVICES, devices=8))
    for found in (data, fsdp, tensor, mixed):
        close(found, on_one_device, atol=2e-5)


TWO_PROCESSES = """
address = sys.argv[1]
jax.distributed.initialize(
    address, 2, int(sys.argv[2]), coordinator_bind_address=address,
    cluster_detection_method="deactivate",
)
assert (jax.device_count(), jax.local_device_count()) == (4, 2)
run(2, layout="fsdp", checkpoint_dir="saved")
run(checkpoint_dir="saved")
"""


def test_two_processes_train_and_resume_together(on_one_device):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    processes = [start(RUN + TWO_PROCESSES, address, index, devices=2) for index in range(2)]
    with ThreadPoolExecutor() as pool:  # one whose output went unread would hold up the other
        first, second = pool.map(results, processes)
    assert first == second
    close(first[1], on_one_device, atol=2e-5)


def training_step(model, layout, **options):
    layout = Layout.choose(layout, 4, 0)
    return TrainingStep(ModelArrays(model), next_token_loss, optax.adamw(1e-3), layout, **options)


def arguments_of(step):
    batches = {"tokens": np.zeros((3, 4, 9), np.int32), "scored": np.ones((3, 4, 8), bool)}
    return step.state_factory.abstract, {}, batches, np.int32(0), np.int32(3), np.uint32(0)


@pytest.mark.parametrize(
    "layout, qkv, down",
    [
        ("data", (3, 2, 8, 16), (16, 64)),
        ("fsdp", (3, 2, 8, 8), (8, 64)),
        ("tensor", (3, 1, 8, 16), (16, 32)),
    ],
)
def test_weights_and_their_moments_are_split_along_named_axes(layout, qkv, down):
    state = training_step(transformer(), layout).state_factory.abstract
    for arrays in (state.weights.params, state.optimizer_state[0].nu):
        shards = {path: array.sharding.shard_shape(array.shape) for path, array in arrays.items()}
        assert shards["blocks.0.attention.qkv.weight"] == qkv
        assert shards["blocks.0.mlp.down.weight"] == down


def test_a_tensor_parallel_step_gathers_no_weights():
    step = training_step(transformer(), "tensor")
    program = compile_steps(step).lower(*arguments_of(step)).compile().as_text()
    assert " all-reduce(" in program and " all-gather(" not in program


def test_on_a_cpu_a_small_model_takes_as_many_devices_as_divide_the_batch():
    def devices(rows, weights):
        return Layout.choose(None, rows, weights).mesh.size

    assert (devices(12, 10**6), devices(7, 10**6), devices(12, 10**8)) == (2, 1, 1)


@pytest.mark.parametrize(
    "device, bfloat16, kernel",
    [(CPU, False, None), (T4, False, None), (H100, True, "cudnn"), (TPU, True, "xla")],
)
def test_each_platform_has_its_precision_and_kernel(device, bfloat16, kernel):
    assert hardware.has_fast_bfloat16(device) == bfloat16
    assert hardware.attention_kernel(device, jnp.bfloat16) == kernel
    assert hardware.attention_kernel(device, None) != "cudnn"


def test_the_fused_kernel_gives_the_same_logits_and_yields_to_edits():
    model = transformer(layers=2, kv_heads=1, window=3, score_multiplier=0.7)
    model = jt.select(model, "blocks.1.attention.pattern").insert_after(jnp.square)
    tokens, mask = jt.pad([[3, 1, 4, 1, 5], [9, 2]])
    fused = with_fused_attention(model, "xla")
    assert "BTNH" in jax.jit(fused).lower(tokens).as_text(debug_info=True)
    is_real = np.asarray(mask)
    fused_logits = np.asarray(jax.jit(fused)(tokens, mask))
    plain_logits = np.asarray(jax.jit(model)(tokens, mask))
    close(fused_logits[is_real], plain_logits[is_real])


def test_a_kernel_that_will_not_compile_gives_way(monkeypatch, on_one_device):
    monkeypatch.setattr(hardware, "attention_kernel", lambda *_: "cudnn")
    model = transformer(heads=8, dropout=0.1)
    close(jt.train(model, DATA, 3, optimizer=optax.sgd(0.3, 0.9)).losses, on_one_device[:3])


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_training_and_decoding_steps_lower_for_accelerators(platform):
    def lowered(function, *args):
        exported = jax.export.export(function, platforms=[platform])(*args)
        assert exported.platforms == (platform,)
        return exported

    model = transformer(dropout=0.1)
    step = training_step(
        model, "fsdp", dtype=jnp.bfloat16, kernel="xla", remat="blocks.*", accumulate=2
    )
    exported = lowered(compile_steps(step), *arguments_of(step))
    assert exported.nr_devices == 2 and "xbf16>" in exported.mlir_module()

    rest = np.ones(8, bool), Sampler.of(0.7, 5, 0.9, [0]), jax.random.key(0)
    prompt = jt.inference(model), np.zeros((2, 4), np.int32), np.int32(3), *rest
    assert "dot_general" in lowered(jax.jit(decoding.prefill), *prompt).mlir_module()
    so_far = jax.eval_shape(decoding.prefill, *prompt)
    decode = lowered(jax.jit(decoding.decode), prompt[0], so_far, 4, *rest)
    assert "stablehlo.while" in decode.mlir_module()


def test_a_model_that_was_split_comes_back_split_the_same_way():
    mesh = jax.make_mesh((2,), ("x",))
    with jax.set_mesh(mesh):
        layer = nn.Linear(jax.device_put(np.ones((4, 2), np.float32), jax.P("x")))
        options = {"optimizer": optax.sgd(0.5), "loss": lambda layer, batch: layer(batch).sum()}
        run = jt.train(layer, [np.ones((2, 2))], 2, validation=[np.ones((2, 2))], **options)
    assert run.model.weight.sharding == layer.weight.sharding
    assert (np.asarray(run.model.weight) == -1).all() and (np.asarray(layer.weight) == 1).all()
