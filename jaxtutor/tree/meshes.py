"""Arrays on a mesh with explicit axes, as from `jax.make_mesh`, whose types say how they are split.

JAX refuses any operation on them whose result could be split in more than one way.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax


@contextlib.contextmanager
def no_mesh() -> Iterator[None]:
    """Under `jax.set_mesh`, JAX refuses to compute on one shard or on one device."""
    is_set = not jax.sharding.get_abstract_mesh().empty
    with jax.set_mesh(None) if is_set else contextlib.nullcontext():
        yield


def split_of(array: Any) -> jax.NamedSharding | None:
    """How an array's type is split along explicit axes, or None if it is not."""
    if isinstance(array, jax.Array):
        array = jax.typeof(array)
    sharding = getattr(array, "sharding", None)
    return sharding if isinstance(sharding, jax.NamedSharding) and any(sharding.spec) else None


def gathered(array: Any, keep: int = 0) -> Any:
    """The array, split along no more than its first `keep` axes."""
    sharding = split_of(array)
    if sharding is None or not any(sharding.spec[keep:]):
        return array
    if not isinstance(array, jax.core.Tracer):
        sharding = array.sharding  # outside `jit` and `set_mesh`, only this one knows its devices
    return jax.sharding.reshard(array, sharding.update(spec=jax.P(*sharding.spec[:keep])))
