"""Copies a function together with the mutable models that it can reach."""

import copy
import functools
import sysconfig
import types
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.interop.variables import loaded_classes, mutable_module_classes, variable_classes

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_MOST_OBJECTS = 100_000  # to look through, since a function may also name a whole dataset


def with_own_models(function: Any, copy_models: Callable[[list[Any]], list[Any]]) -> Any:
    """The function, with copies of the models in its closure, its defaults and its globals.

    Whatever holds such a model is copied too: a list, an object, or another function. The rest is
    shared, and a function that reaches no mutable model is returned as it is.
    """
    objects, holders_of, models = _search(function)
    if not models:
        return function
    on_the_way: set[int] = set()
    stack = [id(model) for model in models]
    while stack:
        found = holders_of[stack.pop()] - on_the_way
        on_the_way |= found
        stack.extend(found)

    # `deepcopy` takes from its memo what needs no copy, and what it could not copy by itself.
    memo = {key: value for key, value in objects.items() if key not in on_the_way}
    memo |= zip(map(id, models), copy_models(models), strict=True)
    functions = [objects[key] for key in on_the_way if type(objects[key]) is types.FunctionType]
    memo |= {id(original): _blank_copy(original) for original in functions}
    for original in functions:
        _fill(memo[id(original)], original, memo)
    return copy.deepcopy(function, memo)


def _search(start: Any) -> tuple[dict[int, Any], dict[int, set[int]], list[Any]]:
    """All that can be reached, by id; the ids of the holders of each; and the mutable models."""
    mutable = (
        *mutable_module_classes(),
        *variable_classes(),
        *loaded_classes("equinox.nn", "State"),
    )
    mutable += loaded_classes("flax.nnx", "Rngs") + loaded_classes("torch.nn", "Module")
    objects, holders_of, models = {id(start): start}, defaultdict(set), []
    queue = [start]
    for holder in queue:
        if issubclass(type(holder), mutable):
            models.append(holder)
        elif len(objects) < _MOST_OBJECTS:
            for held in _held_by(holder):
                holders_of[id(held)].add(id(holder))
                if id(held) not in objects:
                    objects[id(held)] = held
                    queue.append(held)
    return objects, holders_of, models


def _held_by(value: Any) -> list[Any]:
    kind = type(value)
    if kind is types.FunctionType:
        cells = [held for cell in value.__closure__ or () for held in _contents(cell)]
        return [*cells, value.__defaults__, value.__kwdefaults__, *_globals_read_by(value).values()]
    if kind is types.MethodType:
        return [value.__self__]
    if kind is functools.partial:
        return [value.func, value.args, value.keywords]
    if issubclass(kind, dict):
        return list(value.values())
    if issubclass(kind, list | tuple):
        return list(value)
    is_jax_object = kind.__module__.partition(".")[0] in ("jax", "jaxlib")
    if is_array(value) or is_jax_object or issubclass(kind, type | types.ModuleType):
        return []
    return list(vars(value).values()) if kind.__dictoffset__ else []


def _contents(cell: types.CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # its variable has no value yet
        return []


def _globals_read_by(function: types.FunctionType) -> dict[str, Any]:
    if function.__code__.co_filename.startswith(_LIBRARY_FOLDERS):
        return {}
    known = function.__globals__
    return {name: known[name] for name in _names_in(function.__code__) if name in known}


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):  # an inner function
            yield from _names_in(constant)


def _blank_copy(function: types.FunctionType) -> types.FunctionType:
    """A copy with empty cells, which is made first because functions may hold each other."""
    cells = tuple(types.CellType() for _ in function.__closure__ or ())
    blank = types.FunctionType(function.__code__, dict(function.__globals__), closure=cells)
    functools.update_wrapper(blank, function, updated=())
    return blank


def _fill(blank: types.FunctionType, original: types.FunctionType, memo: dict[int, Any]) -> None:
    for new_cell, old_cell in zip(blank.__closure__ or (), original.__closure__ or (), strict=True):
        for held in _contents(old_cell):
            new_cell.cell_contents = copy.deepcopy(held, memo)
    blank.__defaults__ = copy.deepcopy(original.__defaults__, memo)
    blank.__kwdefaults__ = copy.deepcopy(original.__kwdefaults__, memo)
    for name, held in _globals_read_by(original).items():
        blank.__globals__[name] = copy.deepcopy(held, memo)
