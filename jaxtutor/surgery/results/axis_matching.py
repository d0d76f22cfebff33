"""Works out what a result's axes are after the user has changed its arrays with `jax.tree.map`.

Only the shapes can be seen. So an axis keeps its name if there is just one way to get the new
shapes from the old, and otherwise it has none.
"""

import itertools
from collections.abc import Mapping

from jaxtutor.surgery.results.origin import EXAMPLE, NamedAxis

UNNAMED = ""
_MAX_DIFFERENT_AXES = 8

_Axes = tuple[NamedAxis, ...]
_Shape = tuple[int, ...]


def match_axes(
    old: Mapping[str, _Axes], shapes: Mapping[str, _Shape]
) -> dict[str, tuple[str, ...]]:
    """Returns the names of the axes of each new shape. One that can't be told is `UNNAMED`.

    Args:
        old: The axes that each path's array had when the tool returned it.
        shapes: The shape that each path's array has now.

    >>> from jaxtutor.surgery.results.axis_matching import NamedAxis, match_axes
    >>> match_axes({"a": (NamedAxis("position", 3), NamedAxis("head", 4))}, {"a": (4,)})
    {'a': ('head',)}
    """
    known_shapes = {path: shape for path, shape in shapes.items() if path in old}
    names = _names_if_axes_were_dropped(old, known_shapes)
    for path, shape in shapes.items():
        if path not in names:
            names[path] = _names_by_size(old.get(path, ()), shape)
    return {path: names[path] for path in shapes}


def _names_if_axes_were_dropped(
    old: Mapping[str, _Axes], shapes: Mapping[str, _Shape]
) -> dict[str, tuple[str, ...]]:
    """Returns the names if every array has lost the same axes, as after `x[-1]`, or lost none."""
    different_axes = list(dict.fromkeys(axis for path in shapes for axis in old[path]))
    if len(different_axes) > _MAX_DIFFERENT_AXES:
        different_axes = []  # then only unchanged shapes are matched here
    readings = []
    for count in range(len(different_axes) + 1):
        for dropped in itertools.combinations(different_axes, count):
            kept = {path: [axis for axis in old[path] if axis not in dropped] for path in shapes}
            if all(tuple(axis.size for axis in kept[path]) == shapes[path] for path in shapes):
                readings.append({path: tuple(axis.name for axis in kept[path]) for path in shapes})
    if not readings:
        return {}
    return {path: _agreed_names([reading[path] for reading in readings]) for path in shapes}


def _agreed_names(readings: list[tuple[str, ...]]) -> tuple[str, ...]:
    names_by_axis = zip(*readings, strict=True)
    return tuple(names[0] if len(set(names)) == 1 else UNNAMED for names in names_by_axis)


def _names_by_size(old: _Axes, shape: _Shape) -> tuple[str, ...]:
    """Returns the names for one array that was batched by a vmap, transposed or sliced."""
    old_shape = tuple(axis.size for axis in old)
    added = len(shape) - len(old)
    if old and added >= 0 and shape[added:] == old_shape:
        return (EXAMPLE,) * added + tuple(axis.name for axis in old)
    names = []
    for size in shape:
        is_unique = old_shape.count(size) == 1 and shape.count(size) == 1
        names.append(old[old_shape.index(size)].name if is_unique else UNNAMED)
    return tuple(names)
