"""Finds the functions whose traces JAX will keep, and makes JAX forget the traces of one."""

import contextlib
import functools
import gc
from collections.abc import Callable
from typing import Any

import jax

from jaxtutor.tracing.jax_internals.call_stack import running_jax_frames

# JAX's functions that keep traces, each with its variables that hold the user's functions.
_VARIABLES_WITH_TRACED_FUNCTIONS = {
    "cache_miss": ["fun"],  # jax.jit
    "scan": ["f"],
    "cond": ["true_fun", "false_fun"],
    "switch": ["branches"],
    "while_loop": ["cond_fun", "body_fun"],
}


def functions_being_traced() -> list[Callable[..., Any]]:
    """Returns the functions that JAX is tracing and will cache, with the outermost first."""
    functions: list[Callable[..., Any]] = []
    for frame in running_jax_frames():
        for variable in _VARIABLES_WITH_TRACED_FUNCTIONS.get(frame.f_code.co_name, ()):
            value = frame.f_locals.get(variable)
            candidates = value if isinstance(value, list | tuple) else [value]
            functions.extend(filter(callable, candidates))
    return functions


def forget_traces_of(function: Callable[..., Any]) -> None:
    """Empties the caches that JAX keeps for one function, and for each `jax.jit` of it."""
    # A new `jax.jit` shares its caches with `scan`, `cond`, `while_loop` and any other plain `jit`.
    plain_jit: Any = jax.jit(function)
    plain_jit.clear_cache()

    # A `jit` with options, such as `donate_argnums`, has one more cache, which only that object can
    # empty. JAX keeps no list of these objects, and none is on the call stack while it traces. So
    # only the garbage collector can find them. `jax.clear_caches()` would also work, but then every
    # other function would be compiled again.
    for referrer in gc.get_referrers(function):
        if type(referrer) is type(plain_jit):
            referrer.clear_cache()


def with_traces_of_its_own() -> contextlib.AbstractContextManager[Any]:
    """Returns a context in which JAX reuses no trace from outside, and leaves none for outside."""
    return _cache_key_setting()(object())


@functools.cache
def _cache_key_setting() -> Any:
    return jax.make_user_context()
