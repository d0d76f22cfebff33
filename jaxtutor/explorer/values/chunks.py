"""Reads an array in chunks, on whichever devices it is, so that little extra memory is needed."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtutor.explorer.protocol import ShardData
from jaxtutor.tree.arrays import is_prng_key, is_tracer
from jaxtutor.tree.interop import pytorch

CHUNK_SIZE = 2**22
"""The largest number of values that are worked on at one time."""

Box = Sequence[range]
"""A part of an array, as the positions that it covers along each axis."""

_NO_VALUES = "This has a shape and a dtype, but no values."
_EMPTY = "This array is empty."


def why_unreadable(array: Any) -> str | None:
    """Returns a sentence that says why an array's values can't be shown, or None if they can."""
    if pytorch.is_tensor(array):
        return _why_tensor_is_unreadable(array)
    if is_tracer(array) or isinstance(array, jax.ShapeDtypeStruct):
        return _NO_VALUES
    if isinstance(array, jax.Array) and array.is_deleted():
        return "This array was deleted, or donated to a jitted function."
    if isinstance(array, jax.Array) and not array.is_fully_addressable:
        return "Parts of this array are on other hosts."
    if not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool or is_prng_key(array)):
        return "This array does not hold numbers."
    return None if array.size else _EMPTY


def has_no_values(array: Any) -> bool:
    """Returns whether an array is only a shape and a dtype, or was deleted. This is quick."""
    if isinstance(array, jax.Array):
        return is_tracer(array) or array.is_deleted()
    return isinstance(array, jax.ShapeDtypeStruct)


def _why_tensor_is_unreadable(tensor: Any) -> str | None:
    if pytorch.is_meta_tensor(tensor):
        return _NO_VALUES
    if pytorch.is_sparse_or_quantized(tensor):
        return "The values of sparse and quantised tensors are not shown."
    return _EMPTY if pytorch.TensorType.of(tensor).is_empty else None


def is_on_several_devices(array: Any) -> bool:
    """Returns whether an array is sharded or replicated."""
    return isinstance(array, jax.Array) and len(array.devices()) > 1


def chunks_of(array: Any) -> Iterator[Any]:
    """Yields chunks that together hold each of an array's values once.

    The chunks of a JAX array stay on their devices. Those of any other array are NumPy arrays.
    """
    for _, chunk in chunks_in(array, [range(length) for length in array.shape]):
        yield chunk


def chunks_in(array: Any, box: Box) -> Iterator[tuple[list[int], Any]]:
    """Yields the chunks of one part of an array, each with the index of its first value."""
    for shard_start, shard in _distinct_shards(array):
        box_in_shard = [
            range(max(span.start - offset, 0), min(span.stop - offset, length))
            for span, offset, length in zip(box, shard_start, shard.shape, strict=True)
        ]
        if not all(box_in_shard):  # this shard has none of it
            continue
        for part in _split(box_in_shard):
            start = [offset + span.start for offset, span in zip(shard_start, part, strict=True)]
            yield start, _cut_out(shard, part)


def _distinct_shards(array: Any) -> Iterator[tuple[Sequence[int], Any]]:
    """Yields the index at which each shard starts, and its data. Replicas are left out."""
    if not is_on_several_devices(array):
        yield [0] * array.ndim, array
        return
    for shard in array.addressable_shards:
        if shard.replica_id == 0:
            yield [span.start or 0 for span in shard.index], shard.data


def _split(box: Box) -> Iterator[Box]:
    """Cuts a box along its first axes until each part is small enough."""
    size = math.prod(len(span) for span in box)
    if size <= CHUNK_SIZE:
        yield box
        return
    axis = next(axis for axis, span in enumerate(box) if len(span) > 1)
    span = box[axis]
    step = max(1, CHUNK_SIZE * len(span) // size)
    for start in range(0, len(span), step):
        yield from _split([*box[:axis], span[start : start + step], *box[axis + 1 :]])


def _cut_out(array: Any, box: Box) -> Any:
    sizes = tuple(len(span) for span in box)
    if sizes == tuple(array.shape):
        return array if isinstance(array, jax.Array) else pytorch.on_host(array)
    if isinstance(array, jax.Array):  # with a dynamic start, all slices share one compilation
        return jax.lax.dynamic_slice(array, [span.start for span in box], sizes)
    return pytorch.on_host(array[tuple(slice(span.start, span.stop) for span in box)])


def integer_dtype_of(array: Any) -> type | None:
    """Returns a 64-bit type that holds an array's integers or booleans, or None for any others."""
    name = pytorch.TensorType.of(array).dtype if pytorch.is_tensor(array) else array.dtype.name
    if name.startswith("uint"):
        return np.uint64
    return np.int64 if name.startswith(("int", "bool")) else None


def as_real(chunk: Any) -> Any:
    """Returns the magnitudes of complex values. Any other values are returned as they are."""
    return abs(chunk) if jnp.issubdtype(chunk.dtype, jnp.complexfloating) else chunk


@jax.jit
def _gather(array: jax.Array, indices: list[np.ndarray]) -> jax.Array:
    return array[jnp.ix_(*indices)]


def take_grid(array: Any, indices: Sequence[np.ndarray]) -> np.ndarray:
    """Returns `array[np.ix_(*indices)]` in 64 bits. Only those values are copied to the host.

    Args:
        array: Any readable array.
        indices: For each axis, the positions to take.
    """
    shape = [len(positions) for positions in indices]
    grid: np.ndarray = np.empty(shape, integer_dtype_of(array) or float)
    for starts, shard in _distinct_shards(array):
        masks = []  # for each axis, which of the wanted positions this shard holds
        local_indices = []
        for positions, start, length in zip(indices, starts, shard.shape, strict=True):
            mask = (start <= positions) & (positions < start + length)
            masks.append(mask)
            local_indices.append(positions[mask] - start)
        if not all(mask.any() for mask in masks):
            continue
        if isinstance(shard, jax.Array):
            values = _gather(shard, local_indices)
        else:
            values = shard[np.ix_(*local_indices)]
        grid[np.ix_(*masks)] = as_real(pytorch.on_host(values))
    return grid


def describe_shards(array: Any) -> list[ShardData] | None:
    """Returns each block of an array with the devices that hold it, or None for a single device."""
    if not is_on_several_devices(array):
        return None
    devices_by_block = defaultdict(list)
    for device, slices in array.sharding.devices_indices_map(array.shape).items():
        spans = []
        for axis_slice, length in zip(slices, array.shape, strict=True):
            start, stop, _ = axis_slice.indices(length)
            spans.append((start, stop))
        devices_by_block[tuple(spans)].append(str(device))
    return [
        {"spans": list(block), "devices": devices} for block, devices in devices_by_block.items()
    ]
