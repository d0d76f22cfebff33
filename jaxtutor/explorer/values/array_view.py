"""Describes one array for the inspector, and cuts it into the tiles of a heatmap."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxtutor.explorer.protocol import ArraySummary, AxisData, HeatmapPlane, NonFiniteKind, TileData
from jaxtutor.explorer.values.chunks import describe_shards, take_grid, why_unreadable
from jaxtutor.explorer.values.encoding import as_base64, number_text
from jaxtutor.explorer.values.non_finite import bring_non_finite_into, next_non_finite
from jaxtutor.explorer.values.statistics import statistics_and_histogram
from jaxtutor.tree.arrays import is_prng_key, keys_as_integers
from jaxtutor.tree.interop.pytorch import on_host
from jaxtutor.tree.sharding import no_mesh

TILE_SIDE = 128

_LARGEST_EXACT_FLOAT = 2**53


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
        elif "complex" in str(numbers.dtype) and numbers.ndim:
            note = "Complex values are shown by magnitude."
        summary = statistics_and_histogram(numbers)
        summary["note"] = note
        summary["axes"] = self._describe_axes(numbers.shape, names)
        summary["shards"] = describe_shards(numbers)
        if not numbers.ndim:
            summary["scalar"] = number_text(on_host(numbers)[()])
        return summary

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

        down, across = plane["down"], plane["across"]
        box = [range(position, position + 1) for position in start]
        strides = [1] * len(shape)
        for axis, step in zip((down, across), plane["stride"], strict=True):
            if axis >= 0:  # or the heatmap has no axis in this direction
                box[axis] = range(start[axis], min(start[axis] + TILE_SIDE * step, shape[axis]))
                strides[axis] = step
        indices = [np.array(span[::step]) for span, step in zip(box, strides, strict=True)]
        values = take_grid(numbers, indices)  # its axes are still in the array's own order
        is_skipping = max(strides, default=1) > 1
        origins = bring_non_finite_into(values, numbers, box, strides) if is_skipping else {}

        height, width = _in_plane(values.shape, plane, missing=1)
        if down > across:
            values = values.reshape(width, height).T
        is_integer = values.dtype.kind != "f"
        is_float64 = is_integer or numbers.dtype.itemsize > 4  # float32 rounds large integers
        data = as_base64(values.astype("<f8" if is_float64 else "<f4"))
        tile: TileData = {"height": height, "width": width, "isFloat64": is_float64, "data": data}
        if is_integer and abs(values.astype(float)).max() >= _LARGEST_EXACT_FLOAT:
            tile["integers"] = [str(value) for value in values.ravel().tolist()]
        if origins:
            tile["moved"] = [
                (_in_plane(sample, plane, missing=0), _in_plane(origin, plane, missing=0))
                for sample, origin in origins.items()
            ]
        return tile

    @no_mesh()
    def locate(self, kind: NonFiniteKind, after: Sequence[int] | None) -> list[int] | None:
        """Returns the index of the next NaN or infinity, or None if there is none."""
        if reason := why_unreadable(self.array):
            raise ValueError(reason)
        return next_non_finite(keys_as_integers(self.array), kind, after)


def _in_plane(per_axis: Sequence[int], plane: HeatmapPlane, missing: int) -> tuple[int, int]:
    """Returns the numbers of the two axes that a heatmap shows, and `missing` for no axis."""
    down, across = plane["down"], plane["across"]
    return (per_axis[down] if down >= 0 else missing, per_axis[across] if across >= 0 else missing)


def _is_index_into(shape: Sequence[int], index: Sequence[int]) -> bool:
    if len(index) != len(shape):
        return False
    return all(0 <= position < length for position, length in zip(index, shape, strict=True))
