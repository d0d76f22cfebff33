"""Describes one array for the inspector, and cuts it into the tiles of a heatmap."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxtutor.explorer.protocol import ArraySummary, AxisData, HeatmapPlane, TileData
from jaxtutor.explorer.values.chunks import describe_shards, take_grid, why_unreadable
from jaxtutor.explorer.values.encoding import as_base64
from jaxtutor.explorer.values.statistics import statistics_and_histogram
from jaxtutor.tree.arrays import is_prng_key, keys_as_integers
from jaxtutor.tree.sharding import no_mesh

TILE_SIDE = 128


@dataclasses.dataclass(frozen=True, eq=False)
class ArrayView:
    """An array that the browser is looking at.

    Attributes:
        array: A JAX or NumPy array, or a PyTorch tensor.
        axes: The names of its last axes.
        labels: By the name of an axis, a label for each position along it, such as a token.
    """

    array: Any
    axes: tuple[str, ...] = ()
    labels: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    @no_mesh()
    def summary(self) -> ArraySummary:
        """Returns the array's statistics, histogram, axes and shards."""
        if reason := why_unreadable(self.array):
            return {"note": reason}
        numbers = keys_as_integers(self.array)
        names = self.axes
        note = None
        if is_prng_key(self.array):
            names = (*names, "word")
            note = "A typed random key, shown by the words that it holds."
        elif "complex" in str(numbers.dtype):
            note = "Complex values are shown by magnitude."
        statistics, histogram = statistics_and_histogram(numbers)
        return {
            "note": note,
            "axes": self._describe_axes(numbers.shape, names),
            "shards": describe_shards(numbers),
            "statistics": statistics,
            "histogram": histogram,
        }

    def _describe_axes(self, shape: Sequence[int], last_names: tuple[str, ...]) -> list[AxisData]:
        axes: list[AxisData] = []
        unnamed_count = len(shape) - len(last_names)
        for axis, size in enumerate(shape):
            name = f"axis{axis}" if axis < unnamed_count else last_names[axis - unnamed_count]
            labels = self.labels.get(name, [])
            labels_fit = len(labels) == size
            axes.append({"name": name, "size": size, "labels": labels if labels_fit else None})
        return axes

    @no_mesh()
    def tile(self, start: Sequence[int], plane: HeatmapPlane) -> TileData:
        """Returns up to TILE_SIDE by TILE_SIDE values.

        Args:
            start: The index of the tile's first value, with one number for each axis of the array.
            plane: The two axes that the tile runs along, and the step along each.
        """
        if reason := why_unreadable(self.array):
            raise ValueError(reason)
        numbers = keys_as_integers(self.array)
        start = [int(position) for position in start]
        shape = tuple(numbers.shape)
        if not _is_index_into(shape, start):
            raise IndexError(f"{start} is not an index into an array of shape {shape}.")

        indices = [np.array([position]) for position in start]
        lengths = []
        for axis, step in zip((plane["down"], plane["across"]), plane["stride"], strict=True):
            if axis < 0:  # the heatmap has no axis in this direction
                lengths.append(1)
                continue
            stop = min(start[axis] + TILE_SIDE * step, shape[axis])
            indices[axis] = np.arange(start[axis], stop, step)
            lengths.append(len(indices[axis]))
        height, width = lengths

        values = take_grid(numbers, indices)  # its axes are still in the array's own order
        if plane["down"] > plane["across"]:
            values = values.reshape(width, height).T
        is_float64 = numbers.dtype.itemsize > 4 or "int" in str(
            numbers.dtype
        )  # float32 rounds ints
        data = as_base64(values.astype("<f8" if is_float64 else "<f4"))
        return {"height": height, "width": width, "isFloat64": is_float64, "data": data}


def _is_index_into(shape: Sequence[int], index: Sequence[int]) -> bool:
    if len(index) != len(shape):
        return False
    return all(0 <= position < length for position, length in zip(index, shape, strict=True))
