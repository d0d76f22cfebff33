"""Tells whether two traces compute the same thing."""

import hashlib
import os
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxtutor.tree.arrays import is_array

# The derivative rules of `custom_jvp` and `custom_vjp`. JAX wraps them anew in every trace, and
# only a later `jax.grad` would run them.
_DERIVATIVE_RULES = ("jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees")


def fingerprint(jaxpr: Any) -> Hashable:
    """A value that is equal for two jaxprs only if they give the same results.

    It covers every operation, setting and literal, but not the values of the jaxpr's own constants,
    which the caller passes in as arguments. It means nothing in another process.
    """
    numbers: dict[Any, int] = {}

    def define(variable: Any) -> Hashable:
        numbers[variable] = len(numbers)
        return variable.aval

    def read(atom: Any) -> Hashable:
        is_literal = hasattr(atom, "val")
        return (atom.aval, _of_value(atom.val)) if is_literal else numbers[atom]

    inputs = tuple(define(variable) for variable in [*jaxpr.constvars, *jaxpr.invars])
    operations = []
    for equation in jaxpr.eqns:
        operands = tuple(read(atom) for atom in equation.invars)
        settings = tuple(
            (name, _of_value(value))
            for name, value in equation.params.items()
            if name not in _DERIVATIVE_RULES
        )
        results = tuple(define(variable) for variable in equation.outvars)
        context = equation.ctx, str(equation.source_info.name_stack)  # the explorer reads the names
        operations.append((equation.primitive, context, operands, settings, results))
    outputs = tuple(read(atom) for atom in jaxpr.outvars)
    return inputs, tuple(operations), outputs


def has_own_derivative_rule(jaxpr: Any) -> bool:
    """Whether a jaxpr holds a `custom_jvp` or a `custom_vjp` that is not known to be JAX's."""
    for equation in jaxpr.eqns:
        for name, value in equation.params.items():
            if name == "fwd_jaxpr_thunk" or (name == "jvp_jaxpr_fun" and not _is_from_jax(value)):
                return True
            for item in value if type(value) in (tuple, list) else [value]:
                if hasattr(item, "eqns") and has_own_derivative_rule(item):
                    return True
    return False


def _is_from_jax(rule: Any) -> bool:
    source = getattr(getattr(rule, "debug_info", None), "func_src_info", None) or ""
    is_wrapped = "custom_derivatives" in source  # by `defjvps`, which hides whose it is
    return f" at {Path(jax.__file__).parent}{os.sep}" in source and not is_wrapped


def _of_value(value: Any) -> Any:
    """The fingerprint of a literal, or of an operation's setting."""
    if hasattr(value, "eqns"):  # an inner jaxpr, as of a `jit` or a `scan`
        constants = tuple(getattr(value, "consts", ()))
        return fingerprint(getattr(value, "jaxpr", value)), _of_value(constants)
    if type(value) in (tuple, list):
        return tuple(_of_value(item) for item in value)
    if isinstance(value, float | complex):  # as text, since 0.0 == -0.0 and NaN != NaN
        return type(value), repr(value)
    if isinstance(value, jax.ShapeDtypeStruct):
        return value
    if is_array(value) or hasattr(value, "__array__") and not isinstance(value, type):
        return _of_array(value)
    try:
        hash(value)
    except TypeError:
        return object()  # equal to nothing else, so the program is compiled again
    return type(value), value


def _of_array(array: Any) -> Hashable:
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return array.dtype, _of_array(jax.random.key_data(array))
    if not getattr(array, "is_fully_addressable", True):
        return object()
    content = np.asarray(array)
    return content.shape, content.dtype, hashlib.sha256(content.tobytes()).digest()
