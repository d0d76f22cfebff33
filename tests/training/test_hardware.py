"""Tests what a GPU would be given, by lowering for one and by JAX's own partitioning rules."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax._src.cudnn import fused_attention_stablehlo as cudnn
from jax._src.interpreters import mlir

import jaxtutor as jt
from jaxtutor.training import hardware
from jaxtutor.training.compiled_steps import compile_steps
from jaxtutor.training.model_arrays import ModelArrays
from jaxtutor.training.objective import next_token_loss
from jaxtutor.training.sharding import Layout
from jaxtutor.training.step import TrainingStep
from tests.training.tiny import LINE, POINTS, squared_error, transformer

T4 = SimpleNamespace(platform="gpu", compute_capability="7.5")
H100 = SimpleNamespace(platform="gpu", compute_capability="9.0")


def traced_step(device, layout, rows=4, padded=False, **options):
    step = TrainingStep(
        ModelArrays(transformer(**options)),
        next_token_loss,
        optax.sgd(0.1),
        Layout.choose(layout, rows, 0),
        dtype=jnp.bfloat16,
        kernel=hardware.attention_kernel(device, jnp.bfloat16),
        uses_gpu_forms=device.platform == "gpu",
    )
    batches = {"tokens": np.zeros((1, rows, 9), np.int32), "scored": np.ones((1, rows, 8), bool)}
    if padded:
        batches["padding_mask"] = np.ones((1, rows, 9), bool)
    batches = step.layout.put_batch(batches, axis=1)
    counters = np.int32(0), np.int32(1), np.uint32(0)
    return compile_steps(step).trace(step.state_factory.abstract, {}, batches, *counters)


def test_bfloat16_before_ampere_names_no_algorithm_that_the_card_lacks():
    def names_an_algorithm(device):
        lowered = traced_step(device, {"data": 1}).lower(lowering_platforms=("cuda",))
        return "algorithm = " in lowered.as_text()

    assert not names_an_algorithm(T4)
    assert names_an_algorithm(SimpleNamespace(platform="tpu"))  # which uses XLA's kernel


@pytest.mark.parametrize("folder, expected", [("saved", True), (None, False)])
def test_a_run_with_checkpoints_is_compiled_to_be_deterministic(monkeypatch, folder, expected):
    for_gpu = hardware.deterministic_options(H100)
    monkeypatch.setattr(hardware, "deterministic_options", lambda device: for_gpu)
    given = {}
    jit = jax.jit

    def recording_jit(function, **settings):
        given.update(settings.get("compiler_options", {}))
        return jit(function, **settings)  # XLA refuses an option that it does not know

    monkeypatch.setattr(jax, "jit", recording_jit)
    jt.train(LINE, [POINTS], 1, loss=squared_error, checkpoint_dir=folder, show=False)
    assert given.get("xla_gpu_deterministic_ops", False) == expected


@pytest.fixture
def shapes_on_each_device(monkeypatch):
    """Lets cuDNN's kernels compile on a CPU, and records the arrays that each device gives them."""
    calls = []

    def lower(context, *arrays, **settings):
        calls.append([array.shape for array in context.avals_in if array.size])

        def ones(*arrays):
            return [jnp.ones(result.shape, result.dtype) for result in context.avals_out]

        return mlir.lower_fun(ones)(context, *arrays)

    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91000)
    for kernel in cudnn._dot_product_attention_fwd_p, cudnn._dot_product_attention_bwd_p:
        monkeypatch.setitem(mlir._platform_specific_lowerings["cpu"], kernel, None)  # to undo it
        mlir.register_lowering(kernel, lower, platform="cpu")
    return calls


@pytest.mark.parametrize(
    "layout, options, rows, heads, mask_rows",
    [
        ("data", {"window": 3}, 2, 2, 1),
        ("data", {"rows": 3}, 3, 2, None),  # two devices can't share three rows evenly
        ("fsdp", {"padded": True}, 2, 2, 2),
        ("tensor", {"padded": True}, 4, 1, 4),
    ],
)
def test_each_device_gives_cudnn_arrays_that_fit_together(
    shapes_on_each_device, layout, options, rows, heads, mask_rows
):
    traced_step(H100, layout, **options).lower().compile()
    vectors = (rows, 8, heads, 8)
    forward = [vectors] * 3 + ([(mask_rows, 1, 8, 8)] if mask_rows else [])
    backward = [*forward, (rows, heads, 8), vectors, vectors]
    assert shapes_on_each_device == [forward, backward]
