"""Recognises common errors of JAX and optax by their class and by the text of their message.

A new version of either library may change that text. The tests provoke each error for real, so they
fail when that happens.
"""

import enum
import re
from typing import NamedTuple


class CommonJaxError(enum.Enum):
    """The errors that people who are new to JAX often meet."""

    ARRAY_ASSIGNMENT = enum.auto()
    TRACER_AS_BOOL = enum.auto()
    ARRAY_AS_BOOL = enum.auto()
    TRACER_IN_NUMPY = enum.auto()
    TRACER_AS_INTEGER = enum.auto()
    TRACED_BOOLEAN_INDEX = enum.auto()
    TRACER_AS_CONCRETE_VALUE = enum.auto()
    TRACED_SHAPE = enum.auto()
    TRACED_SLICE = enum.auto()
    LEAKED_TRACER = enum.auto()
    GRAD_OF_NON_SCALAR = enum.auto()
    GRAD_OF_INTEGER = enum.auto()
    UNHASHABLE_STATIC_ARGUMENT = enum.auto()
    NOT_A_JAX_TYPE = enum.auto()
    LIST_AS_ARRAY = enum.auto()
    VMAP_SIZES_DIFFER = enum.auto()
    VMAP_AXIS_MISSING = enum.auto()
    CARRY_CHANGES = enum.auto()
    SCAN_BODY_RETURNS_NO_PAIR = enum.auto()
    BRANCHES_DIFFER = enum.auto()
    GRAD_OF_WHILE_LOOP = enum.auto()
    JVP_OF_CUSTOM_VJP = enum.auto()
    TREE_STRUCTURES_DIFFER = enum.auto()
    NOT_A_PRNG_KEY = enum.auto()
    SEVERAL_PRNG_KEYS = enum.auto()
    PRNG_KEY_REUSED = enum.auto()
    MATMUL_SIZES_DIFFER = enum.auto()
    SHAPES_DO_NOT_BROADCAST = enum.auto()
    OPTIMIZER_NEEDS_PARAMS = enum.auto()
    DONATED_ARRAY_USED = enum.auto()
    UNBOUND_AXIS_NAME = enum.auto()
    UNEVEN_SHARDING = enum.auto()
    DEVICES_SET_TOO_LATE = enum.auto()
    OLD_NAME_OF_TREE_MAP = enum.auto()
    TPU_IN_USE = enum.auto()
    OUT_OF_MEMORY = enum.auto()


class _ErrorPattern(NamedTuple):
    """How to recognise one error. Both fields are regular expressions."""

    class_name: str  # must match the whole name of the error's class, or of one of its base classes
    message: str = ""  # must match somewhere in the error's message


_TPU_IN_USE = "TPU is already in use|backend 'tpu'.*(Device or resource busy|libtpu.*lockfile)"

# The order matters, because the first pattern that matches is taken.
_ERROR_PATTERNS = {
    CommonJaxError.ARRAY_ASSIGNMENT: _ErrorPattern("TypeError", "immutable"),
    CommonJaxError.TRACER_AS_BOOL: _ErrorPattern("TracerBoolConversionError"),
    CommonJaxError.ARRAY_AS_BOOL: _ErrorPattern("ValueError", "truth value of an array"),
    CommonJaxError.TRACER_IN_NUMPY: _ErrorPattern("TracerArrayConversionError"),
    CommonJaxError.TRACER_AS_INTEGER: _ErrorPattern("TracerIntegerConversionError"),
    CommonJaxError.TRACED_BOOLEAN_INDEX: _ErrorPattern("NonConcreteBooleanIndexError"),
    CommonJaxError.TRACER_AS_CONCRETE_VALUE: _ErrorPattern("ConcretizationTypeError"),
    CommonJaxError.TRACED_SHAPE: _ErrorPattern("TypeError", "Shapes must be"),
    CommonJaxError.TRACED_SLICE: _ErrorPattern(
        "IndexError", "static start/stop/step|[Ss]lice entries must be static"
    ),
    CommonJaxError.LEAKED_TRACER: _ErrorPattern("UnexpectedTracerError"),
    CommonJaxError.GRAD_OF_NON_SCALAR: _ErrorPattern("TypeError", "scalar-output"),
    CommonJaxError.GRAD_OF_INTEGER: _ErrorPattern("TypeError", "real- or complex-valued"),
    CommonJaxError.UNHASHABLE_STATIC_ARGUMENT: _ErrorPattern("ValueError", "Non-hashable"),
    CommonJaxError.NOT_A_JAX_TYPE: _ErrorPattern(
        "TypeError", "abstract array|not a valid JAX type"
    ),
    CommonJaxError.LIST_AS_ARRAY: _ErrorPattern("TypeError", "requires ndarray"),
    CommonJaxError.VMAP_SIZES_DIFFER: _ErrorPattern("ValueError", "inconsistent sizes"),
    CommonJaxError.VMAP_AXIS_MISSING: _ErrorPattern("ValueError", "vmap.*rank should be at least"),
    CommonJaxError.CARRY_CHANGES: _ErrorPattern("TypeError", "carry input"),
    CommonJaxError.SCAN_BODY_RETURNS_NO_PAIR: _ErrorPattern("TypeError", "scan.*pair"),
    CommonJaxError.BRANCHES_DIFFER: _ErrorPattern(
        "TypeError", "branch(es)? .*must have|true_fun and false_fun"
    ),
    CommonJaxError.GRAD_OF_WHILE_LOOP: _ErrorPattern("ValueError", "Reverse-mode"),
    CommonJaxError.JVP_OF_CUSTOM_VJP: _ErrorPattern("TypeError", "forward-mode.*custom_vjp"),
    CommonJaxError.TREE_STRUCTURES_DIFFER: _ErrorPattern(
        "ValueError",
        "pytree structure|Dict key mismatch|arity mismatch|Expected (dict|list|tuple), got",
    ),
    CommonJaxError.NOT_A_PRNG_KEY: _ErrorPattern("TypeError", "PRNG key"),
    CommonJaxError.SEVERAL_PRNG_KEYS: _ErrorPattern("ValueError", "single key"),
    CommonJaxError.PRNG_KEY_REUSED: _ErrorPattern("KeyReuseError"),
    CommonJaxError.MATMUL_SIZES_DIFFER: _ErrorPattern("TypeError", "contracting dimensions"),
    CommonJaxError.SHAPES_DO_NOT_BROADCAST: _ErrorPattern(
        "TypeError|ValueError", "[Ii]ncompatible shapes"
    ),
    CommonJaxError.OPTIMIZER_NEEDS_PARAMS: _ErrorPattern(
        "ValueError", "requires the current value of parameters"
    ),
    CommonJaxError.DONATED_ARRAY_USED: _ErrorPattern(
        "RuntimeError|ValueError", "(Array|[Bb]uffer) has been deleted"
    ),
    CommonJaxError.UNBOUND_AXIS_NAME: _ErrorPattern("NameError", "unbound axis"),
    CommonJaxError.UNEVEN_SHARDING: _ErrorPattern(
        "ValueError|IndivisibleError", "evenly divi|should be divisible by"
    ),
    CommonJaxError.DEVICES_SET_TOO_LATE: _ErrorPattern("RuntimeError", "before backends"),
    CommonJaxError.OLD_NAME_OF_TREE_MAP: _ErrorPattern(
        "AttributeError", r"tree_multimap|jax\.tree_map|'jax' has no attribute 'tree_map'"
    ),
    CommonJaxError.TPU_IN_USE: _ErrorPattern("RuntimeError", _TPU_IN_USE),
    CommonJaxError.OUT_OF_MEMORY: _ErrorPattern(
        "RuntimeError|ValueError", "RESOURCE_EXHAUSTED.*[Oo]ut of memory|CUDA_ERROR_OUT_OF_MEMORY"
    ),
}


def recognise_error(error: BaseException) -> CommonJaxError | None:
    """Returns which of JAX's common errors an exception is, or None if it is none of them."""
    class_names = [error_class.__name__ for error_class in type(error).__mro__]
    for common_error, pattern in _ERROR_PATTERNS.items():
        has_class = any(re.fullmatch(pattern.class_name, name) for name in class_names)
        if has_class and re.search(pattern.message, str(error), re.DOTALL):
            return common_error
    return None


def says_tpu_is_in_use(message: str) -> bool:
    """Returns whether an error's text says that another process holds the TPU."""
    return re.search(_TPU_IN_USE, message, re.DOTALL) is not None
