"""Finds the models inside a function, as in `jax.vmap(model)` or `lambda x: model(x)`.

Such a model is in no tree. To watch its layers, the diagram traces a copy of the function.
"""

import functools
import types
from collections.abc import Callable, Collection, Iterable
from typing import Any

import jax

from jaxtutor.surgery.sites import is_layer
from jaxtutor.tree.closures import reachable_from, variables_read_by, with_replacements
from jaxtutor.tree.walk import Place

_DEFAULT_NAME = "model"
_FUNCTION_TYPES = (types.FunctionType, types.MethodType, functools.partial)
_CONTAINER_TYPES = (list, tuple, dict)


def is_model(value: Any) -> bool:
    """Returns whether a value is a layer that has weights."""
    place = Place(value)
    return is_layer(place) and bool(place.arrays())


class HeldModels:
    """Holds the models that a function can reach without being given them.

    Args:
        function: What the explorer shows. Anything but a function holds no models.
        taken_names: The names of the function's arguments, which no model may have.

    Attributes:
        by_name: Each model, under the name of its variable if it has one.
    """

    def __init__(self, function: Any, taken_names: Collection[str]) -> None:
        is_jitted = isinstance(function, jax.stages.Wrapped) and _is_leaf(function)
        self._function = function.__wrapped__ if is_jitted else function
        self.by_name: dict[str, Any] = {}
        if not _is_leaf(function):
            return

        self._reachable = reachable_from(self._function, _may_hold_models)
        objects = self._reachable.objects.values()
        variable_names = _names_by_id(objects)
        used_names = set(taken_names)
        for model in filter(_is_pytree_model, objects):
            name = _unused_name(variable_names.get(id(model), _DEFAULT_NAME), used_names)
            used_names.add(name)
            self.by_name[name] = model

    def function_with(self, models: dict[str, Any]) -> Callable[..., Any]:
        """Returns a function that does the same, with other models under the same names."""
        pairs = [(old_model, models[name]) for name, old_model in self.by_name.items()]
        new_function = with_replacements(self._function, self._reachable, pairs)
        return lambda *args, **kwargs: new_function(*args, **kwargs)  # a leaf, as the old one was


def _may_hold_models(value: Any) -> bool:
    return type(value) in (*_FUNCTION_TYPES, *_CONTAINER_TYPES)


def _is_leaf(value: Any) -> bool:
    return not jax.tree_util.is_tree_node(type(value))


def _is_pytree_model(value: Any) -> bool:
    return callable(value) and not _is_leaf(value) and is_model(value)


def _names_by_id(objects: Iterable[Any]) -> dict[int, str]:
    """Names what the user's functions read, and the items of any lists and dicts among that."""
    names: dict[int, str] = {}
    for holder in objects:  # a holder comes before what it holds
        held: dict[str, Any] = {}
        if type(holder) is types.FunctionType:
            held = variables_read_by(holder)
        elif type(holder) in _CONTAINER_TYPES and id(holder) in names:
            items = holder.items() if type(holder) is dict else enumerate(holder)
            held = {f"{names[id(holder)]}.{key}": item for key, item in items}
        for name, value in held.items():
            names.setdefault(id(value), name)
    return names


def _unused_name(name: str, taken_names: set[str]) -> str:
    """Returns a name that is neither taken nor a path inside something whose name is taken."""
    first_step, dot, rest = name.partition(".")
    number = 1
    while name in taken_names or name.partition(".")[0] in taken_names:
        number += 1
        name = f"{first_step}_{number}{dot}{rest}"
    return name
