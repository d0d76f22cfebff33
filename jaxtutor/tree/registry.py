"""Keeps the list of the classes and functions that a saved model may name."""

import dataclasses
import functools
import gc
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jaxtutor.tree import attributes
from jaxtutor.tree.interop import saving
from jaxtutor.tree.interop.functions import default_activations

T = TypeVar("T")

_registered: dict[str, Any] = {}

# A file may name only pure functions of arrays. Otherwise it could put `os.system` in a layer.
_NUMPY_FUNCTIONS = (
    "abs add arcsinh arctan cbrt clip cos cosh exp expm1 log log1p max maximum mean min minimum "
    "multiply negative ravel sign sin sinh sqrt square subtract sum tan tanh zeros_like"
)
_CHECKPOINT_POLICIES = ("dots_saveable", "dots_with_no_batch_dims_saveable", "nothing_saveable")


def is_ours(definition: Any) -> bool:
    """Returns whether a class or a function is defined in jaxtutor."""
    return bool(definition.__module__.startswith("jaxtutor."))


def name_of(definition: Any) -> str:
    """Returns the name under which a saved file lists a class or a function.

    One of jaxtutor's is named `jaxtutor:Name`, without its module, so that the module can move.
    """
    module = "jaxtutor" if is_ours(definition) else definition.__module__
    return f"{module}:{definition.__qualname__}"


def saveable(definition: T) -> T:
    """Registers a dataclass or a function. One that is defined again replaces the older one."""
    _registered[name_of(definition)] = definition
    return definition


def registered(name: str) -> Any:
    """Returns the class or the function that was registered under this name, or None."""
    return _registered.get(name)


def known_functions() -> dict[str, Callable[..., Any]]:
    """Returns the pure functions that a saved file may name, by their names."""
    registered_functions = {
        name: definition
        for name, definition in _registered.items()
        if not isinstance(definition, type)
    }
    return _jax_functions() | default_activations() | registered_functions


@functools.cache
def _jax_functions() -> dict[str, Callable[..., Any]]:
    functions = {}
    for name, value in vars(jax.nn).items():
        if callable(value) and not name.startswith("_"):
            functions[f"jax.nn:{name}"] = value
    for name in _NUMPY_FUNCTIONS.split():
        functions[f"jax.numpy:{name}"] = getattr(jnp, name)
    for name in _CHECKPOINT_POLICIES:
        functions[f"jax.checkpoint_policies:{name}"] = getattr(jax.checkpoint_policies, name)
    functions["jax.lax:stop_gradient"] = jax.lax.stop_gradient
    return functions


def is_record(cls: Any) -> bool:
    """Whether a class is just its fields, and so can be rebuilt without running its code."""
    if not isinstance(cls, type):
        return False
    if issubclass(cls, tuple):
        return hasattr(cls, "_fields")
    if not dataclasses.is_dataclass(cls):
        return False
    return name_of(cls) in _registered or jax.tree_util.is_tree_node(cls) or _is_settings(cls)


def _is_settings(cls: type) -> bool:
    """Whether a dataclass that is no pytree only holds values, as a model's config does."""
    is_callable = any("__call__" in vars(base) for base in cls.__mro__)
    is_layer = is_callable or saving.is_linen_module(cls)
    return attributes.is_made_of_attributes(cls) and not (is_layer or is_ours(cls))


def is_rebuildable(cls: type) -> bool:
    """Whether a file may hold an object of this class as a list of its attributes."""
    is_model_part = jax.tree_util.is_tree_node(cls) or saving.is_model_part(cls)
    is_allowed = is_model_part or is_record(cls) or cls is types.SimpleNamespace
    return is_allowed and attributes.is_made_of_attributes(cls)


def is_label(cls: type) -> bool:
    """Whether a file may hold the class itself, as a setting such as `dtype=float` does."""
    return cls in (bool, int, float, complex, list, dict) or saving.is_label(cls)


def find_class(name: str, is_allowed: Callable[[type], bool] = is_record) -> type | None:
    """The class of this name, if it is already defined and is of the kind that is allowed."""
    found = _registered.get(name)
    if found is None:
        found = _local_class(name) if "<locals>" in name else _global_class(name)
    return found if isinstance(found, type) and is_allowed(found) else None


def _global_class(name: str) -> Any:
    module, _, qualified = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualified.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # getattr could trigger a lazy import
    return found


def _local_class(name: str) -> type | None:
    """The class that a function made under this name. Two such may differ, so it must be alone."""
    gc.collect()  # a class that is no longer used stays until then
    classes: dict[int, type] = {}
    waiting: list[type] = [object]
    while waiting:
        cls = waiting.pop()
        if id(cls) not in classes:
            classes[id(cls)] = cls
            waiting.extend(type.__subclasses__(cls))
    matches = [cls for cls in classes.values() if f"{cls.__module__}:{cls.__qualname__}" == name]
    return matches[0] if len(matches) == 1 else None
