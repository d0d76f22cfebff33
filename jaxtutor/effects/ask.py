"""Ask and Provide: a value that comes from above. No tracing is involved."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jaxtutor.effects.protocol import H, Handler, Request, connected, released, with_link
from jaxtutor.tree.layer import Wrapper
from jaxtutor.tree.node import static


class Answer:
    """Links a request to a value that is known before the body runs.

    Equal constants make equal links, so an inner `jax.jit` compiles once for them.
    """

    def __init__(self, value: Any) -> None:
        self.value, self.is_open = value, True
        concrete = isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)
        self.is_constant = concrete or type(value) in (bool, int, float, str)

    def close(self) -> None:
        if not self.is_constant:  # a cache may keep this link, but must not keep a tracer
            self.value, self.is_open = None, False

    def __hash__(self) -> int:
        return hash(Answer)

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Answer) and self.is_constant and other.is_constant):
            return self is other
        return self.value is other.value or _content(self.value) == _content(other.value)


def _content(value: Any) -> Any:
    if not isinstance(value, jax.Array):
        return repr(value)
    if not value.is_fully_addressable:
        return id(value)
    is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
    return jax.typeof(value), np.asarray(jax.random.key_data(value) if is_key else value).tobytes()


class Ask(Request):
    """Asks for a value by name. Call it to get the value."""

    effect = "Ask"
    name: str = static()

    def __call__(self) -> Any:
        return self.linked().value

    def summary(self) -> str:
        return f'"{self.name}"'

    def remedy(self) -> str:
        return f"wrap the model in fx.Provide(model, {{{self.name!r}: value}})"


def answering(handler: H, values: Mapping[str, Any]) -> contextlib.AbstractContextManager[H]:
    """A copy of a handler whose Asks return these values."""
    return connected(handler, lambda place: with_link(place, Answer(values[place.node.name])))


class Provide(Wrapper, Handler):
    """Answers the Asks in its body that name one of `values`.

    A floating-point array in `values` is a parameter, shared by all that ask for it, unless its
    name is in `fixed`.

    >>> class Scale(nn.Layer):
    ...     factor: fx.Ask
    ...     def __call__(self, x):
    ...         return self.factor() * x
    >>> fx.Provide(Scale(fx.Ask("factor")), {"factor": 2.0})(3.0)
    6.0
    """

    effect = "Ask"
    values: dict[str, Any]
    fixed: tuple[str, ...] = static(default=())

    def __post_init__(self) -> None:
        names = [self.fixed] if isinstance(self.fixed, str) else self.fixed
        object.__setattr__(self, "fixed", tuple(names))
        if not isinstance(self.values, Mapping):
            raise TypeError("Provide takes a dict, as in fx.Provide(body, {'mask': mask}).")
        if unknown := set(self.fixed) - set(self.values):
            raise ValueError(f"fixed names {sorted(unknown)}, but the values are {[*self.values]}.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with answering(self, self.values) as wired:
            return released(self, wired.body(*args, **kwargs))

    def serves(self, request: Request) -> bool:
        return isinstance(request, Ask) and request.name in self.values

    def buffers(self) -> Iterable[tuple[str, ...]]:
        return [("values", name) for name in self.fixed]

    def summary(self) -> str:
        return f"provides {', '.join(map(str, self.values))}"
