"""Links a request to a value that its handler knows in advance, as `Provide` does.

The idea is simple: the link holds the value, and the request reads it. The rest of this module is
about JAX's caches. A link is a static field of its request. So when a layer is passed to a
`jax.jit` inside the handler, the link becomes part of that function's cache key, and the value
becomes part of its trace. Two things follow:

- Links to equal constants must be equal, or the function would be compiled again at every call.
- When a large array is replaced by another, the old traces must be dropped to free its memory.
"""

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxtutor.tracing.jax_internals.caches import forget_traces_of, functions_being_traced
from jaxtutor.tree.arrays import is_tracer, keys_as_integers

_LARGE_BYTES = 2**16  # a smaller array takes less memory than the program that is compiled for it


class ValueLink:
    """Links a request to a value.

    Attributes:
        value: The answer to the request.
        is_open: Whether the value can still be read.
    """

    def __init__(self, value: Any) -> None:
        self.value = value
        self.is_open = True
        self._is_handler_running = True

        is_concrete_array = isinstance(value, jax.Array) and not is_tracer(value)
        self._is_constant = is_concrete_array or type(value) in (bool, int, float, str)
        self._is_large = is_concrete_array and value.size * value.dtype.itemsize >= _LARGE_BYTES

        # How many functions JAX was already tracing. Those are outside the handler.
        self._outer_function_count = len(functions_being_traced()) if self._is_large else 0
        # The functions inside the handler whose cached traces hold the value.
        self._readers: list[weakref.ref[Callable[..., Any]]] = []
        # The links from earlier calls whose large arrays this value has replaced.
        self._replaced_links: list[ValueLink] = []

    def read(self) -> Any:
        """Returns the value."""
        if self._is_large:
            for function in functions_being_traced()[self._outer_function_count :]:
                # If a function takes no weak reference, JAX can't cache its trace either.
                with contextlib.suppress(TypeError):
                    self._readers.append(weakref.ref(function))
        return self.value

    def close(self) -> None:
        """Tells the link that its handler's call has ended."""
        self._is_handler_running = False
        # A cache may go on holding this link, but must not hold a tracer through it.
        may_hold_tracer = not self._is_constant
        # Releasing an old link clears all of a function's traces, including those with this link.
        # No later call could then find this link and release it, so a large value is released now.
        is_leaving_caches = self._is_large and bool(self._replaced_links)
        if may_hold_tracer or is_leaving_caches:
            self._release()
        while self._replaced_links:
            self._replaced_links.pop()._release()

    def _release(self) -> None:
        """Drops the value and the traces that hold it. No other link is then equal to this one."""
        self.value = None
        self.is_open = False
        self._is_constant = False
        self._is_large = False

        functions = [reference() for reference in self._readers]
        self._readers.clear()
        distinct = {id(function): function for function in functions if function is not None}
        for function in distinct.values():
            forget_traces_of(function)

    def __hash__(self) -> int:
        return hash(ValueLink)  # the same for all links, so that a cache always calls `__eq__`

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ValueLink):
            return False
        if self is other:
            return True
        if self._is_constant and other._is_constant and _is_same_constant(self.value, other.value):
            return True
        self._note_if_replacing(other)
        other._note_if_replacing(self)
        return False

    def _note_if_replacing(self, other: "ValueLink") -> None:
        """Remembers a large link from an earlier call, which JAX has just compared with this one.

        JAX is in the middle of searching a cache, which must not change. So `close` releases it.
        """
        if self._is_handler_running and other._is_large and not other._is_handler_running:
            self._replaced_links.append(other)


def _is_same_constant(first: Any, second: Any) -> bool:
    """Returns whether two constants have the same type and the same content."""
    if first is second:
        return True
    if not (isinstance(first, jax.Array) and isinstance(second, jax.Array)):
        return type(first) is type(second) and repr(first) == repr(second)
    if not (_is_readable(first) and _is_readable(second)):
        return False
    return jax.typeof(first) == jax.typeof(second) and _bytes_of(first) == _bytes_of(second)


def _is_readable(array: jax.Array) -> bool:
    return not array.is_deleted() and array.is_fully_addressable


def _bytes_of(array: jax.Array) -> bytes:
    with jax.ensure_compile_time_eval():  # links are also compared while JAX is tracing
        array = keys_as_integers(array)
    return np.asarray(array).tobytes()
