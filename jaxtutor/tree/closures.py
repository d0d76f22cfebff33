"""Copies a function together with the models that it uses.

A function such as `lambda x: model(x)` holds a model in its closure. `copy.deepcopy` does not copy
functions, so a copy of it would still change the user's own model.
"""

import collections
import copy
import dataclasses
import functools
import sysconfig
import types
from collections.abc import Callable, Iterator
from typing import Any

from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.interop.variables import mutable_model_classes

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_MOST_OBJECTS = 100_000  # a search stops here, since a function may also name a whole dataset


@dataclasses.dataclass
class Reachable:
    """The objects that can be reached from one object.

    Attributes:
        objects: Each of them, by its id.
        holders: For each id, the ids of the objects that hold it.
    """

    objects: dict[int, Any]
    holders: dict[int, set[int]]


def reachable_from(start: Any, should_open: Callable[[Any], bool]) -> Reachable:
    """Finds what an object holds, at any depth. It looks only inside what passes `should_open`."""
    found = Reachable({id(start): start}, collections.defaultdict(set))
    queue = collections.deque([start])
    while queue and len(found.objects) < _MOST_OBJECTS:
        holder = queue.popleft()
        if not should_open(holder):
            continue
        for held in _held_by(holder):
            found.holders[id(held)].add(id(holder))
            if id(held) not in found.objects:
                found.objects[id(held)] = held
                queue.append(held)
    return found


def with_own_models(
    function: Callable[..., Any],
    copy_models: Callable[[list[Any]], list[Any]],
    model_types: tuple[type, ...] = (),
) -> Any:
    """Returns a function with copies of the models in its closure, its defaults and its globals.

    Whatever holds such a model is copied too, whether it is a list, an object or another function.
    Everything else is shared. A function that reaches no mutable model is returned as it is.
    Without `model_types`, the mutable models of every library count.
    """
    model_types = model_types or mutable_model_classes()

    def is_model(value: object) -> bool:
        return issubclass(type(value), model_types)

    reachable = reachable_from(function, should_open=lambda value: not is_model(value))
    models = [value for value in reachable.objects.values() if is_model(value)]
    if not models:
        return function
    pairs = list(zip(models, copy_models(models), strict=True))
    return with_replacements(function, reachable, pairs)


def with_replacements(function: Any, reachable: Reachable, pairs: list[tuple[Any, Any]]) -> Any:
    """Returns a copy of a function in which some of the objects that it reaches are replaced.

    Args:
        function: The function.
        reachable: What `reachable_from` found in it.
        pairs: Each object to replace, with the one that takes its place.
    """
    ids_to_copy = _all_holders_of([old for old, _ in pairs], reachable)
    holders = [reachable.objects[holder_id] for holder_id in ids_to_copy]
    functions = [holder for holder in holders if type(holder) is types.FunctionType]

    # `deepcopy` looks each object up in `memo` first, and uses what it finds there as the copy.
    memo = {key: value for key, value in reachable.objects.items() if key not in ids_to_copy}
    memo |= {id(old): new for old, new in pairs}
    for original in functions:  # all are made before any is filled, since they may hold each other
        memo[id(original)] = _empty_copy(original)
    for original in functions:
        _fill_copy(memo[id(original)], original, memo)
    return copy.deepcopy(function, memo)


def _all_holders_of(values: list[Any], reachable: Reachable) -> set[int]:
    """Returns the ids of the objects that hold any of these values, at any depth."""
    found: set[int] = set()
    stack = [id(value) for value in values]
    while stack:
        new_holders = reachable.holders[stack.pop()] - found
        found |= new_holders
        stack.extend(new_holders)
    return found


def _held_by(value: Any) -> list[Any]:
    """Returns the objects that a value holds directly."""
    kind = type(value)
    if kind is types.FunctionType:
        closure = [held for cell in value.__closure__ or () for held in _contents(cell)]
        global_values = _globals_read_by(value).values()
        return [*closure, value.__defaults__, value.__kwdefaults__, *global_values]
    if kind is types.MethodType:
        return [value.__self__]
    if kind is functools.partial:
        return [value.func, value.args, value.keywords]
    if issubclass(kind, dict):
        return list(value.values())
    if issubclass(kind, list | tuple | collections.deque):
        return list(value)
    is_jax_object = kind.__module__.partition(".")[0] in ("jax", "jaxlib")
    is_plain_array = is_array(value) and not issubclass(kind, mutable_model_classes())
    if is_plain_array or is_jax_object or issubclass(kind, type | types.ModuleType):
        return []
    return _attribute_values(value)


def _attribute_values(value: Any) -> list[Any]:
    """Returns the values in an object's `__dict__` and in its `__slots__`."""
    state: Any = object.__getstate__(value)  # None, a dict, or a pair of those if it has slots
    dictionaries = state if isinstance(state, tuple) else (state,)
    return [held for dictionary in dictionaries if dictionary for held in dictionary.values()]


def _contents(cell: types.CellType) -> list[Any]:
    """Returns a list with the value of one variable in a closure, if that variable has a value."""
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def variables_read_by(function: types.FunctionType) -> dict[str, Any]:
    """Returns the outer variables that a function names. An installed library's are skipped."""
    if _is_from_library(function):
        return {}
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    closure = {name: held for name, cell in cells for held in _contents(cell)}
    return _globals_read_by(function) | closure


def _is_from_library(function: types.FunctionType) -> bool:
    return function.__code__.co_filename.startswith(_LIBRARY_FOLDERS)


def _globals_read_by(function: types.FunctionType) -> dict[str, Any]:
    """Returns the global variables that a function names. An installed library's are skipped."""
    if _is_from_library(function):
        return {}
    known = function.__globals__
    return {name: known[name] for name in _names_in(function.__code__) if name in known}


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):  # an inner function
            yield from _names_in(constant)


def _empty_copy(function: types.FunctionType) -> types.FunctionType:
    """Returns a function with the same code, whose closure has no values yet."""
    cells = tuple(types.CellType() for _ in function.__closure__ or ())
    empty = types.FunctionType(function.__code__, dict(function.__globals__), closure=cells)
    functools.update_wrapper(empty, function, updated=())
    return empty


def _fill_copy(new: types.FunctionType, original: types.FunctionType, memo: dict[int, Any]) -> None:
    """Gives an empty copy its closure, its defaults and its globals, copied from the original."""
    for new_cell, old_cell in zip(new.__closure__ or (), original.__closure__ or (), strict=True):
        for held in _contents(old_cell):
            new_cell.cell_contents = copy.deepcopy(held, memo)
    new.__defaults__ = copy.deepcopy(original.__defaults__, memo)
    new.__kwdefaults__ = copy.deepcopy(original.__kwdefaults__, memo)
    for name, held in _globals_read_by(original).items():
        new.__globals__[name] = copy.deepcopy(held, memo)
