"""Defines `Emit` and `Collect`, with which a layer sends a value out of the model."""

from typing import Any

from jaxtutor.effects.handlers import Handler, Request
from jaxtutor.effects.log import Log
from jaxtutor.effects.step_function import Call, Reply
from jaxtutor.tree.layer import Wrapper
from jaxtutor.tree.node import static


class Emit(Request):
    """A request that sends a value out. Call it with an array, or with a pytree of arrays.

    Attributes:
        channel: An optional name. Only a `Collect` with the same channel receives the value.

    >>> _, log = fx.Collect(nn.Branch({"seen": fx.Emit("debug")}), "debug")(2.0)
    >>> log["seen"][0].item()
    2.0
    """

    supports_kv_cache = True

    channel: str | None = static(default=None)

    def __post_init__(self) -> None:
        if not isinstance(self.channel, str | None):
            raise TypeError(
                "An Emit takes only a channel's name. Give a layer fx.Emit(), not fx.Emit."
            )

    def __call__(self, value: Any) -> None:
        self.perform(value, operation="emit", in_vmap="each", one_way=True)

    def summary(self) -> str:
        return f'on "{self.channel}"' if self.channel else ""

    def remedy(self) -> str:
        channel = f", {self.channel!r}" if self.channel else ""
        return f"wrap the model in fx.Collect(model{channel})"


def _log_value(state: None, call: Call, value: Any) -> Reply:
    """Replies to an Emit. This is the step function of `Collect`, which needs no state."""
    return Reply(log=value)


class Collect(Wrapper, Handler):
    """The handler of `Emit`. It returns its body's result, and `{path: [values]}` for the Emits.

    The values from the steps of a `scan`, or from the lanes of a `vmap`, are stacked in one array.

    Attributes:
        channel: An optional name. Only the Emits with the same channel are collected.

    >>> class Report(nn.Layer):
    ...     total: fx.Emit
    ...     def __call__(self, x):
    ...         self.total(x.sum())
    ...         return x
    >>> fx.Collect(Report(fx.Emit()))(jnp.ones(3))[1]
    {'total': [Array(3., dtype=float32)]}
    """

    supports_kv_cache = True
    handles = Emit
    channel: str | None = static(default=None)

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Any, Log]:
        result, _, log = self.thread(
            run=lambda wired: wired._call_body(*args, **kwargs),
            step=_log_value,
            why_not_in_while="whose number of steps is unknown, so its values can't be stacked. "
            "Use lax.scan, or emit after the loop.",
        )
        return result, log

    def _call_body(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the body. A subclass can override this, to do more while the Emits work."""
        return self.body(*args, **kwargs)

    def serves(self, request: Emit) -> bool:
        return request.channel == self.channel

    def summary(self) -> str:
        return f'gathers emits on "{self.channel}"' if self.channel else "gathers emits"
