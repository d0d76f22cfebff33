"""Says which numbers of an activation the user wants: all its units, some, or some directions."""

import math
from typing import Any

import numpy as np

from jaxtutor.tree.shapes import shape_text


class ChosenUnits:
    """Turns activations into one number for each chosen unit.

    Args:
        path: The path of the layer, for error messages.
        shape: The shape of one token's activation.
        units: The argument of `jt.top_examples`.
        directions: The argument of `jt.top_examples`.

    Attributes:
        indices: The index of each chosen unit, `[unit, axis]`.
    """

    def __init__(self, path: str, shape: tuple[int, ...], units: Any, directions: Any) -> None:
        self._path = path
        self._shape = shape or (1,)
        self._columns: np.ndarray | slice = slice(None)
        self._directions = None
        if directions is not None:
            self._directions = self._checked_directions(directions)
            self.indices = np.arange(len(self._directions))[:, None]
        elif units is not None:
            self.indices = self._checked_units(units)
            self._columns = np.asarray(np.ravel_multi_index(tuple(self.indices.T), self._shape))
        else:
            self.indices = np.indices(self._shape).reshape(len(self._shape), -1).T

    def values_in(self, activations: np.ndarray) -> np.ndarray:
        """Turns `[window, seq, ...]` into `[window, seq, unit]`, in float32 or more."""
        flat = activations.reshape(*activations.shape[:2], -1)[..., self._columns]
        flat = flat.astype(np.float64 if flat.dtype == np.float64 else np.float32, copy=False)
        return flat if self._directions is None else flat @ self._directions.T.astype(flat.dtype)

    def _checked_units(self, units: Any) -> np.ndarray:
        indices = np.asarray(units)
        axis_count = len(self._shape)
        if axis_count == 1:
            indices = indices[..., None]
        has_right_shape = indices.ndim in (1, 2) and indices.shape[-1] == axis_count
        if indices.dtype.kind not in "iu" or not indices.size or not has_right_shape:
            form = "an integer" if axis_count == 1 else f"a tuple of {axis_count} integers"
            raise TypeError(
                f"A token has units of shape {self._shape} at {self._path}, so units is {form} or "
                f"a list of them, not {units!r}. For a vector, use directions=."
            )
        indices = indices.reshape(-1, axis_count).astype(np.int64)
        sizes = np.array(self._shape)
        if ((indices < -sizes) | (indices >= sizes)).any():
            raise IndexError(
                f"A token has units of shape {self._shape} at {self._path}, so it lacks {units!r}."
            )
        return indices % sizes

    def _checked_directions(self, directions: Any) -> np.ndarray:
        """Returns the directions as `[direction, feature]`."""
        vectors = np.asarray(directions)
        fits = self._shape in (vectors.shape, vectors.shape[1:]) and vectors.size > 0
        if not fits or vectors.dtype.kind in "OUSc":
            raise ValueError(
                f"A token has units of shape {self._shape} at {self._path}, so directions is one "
                f"real array of that shape or a stack of them, not {shape_text(directions)}."
            )
        return vectors.reshape(-1, math.prod(self._shape))
