"""Checks a Pallas kernel for causal attention, which never holds all the scores at once."""

import functools
import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl

from jaxtutor.training import hardware
from tests.accelerator.comparing import ROUNDED, assert_close, on_accelerator

BLOCK = 128  # the number of queries, and of keys, that the kernel takes at a time


def _attention_kernel(q_ref, k_ref, v_ref, out_ref):
    """Attends from one block of one head's queries. It reads the keys a block at a time."""
    query_block = pl.program_id(1)
    q = q_ref[...]  # [BLOCK, dim]
    query_slots = query_block * BLOCK + jax.lax.broadcasted_iota(jnp.int32, (BLOCK, BLOCK), 0)

    def add_key_block(key_block, so_far):
        highest, total, weighted = so_far
        rows = pl.ds(pl.multiple_of(key_block * BLOCK, BLOCK), BLOCK)
        k, v = k_ref[rows, :], v_ref[rows, :]
        scores = jnp.einsum("qd,kd->qk", q, k, preferred_element_type=jnp.float32)
        key_slots = key_block * BLOCK + jax.lax.broadcasted_iota(jnp.int32, (BLOCK, BLOCK), 1)
        scores = jnp.where(key_slots <= query_slots, scores * q.shape[-1] ** -0.5, -jnp.inf)

        # The sums so far are relative to the highest score so far, which this block may raise.
        new_highest = jnp.maximum(highest, scores.max(axis=1, keepdims=True))
        shrink = jnp.exp(highest - new_highest)
        weights = jnp.exp(scores - new_highest)
        total = shrink * total + weights.sum(axis=1, keepdims=True)
        added = jnp.dot(weights.astype(v.dtype), v, preferred_element_type=jnp.float32)
        return new_highest, total, shrink * weighted + added

    column = jnp.zeros((BLOCK, 1), jnp.float32)
    start = column - jnp.inf, column, jnp.zeros(q.shape, jnp.float32)
    _, total, weighted = jax.lax.fori_loop(0, query_block + 1, add_key_block, start)
    out_ref[...] = (weighted / total).astype(out_ref.dtype)


def blockwise_attention(q, k, v, **options):
    """Returns causal attention for arrays of `[head, seq, dim]`. `seq` is a multiple of BLOCK."""
    heads, length, dim = q.shape
    one_block = pl.BlockSpec((None, BLOCK, dim), lambda head, block: (head, block, 0))
    whole_head = pl.BlockSpec((None, length, dim), lambda head, block: (head, 0, 0))
    return pl.pallas_call(
        _attention_kernel,
        jax.ShapeDtypeStruct(q.shape, q.dtype),
        grid=(heads, length // BLOCK),
        in_specs=[one_block, whole_head, whole_head],
        out_specs=one_block,
        **options,
    )(q, k, v)


def _how_to_run(device):
    """Returns a description, and the options of `pallas_call` that suit a device."""
    if device.platform == "tpu":
        return "compiled by Mosaic", {}
    # JAX 0.12 has dropped Triton, and with it the only way to compile a `pallas_call` for a GPU.
    has_triton = importlib.util.find_spec("jax.experimental.pallas.triton") is not None
    if has_triton and hardware.has_fast_bfloat16(device):
        from jax.experimental.pallas import triton

        return "compiled by Triton", {"compiler_params": triton.CompilerParams()}
    return "interpreted, not compiled", {"interpret": True}


def attention():
    q, k, v = np.random.default_rng(0).normal(size=(3, 2, 3 * BLOCK, 64)).astype(jnp.bfloat16)
    label, options = _how_to_run(jax.devices()[0])
    found = on_accelerator(functools.partial(blockwise_attention, **options), q, k, v)

    q, k, v = (array.astype(np.float64) for array in (q, k, v))
    weights = np.tril(np.exp(q @ k.swapaxes(1, 2) / 8))
    assert_close(label, found, weights @ v / weights.sum(axis=-1, keepdims=True), ROUNDED / 4)
