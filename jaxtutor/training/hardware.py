"""Chooses the precision and the attention kernel that suit each kind of device."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxtutor.nn.fused_attention import Kernel

_AMPERE = 8  # the major compute capability of NVIDIA's first cards with bfloat16


def has_fast_bfloat16(device: jax.Device) -> bool:
    """Returns whether a device computes quickly in bfloat16, as TPUs and recent NVIDIA cards do."""
    if device.platform == "tpu":
        return True
    capability = str(getattr(device, "compute_capability", ""))  # such as "9.0"
    major = capability.partition(".")[0]
    return major.isdigit() and int(major) >= _AMPERE


def attention_kernel(device: jax.Device, dtype: DTypeLike | None) -> Kernel | None:
    """Returns the fastest fused kernel for attention on a device.

    None stands for the einsums of `nn.Attention`. On a CPU they are the fastest. On a card before
    Ampere they are the only choice, because XLA's kernel asks for an algorithm that it lacks.
    """
    if not has_fast_bfloat16(device):
        return None
    if device.platform == "gpu" and dtype == jnp.bfloat16:
        return "cudnn"
    return "xla"


def deterministic_options(device: jax.Device) -> dict[str, bool | int]:
    """Returns the options with which XLA compiles a step that gives the same bits in every run."""
    if device.platform != "gpu":
        return {}
    return {
        # By default, threads add to a sum in any order, and each process picks its own kernels by
        # timing them. A resumed run would then drift away from an unbroken one.
        "xla_gpu_deterministic_ops": True,
        # Triton's matrix products are fast only after such timing. cuBLAS's need none.
        "xla_gpu_enable_triton_gemm": False,
        # This would join the three products of `LinearByParts` again.
        "xla_gpu_dot_merger_threshold_mb": 0,
    }
