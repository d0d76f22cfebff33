"""Names the primitives that our analyses of a trace look for, and reads their parameters."""

from collections.abc import Mapping
from typing import Any

# These three are not JAX's. `Dataflow` adds them where an array enters or leaves a scan or a cond.
SCAN_INPUT = "scan_input"
SCAN_OUTPUT = "scan_output"
COND_OUTPUT = "cond_output"

ADD = "add"
SUBTRACT = "sub"
DIVIDE = "div"
REDUCE_SUM = "reduce_sum"
RESHAPE = "reshape"
WRITE_SLICE = "dynamic_update_slice"
RANDOM_BITS = "random_bits"
STOP_GRADIENT = "stop_gradient"

SUMS = frozenset({REDUCE_SUM, "dot_general"})
PRODUCTS = frozenset({"mul", "dot_general"})
COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge"})

CHOICES = frozenset({"select_n", COND_OUTPUT})
"""The first input of these only chooses among the other inputs."""

LOOKUPS = frozenset({"gather", "dynamic_slice"})
"""These read from their first input. The other inputs are indices."""

VALUE_PRESERVING = frozenset({"convert_element_type", "copy", STOP_GRADIENT})
"""These return the value that they are given, perhaps in another precision."""

LINEAR = frozenset(
    {
        *(ADD, "add_any", "neg", REDUCE_SUM, SUBTRACT),
        *("convert_element_type", "copy", "real", "sharding_constraint"),
        *("broadcast_in_dim", RESHAPE, "squeeze", "transpose"),
        *("concatenate", "dynamic_slice", "gather", "slice", "split", "stack", "unstack"),
        *(COND_OUTPUT, SCAN_INPUT, SCAN_OUTPUT, "select_n"),
    }
)
"""These only add up, move or choose among the values that they are given."""

_POSITIONWISE_NAMES = """
    abs acos acosh add add_any and argmax argmin asin asinh atan atan2 atanh broadcast_in_dim cbrt
    ceil clamp concatenate cond_output convert_element_type copy cos cosh cumlogsumexp cummax cummin
    cumprod cumsum div dot_general dynamic_slice dynamic_update_slice eq erf erf_inv erfc exp exp2
    expm1 floor gather ge gt integer_pow iota is_finite le log log1p logistic lt max min mul name ne
    neg not or pow reduce_and reduce_max reduce_min reduce_or reduce_precision reduce_prod
    reduce_sum rem reshape rev round rsqrt scatter scatter-add scatter-mul select_n sign sin sinh
    slice sort split sqrt square squeeze stack stop_gradient sub tan tanh top_k transpose unstack
"""

POSITIONWISE = frozenset(_POSITIONWISE_NAMES.split())
"""These can keep the positions of a text apart, if that axis comes through with the same size.

A primitive that is missing here gives no wrong result. It only makes generation skip the cache.
"""

MAY_READ_A_SIZE = frozenset({"dim_as_value", "while"})
"""These can depend on a symbolic size, even if none of their arrays has that size."""


def is_gather_or_scatter(name: str) -> bool:
    """Returns whether a primitive reads or writes at an array of indices."""
    return name.startswith(("gather", "scatter"))


def is_about_sharding(param_name: str) -> bool:
    """Returns whether a parameter only says how an array is split over devices."""
    return "sharding" in param_name


def also_transposes(reshape_params: Mapping[str, Any]) -> bool:
    """Returns whether a reshape changes the order of the axes before it changes the shape."""
    return reshape_params["dimensions"] is not None


def axis_counted_along(name: str, params: Mapping[str, Any]) -> int | None:
    """Returns the axis along which a primitive counts, as `jnp.arange` does, or None."""
    return params["dimension"] if name == "iota" else None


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
