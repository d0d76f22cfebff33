"""Calls a model on the explorer's input, for real or in a trace, without changing either."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxtutor.tree.arrays import is_prng_key, is_tracer
from jaxtutor.tree.copies import isolated_copy
from jaxtutor.tree.rewrite import edited, replace_at
from jaxtutor.tree.walk import Place


@dataclasses.dataclass(frozen=True, eq=False)
class ModelInput:
    """The arguments that a model is called with."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)

    def run(self, model: Any) -> Any:
        """Returns the model's output. The call can change neither the model nor this input."""
        copy = self.with_copied_arrays()
        return _call_copy(model, copy.args, copy.kwargs)

    def trace(self, model: Any) -> None:
        """Goes through a call without computing anything.

        The input keeps its values, so that a model can check its token ids.
        """
        call = self.with_copied_arrays(np.ndarray).as_function_of_arrays(model, trace_input=False)
        jax.eval_shape(call.function(), *call.array_types)

    def argument_names(self, model: Any) -> list[str]:
        """Returns a name for each positional argument. It is the parameter's, if it has one."""
        parameters = _parameter_names(model)
        if len(self.args) == 1 and not parameters:
            return ["input"]
        numbered = [f"input {number}" for number in range(len(parameters), len(self.args))]
        return [*parameters, *numbered][: len(self.args)]

    def with_copied_arrays(self, classes: Any = (jax.Array, np.ndarray)) -> "ModelInput":
        """Returns a copy whose arrays of some classes may be donated or written into."""
        arguments = self.args, self.kwargs
        places = [place for place in Place(arguments).walk() if isinstance(place.node, classes)]
        args, kwargs = edited(arguments, places, lambda _, array: _copy_of(array))
        return ModelInput(args, kwargs)

    def as_function_of_arrays(self, model: Any, *, trace_input: bool = True) -> "FlatCall":
        """Returns the call in a form that JAX can trace.

        Args:
            model: The model to call.
            trace_input: Whether the input's arrays become arguments too, as the model's always do.
                Those that have no values become arguments in any case.
        """
        tree = {"model": model, "args": self.args, "kwargs": self.kwargs}
        model_place, args_place, kwargs_place = Place(tree).children()
        inputs = args_place.arrays() + kwargs_place.arrays()
        if not trace_input:
            inputs = [place for place in inputs if isinstance(place.node, jax.ShapeDtypeStruct)]
        return FlatCall(tree, model_place.arrays() + inputs)


@dataclasses.dataclass(frozen=True, eq=False)
class FlatCall:
    """A call of a model as a function of its arrays, so that no weight is a constant in a jaxpr.

    It finds the arrays by their places, and not with `partition`. A jaxpr is shown with their
    paths, and places also reach into variables that JAX takes for leaves.

    Attributes:
        tree: A dict with the keys "model", "args" and "kwargs".
        places: The places in that tree of the arrays that the function takes.
    """

    tree: dict[str, Any]
    places: list[Place]

    @property
    def arrays(self) -> list[Any]:
        """The function's arguments."""
        return [place.node for place in self.places]

    @property
    def array_types(self) -> list[jax.ShapeDtypeStruct]:
        """The arguments without their values. This works even for an array that was donated."""
        return [_array_type(array) for array in self.arrays]

    def function(self) -> Callable[..., list[Any]]:
        """Returns a function that takes the arrays, and returns those in the model's output."""

        def model(*arrays: Any) -> list[Any]:  # its name appears in the StableHLO
            tree = replace_at(self.tree, dict(zip(self.places, arrays, strict=True)))
            output = _call_copy(tree["model"], tree["args"], tree["kwargs"])
            return [place.node for place in Place(output).arrays()]

        return model


def _copy_of(array: Any) -> Any:
    """Returns a copy of an array, even of a key during a trace, where `key.copy()` fails."""
    if not is_prng_key(array):
        return array.copy()
    integers = jax.random.key_data(array).copy()
    return jax.random.wrap_key_data(integers, impl=jax.random.key_impl(array))


def _parameter_names(model: Any) -> list[str]:
    """Returns the names of the positional parameters of a model, or of the layer that it wraps."""
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    for place in Place(model).chain():
        try:
            parameters = inspect.signature(place.node).parameters.values()
        except (TypeError, ValueError):  # it is not callable, or is not written in Python
            break
        if names := [parameter.name for parameter in parameters if parameter.kind in kinds]:
            return names
    return []


def _call_copy(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls a copy of a model on a copy of its arguments. The copies share their arrays."""
    model, args, kwargs = isolated_copy((model, args, kwargs))
    return model(*args, **kwargs)


def _array_type(array: Any) -> jax.ShapeDtypeStruct:
    sharding = None if is_tracer(array) else getattr(array, "sharding", None)
    return jax.ShapeDtypeStruct(
        array.shape,
        jax.dtypes.canonicalize_dtype(array.dtype, allow_extended_dtype=True),
        sharding=sharding if isinstance(sharding, jax.NamedSharding) else None,
        weak_type=getattr(array, "weak_type", False),
    )
