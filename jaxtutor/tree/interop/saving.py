"""What saving must know of Flax, Equinox, Haiku and Penzai. None of them is imported here."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def _is_from(cls: type, package: str, *names: str) -> bool:
    return cls.__module__.partition(".")[0] == package and cls.__name__ in names


def _descends_from(cls: type, package: str, *names: str) -> bool:
    return any(_is_from(base, package, *names) for base in cls.__mro__)


def is_model_part(cls: type) -> bool:
    """Whether a class is made of its attributes and belongs in a model, though it is no pytree."""
    is_flax = _descends_from(cls, "flax", "Pytree", "StateAxes", "PytreeState")
    return is_flax or _descends_from(cls, "penzai", "Parameter", "StateVariable")


def is_frozen_mapping(cls: type) -> bool:
    """Whether a class is built from a dict. Its attributes hold caches, which must not be kept."""
    is_flax = _is_from(cls, "flax", "FrozenDict", "HashableMapping")
    return is_flax or _is_from(cls, "haiku", "FlatMap")


def is_trace_state(cls: type) -> bool:
    """Whether this is NNX's record of the transformation in which an object was made."""
    return _is_from(cls, "flax", "TraceState")


def is_label(cls: type) -> bool:
    """Whether NNX uses the class itself as a setting, as in `lora_param_type=nnx.LoRAParam`."""
    return _descends_from(cls, "flax", "Variable", "Carry")


def is_linen_module(cls: type) -> bool:
    return any(base.__module__ == "flax.linen.module" for base in cls.__mro__)


def layer_functions() -> dict[str, Callable[..., Any]]:
    """The functions that the libraries' own layers hold, each by the name that a file gives it."""
    functions: dict[str, Callable[..., Any]] = {}
    for name, cls in sorted(_names_in("flax.nnx").items()):
        if isinstance(cls, type) and cls.__module__.startswith("flax.nnx.nn."):
            functions |= _default_functions(cls, f"flax.nnx:{name}")
    if weight_norm := _names_in("equinox.nn._weight_norm").get("_norm_except_axis"):
        functions["equinox:norm_except_axis"] = weight_norm
    # Of two names for one function, a file is given the later.
    for name in ("add", "max", "min", "dot_general", "conv_general_dilated"):
        functions[f"jax.lax:{name}"] = getattr(jax.lax, name)
    for name in ("zeros", "ones"):
        functions[f"jax.nn.initializers:{name}"] = getattr(jax.nn.initializers, name)
    functions["jax.numpy:einsum"] = jnp.einsum
    functions["jax.numpy.linalg:norm"] = jnp.linalg.norm
    return functions


def _names_in(module: str) -> dict[str, Any]:
    return getattr(sys.modules.get(module), "__dict__", {})


def _default_functions(cls: Any, prefix: str) -> dict[str, Callable[..., Any]]:
    """The functions among a constructor's defaults, each named after its parameter."""
    parameters = inspect.signature(cls.__init__).parameters
    return {
        f"{prefix}.{name}": parameter.default
        for name, parameter in parameters.items()
        if inspect.isfunction(parameter.default)
    }
