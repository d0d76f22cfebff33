"""Writes shapes as `f32[head 12, dim 64]`."""

import functools
import inspect
import itertools
import re
from collections.abc import Sequence
from typing import Any

from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.node import Node
from jaxtutor.tree.walk import Place, type_name

_SHORT = {"float": "f", "bfloat": "bf", "int": "i", "uint": "u", "complex": "c"}


def shape_text(value: Any, axes: Sequence[str] = ()) -> str:
    """An array's dtype and shape, with `axes` naming the last axes. For other values, the type."""
    if not is_array(value):
        return type_name(value)
    return type_text(value.shape, value.dtype, tuple(axes))


@functools.lru_cache(4096)
def type_text(shape: tuple[int, ...], dtype: Any, axes: tuple[str, ...] = ()) -> str:
    short = re.sub(r"^[a-z]+(?=\d)", lambda word: _SHORT.get(word[0], word[0]), str(dtype))
    names = [""] * len(shape) + list(axes)
    sizes = zip(names[len(axes) :], shape, strict=True)
    return f"{short}[{', '.join(f'{name} {size}'.strip() for name, size in sizes)}]"


def axis_names(place: Place) -> tuple[str, ...]:
    """The names that the layer above gives to the axes of this array, or of this output."""
    if place.parent and isinstance(place.parent.node, Node):
        return place.parent.node.axes().get(place.key, ())
    return ()


def input_axes(layer: Any) -> tuple[str, ...]:
    """The trailing axes that a jaxtyping annotation names, on a layer's first argument."""
    hints = getattr(type(layer).__call__, "__annotations__", {})
    names = list(inspect.signature(type(layer).__call__).parameters)[1:2]
    words = getattr(hints.get(names[0]), "dim_str", "").split() if names else []
    return tuple(itertools.takewhile(str.isidentifier, reversed(words)))[::-1]
