"""Handles sharded arrays, which are arrays that are split over several devices.

On a mesh with explicit axes, as `jax.make_mesh` makes, an array's type says how it is split. JAX
then refuses any operation whose result could be split in more than one way.
"""

import contextlib
import zlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxtutor.tree.arrays import is_tracer


def explicit_sharding_of(array: Any) -> jax.NamedSharding | None:
    """Returns how an array is split along explicit mesh axes, or None if it is not."""
    array_type = jax.typeof(array) if isinstance(array, jax.Array) else array
    sharding = getattr(array_type, "sharding", None)
    is_split = isinstance(sharding, jax.NamedSharding) and any(sharding.spec)
    return sharding if is_split else None


def unsharded(array: Any, keep: int = 0) -> Any:
    """Returns an array that is no longer split, except along its first `keep` axes."""
    sharding = explicit_sharding_of(array)
    if sharding is None or not any(sharding.spec[keep:]):
        return array
    if not is_tracer(array):
        sharding = array.sharding  # outside `jit` and `set_mesh`, only this one knows its devices
    return jax.sharding.reshard(array, sharding.update(spec=jax.P(*sharding.spec[:keep])))


@contextlib.contextmanager
def no_mesh() -> Iterator[None]:
    """Turns `jax.set_mesh` off for a block. Under it, JAX refuses to compute on a single device."""
    has_mesh = not jax.sharding.get_abstract_mesh().empty
    with jax.set_mesh(None) if has_mesh else contextlib.nullcontext():
        yield


def copy_to_host(array: Any) -> np.ndarray:
    """Returns a whole array as a NumPy array, even if other processes hold parts of it."""
    if getattr(array, "is_fully_addressable", True) or array.is_fully_replicated:
        return np.array(array)
    return multihost_utils.process_allgather(array, tiled=True)


def checksum(tree: Any) -> int:
    """Returns the CRC-32 of all the arrays in a tree. It does not depend on how they are split."""
    total = 0
    for array in jax.tree.leaves(tree):
        total = zlib.crc32(copy_to_host(array).tobytes(), total)
    return total
