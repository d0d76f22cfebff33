"""Decides which devices hold each weight and each row of a batch.

The training step is written as if for one device. The compiler adds the communication that these
shardings need.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np
import optax
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, Sharding
from jax.tree_util import KeyPath

from jaxtutor.nn.stack import stacks_above
from jaxtutor.system.plurals import plural
from jaxtutor.tree.shapes import axis_names
from jaxtutor.tree.sharding import copy_to_host
from jaxtutor.tree.walk import Place
from jaxtutor.validation import check_count

# Each axis of the mesh, and how the display describes a layout that uses it.
_MESH_AXES = {"data": "data-parallel", "fsdp": "fully sharded", "tensor": "tensor-parallel"}
_MESH_AXES_OF_ROWS = ("data", "fsdp")  # the rows of a batch are split along both
_TENSOR_PARALLEL_AXES = ("head", "hidden", "vocab")  # the axes of a weight that "tensor" splits
# With more weights than this, one CPU device keeps every core busy. More would only cost memory.
_MOST_WEIGHTS_FOR_SEVERAL_CPUS = 2**24


@dataclasses.dataclass(frozen=True)
class Layout:
    """How a run shares its work among devices.

    Attributes:
        mesh: The devices, in a grid with the axes "data", "fsdp" and "tensor". An axis that the
            run does not use has size 1.
    """

    mesh: Mesh

    @classmethod
    def choose(cls, layout: str | Mapping[str, int] | None, rows: int, weight_count: int) -> Self:
        """Arranges the devices.

        Args:
            layout: The argument of `jt.train`. With None, the other two arguments decide.
            rows: The number of rows that the model is called on at once.
            weight_count: The number of parameters in the model.
        """
        if layout is None:
            layout = {"data": _default_device_count(rows, weight_count)}
        sizes = _checked_sizes(layout)
        shape = tuple(sizes.get(name, 1) for name in _MESH_AXES)
        names = tuple(_MESH_AXES)
        axis_types = (AxisType.Auto,) * len(names)

        devices = jax.devices()[: math.prod(shape)]
        uses_all = len(devices) == jax.device_count()
        if devices[0].platform == "tpu" and uses_all and jax.process_count() == 1:
            return cls(jax.make_mesh(shape, names, axis_types))  # it follows the chips' wiring
        return cls(Mesh(np.reshape(devices, shape), names, axis_types=axis_types))

    @property
    def device(self) -> jax.Device:
        """One of this process's devices, to tell what kind they are."""
        return self.mesh.local_devices[0]

    @property
    def replicated(self) -> NamedSharding:
        """The sharding that gives every device a whole copy of an array."""
        return NamedSharding(self.mesh, jax.P())

    def weight_sharding(self, place: Place) -> NamedSharding:
        """Returns how the weight at a place is split among the devices.

        Tensor parallelism splits the heads, the hidden units or the vocabulary. FSDP splits the
        width, or else the longest axis. An axis stays whole if the devices can't share it evenly.
        """
        shape = place.node.shape
        # The names belong to the last axes, since each Stack above the weight adds a first axis.
        name_of = dict(zip(reversed(range(len(shape))), reversed(axis_names(place)), strict=False))
        axes = range(len(stacks_above(place)), len(shape))
        candidates = {
            "tensor": [axis for axis in axes if name_of.get(axis) in _TENSOR_PARALLEL_AXES],
            "fsdp": sorted(axes, key=lambda axis: (name_of.get(axis) != "width", -shape[axis])),
        }
        spec: list[str | None] = [None] * len(shape)
        for mesh_axis, weight_axes in candidates.items():
            device_count = self.mesh.shape[mesh_axis]
            for axis in weight_axes:
                if device_count > 1 and spec[axis] is None and shape[axis] % device_count == 0:
                    spec[axis] = mesh_axis
                    break
        return NamedSharding(self.mesh, jax.P(*spec))

    def optimizer_shardings(self, state: optax.OptState, places: Mapping[str, Place]) -> Any:
        """Returns a sharding for each array of an optimiser's state.

        What the optimiser keeps for a weight, such as Adam's moments, is split like that weight.
        Everything else is replicated.

        Args:
            state: The optimiser's state. It holds what belongs to a weight under the weight's path.
            places: The place of each weight, by path.
        """

        def sharding(keys: KeyPath, array: jax.ShapeDtypeStruct) -> NamedSharding:
            weight = places.get(getattr(keys[-1], "key", "")) if keys else None
            if weight is not None and weight.node.shape == array.shape:
                return self.weight_sharding(weight)
            return self.replicated

        return jax.tree.map_with_path(sharding, state)

    def put_batch(self, batch: Any, axis: int = 0) -> Any:
        """Copies a batch to the devices, giving each an equal share of the rows along `axis`.

        If the rows can't be shared equally, every device gets them all. `split_rows` then splits
        them inside the step.
        """
        device_count = math.prod(self.mesh.shape[name] for name in _MESH_AXES_OF_ROWS)
        axes_before_rows = [None] * axis
        by_rows = NamedSharding(self.mesh, jax.P(*axes_before_rows, _MESH_AXES_OF_ROWS))

        def put(array: np.ndarray) -> jax.Array:
            splits_evenly = array.ndim > axis and array.shape[axis] % device_count == 0
            return put_on_devices(array, by_rows if splits_evenly else self.replicated)

        return jax.tree.map(put, batch)

    def split_rows(self, batch: Any) -> Any:
        """Splits a batch's rows among the devices, inside `jit`, where any number can be split.

        The compiler adds padding on the devices that get fewer rows.
        """
        by_rows = NamedSharding(self.mesh, jax.P(_MESH_AXES_OF_ROWS))

        def split(array: jax.Array) -> jax.Array:
            return jax.lax.with_sharding_constraint(array, by_rows) if array.ndim else array

        return jax.tree.map(split, batch)

    def split_rows_and_heads(self, array: jax.Array) -> jax.Array:
        """Splits the first two axes of `[batch, head, ...]`, each if it can be shared evenly."""
        rows, heads = array.shape[:2]
        row_devices = math.prod(self.mesh.shape[name] for name in _MESH_AXES_OF_ROWS)
        of_rows = _MESH_AXES_OF_ROWS if rows % row_devices == 0 else None
        of_heads = "tensor" if heads % self.mesh.shape["tensor"] == 0 else None
        sharding = NamedSharding(self.mesh, jax.P(of_rows, of_heads))
        return jax.lax.with_sharding_constraint(array, sharding)

    def __str__(self) -> str:
        count = self.mesh.size
        text = f"{count} {self.device.platform.upper()} {plural('device', count)}"
        if jax.process_count() > 1:
            text += f" in {jax.process_count()} processes"
        methods = [method for name, method in _MESH_AXES.items() if self.mesh.shape[name] > 1]
        if methods:
            text += f", {' and '.join(methods)}"
        return text


def _default_device_count(rows: int, weight_count: int) -> int:
    if jax.devices()[0].platform != "cpu" or jax.process_count() > 1:
        return jax.device_count()
    if weight_count > _MOST_WEIGHTS_FOR_SEVERAL_CPUS:
        return 1
    # CPU devices share the same cores, so leaving some out wastes less than padding the rows would.
    return max(count for count in range(1, jax.device_count() + 1) if rows % count == 0)


def _checked_sizes(layout: str | Mapping[str, int]) -> Mapping[str, int]:
    """Returns the number of devices along each axis that a `layout` argument names."""
    available = jax.device_count()
    sizes = {layout: available} if isinstance(layout, str) else layout
    if not (isinstance(sizes, Mapping) and sizes.keys() <= _MESH_AXES.keys()):
        raise ValueError(
            "layout is 'data', 'fsdp' or 'tensor', or a number of devices for each, as in "
            f"{{'data': 2, 'tensor': 4}}. It can't be {layout!r}."
        )
    for name, size in sizes.items():
        check_count(f"layout[{name!r}]", size)
    needed = math.prod(sizes.values())
    may_leave_some_out = jax.process_count() == 1
    if needed > available or (needed < available and not may_leave_some_out):
        raise ValueError(f"The layout {layout} takes {needed} devices, but JAX has {available}.")
    return sizes


def put_on_devices(array: jax.Array | np.ndarray, sharding: Sharding) -> jax.Array:
    """Does what `jax.device_put` does, also when the devices belong to several processes.

    Every process must hold the same array. Each gives its own devices their parts of it.
    """
    is_held_by_this_process = getattr(array, "is_fully_addressable", True)
    if sharding.is_fully_addressable or not is_held_by_this_process:
        return jax.device_put(array, sharding)
    whole = np.asarray(array)
    return jax.make_array_from_callback(whole.shape, sharding, lambda index: whole[index])


def copy_with_sharding_of(array: jax.Array, original: jax.Array | np.ndarray) -> jax.Array:
    """Returns a copy of an array on the devices of `original`, or else on the default device."""
    if isinstance(original, jax.Array) and original.committed:
        return put_on_devices(copy_to_host(array), original.sharding)
    return jax.device_put(copy_to_host(array))


def broadcast_from_first_process(number: int) -> int:
    """Returns process 0's number on every process.

    The processes must all take the same steps. Otherwise one waits for ever for the others.
    """
    if jax.process_count() == 1:
        return number
    return int(multihost_utils.broadcast_one_to_all(np.int32(number)))
