"""Decides which classes and functions a saved file may name, and finds them by those names.

A file may come from a stranger. So loading imports nothing, and accepts only classes whose objects
can be rebuilt without running their code.
"""

import dataclasses
import enum
import gc
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

import jax

from jaxtutor.io.records import RecordKind
from jaxtutor.tree import attributes, registry
from jaxtutor.tree.interop import saving as libraries

FunctionsByName = Mapping[str, Callable[..., Any]]
"""Functions, each under the name that a saved file stores for it."""


def allowed_functions(user_functions: FunctionsByName) -> FunctionsByName:
    """Returns the functions that a file may name: the known pure ones, and the user's own."""
    return {**libraries.layer_functions(), **registry.known_functions(), **user_functions}


def can_rebuild_from_fields(cls: type) -> bool:
    """Returns whether a class is a named tuple, or a dataclass that a model may hold."""
    if issubclass(cls, tuple):
        return hasattr(cls, "_fields")
    if not dataclasses.is_dataclass(cls):
        return False
    is_registered = registry.registered(registry.name_of(cls)) is not None
    return is_registered or jax.tree_util.is_tree_node(cls) or _only_holds_settings(cls)


def _only_holds_settings(cls: type) -> bool:
    """Returns whether a dataclass from outside jaxtutor only holds values, as a config does."""
    is_callable = any("__call__" in vars(base) for base in cls.__mro__)
    if is_callable or libraries.is_linen_module(cls) or registry.is_ours(cls):
        return False
    return attributes.is_made_of_attributes(cls)


def can_rebuild_from_attributes(cls: type) -> bool:
    """Returns whether a file may hold an object of this class as a list of its attributes."""
    belongs_in_model = (
        jax.tree_util.is_tree_node(cls)
        or libraries.is_model_part(cls)
        or can_rebuild_from_fields(cls)
        or cls is types.SimpleNamespace
    )
    return belongs_in_model and attributes.is_made_of_attributes(cls)


def can_be_a_setting(cls: type) -> bool:
    """Returns whether a file may hold the class itself as a value, as in `dtype=float`."""
    return cls in (bool, int, float, complex, list, dict) or libraries.is_label(cls)


def field_names(cls: Any) -> list[str]:
    """Returns the names of the fields of a dataclass or a named tuple."""
    if issubclass(cls, tuple):
        return list(cls._fields)
    return [field.name for field in dataclasses.fields(cls)]


# For each kind of record that names a class, the test that the class must pass.
_CLASS_TESTS: dict[RecordKind, Callable[[type], bool]] = {
    RecordKind.OBJECT_WITH_FIELDS: can_rebuild_from_fields,
    RecordKind.OBJECT_WITH_ATTRIBUTES: can_rebuild_from_attributes,
    RecordKind.FROZEN_MAPPING: libraries.is_frozen_mapping,
    RecordKind.TRACE_STATE: libraries.is_trace_state,
    RecordKind.ENUM_MEMBER: lambda cls: issubclass(cls, enum.Enum),
    RecordKind.CLASS: can_be_a_setting,
}


def find_class(name: str, kind: RecordKind) -> type | None:
    """Finds a class that a record names, among the classes that are already defined.

    Args:
        name: The class's name in the file, as in "flax.core.frozen_dict:FrozenDict".
        kind: The kind of the record.

    Returns:
        The class, or None if there is none of that name that this kind of record may name.
    """
    is_allowed = _CLASS_TESTS[kind]
    found = registry.registered(name)
    if found is None:
        found = _find_local_class(name) if is_local_name(name) else _find_in_module(name)
    if isinstance(found, type) and is_allowed(found):
        return found
    return None


def is_local_name(name: str) -> bool:
    """Returns whether a name belongs to a class that was defined inside a function."""
    return "<locals>" in name


def _find_in_module(name: str) -> object:
    module_name, _, qualified_name = name.partition(":")
    found: object = sys.modules.get(module_name)
    for part in qualified_name.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # `getattr(found, part)` could import
    return found


def _find_local_class(name: str) -> type | None:
    """Finds a class that was defined inside a function. No module holds it, so all are searched.

    Each call of that function makes a new class with the same name. They may differ, so this
    returns None unless there is exactly one.
    """
    gc.collect()  # a class that is no longer used would otherwise still be found
    matches = [cls for cls in _all_classes() if f"{cls.__module__}:{cls.__qualname__}" == name]
    return matches[0] if len(matches) == 1 else None


def _all_classes() -> list[type]:
    classes_by_id: dict[int, type] = {}  # by id, since a metaclass may make a class unhashable
    unvisited: list[type] = [object]
    while unvisited:
        cls = unvisited.pop()
        if id(cls) not in classes_by_id:
            classes_by_id[id(cls)] = cls
            unvisited.extend(type.__subclasses__(cls))
    return list(classes_by_id.values())
