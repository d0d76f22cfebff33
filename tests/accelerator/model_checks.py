"""Checks that a transformer computes on the accelerator what it computes on the CPU."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxtutor as jt
from jaxtutor.nn.fused_attention import with_fused_attention
from jaxtutor.training import hardware
from jaxtutor.training.gpu_forms import loss_for_gpu, model_for_gpu
from jaxtutor.training.objective import next_token_loss
from tests.accelerator.comparing import (
    FLOAT32,
    ROUNDED,
    assert_close,
    in_dtype,
    on_accelerator,
    on_cpu,
    random_batch,
    random_model,
)


def _logits_and_gradient(model, batch, dtype=jnp.float32, kernel=None, gpu_forms=False):
    loss = loss_for_gpu(next_token_loss) if gpu_forms else next_token_loss

    def prepared(model):
        model = in_dtype(model, dtype)
        model = model_for_gpu(model) if gpu_forms else model
        return with_fused_attention(model, kernel) if kernel else model

    mask = [batch["padding_mask"][:, :-1]] if "padding_mask" in batch else []
    logits = prepared(model)(batch["tokens"][:, :-1], *mask)
    gradient = jax.grad(lambda model: loss(prepared(model), batch))(model)
    return jnp.where(batch["scored"][..., None], logits, 0), gradient


def logits_and_gradients(family):
    model = random_model(family)
    batch = random_batch(model, padded=True)
    right_logits, right_gradient = on_cpu(_logits_and_gradient, model, batch)
    for precision, tolerance in [("highest", FLOAT32), (None, ROUNDED)]:
        logits, gradient = on_accelerator(_logits_and_gradient, model, batch, precision=precision)
        label = f"at the {precision or 'default'} precision"
        assert_close(f"logits {label}", logits, right_logits, tolerance)
        assert_close(f"gradient {label}", gradient, right_gradient, tolerance)


def attention_kernel(family):
    """Checks each kernel that `jt.train` may choose here, in bfloat16, against plain float32."""
    device = jax.devices()[0]
    kernels = {None, hardware.attention_kernel(device, jnp.bfloat16)}
    kernels |= {hardware.attention_kernel(device, jnp.float32)}
    if device.platform == "cpu":
        kernels = {"xla"}
    model = random_model(family)
    for padded in (False, True):
        batch = random_batch(model, padded)
        expected = on_cpu(_logits_and_gradient, model, batch)
        for kernel in sorted(kernels, key=str):
            options = {"kernel": kernel, "gpu_forms": device.platform != "tpu"}
            run = functools.partial(_logits_and_gradient, dtype=jnp.bfloat16, **options)
            label = f"{kernel or 'einsums'}, {'with' if padded else 'without'} padding"
            assert_close(label, on_accelerator(run, model, batch), expected, ROUNDED)


def cache(family):
    """Checks that each token from the KV cache is the best one in a plain call on the CPU."""
    model = random_model(family)
    context = model.config.context
    batch = random_batch(model)
    prompts, is_real = jt.pad([batch["tokens"][0, : context // 4], batch["tokens"][1, :2]])
    count = context // 2
    cases = [("float32", "highest", FLOAT32), ("bfloat16", None, ROUNDED)]
    for dtype, precision, tolerance in cases:
        with jax.default_matmul_precision(precision):
            options = {"temperature": 0, "padding_mask": is_real, "cache": True}
            new = np.asarray(jt.generate(in_dtype(model, dtype), prompts, count, **options))
        text = np.concatenate([prompts, new[:, :-1]], axis=1)
        mask = np.pad(is_real, [(0, 0), (0, count - 1)], constant_values=True)
        logits = on_cpu(jt.Transformer.__call__, model, text, mask)[:, -count:]

        # Rounding may decide between two tokens whose logits are nearly equal.
        chosen = np.take_along_axis(logits, new[..., None], axis=-1)[..., 0]
        shortfall = (logits.max(axis=-1) - chosen).max() / np.abs(logits).max()
        print(f"{dtype}: {(logits.argmax(axis=-1) == new).sum()} of {new.size} tokens are the same")
        assert shortfall < tolerance, f"a token's logit is short of the best by {shortfall:.1e}"
