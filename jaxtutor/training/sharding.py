"""Where each array lives. The step is written for one device, and the compiler does the rest."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding

from jaxtutor.nn.stack import stacks_above
from jaxtutor.tree.shapes import axis_names
from jaxtutor.tree.sharding import copy_to_host
from jaxtutor.tree.walk import Place
from jaxtutor.validation import check_count

_WAYS = {"data": "data-parallel", "fsdp": "fully sharded", "tensor": "tensor-parallel"}
_BATCH = ("data", "fsdp")
_TENSOR_AXES = ("head", "hidden", "vocab")
# Past this many weights, one CPU device keeps every core busy, and copies would only cost memory.
_SMALL = 2**24


@dataclasses.dataclass(frozen=True)
class Layout:
    """A mesh with the axes data, fsdp and tensor. Those that are not used have size 1."""

    mesh: Mesh

    @classmethod
    def choose(cls, wish: str | Mapping[str, int] | None, rows: int, weights: int) -> Self:
        """`rows` is the size of the batches that the model will be called on."""
        devices = jax.devices()
        sizes = _usual(rows, weights) if wish is None else wish
        sizes = {sizes: len(devices)} if isinstance(sizes, str) else sizes
        if not (isinstance(sizes, Mapping) and sizes.keys() <= _WAYS.keys()):
            raise ValueError(
                "layout is 'data', 'fsdp' or 'tensor', or a number of devices for each, as in "
                f"{{'data': 2, 'tensor': 4}}. It can't be {wish!r}."
            )
        for name, size in sizes.items():
            check_count(f"layout[{name!r}]", size)
        count = math.prod(sizes.values())
        if count > len(devices) or (count < len(devices) and jax.process_count() > 1):
            raise ValueError(
                f"The layout {wish} takes {count} devices, but JAX has {len(devices)}."
            )
        shape, auto = tuple(sizes.get(name, 1) for name in _WAYS), (AxisType.Auto,) * len(_WAYS)
        if devices[0].platform == "tpu" and jax.process_count() == 1 and count == len(devices):
            return cls(jax.make_mesh(shape, tuple(_WAYS), auto))  # follows the chips' wiring
        return cls(Mesh(np.reshape(devices[:count], shape), tuple(_WAYS), axis_types=auto))

    @property
    def device(self) -> Any:
        return self.mesh.local_devices[0]

    @property
    def everywhere(self) -> NamedSharding:
        return NamedSharding(self.mesh, jax.P())

    def of_weight(self, place: Place) -> NamedSharding:
        """Tensor parallelism splits heads, hidden units or the vocabulary. FSDP splits the width.

        An axis that the devices don't divide stays whole. With no width, FSDP takes the longest.
        """
        shape, sizes = place.node.shape, self.mesh.shape
        names = dict(zip(reversed(range(len(shape))), reversed(axis_names(place)), strict=False))
        axes = range(len(stacks_above(place)), len(shape))
        wanted = {
            "tensor": [axis for axis in axes if names.get(axis) in _TENSOR_AXES],
            "fsdp": sorted(axes, key=lambda axis: (names.get(axis) != "width", -shape[axis])),
        }
        spec: list[str | None] = [None] * len(shape)
        for way, choices in wanted.items():
            fitting = [axis for axis in choices if not spec[axis] and shape[axis] % sizes[way] == 0]
            if fitting and sizes[way] > 1:
                spec[fitting[0]] = way
        return NamedSharding(self.mesh, jax.P(*spec))

    def of_optimizer(self, state: Any, places: Mapping[str, Place]) -> Any:
        """What an optimiser keeps for a weight, such as Adam's moments, lives with that weight."""

        def sharding(keys: Any, leaf: Any) -> NamedSharding:
            place = places.get(getattr(keys[-1], "key", "")) if keys else None
            is_alike = place is not None and place.node.shape == leaf.shape
            return self.of_weight(place) if place and is_alike else self.everywhere

        return jax.tree.map_with_path(sharding, state)

    def put_batch(self, batch: Any, axis: int = 0) -> Any:
        """Rows that don't divide among the devices go to all of them, until `split_rows`."""
        ways = math.prod(self.mesh.shape[name] for name in _BATCH)
        split = NamedSharding(self.mesh, jax.P(*[None] * axis, _BATCH))

        def place(array: Any) -> jax.Array:
            divides = array.ndim > axis and array.shape[axis] % ways == 0
            return put(array, split if divides else self.everywhere)

        return jax.tree.map(place, batch)

    def split_rows(self, batch: Any) -> Any:
        """Inside `jit`, where the compiler pads the devices that get fewer rows."""
        split = NamedSharding(self.mesh, jax.P(_BATCH))
        return jax.tree.map(
            lambda it: jax.lax.with_sharding_constraint(it, split) if it.ndim else it, batch
        )

    def __str__(self) -> str:
        count, hosts = self.mesh.size, jax.process_count()
        devices = f"{count} {self.device.platform.upper()} device{'s' * (count > 1)}"
        ways = " and ".join(text for name, text in _WAYS.items() if self.mesh.shape[name] > 1)
        return devices + f" in {hosts} processes" * (hosts > 1) + f", {ways}" * bool(ways)


def _usual(rows: int, weights: int) -> dict[str, int]:
    devices = jax.devices()
    if devices[0].platform != "cpu" or jax.process_count() > 1:
        return {"data": len(devices)}
    # CPU devices share the same cores, so leaving some out wastes less than padding would.
    most = len(devices) if weights <= _SMALL else 1
    return {"data": max(count for count in range(1, most + 1) if rows % count == 0)}


def put(array: Any, sharding: Any) -> jax.Array:
    """Every process holds the same array, and gives its own devices their parts."""
    if sharding.is_fully_addressable or not getattr(array, "is_fully_addressable", True):
        return jax.device_put(array, sharding)
    whole = np.asarray(array)
    return jax.make_array_from_callback(whole.shape, sharding, lambda index: whole[index])


def beside(array: jax.Array, other: Any) -> jax.Array:
    """A copy that lives where the other array does."""
    if getattr(other, "committed", False):
        return put(copy_to_host(array), other.sharding)
    return jax.device_put(copy_to_host(array))


def agreed(number: int) -> int:
    """The first process's number. Processes that took different steps would wait for ever."""
    if jax.process_count() == 1:
        return number
    return int(multihost_utils.broadcast_one_to_all(np.int32(number)))
