"""Runs a function of ours around each use of a request."""

import functools
from collections.abc import Callable
from typing import Any

from jaxtutor.effects import Request
from jaxtutor.tree.node import static

RequestHook = Callable[..., Any]
"""A function `hook(perform, *args, **options)` that returns `perform(*args, **options)`."""


def watched_request(request: Request, hook: RequestHook) -> Request:
    """Returns a copy of a request that lets a hook make each of its uses.

    An Observer can't do this. It would change the request's path, and with it its random keys.
    """
    request_class: Any = type(request)
    copy: Request = object.__new__(_watched_subclass(request_class))
    vars(copy).update(vars(request), use_hook=hook)
    return copy


@functools.cache
def _watched_subclass(request_class: Any) -> type:
    """Returns a subclass that has one more static field, `use_hook`."""

    def perform(self: Any, *args: Any, **options: Any) -> Any:
        return self.use_hook(functools.partial(request_class.perform, self), *args, **options)

    namespace = {
        "__annotations__": {"use_hook": Any},
        "__qualname__": f"Watched{id(request_class)}",
        "use_hook": static(default=None, kw_only=True, repr=False),
        "perform": perform,
    }
    return type(request_class.__name__, (request_class,), namespace)
