"""Reads an array a piece at a time, wherever it lives and however it is sharded."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.tree.interop.pytorch import TensorType, is_tensor, on_host

PIECE = 2**22
"""Working on this many values at a time bounds the memory that a statistic needs."""


def why_unreadable(array: Any) -> str | None:
    if is_tensor(array):
        if array.is_meta:
            return "This has a shape and a dtype, but no values."
        if array.is_quantized or str(array.layout) != "torch.strided":
            return "The values of sparse and quantised tensors are not shown."
        return None if all(TensorType.of(array).shape) else "This array is empty."
    if isinstance(array, jax.core.Tracer | jax.ShapeDtypeStruct):
        return "This has a shape and a dtype, but no values."
    if isinstance(array, jax.Array) and array.is_deleted():
        return "This array was deleted, or donated to a jitted function."
    if isinstance(array, jax.Array) and not array.is_fully_addressable:
        return "Parts of this array are on other hosts."
    is_numeric = jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool or is_key(array)
    if not is_numeric:
        return "This array does not hold numbers."
    return None if array.size else "This array is empty."


def is_key(array: Any) -> bool:
    return isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def _shards(array: Any) -> Iterator[tuple[Sequence[int], Any]]:
    """Where each distinct shard starts, and its data."""
    if isinstance(array, jax.Array) and len(array.devices()) > 1:
        for shard in array.addressable_shards:
            if shard.replica_id == 0:
                yield [part.start or 0 for part in shard.index], shard.data
    else:
        yield [0] * array.ndim, array


def pieces(array: Any) -> Iterator[Any]:
    """Parts that cover the array once. Those of a JAX array stay on their devices."""
    for _, shard in _shards(array):
        yield from _split(shard)


def _split(array: Any) -> Iterator[Any]:
    size = math.prod(array.shape)
    if size <= PIECE:
        yield array if isinstance(array, jax.Array) else on_host(array)
        return
    axis, length = next((axis, n) for axis, n in enumerate(array.shape) if n > 1)
    step = max(1, PIECE * length // size)
    for start in range(0, length, step):
        count = min(step, length - start)
        if isinstance(array, jax.Array):  # a dynamic start needs one compilation for all
            yield from _split(jax.lax.dynamic_slice_in_dim(array, start, count, axis))
        else:
            yield from _split(array[(*[slice(None)] * axis, slice(start, start + count))])


def real(piece: Any) -> Any:
    return abs(piece) if jnp.issubdtype(piece.dtype, jnp.complexfloating) else piece


_gather = jax.jit(lambda array, picks: array[jnp.ix_(*picks)])


def take(array: Any, picks: Sequence[np.ndarray]) -> np.ndarray:
    """`array[np.ix_(*picks)]` in float64. Only those values come to the host."""
    taken = np.empty([len(pick) for pick in picks])
    for starts, shard in _shards(array):
        local = [pick - start for pick, start in zip(picks, starts, strict=True)]
        held = [(it >= 0) & (it < size) for it, size in zip(local, shard.shape, strict=True)]
        if all(it.any() for it in held):
            local = [it[mask] for it, mask in zip(local, held, strict=True)]
            part = _gather(shard, local) if isinstance(shard, jax.Array) else shard[np.ix_(*local)]
            taken[np.ix_(*held)] = real(on_host(part))
    return taken


def placement(array: Any) -> list[dict[str, Any]] | None:
    """Each block of an array that is on several devices, with the devices that hold it."""
    if not isinstance(array, jax.Array) or len(array.devices()) == 1:
        return None
    blocks = defaultdict(list)
    for device, index in array.sharding.devices_indices_map(array.shape).items():
        spans = tuple(it.indices(size)[:2] for it, size in zip(index, array.shape, strict=True))
        blocks[spans].append(str(device))
    return [{"spans": spans, "devices": devices} for spans, devices in blocks.items()]
