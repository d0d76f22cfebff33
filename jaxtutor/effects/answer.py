"""The link between a request and a value that is known before the handler's body runs."""

import contextlib
import gc
import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxtutor.tracing import jax_internals

_LARGE_BYTES = 2**16  # a smaller array takes less memory than the program that is compiled for it


class Answer:
    """Links a request to a value.

    A link is a static field, so an inner `jax.jit` that is handed a layer keeps it in its cache's
    key, and keeps the value in its trace. Equal constants make equal links, so that such a function
    compiles once for them. A large array is let go when a later call brings another in its place.
    """

    def __init__(self, value: Any) -> None:
        is_concrete = isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)
        self.value = value
        self.is_open = True  # whether it can still be read
        self._is_running = True  # whether its handler is
        self._is_constant = is_concrete or type(value) in (bool, int, float, str)
        self._is_large = is_concrete and value.size * value.dtype.itemsize >= _LARGE_BYTES
        self._traces_outside = len(jax_internals.functions_being_traced()) if self._is_large else 0
        self._readers: list[weakref.ref[Any]] = []  # the functions whose traces hold the value
        self._replaced: list[Answer] = []

    def read(self) -> Any:
        """Returns the value, for a request."""
        if self._is_large:
            for function in jax_internals.functions_being_traced()[self._traces_outside :]:
                with contextlib.suppress(TypeError):  # JAX's caches need a weak reference too
                    self._readers.append(weakref.ref(function))
        return self.value

    def close(self) -> None:
        """Ends the handler's call."""
        self._is_running = False
        # A cache may keep this link, but must not keep a tracer. And when the traces of a replaced
        # answer go, this one's go too, so no later call would find this one to replace it.
        if not self._is_constant or (self._is_large and self._replaced):
            self._let_go()
        while self._replaced:
            self._replaced.pop()._let_go()

    def _let_go(self) -> None:
        """Drops the value and the traces that hold it. After this, no other link equals this."""
        self.value = None
        self.is_open = self._is_constant = self._is_large = False
        readers = {id(function): function for reader in self._readers if (function := reader())}
        self._readers.clear()
        for function in readers.values():
            _forget_traces_of(function)

    def __hash__(self) -> int:
        return hash(Answer)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Answer):
            return False
        if self is other:
            return True
        if self._is_constant and other._is_constant and _is_same(self.value, other.value):
            return True
        # JAX is searching a cache, which must not change now. So letting go waits for `close`.
        for new, old in [(self, other), (other, self)]:
            if new._is_running and old._is_large and not old._is_running:
                new._replaced.append(old)
        return False


def _forget_traces_of(function: Callable[..., Any]) -> None:
    """Empties the caches that JAX keeps for one function, and for each `jax.jit` of it."""
    fresh: Any = jax.jit(function)
    for holder in [fresh, *gc.get_referrers(function)]:
        if type(holder) is type(fresh):
            holder.clear_cache()


def _is_same(first: Any, second: Any) -> bool:
    """Whether two constants have the same type and the same content."""
    if first is second:
        return True
    if not (isinstance(first, jax.Array) and isinstance(second, jax.Array)):
        return type(first) is type(second) and repr(first) == repr(second)
    if any(array.is_deleted() or not array.is_fully_addressable for array in (first, second)):
        return False
    return jax.typeof(first) == jax.typeof(second) and _bytes_of(first) == _bytes_of(second)


def _bytes_of(array: jax.Array) -> bytes:
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        with jax.ensure_compile_time_eval():  # links are also compared while JAX traces
            array = jax.random.key_data(array)
    return np.asarray(array).tobytes()
