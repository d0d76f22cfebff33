"""Arrays on a mesh with explicit axes, as from `jax.make_mesh`, whose types say how they are split.

JAX refuses any operation on them whose result could be split in more than one way.
"""

import contextlib
import zlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils


@contextlib.contextmanager
def no_mesh() -> Iterator[None]:
    """Under `jax.set_mesh`, JAX refuses to compute on one shard or on one device."""
    is_set = not jax.sharding.get_abstract_mesh().empty
    with jax.set_mesh(None) if is_set else contextlib.nullcontext():
        yield


def explicit_sharding_of(array: Any) -> jax.NamedSharding | None:
    """How an array's type is split along explicit axes, or None if it is not."""
    if isinstance(array, jax.Array):
        array = jax.typeof(array)
    sharding = getattr(array, "sharding", None)
    return sharding if isinstance(sharding, jax.NamedSharding) and any(sharding.spec) else None


def unsharded(array: Any, keep: int = 0) -> Any:
    """The array, split along no more than its first `keep` axes."""
    sharding = explicit_sharding_of(array)
    if sharding is None or not any(sharding.spec[keep:]):
        return array
    if not isinstance(array, jax.core.Tracer):
        sharding = array.sharding  # outside `jit` and `set_mesh`, only this one knows its devices
    return jax.sharding.reshard(array, sharding.update(spec=jax.P(*sharding.spec[:keep])))


def copy_to_host(array: Any) -> np.ndarray:
    if getattr(array, "is_fully_addressable", True) or array.is_fully_replicated:
        return np.array(array)
    return multihost_utils.process_allgather(array, tiled=True)


def checksum(tree: Any) -> int:
    total = 0
    for array in jax.tree.leaves(tree):
        total = zlib.crc32(copy_to_host(array).tobytes(), total)
    return total
