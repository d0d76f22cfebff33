"""Keeps the list of the classes and functions that a saved model may name."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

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
