"""Defines `Ask` and `Provide`, with which a layer gets a value from a layer further out."""

from collections.abc import Iterable, Mapping
from typing import Any

from jaxtutor.effects.handlers import Handler, Request
from jaxtutor.tree.layer import Wrapper
from jaxtutor.tree.node import static


class Ask(Request):
    """A request for a value. Call it to get the value.

    Attributes:
        name: The name under which a `Provide` holds the value.

    >>> fx.Provide(fx.Ask("temperature"), {"temperature": 0.7})()
    0.7
    """

    supports_kv_cache = True

    name: str = static()

    def __call__(self) -> Any:
        return self.perform()

    def summary(self) -> str:
        return f'"{self.name}"'

    def remedy(self) -> str:
        return f"wrap the model in fx.Provide(model, {{{self.name!r}: value}})"


class OptionalAsk(Ask):
    """An Ask that returns None if no handler answers it."""

    supports_kv_cache = True
    _is_optional = True

    def __call__(self) -> Any:
        return None if self.link is None else super().__call__()


class Provide(Wrapper, Handler):
    """The handler of `Ask`. It answers each Ask in its body for which it has a value.

    Attributes:
        values: The values, by their names. A floating-point array among them is one parameter,
            which all the layers that ask for it share.
        fixed: The names of the values that are not parameters, and so are not trained.

    >>> class Scale(nn.Layer):
    ...     factor: fx.Ask
    ...     def __call__(self, x):
    ...         return self.factor() * x
    >>> fx.Provide(Scale(fx.Ask("factor")), {"factor": 2.0})(3.0)
    6.0
    """

    supports_kv_cache = True
    handles = Ask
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
        return self.answer(
            run=lambda wired: wired.body(*args, **kwargs),
            value=lambda path, ask: self.values[ask.name],
        )

    def serves(self, request: Ask) -> bool:
        return request.name in self.values

    def buffers(self) -> Iterable[tuple[str, ...]]:
        return [("values", name) for name in self.fixed]

    def summary(self) -> str:
        return f"provides {', '.join(map(str, self.values))}"
