"""Puts markers into a trace, and reads where each equation of the trace came from."""

import os
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name

from jaxtutor.tracing.jax_internals.jaxprs import (
    Atom,
    Equation,
    Jaxpr,
    literal_value,
    primitive_name,
    traceback_of,
    without_values,
)

VMAP = "vmap"
BACKWARD_PASS = "transpose"

_JAX_FOLDER = f"{Path(jax.__file__).parent}{os.sep}"
_PUBLIC_NAMES = {
    name for module in (jnp, jnp.linalg, jax.nn, jax.random, jax.image) for name in vars(module)
} - {"add", "subtract", "multiply", "divide", "true_divide", "array", "asarray"}

_REARRANGING = frozenset(
    {
        *("broadcast_in_dim", "expand_dims", "reshape", "squeeze", "transpose"),
        *("split", "unstack"),
        *("convert_element_type", "copy", "name", "reshard", "sharding_constraint"),
    }
)
_SHORT_NAMES = {
    "add": "+",
    "add_any": "+",
    "sub": "−",
    "mul": "×",
    "div": "÷",
    "dot_general": "matmul",
    "dot": "matmul",
    "tensordot": "matmul",
    "conv_general_dilated": "conv",
    "convert_element_type": "cast",
    "broadcast_in_dim": "broadcast",
    "select_n": "where",
    "logistic": "sigmoid",
    "integer_pow": "power",
    "gather": "lookup",
    "gt": ">",
    "ge": "≥",
    "lt": "<",
    "le": "≤",
    "eq": "=",
    "ne": "≠",
}


def mark(array: Any, label: str) -> Any:
    """Returns the array unchanged, and adds an equation with a label to the running trace."""
    return checkpoint_name(array, label)


def marker_label(equation: Equation) -> str | None:
    """Returns the label of an equation that `mark` made, or None for any other equation."""
    return equation.params["name"] if primitive_name(equation) == "name" else None


class OpenScope(NamedTuple):
    """A `jax.named_scope` or a transformation that was running when an equation was made.

    Attributes:
        name: The scope's name, or a transformation's, such as `VMAP`.
        transformation: For a transformation, a number that tells this use of it from others.
    """

    name: str
    transformation: int | None


def scopes_around(equation: Equation) -> list[OpenScope]:
    """Returns what was open around an equation in its own jaxpr, with the outermost first."""
    return [
        OpenScope(entry.name, id(entry) if type(entry).__name__ == "Transform" else None)
        for entry in equation.source_info.name_stack.stack
    ]


class LibraryCall(NamedTuple):
    """The call into JAX that made an equation.

    Attributes:
        site: It is equal for the equations that come from one place in the caller's code.
        function: The name of the function, such as "softmax", if it is known and public.
    """

    site: Hashable
    function: str | None


def library_call_of(equation: Equation) -> LibraryCall:
    """Returns the call into JAX that made an equation."""
    traceback = traceback_of(equation)
    codes, positions = traceback.raw_frames() if traceback else ((), ())
    function = None
    for code, position in zip(codes, positions, strict=True):  # the innermost frame is first
        if not code.co_filename.startswith(_JAX_FOLDER):
            return LibraryCall((id(code), position), function)
        name = code.co_name.lstrip("_")  # a method such as `mean` is called `_mean`
        if name in _PUBLIC_NAMES:
            function = _SHORT_NAMES.get(name, name)
    return LibraryCall(id(equation), None)


def is_library_function(jaxpr: Jaxpr) -> bool:
    """Returns whether a jaxpr is the trace of one of JAX's own functions, such as `jnp.where`."""
    source = getattr(without_values(jaxpr).debug_info, "func_src_info", None) or ""
    return f" at {_JAX_FOLDER}" in source


def only_rearranges(equation: Equation) -> bool:
    """Returns whether an equation only moves, splits or casts the elements of its input."""
    return primitive_name(equation) in _REARRANGING


def short_name(equation: Equation) -> str:
    """Returns what to call an equation in a drawing, such as "+", "× 0.5", "matmul" or "relu"."""
    name = primitive_name(equation)
    if body := equation.params.get("call_jaxpr"):  # a function with a custom derivative
        name = getattr(without_values(body).debug_info, "func_name", None) or name
    elif name == "jit":
        name = equation.params["name"]
    name = name.lstrip("_").removeprefix("reduce_")
    name = _SHORT_NAMES.get(name, name)
    if len(name) > 1 or len(equation.invars) != 2:
        return name
    left, right = (_number_in(atom) for atom in equation.invars)
    return f"{left} {name} {right}".strip()


def _number_in(atom: Atom) -> str:
    """Returns the number that is written in an equation, or nothing if the atom is a variable."""
    value = literal_value(atom)
    return "" if value is None or np.ndim(value) else f"{np.asarray(value).item():.3g}"
