"""Writes the type of an array as text, such as `f32[head 12, dim 64]`, and finds its axis names."""

import functools
import inspect
import re
from collections.abc import Sequence
from typing import Any

from jax.typing import DTypeLike

from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.node import Node
from jaxtutor.tree.walk import Place, type_name

_SHORT_NAMES = {"float": "f", "bfloat": "bf", "int": "i", "uint": "u", "complex": "c"}
_WORD_BEFORE_BITS = re.compile(r"^[a-z]+(?=\d)")  # such as the "float" in "float32"


def shape_text(value: Any, axes: Sequence[str] = ()) -> str:
    """Returns an array's dtype and shape as text, or the name of any other value's type.

    `axes` holds names for the array's last axes.
    """
    if not is_array(value):
        return type_name(value)
    return type_text(value.shape, value.dtype, tuple(axes))


@functools.lru_cache(4096)
def type_text(shape: tuple[int, ...], dtype: DTypeLike, axes: tuple[str, ...] = ()) -> str:
    """Returns a shape and a dtype as text. `axes` holds names for the last axes."""
    short_dtype = _WORD_BEFORE_BITS.sub(lambda word: _SHORT_NAMES.get(word[0], word[0]), str(dtype))
    padded_names = [""] * len(shape) + list(axes)
    names = padded_names[len(axes) :]  # one for each axis
    sizes = [f"{name} {size}".strip() for name, size in zip(names, shape, strict=True)]
    return f"{short_dtype}[{', '.join(sizes)}]"


def axis_names(place: Place) -> tuple[str, ...]:
    """Returns the axis names that a layer gives to one of its arrays or to a sublayer's output.

    A layer may also rename the axes of a sublayer's array, under a key such as "norm.scale".
    """
    layer = place.parent
    if not (layer and isinstance(layer.node, Node)):
        return ()
    names = layer.node.axes().get(place.key, ())
    if names and layer.parent and isinstance(layer.parent.node, Node):
        return layer.parent.node.axes().get(f"{layer.step}.{place.step}", names)
    return names


def input_axes(layer: Any) -> tuple[str, ...]:
    """Returns the last axis names in the jaxtyping annotation of a layer's first argument."""
    call = type(layer).__call__
    argument_names = list(inspect.signature(call).parameters)[1:]  # without `self`
    if not argument_names:
        return ()
    annotation = getattr(call, "__annotations__", {}).get(argument_names[0])
    names: list[str] = []
    for word in reversed(getattr(annotation, "dim_str", "").split()):
        if not word.isidentifier():  # such as `*batch`
            break
        names.insert(0, word)
    return tuple(names)
