"""Reads and evaluates jaxprs, in a way that works with every version of JAX that we support.

A jaxpr is JAX's record of a traced function. It has constants, inputs, outputs and a list of
equations. An equation applies one primitive to some atoms, and an atom is a variable or a literal.
"""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import jax
from jax.extend import core, source_info_util

Jaxpr: TypeAlias = Any
"""A jaxpr, with or without the values of its constants. Some versions have a class for each."""

Equation: TypeAlias = core.JaxprEqn
Atom: TypeAlias = core.Var | core.Literal

NEEDS_VALUES = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)
"""The errors that a trace raises when the code asks for an array's values."""

DERIVATIVE_RULE_PARAMS = ("jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees")
"""The parameters in which `custom_jvp` and `custom_vjp` keep their derivative rules."""


def is_jaxpr(value: object) -> bool:
    """Returns whether a value, such as a parameter of an equation, is a jaxpr."""
    return hasattr(value, "eqns")


def without_values(jaxpr: Jaxpr) -> Jaxpr:
    """Returns the part of a jaxpr that has its `constvars`, `invars`, `eqns` and `outvars`."""
    return getattr(jaxpr, "jaxpr", jaxpr)


def constants_of(jaxpr: Jaxpr) -> Sequence[Any]:
    """Returns the values of a jaxpr's `constvars`."""
    return getattr(jaxpr, "consts", ())


def literal_value(atom: Atom) -> Any:
    """Returns the number or the array in a literal, or None if the atom is a variable."""
    return atom.val if isinstance(atom, core.Literal) else None


def is_literal(atom: Atom) -> bool:
    """Returns whether an atom is a value that is written in the jaxpr, and not a variable."""
    return isinstance(atom, core.Literal)


def inner_jaxprs(equation: Equation) -> Iterator[Jaxpr]:
    """Yields the jaxprs in an equation's parameters, such as the body of a `scan`."""
    return core.jaxprs_in_params(equation.params)


def primitive_name(equation: Equation) -> str:
    """Returns the name of an equation's primitive, as a printed jaxpr shows it."""
    return equation.primitive.name


def apply_equation(equation: Equation, inputs: Sequence[Any]) -> list[Any]:
    """Applies an equation's primitive to new inputs, and returns all of its outputs."""
    primitive = equation.primitive
    outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return outputs if primitive.multiple_results else [outputs]


@contextlib.contextmanager
def context_of(equation: Equation) -> Iterator[None]:
    """Gives the operations in a block the source line, named scope and settings of an equation."""
    source = equation.source_info
    scope = source_info_util.current_name_stack() + source.name_stack
    with source_info_util.user_context(source.traceback, name_stack=scope), equation.ctx.manager:
        yield


def context_key(equation: Equation) -> tuple[Any, str]:
    """Returns JAX's settings and the named scope that an equation was traced under."""
    return equation.ctx, str(equation.source_info.name_stack)


def traceback_of(equation: Equation) -> Any:
    """Returns the Python call stack that made an equation, or None. It has a list of `frames`."""
    return equation.source_info.traceback


def current_trace() -> object:
    """Returns a value that tells which transformation is running. It can only be compared."""
    return core.get_opaque_trace_state()


def is_eager() -> bool:
    """Returns whether JAX is running operations at once, outside of any transformation."""
    current = current_trace()
    with jax.core.eval_context():
        return current == current_trace()


def has_own_derivative_rule(jaxpr: Jaxpr) -> bool:
    """Returns whether a jaxpr has a `custom_jvp` or `custom_vjp` that is not known to be JAX's."""
    for equation in jaxpr.eqns:
        params = equation.params
        if "fwd_jaxpr_thunk" in params:  # a custom_vjp
            return True
        if "jvp_jaxpr_fun" in params and not _is_defined_in_jax(params["jvp_jaxpr_fun"]):
            return True
        for value in params.values():
            items = value if type(value) in (tuple, list) else [value]
            if any(is_jaxpr(item) and has_own_derivative_rule(item) for item in items):
                return True
    return False


def _is_defined_in_jax(rule: Callable[..., Any]) -> bool:
    debug_info = getattr(rule, "debug_info", None)
    source = getattr(debug_info, "func_src_info", None) or ""  # as in "name at file.py:12"
    if "custom_derivatives" in source:  # `defjvps` has wrapped the rule, so it could be anyone's
        return False
    jax_folder = Path(jax.__file__).parent
    return f" at {jax_folder}{os.sep}" in source
