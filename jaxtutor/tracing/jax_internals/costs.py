"""Tells what an equation costs, and which of its parts are worth showing to a reader."""

import math
from typing import Any

import jax

from jaxtutor.tracing.jax_internals.jaxprs import (
    Equation,
    Jaxpr,
    inner_jaxprs,
    primitive_name,
    without_values,
)
from jaxtutor.tree.sharding import no_mesh

_FREE_PRIMITIVES = {"reshape", "squeeze", "broadcast_in_dim", "expand_dims", "stop_gradient"}
_READABLE_PARAMS = {"name", "axes", "axis", "length", "permutation", "dimension_numbers", "y"}


def is_free(equation: Equation) -> bool:
    """Returns whether an equation computes nothing and needs no memory, as a reshape does."""
    return primitive_name(equation) in _FREE_PRIMITIVES


def is_loop(equation: Equation) -> bool:
    """Returns whether an equation is a `scan` or a `while_loop`."""
    return primitive_name(equation) in ("scan", "while")


def bodies_of(equation: Equation) -> list[Jaxpr]:
    """Returns the jaxprs that an equation runs.

    A scatter or a reduction may have a jaxpr too, but that only says how to combine two numbers.
    """
    if primitive_name(equation).startswith(("scatter", "reduce")):
        return []
    return [without_values(jaxpr) for jaxpr in inner_jaxprs(equation)]


def runs_of_body(equation: Equation) -> int:
    """Returns how many times an equation runs its body, or 1 if that depends on its inputs."""
    params = equation.params
    if primitive_name(equation) == "scan":
        return params["length"]
    if primitive_name(equation) == "shard_map":  # it runs once on each device
        mesh = params["mesh"]
        return math.prod(mesh.shape[axis] for axis in params.get("manual_axes", mesh.axis_names))
    return 1


def readable_params(equation: Equation) -> dict[str, Any]:
    """Returns the parameters that say what an equation computes, such as a sum's axes."""
    return {name: value for name, value in equation.params.items() if name in _READABLE_PARAMS}


class FlopCounter:
    """Asks XLA for the FLOPs of single equations. Equal equations are asked about once."""

    def __init__(self) -> None:
        self._known: dict[str, float | None] = {}

    def flops_of(self, equation: Equation) -> float | None:
        """Returns XLA's count for an equation, or None if XLA has none."""
        input_types = [atom.aval for atom in equation.invars]
        key = f"{equation.primitive} {input_types} {equation.params}"
        if key not in self._known:
            try:
                self._known[key] = _ask_xla(equation, input_types)
            except Exception:  # for example, a collective can't be lowered outside its mesh
                self._known[key] = None
        return self._known[key]


@no_mesh()
def _ask_xla(equation: Equation, input_types: list[Any]) -> float | None:
    """Lowers one equation for the CPU, without any sharding, and reads XLA's analysis of it."""
    primitive = equation.primitive
    params = dict(primitive.get_bind_params(equation.params))
    if "out_sharding" in params:
        params["out_sharding"] = None
    inputs = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in input_types]
    with jax.default_device(jax.devices("cpu")[0]):
        lowered = jax.jit(lambda *arrays: primitive.bind(*arrays, **params)).lower(*inputs)
    if "custom_call" in lowered.as_text():  # a routine of a library, such as LAPACK
        return None
    analysis: Any = lowered.cost_analysis()
    flops = analysis.get("flops", 0)
    if flops < 0:  # which is how XLA says that it does not know
        return None
    return flops + analysis.get("transcendentals", 0)
