"""Makes a model that fails compute all that comes before its failure.

A handler with state traces its whole body before it computes anything. So if the body fails, even
its first request never gets a value. The handlers here compute what they have traced, and fail
only then.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxtutor.effects import Handler
from jaxtutor.tree.rewrite import rewrite
from jaxtutor.tree.walk import Place


def failing_late(model: Any, *, unroll: bool) -> Any:
    """Returns a copy of a model whose handlers compute up to a failure.

    Args:
        model: Any model.
        unroll: Whether the scans and jits in a handler's body become plain Python. That is slow
            for a long scan, but it also keeps what comes before a failure inside one of them.
    """

    def copy_of(_: Place, handler: Any) -> Any:
        handler_class: Any = type(handler)
        copy: Any = object.__new__(_late_failing_subclass(handler_class, unroll))
        vars(copy).update(vars(handler))
        return copy

    handlers = [place for place in Place(model).walk() if issubclass(type(place.node), Handler)]
    return rewrite(model, handlers, copy_of)


@functools.cache
def _late_failing_subclass(handler_class: Any, unroll: bool) -> type:
    def thread(self: Any, run: Callable[[Any], Any], *args: Any, **options: Any) -> Any:
        errors = []

        def run_up_to_failure(wired: Any) -> Any:
            try:
                with jax.disable_jit(unroll):
                    return run(wired)
            except Exception as error:
                errors.append(error)
                return None

        # With `jit` disabled, a handler may run its body twice, and repeat its requests.
        with jax.disable_jit(False):
            result = handler_class.thread(self, run_up_to_failure, *args, **options)
        if errors:
            raise errors[0]
        return result

    # The subclass has the same name, because paths have it, and random keys depend on paths.
    namespace = {"__qualname__": f"FailingLate{id(handler_class)}_{unroll}", "thread": thread}
    return type(handler_class.__name__, (handler_class,), namespace)
