"""Defines `QuantizedArray`, which stands for a matrix of weights and stores it in 8 bits.

It takes the place of the array in its layer, so the layer keeps its class and its path. It is here,
and not in `nn`, because the code that counts parameters must know it.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int8

from jaxtutor.tree.arrays import is_array, is_inexact
from jaxtutor.tree.node import Node, static
from jaxtutor.tree.shapes import type_text
from jaxtutor.tree.walk import Place


class TableColumns(Node):
    """What the columns of a quantized table of token vectors share.

    All the vectors of such a table are often far from zero in a few columns, and differ little
    there. With only a scale for each row, rounding would lose those differences.

    Attributes:
        spread: The number that each column's values are multiplied by.
        mean: The mean of the rows, which is added after that.
        has_mean: False for each row that is so near zero that the mean is not added to it.
    """

    spread: Float[Array, "*stack width"]
    mean: Float[Array, "*stack width"]
    has_mean: Bool[Array, "*stack vocab"]

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        return {"spread": ("width",), "mean": ("width",), "has_mean": ("vocab",)}

    def summary(self) -> str:
        return "a spread and a mean for each column"


def _on_floats(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    """Returns a method that applies a function to the array that its object stands for."""

    def method(self: "QuantizedArray", *args: Any) -> Any:
        array = self.dequantized()
        return function(*args, array) if reflected else function(array, *args)

    return method


class QuantizedArray(Node):
    """A matrix that is stored as 8-bit integers, and a scale that each row is multiplied by.

    `jnp.asarray` and `np.asarray` give the matrix itself, and so do indexing and arithmetic.
    Training does not change it.

    Attributes:
        integers: Numbers from -127 to 127, with the output axes first and then the input axes.
        row_scale: One number for each row, or output. Its dtype is that of the matrix.
        columns: More numbers for each column if this is a table of token vectors, or else None.
        outputs: The names of the output axes.
        inputs: The names of the input axes.
    """

    integers: Int8[Array, "..."]
    row_scale: Float[Array, "..."]
    columns: TableColumns | None = None
    outputs: tuple[str, ...] = static(default=("out",))
    inputs: tuple[str, ...] = static(default=("in",))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the matrix."""
        return self.integers.shape

    @property
    def ndim(self) -> int:
        """The number of its axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of its elements."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        """The floating-point dtype of the matrix."""
        return self.row_scale.dtype

    @property
    def T(self) -> Array:
        """The transposed matrix, as a plain array."""
        return self.dequantized().T

    def dequantized(self) -> Array:
        """Returns the matrix as a plain array."""
        wide = jnp.promote_types(self.dtype, jnp.float32)
        input_axes = tuple(range(-len(self.inputs), 0))
        matrix = jnp.asarray(self.integers, wide) * jnp.expand_dims(self.row_scale, input_axes)
        if self.columns is not None:
            means = self.columns.has_mean[..., None] * self.columns.mean[..., None, :]
            matrix = matrix * self.columns.spread[..., None, :] + means
        return matrix.astype(self.dtype)

    def with_dtype(self, dtype: DTypeLike) -> Self:
        """Returns a copy that has the same int8 values, and stands for a matrix of this dtype."""
        return jax.tree.map(
            lambda leaf: leaf.astype(dtype) if is_inexact(leaf.dtype) else leaf, self
        )

    def rows(self, look_up: Callable[[Array], Array]) -> Array:
        """Returns some rows of a table, which a function picks from any `[vocab, n]` array."""
        wide = jnp.promote_types(self.dtype, jnp.float32)
        rows = look_up(self.integers).astype(wide) * look_up(self.row_scale[:, None])
        if self.columns is not None:
            means = look_up(self.columns.has_mean[:, None]) * self.columns.mean
            rows = rows * self.columns.spread + means
        return rows.astype(self.dtype)

    def buffers(self) -> Iterable[tuple[str, ...]]:
        return [("integers",), ("row_scale",), ("columns",)]

    def axes(self) -> Mapping[str, tuple[str, ...]]:
        return {"integers": self.outputs + self.inputs, "row_scale": self.outputs}

    def summary(self) -> str:
        if not (is_array(self.integers) and is_array(self.row_scale)):  # as in an optax mask
            return ""
        return f"{type_text(self.shape, self.dtype, self.outputs + self.inputs)} in int8"

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        return True  # as for any other node

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.dequantized(), dtype)

    def __jax_array__(self) -> Array:
        return self.dequantized()

    def __iter__(self) -> Any:
        return iter(self.dequantized())  # `__getitem__` alone would never end: JAX clamps an index

    astype = _on_floats(jnp.astype)
    reshape = _on_floats(lambda array, *shape: array.reshape(*shape))
    __getitem__ = _on_floats(operator.getitem)
    __neg__ = _on_floats(operator.neg)
    __add__ = __radd__ = _on_floats(operator.add)
    __mul__ = __rmul__ = _on_floats(operator.mul)
    __sub__ = _on_floats(operator.sub)
    __rsub__ = _on_floats(operator.sub, reflected=True)
    __truediv__ = _on_floats(operator.truediv)
    __matmul__ = _on_floats(operator.matmul)
    __rmatmul__ = _on_floats(operator.matmul, reflected=True)


def dequantized(weight: Any) -> Any:
    """Returns the array that a `QuantizedArray` stands for, and any other value as it is."""
    return weight.dequantized() if isinstance(weight, QuantizedArray) else weight


def quantized_arrays(places: Iterable[Place]) -> list[Place]:
    """Returns the places of the `QuantizedArray`s at or below some places, each of them once."""
    below = (place for top in places for place in top.walk())
    found = {place.address: place for place in below if isinstance(place.node, QuantizedArray)}
    return list(found.values())


def holds_quantized_integers(place: Place) -> bool:
    """Returns whether a place holds the int8 array of a `QuantizedArray`."""
    parent = place.parent.node if place.parent else None
    return isinstance(parent, QuantizedArray) and place.key == "integers"
