"""Says what JAX's primitives for arrays do, given their names and their parameters."""

from collections.abc import Mapping
from typing import Any


def axes_run_along(name: str, params: Mapping[str, Any]) -> tuple[int, ...]:
    """Returns the axes of its first input along which a primitive moves or accumulates elements.

    The shape of the output may not show this. For example, `sort` and `cumsum` keep the shape.
    """
    if name.startswith("cum") or name == "top_k":
        return (params["axis"],)
    if name == "rev":
        return tuple(params["dimensions"])
    if name == "sort":
        return (params["dimension"],)
    if name == "gather":
        numbers = params["dimension_numbers"]
        return (*numbers.start_index_map, *numbers.collapsed_slice_dims)
    if name.startswith("scatter"):
        numbers = params["dimension_numbers"]
        return (*numbers.scatter_dims_to_operand_dims, *numbers.inserted_window_dims)
    return ()
