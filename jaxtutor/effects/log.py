"""Defines the log, in which a handler keeps values under the paths of its requests."""

from typing import Any, NamedTuple

import jax

Log = dict[str, list[Any]]
"""For the path of each request, the values that were logged for it, in order."""


class Maybe(NamedTuple):
    """A value that was emitted in only some branches of a `lax.cond`.

    >>> class IfPositive(nn.Layer):
    ...     out: fx.Emit
    ...     def __call__(self, x):
    ...         jax.lax.cond(x > 0, lambda: self.out(x), lambda: None)
    >>> _, log = fx.Collect(IfPositive(fx.Emit()))(-2.0)
    >>> [maybe] = log["out"]
    >>> maybe.value.item(), maybe.taken.item()
    (0.0, False)
    """

    value: Any
    """The value that was emitted, or zeros if the branch did not run."""
    taken: jax.Array
    """Whether the branch ran."""


def log_of_one(path: str, value: Any) -> Log:
    """Returns a log that holds one value, or an empty log if the value is None."""
    return {} if value is None else {path: [value]}


def extend_log(log: Log, later: Log) -> None:
    """Adds the values of a later log to the end of `log`, in place."""
    for path, values in later.items():
        log.setdefault(path, []).extend(values)
