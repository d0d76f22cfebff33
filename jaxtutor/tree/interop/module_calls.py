"""Watches the modules of Flax Linen and Haiku, which exist only while their `apply` runs."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

_METHODS_THAT_BUILD = ("setup", "__init__", "__post_init__")


class ModuleName(NamedTuple):
    """Names a module.

    Attributes:
        path: The name under which its weights are stored. It is empty for Linen's top module.
        label: The last part of the path.
        type_name: The name of its class, and of the method if that is not `__call__`.
    """

    path: str
    label: str
    type_name: str


ModuleHook = Callable[[ModuleName, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
"""A function `hook(name, call, args, kwargs)` that returns `call(*args, **kwargs)`."""


def is_module_library_loaded() -> bool:
    """Returns whether Linen or Haiku has been imported. If not, there is nothing to watch."""
    return "flax.linen" in sys.modules or "haiku" in sys.modules


@contextlib.contextmanager
def watching_modules(hook: ModuleHook) -> Iterator[None]:
    """Lets a hook make each call of a module. A module's calls of its own methods are left out."""
    running: list[str] = []

    def interceptor_for(name_of: Callable[[Any], ModuleName | None]) -> Callable[..., Any]:
        def intercept(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            is_building = context.method_name in _METHODS_THAT_BUILD
            name = None if is_building else name_of(context.module)
            if name is None or running[-1:] == [name.path]:
                return method(*args, **kwargs)
            if context.method_name != "__call__":
                name = name._replace(type_name=f"{name.type_name}.{context.method_name}")
            running.append(name.path)
            try:
                return hook(name, method, args, kwargs)
            finally:
                running.pop()

        return intercept

    with contextlib.ExitStack() as stack:
        if linen := sys.modules.get("flax.linen"):
            stack.enter_context(linen.intercept_methods(interceptor_for(_linen_name)))
        if haiku := sys.modules.get("haiku"):
            stack.enter_context(haiku.intercept_methods(interceptor_for(_haiku_name)))
        yield


def _linen_name(module: Any) -> ModuleName | None:
    if module.scope is None:  # it has no variables yet, so it is not part of the call
        return None
    steps = module.path
    return ModuleName(".".join(steps), steps[-1] if steps else "", type(module).__name__)


def _haiku_name(module: Any) -> ModuleName:
    return ModuleName(module.module_name, module.name, type(module).__name__)
