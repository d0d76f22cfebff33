"""Recognises the classes and functions of Flax, Equinox, Haiku and Penzai that can be saved."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def is_model_part(cls: type) -> bool:
    """Returns whether a library's class belongs in a saved model, even if it is no pytree node."""
    is_flax = _inherits_from(cls, "flax", "Pytree", "StateAxes", "PytreeState")
    return is_flax or _inherits_from(cls, "penzai", "Parameter", "StateVariable")


def is_frozen_mapping(cls: type) -> bool:
    """Returns whether a class is one of Flax's or Haiku's immutable dicts.

    Such a dict is saved as its items, because its attributes include caches that must not be saved.
    """
    is_flax = _is_named(cls, "flax", "FrozenDict", "HashableMapping")
    return is_flax or _is_named(cls, "haiku", "FlatMap")


def is_trace_state(cls: type) -> bool:
    """Returns whether a class is NNX's note of the JAX transformation that made an object."""
    return _is_named(cls, "flax", "TraceState")


def is_label(cls: type) -> bool:
    """Returns whether NNX uses a class itself as a setting, as in `lora_param_type=nnx.Param`."""
    return _inherits_from(cls, "flax", "Variable", "Carry")


def is_linen_module(cls: type) -> bool:
    """Returns whether a class is a Flax Linen module, which holds settings and no weights."""
    return any(base.__module__ == "flax.linen.module" for base in cls.__mro__)


def layer_functions() -> dict[str, Callable[..., Any]]:
    """Returns the functions that the libraries' layers hold, by their names in a saved file.

    The order matters: if one function has two names here, a file stores the later name.
    """
    functions: dict[str, Callable[..., Any]] = {}
    for name, value in sorted(_members_if_imported("flax.nnx").items()):
        if isinstance(value, type) and value.__module__.startswith("flax.nnx.nn."):
            functions |= _default_functions(value, prefix=f"flax.nnx:{name}")
    if weight_norm := _members_if_imported("equinox.nn._weight_norm").get("_norm_except_axis"):
        functions["equinox:norm_except_axis"] = weight_norm
    for name in ("add", "max", "min", "dot_general", "conv_general_dilated"):
        functions[f"jax.lax:{name}"] = getattr(jax.lax, name)
    for name in ("zeros", "ones"):
        functions[f"jax.nn.initializers:{name}"] = getattr(jax.nn.initializers, name)
    functions["jax.numpy:einsum"] = jnp.einsum
    functions["jax.numpy.linalg:norm"] = jnp.linalg.norm
    return functions


def _is_named(cls: type, package: str, *names: str) -> bool:
    """Returns whether a class is defined in this package, and has one of these names."""
    return cls.__module__.partition(".")[0] == package and cls.__name__ in names


def _inherits_from(cls: type, package: str, *names: str) -> bool:
    return any(_is_named(base, package, *names) for base in cls.__mro__)


def _members_if_imported(module: str) -> dict[str, Any]:
    return getattr(sys.modules.get(module), "__dict__", {})


def _default_functions(cls: Any, prefix: str) -> dict[str, Callable[..., Any]]:
    """Returns the functions among a constructor's defaults, each named after its parameter."""
    parameters = inspect.signature(cls.__init__).parameters
    return {
        f"{prefix}.{name}": parameter.default
        for name, parameter in parameters.items()
        if inspect.isfunction(parameter.default)
    }
