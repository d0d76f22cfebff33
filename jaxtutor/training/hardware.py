"""What suits each kind of device: the precision, and the way to compute attention."""

from typing import Any

import jax.numpy as jnp

from jaxtutor.nn.fused_attention import Kernel


def has_fast_bfloat16(device: Any) -> bool:
    """TPUs do, and NVIDIA's cards from Ampere on."""
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return device.platform == "tpu" or (major.isdigit() and int(major) >= 8)


def attention_kernel(device: Any, dtype: Any) -> Kernel | None:
    """None stands for the einsums of `nn.Attention`, which are the fastest on a CPU."""
    if device.platform == "cpu":
        return None
    is_flash = device.platform == "gpu" and has_fast_bfloat16(device) and dtype == jnp.bfloat16
    return "cudnn" if is_flash else "xla"
