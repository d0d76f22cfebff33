"""Emit and Collect: a value sent out of a model, beside its result."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxtutor.effects.lift import handle, perform
from jaxtutor.effects.line import Call, Log, Outcome
from jaxtutor.effects.protocol import Handler, Request, with_link
from jaxtutor.tree.layer import Wrapper
from jaxtutor.tree.node import static


class Emit(Request):
    """Sends a value out. Call it with an array, or with a pytree of arrays."""

    effect = "Emit"
    channel: str | None = static(default=None)

    def __post_init__(self) -> None:
        if not isinstance(self.channel, str | None):
            raise TypeError(
                "An Emit takes only a channel's name. Give a layer fx.Emit(), not fx.Emit."
            )

    def __call__(self, value: Any) -> None:
        leaves, structure = jax.tree.flatten(value)
        perform(Call(self.linked(), "emit", structure=structure), *map(jnp.asarray, leaves))

    def summary(self) -> str:
        return f'on "{self.channel}"' if self.channel else ""

    def remedy(self) -> str:
        channel = f", {self.channel!r}" if self.channel else ""
        return f"wrap the model in fx.Collect(model{channel})"


def _record(state: None, call: Call, leaves: Sequence[Any]) -> Outcome:
    return state, [], {call.wire.path: [call.structure.unflatten(map(jnp.asarray, leaves))]}


class Collect(Wrapper, Handler):
    """Returns its body's result, and `{path: [values]}` for the Emits on its channel.

    Values from the steps of a `scan` or the lanes of a `vmap` come stacked.

    >>> class Report(nn.Layer):
    ...     total: fx.Emit
    ...     def __call__(self, x):
    ...         self.total(x.sum())
    ...         return x
    >>> fx.Collect(Report(fx.Emit()))(jnp.ones(3))[1]
    {'total': [Array(3., dtype=float32)]}
    """

    effect = "Emit"
    channel: str | None = static(default=None)

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Any, Log]:
        result, _, log = handle(
            self,
            lambda wired: wired.body(*args, **kwargs),
            with_link,
            _record,
            None,
            why_not_in_while="whose number of steps is unknown, so its values can't be stacked. "
            "Use lax.scan, or emit after the loop.",
        )
        return result, log

    def serves(self, request: Request) -> bool:
        return isinstance(request, Emit) and request.channel == self.channel

    def summary(self) -> str:
        return f'gathers emits on "{self.channel}"' if self.channel else "gathers emits"
