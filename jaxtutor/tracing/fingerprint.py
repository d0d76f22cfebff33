"""Tells whether two jaxprs compute the same thing, so that they can share compiled code."""

import hashlib
import weakref
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from jaxtutor.tracing.jax_internals import jaxprs
from jaxtutor.tracing.jax_internals.jaxprs import Atom, Equation, Jaxpr
from jaxtutor.tree.arrays import is_array, is_prng_key

_MAX_VALUES_READ = 100_000


def fingerprint(jaxpr: Jaxpr) -> Hashable:
    """Returns a value that is equal for two jaxprs only if they give the same results.

    It covers every operation, parameter and literal. It does not cover the values of the jaxpr's
    own constants, so the caller must pass those in as arguments. It is valid only in this process.
    """
    # Each trace has its own variables. Numbering them in order makes two traces comparable.
    numbers: dict[Atom, int] = {}

    def define(variable: Atom) -> Hashable:
        numbers[variable] = len(numbers)
        return variable.aval  # its shape and its dtype

    def read(atom: Atom) -> Hashable:
        if jaxprs.is_literal(atom):
            return atom.aval, _fingerprint_of_value(jaxprs.literal_value(atom))
        return numbers[atom]

    inputs = tuple(define(variable) for variable in [*jaxpr.constvars, *jaxpr.invars])
    operations = []
    for equation in jaxpr.eqns:
        operands = tuple(read(atom) for atom in equation.invars)
        params = _fingerprint_of_params(equation)
        results = tuple(define(variable) for variable in equation.outvars)
        context = jaxprs.context_key(equation)  # it has the named scope, which the explorer reads
        operations.append((equation.primitive, context, operands, params, results))
    outputs = tuple(read(atom) for atom in jaxpr.outvars)
    return inputs, tuple(operations), outputs


def fingerprint_with_constants(trace: Jaxpr) -> Hashable:
    """Returns a fingerprint that covers the values of a trace's constants too.

    It keeps none of them alive. A large JAX array is compared by identity, since it can't change
    and is slow to read.
    """
    constants = []
    for constant in trace.consts:
        is_large = isinstance(constant, jax.Array) and constant.size > _MAX_VALUES_READ
        constants.append(_WeakIdentity(constant) if is_large else _fingerprint_of_value(constant))
    return fingerprint(trace.jaxpr), tuple(constants)


class _WeakIdentity:
    """Equals another one that was made from the same object, while that object lives."""

    def __init__(self, value: object) -> None:
        self._id = id(value)
        self._reference = weakref.ref(value)

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        value = self._reference()
        if value is None or not isinstance(other, _WeakIdentity):
            return False
        return value is other._reference()


def _fingerprint_of_params(equation: Equation) -> Hashable:
    # Derivative rules are left out. JAX wraps them anew in every trace, so no two would be equal,
    # and only a later `jax.grad` would run them.
    return tuple(
        (name, _fingerprint_of_value(value))
        for name, value in equation.params.items()
        if name not in jaxprs.DERIVATIVE_RULE_PARAMS
    )


def _fingerprint_of_value(value: Any) -> Any:
    """Returns the fingerprint of a literal, or of one parameter of an equation."""
    if jaxprs.is_jaxpr(value):  # such as the body of a `jit` or a `scan`
        constants = tuple(jaxprs.constants_of(value))
        return fingerprint(jaxprs.without_values(value)), _fingerprint_of_value(constants)
    if type(value) in (tuple, list):
        return tuple(_fingerprint_of_value(item) for item in value)
    if isinstance(value, float | complex):  # compared as text, since 0.0 == -0.0 and NaN != NaN
        return type(value), repr(value)
    if isinstance(value, jax.ShapeDtypeStruct):
        return value
    converts_to_array = hasattr(value, "__array__") and not isinstance(value, type)
    if is_array(value) or converts_to_array:
        return _fingerprint_of_array(value)
    try:
        hash(value)
    except TypeError:
        return _equal_to_nothing()
    return type(value), value


def _fingerprint_of_array(array: Any) -> Hashable:
    if is_prng_key(array):
        return array.dtype, _fingerprint_of_array(jax.random.key_data(array))
    if not getattr(array, "is_fully_addressable", True):  # other processes hold parts of it
        return _equal_to_nothing()
    content = np.asarray(array)
    return content.shape, content.dtype, hashlib.sha256(content.tobytes()).digest()


def _equal_to_nothing() -> Hashable:
    """Returns the fingerprint of a value that can't be compared. Its jaxpr is compiled again."""
    return object()
